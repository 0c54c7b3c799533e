"""Tiny games with known answers, for checking that an algorithm learns the right thing."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.base import Env, Observation, Outcome
from jmarl.envs.spec import ActionSpace, Continuous, Discrete, EnvSpec, MultiDiscrete
from jmarl.errors import require

AGENTS = ("agent_0", "agent_1")


class TwoStep(Env):
    """The two-step game of the QMIX paper. The best return is 8; an additive mixer settles for 7.

    Agent 0's first action picks game 2A, which always pays 7, or 2B, which pays [[0, 1], [1, 8]].
    The state is 0 at first, then 1 (2A) or 2 (2B), and 3 once over; both agents see it one-hot.
    """

    def __init__(self) -> None:
        self.spec = _spec(obs_size=3, actions=Discrete((2, 2)), max_steps=2)

    def initial(self, key: Array) -> Array:
        return jnp.int32(0)

    def advance(self, key: Array, state: Array, action: Array) -> tuple[Array, Outcome]:
        risky_payoff = jnp.float32([[0, 1], [1, 8]])[action[0], action[1]]
        reward = jnp.select([state == 1, state == 2], [7.0, risky_payoff])
        return jnp.where(state == 0, 1 + action[0], 3), _outcome(reward, state > 0)

    def observe(self, state: Array) -> Observation:
        return _observation(_for_both(jax.nn.one_hot(state, 3)), jnp.ones((2, 2), bool))


class MemoryState(NamedTuple):
    cue: Array  # int32 [agent]
    step: Array  # int32 []


class Memory(Env):
    """Each agent sees a bit on the first step, and must repeat it on the last.

    The reward is the fraction of agents that do: 0.5 without memory, 1 with it.
    An observation is the one-hot cue (zeros after the first step), then a one-hot clock.
    """

    def __init__(self, max_steps: int = 5) -> None:
        require(max_steps >= 2, f"max_steps must be at least 2, not {max_steps}.")
        self.spec = _spec(obs_size=2 + max_steps, actions=Discrete((2, 2)), max_steps=max_steps)

    def initial(self, key: Array) -> MemoryState:
        return MemoryState(jax.random.randint(key, (2,), 0, 2), jnp.int32(0))

    def advance(self, key: Array, state: MemoryState, action: Array) -> tuple[MemoryState, Outcome]:
        last = state.step + 1 >= self.spec.max_steps
        reward = last * jnp.mean(action == state.cue)
        return state._replace(step=state.step + 1), _outcome(reward, last)

    def observe(self, state: MemoryState) -> Observation:
        cue = jax.nn.one_hot(state.cue, 2) * (state.step == 0)
        clock = _for_both(jax.nn.one_hot(state.step, self.spec.max_steps))
        return _observation(jnp.concatenate([cue, clock], axis=1), jnp.ones((2, 2), bool))


class TargetState(NamedTuple):
    target: Array  # int32 [agent, component], or float32 [agent, dimension]
    legal: Array  # bool [agent, width]
    step: Array  # int32 []


class Target(Env):
    """Each step, each agent is shown the action to take. The best return is `max_steps`.

    The team earns the mean over agents of 1 for a match (of every component), or for continuous
    actions of 1 minus the squared distance. One wrong choice in each component is illegal.
    An observation is the target (one-hot, or a point in [-0.5, 0.5]²), then a one-hot clock.
    """

    def __init__(
        self,
        actions: Literal["discrete", "multi_discrete", "continuous"] = "discrete",
        max_steps: int = 2,
    ) -> None:
        require(max_steps >= 1, f"max_steps must be at least 1, not {max_steps}.")
        spaces: dict[str, ActionSpace] = {
            "discrete": Discrete((4, 4)),
            "multi_discrete": MultiDiscrete((3, 4)),
            "continuous": Continuous((2, 2)),
        }
        space = spaces[actions]
        self.spec = _spec(obs_size=space.width + max_steps, actions=space, max_steps=max_steps)

    def initial(self, key: Array) -> TargetState:
        space = self.spec.actions
        if isinstance(space, Continuous):
            point = jax.random.uniform(key, (2, space.width), minval=-0.5, maxval=0.5)
            return TargetState(point, jnp.ones(point.shape, bool), jnp.int32(0))
        sizes = jnp.int32(space.components)
        draws = jax.random.uniform(key, (2, 2, len(sizes)))
        target = (draws[0] * sizes).astype(jnp.int32)
        banned = (target + 1 + (draws[1] * (sizes - 1)).astype(jnp.int32)) % sizes
        return TargetState(target, self._encode(banned) == 0, jnp.int32(0))

    def advance(self, key: Array, state: TargetState, action: Array) -> tuple[TargetState, Outcome]:
        error = action.reshape(state.target.shape) - state.target
        if isinstance(self.spec.actions, Continuous):
            score = 1 - jnp.sum(error**2, axis=1)
        else:
            score = jnp.all(error == 0, axis=1)
        state = self.initial(key)._replace(step=state.step + 1)
        return state, _outcome(score.mean(), state.step >= self.spec.max_steps)

    def observe(self, state: TargetState) -> Observation:
        clock = _for_both(jax.nn.one_hot(state.step, self.spec.max_steps))
        obs = jnp.concatenate([self._encode(state.target), clock], axis=1)
        return _observation(obs, state.legal)

    def _encode(self, action: Array) -> Array:
        """[agent, component] -> [agent, width]."""
        if isinstance(self.spec.actions, Continuous):
            return action
        sizes = enumerate(self.spec.actions.components)
        return jnp.concatenate([jax.nn.one_hot(action[:, i], size) for i, size in sizes], axis=1)


class Matrix(Env):
    """One move, paid [[8, −12, −12], [−12, 0, 0], [−12, 0, 0]] (Son et al., 2019).

    No monotonic mix fits these payoffs, so VDN and QMIX settle for 0.
    """

    def __init__(self) -> None:
        self.spec = _spec(obs_size=1, actions=Discrete((3, 3)), max_steps=1)

    def initial(self, key: Array) -> Array:
        return jnp.int32(0)

    def advance(self, key: Array, state: Array, action: Array) -> tuple[Array, Outcome]:
        payoffs = jnp.float32([[8, -12, -12], [-12, 0, 0], [-12, 0, 0]])
        return state, _outcome(payoffs[action[0], action[1]], jnp.bool(True))

    def observe(self, state: Array) -> Observation:
        return _observation(jnp.ones((2, 1)), jnp.ones((2, 3), bool))


class Relay(Env):
    """Each agent sees one of four cues, and must name the other's. 0.25 alone, and 1 by talking."""

    def __init__(self) -> None:
        self.spec = _spec(obs_size=4, actions=Discrete((4, 4)), max_steps=1)

    def initial(self, key: Array) -> Array:
        return jax.random.randint(key, (2,), 0, 4)

    def advance(self, key: Array, state: Array, action: Array) -> tuple[Array, Outcome]:
        return state, _outcome(jnp.mean(action == state[::-1]), jnp.bool(True))

    def observe(self, state: Array) -> Observation:
        return _observation(jax.nn.one_hot(state, 4), jnp.ones((2, 4), bool))


