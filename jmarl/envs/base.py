"""The array interface that every environment has."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs.spec import EnvSpec

State = Any  # a pytree of arrays that only its environment reads


class Observation(NamedTuple):
    """What can be seen of a state. Batches and trajectories add leading axes."""

    obs: Array  # float32 [agent, feature]
    legal: Array  # bool [agent, action]; a discrete agent always has a legal action
    alive: Array  # bool [agent]; false while an agent is dead or awaits its turn
    state: Array | None = None  # float32 [state feature], where the spec has a `state_size`


class Outcome(NamedTuple):
    """What one step brought."""

    reward: Array  # float32 [agent]
    terminated: Array  # bool []; the game is over, so nothing is bootstrapped
    truncated: Array  # bool []; time ran out in a game that is not over
    won: Array  # bool []; true only on the step that ends a won episode
    info: dict[str, Array] | None = None  # numbers [], each summed over an episode and reported
    shaping: Array | None = None  # float32 [agent]; a reward for learning only, which fades


class Env(ABC):
    """One environment. Set `spec`, and write `initial`, `advance` and `observe`.

    Nothing here resets by itself, so the observation after the last step is the true final one.
    """

    spec: EnvSpec
    batch_axis: int = 0  # where the arrays of a batched state keep their environments
    parallel_episodes: int = 128  # in an evaluation; more are played in turn, to bound memory
    on_host: bool = False  # it steps through a callback, so an accelerator cannot widen it

    @property
    def doubts(self) -> tuple[str, ...]:
        """Reasons to refuse a new run: where its options and its behaviour seem to disagree."""
        return ()

    def follows_its_state(self) -> bool:
        """Whether an episode can go on from a stored state. If not, resuming starts new ones."""
        return True

    @abstractmethod
    def initial(self, key: Array) -> State:
        """The state at the start of an episode."""

    @abstractmethod
    def advance(self, key: Array, state: State, action: Array) -> tuple[State, Outcome]:
        """Play one joint action, [agent] or [agent, width]."""

    @abstractmethod
    def observe(self, state: State) -> Observation:
        """What the agents and a central critic see."""

    def reset(self, key: Array) -> tuple[State, Observation]:
        state = self.initial(key)
        return state, self.observe(state)

    def step(self, key: Array, state: State, action: Array) -> tuple[State, Observation, Outcome]:
        state, outcome = self.advance(key, state, action)
        return state, self.observe(state), outcome

    def initial_batch(self, key: Array, num_envs: int) -> State:
        return jax.vmap(self.initial)(jax.random.split(key, num_envs))

    def advance_batch(self, key: Array, states: State, actions: Array) -> tuple[State, Outcome]:
        """Actions and outcomes have a leading environment axis."""
        return jax.vmap(self.advance)(jax.random.split(key, len(actions)), states, actions)

    def observe_batch(self, states: State) -> Observation:
        """Observations have a leading environment axis."""
        return jax.vmap(self.observe)(states)

    def select_batch(self, choose: Array, chosen: State, others: State) -> State:
        """The state from `chosen` where `choose` [env] is true, from `others` elsewhere."""

        def select(a: Array, b: Array) -> Array:
            shape = [1] * a.ndim
            shape[self.batch_axis] = -1
            return jnp.where(choose.reshape(shape), a, b)

        return jax.tree.map(select, chosen, others)


class DenseEnv(Env):
    """An environment written for a whole batch, with environments on the state's last axis.

    That layout lets every small sum over agents run as vector code across environments.
    """

    batch_axis = -1

    @abstractmethod
    def initial_batch(self, key: Array, num_envs: int) -> State: ...

    @abstractmethod
    def advance_batch(self, key: Array, states: State, actions: Array) -> tuple[State, Outcome]: ...

    @abstractmethod
    def observe_batch(self, states: State) -> Observation: ...

    def initial(self, key: Array) -> State:
        return _only(self.initial_batch(key, 1), axis=-1)

    def advance(self, key: Array, state: State, action: Array) -> tuple[State, Outcome]:
        states, outcomes = self.advance_batch(key, _batch_of_one(state), action[None])
        return _only(states, axis=-1), _only(outcomes, axis=0)

    def observe(self, state: State) -> Observation:
        return _only(self.observe_batch(_batch_of_one(state)), axis=0)


def _batch_of_one(state: State) -> State:
    return jax.tree.map(lambda x: x[..., None], state)


def _only(batch: Any, axis: int) -> Any:
    return jax.tree.map(lambda x: x.squeeze(axis), batch)
