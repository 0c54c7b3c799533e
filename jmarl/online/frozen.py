"""A game in which a trained policy plays some of the agents, as opponents or as partners."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs import Env, Observation, Outcome, State
from jmarl.errors import require
from jmarl.online.policy import TrainedPolicy


class FrozenState(NamedTuple):
    inner: State
    carry: Any  # the policy's, and the last step's rewards


class Frozen(Env):
    """`policy` plays `agents`, given by their names or their team's. The others are left."""

    def __init__(self, env: Env, policy: TrainedPolicy, agents: str | Sequence[str]) -> None:
        spec = env.spec
        self.frozen = spec.named([agents] if isinstance(agents, str) else list(agents))
        require(
            all(
                getattr(spec, x) == getattr(policy.spec, x)
                for x in ("agents", "obs_size", "actions")
            ),
            "The frozen policy was trained with other agents, observations or actions.",
        )
        self.left = np.flatnonzero(~self.frozen)
        require(len(self.left), "Every agent is frozen, so none is left to learn.")
        self.env, self.acting, self.params = env, policy.acting, policy.params
        self.batch_axis, self.parallel_episodes = env.batch_axis, env.parallel_episodes
        self.on_host = env.on_host
        # A run checks the version, so it cannot go on against another policy unnoticed.
        weights = b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(policy.params))
        version = f"{spec.version}-frozen-{zlib.crc32(weights + self.frozen.tobytes()):08x}"
        self.spec = dataclasses.replace(spec.of_agents(list(self.left)), version=version)
        if hasattr(env, "draw"):
            self.draw = lambda axes, state: env.draw(axes, state.inner)

    def follows_its_state(self) -> bool:
        return self.env.follows_its_state()

    def initial(self, key: Array) -> FrozenState:
        return FrozenState(self.env.initial(key), self._start())

    def advance(self, key: Array, state: FrozenState, action: Array) -> tuple[FrozenState, Outcome]:
        carry, joint = self._joined(state.carry, self.env.observe(state.inner), action)
        inner, outcome = self.env.advance(key, state.inner, joint)
        return FrozenState(inner, (carry, outcome.reward)), self._theirs(outcome)

    def observe(self, state: FrozenState) -> Observation:
        return self._seen(self.env.observe(state.inner))

    def initial_batch(self, key: Array, num_envs: int) -> FrozenState:
        carry = jax.vmap(self._start, out_axes=self.batch_axis, axis_size=num_envs)()
        return FrozenState(self.env.initial_batch(key, num_envs), carry)

    def advance_batch(
        self, key: Array, states: FrozenState, actions: Array
    ) -> tuple[FrozenState, Outcome]:
        axis, seen = self.batch_axis, self.env.observe_batch(states.inner)
        carry, joint = jax.vmap(self._joined, (axis, 0, 0), (axis, 0))(states.carry, seen, actions)
        inner, outcomes = self.env.advance_batch(key, states.inner, joint)
        carry = carry, jnp.moveaxis(outcomes.reward, 0, axis)
        return FrozenState(inner, carry), self._theirs(outcomes)

    def observe_batch(self, states: FrozenState) -> Observation:
        return jax.vmap(self._seen)(self.env.observe_batch(states.inner))

    def _start(self) -> Any:
        return self.acting.start(), jnp.zeros(len(self.frozen))

    def _joined(self, carry: Any, seen: Observation, action: Array) -> tuple[Any, Array]:
        carry, own = self.acting.act(self.params, carry[0], seen.obs, seen.legal, carry[1])
        return carry, own.at[self.left].set(action)

    def _theirs(self, outcome: Outcome) -> Outcome:
        """Partners' rewards are the team's too, so those who are left divide them."""
        spec, reward = self.env.spec, outcome.reward[..., self.left]
        if self.spec.cooperative and not spec.shared_reward:
            teams = np.array(spec.teams or ("",) * spec.num_agents)
            partners = self.frozen & (teams == teams[self.left[0]])
            reward += (outcome.reward * partners).sum(-1, keepdims=True) / len(self.left)
        shaping = None if outcome.shaping is None else outcome.shaping[..., self.left]
        return outcome._replace(reward=reward, shaping=shaping)

    def _seen(self, seen: Observation) -> Observation:
        state = seen.obs.ravel() if seen.state is None else seen.state
        return Observation(seen.obs[self.left], seen.legal[self.left], seen.alive[self.left], state)