class Lock(Env):
    """A lock opens, for a return of 1, after `length` right moves in a row by both agents.

    After a wrong one it is jammed, and nothing is seen. So random play opens it once in 4^length
    episodes. `info` has "depth", the number of right moves.
    """

    def __init__(self, length: int = 12) -> None:
        require(1 <= length <= 1000, f"length must be from 1 to 1000, not {length}.")
        self.spec = _spec(obs_size=length + 1, actions=Discrete((2, 2)), max_steps=length)
        self.code = np.random.RandomState(0).randint(0, 2, (length, 2))

    def initial(self, key: Array) -> tuple[Array, Array]:
        return jnp.int32(0), jnp.bool(True)

    def advance(self, key: Array, state: Any, action: Array) -> tuple[Any, Outcome]:
        right = state[1] & (action == jnp.asarray(self.code)[state[0]]).all()
        last = state[0] + 1 >= self.spec.max_steps
        outcome = _outcome(jnp.float32(right & last), last)
        return (state[0] + 1, right), outcome._replace(info={"depth": jnp.float32(right)})

    def observe(self, state: Any) -> Observation:
        place = jax.nn.one_hot(state[0], self.spec.obs_size) * state[1]
        return _observation(_for_both(place), jnp.ones((2, 2), bool))


def _spec(obs_size: int, actions: ActionSpace, max_steps: int) -> EnvSpec:
    return EnvSpec(
        AGENTS, obs_size, actions, max_steps, fixed_length=True, shared_reward=True, family="toy"
    )


def _for_both(x: Array) -> Array:
    return jnp.broadcast_to(x, (2, *x.shape))


def _observation(obs: Array, legal: Array) -> Observation:
    return Observation(obs, legal, alive=jnp.ones(2, bool))


def _outcome(reward: Array, over: Array) -> Outcome:
    return Outcome(_for_both(reward), over, truncated=jnp.bool(False), won=jnp.bool(False))
