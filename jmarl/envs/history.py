"""Add what each agent last did and earned to its observation, for StARformer's step tokens."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.base import Env, Observation, Outcome, State
from jmarl.envs.spec import Continuous, EnvSpec, size_mask
from jmarl.errors import require
from jmarl.settings import NetworkSettings


@dataclass(frozen=True)
class HistorySpec(EnvSpec):
    """The spec of an environment inside `History`. Its `obs_size` counts the added features."""


class HistoryState(NamedTuple):
    inner: State
    added: Array  # float32 [agent, action width + 2]


def with_history(env: Env, s: NetworkSettings) -> Env:
    """`env` as the torso of `s` needs to see it: unchanged, unless that is StARformer."""
    conditioned = s.torso == "starformer" and s.conditioning == "return_to_go"
    require(
        conditioned == (s.target_return is not None),
        "algo.target_return goes with algo.torso=starformer algo.conditioning=return_to_go: "
        "give all three, or leave out the target and the conditioning.",
    )
    return History(env, s.target_return) if s.torso == "starformer" else env


class History(Env):
    """Observations become [own features, previous action, start flag, reward signal].

    The action is one-hot, or continuous from -1 to 1, and zeros where the flag marks an episode's
    start. The signal is the previous reward or, given `target_return`, that target minus the
    episode's rewards so far. Rewards are unscaled: the team's, or among opponents the agent's own.
    The global state stays that of `env`.
    """

    def __init__(self, env: Env, target_return: float | None = None) -> None:
        self.env, self.target_return, self.batch_axis = env, target_return, env.batch_axis
        changes: dict[str, Any] = {
            "obs_size": env.spec.obs_size + env.spec.actions.width + 2,
            "state_size": env.spec.global_state_size,
            "obs_bounds": (-np.inf, np.inf),
        }
        self.spec = HistorySpec(**vars(env.spec) | changes)
        if hasattr(env, "draw"):
            self.draw = lambda axes, state: env.draw(axes, state.inner)

    def initial(self, key: Array) -> HistoryState:
        return HistoryState(self.env.initial(key), self._at_start())

    def advance(
        self, key: Array, state: HistoryState, action: Array
    ) -> tuple[HistoryState, Outcome]:
        inner, outcome = self.env.advance(key, state.inner, action)
        return HistoryState(inner, self._after(state.added, action, outcome.reward)), outcome

    def observe(self, state: HistoryState) -> Observation:
        return _extended(self.env.observe(state.inner), state.added)

    def initial_batch(self, key: Array, num_envs: int) -> HistoryState:
        added = jax.vmap(self._at_start, out_axes=self.batch_axis, axis_size=num_envs)()
        return HistoryState(self.env.initial_batch(key, num_envs), added)

    def advance_batch(
        self, key: Array, states: HistoryState, actions: Array
    ) -> tuple[HistoryState, Outcome]:
        inner, outcomes = self.env.advance_batch(key, states.inner, actions)
        after = jax.vmap(self._after, (self.batch_axis, 0, 0), self.batch_axis)
        return HistoryState(inner, after(states.added, actions, outcomes.reward)), outcomes

    def observe_batch(self, states: HistoryState) -> Observation:
        seen = self.env.observe_batch(states.inner)
        return jax.vmap(_extended, (0, self.batch_axis))(seen, states.added)

    def _at_start(self) -> Array:
        added = jnp.zeros((self.spec.num_agents, self.spec.actions.width + 2)).at[:, -2].set(1)
        return added if self.target_return is None else added.at[:, -1].set(self.target_return)

    def _after(self, added: Array, action: Array, reward: Array) -> Array:
        if self.spec.cooperative:
            reward = jnp.broadcast_to(self.spec.team_reward(reward), reward.shape)
        signal = reward if self.target_return is None else added[:, -1] - reward
        return jnp.column_stack([self._encode(action), jnp.zeros_like(signal), signal])

    def _encode(self, action: Array) -> Array:
        """An environment's action, [agent] or [agent, ...] -> float32 [agent, width]."""
        space = self.spec.actions
        if isinstance(space, Continuous):
            low, high = np.asarray(space.low, np.float32), np.asarray(space.high, np.float32)
            return jnp.where(size_mask(space.sizes), 2 * (action - low) / (high - low) - 1, 0)
        offsets = np.cumsum((0, *space.components[:-1]))
        return jax.nn.one_hot(action.reshape(len(action), -1) + offsets, space.width).sum(1)


def _extended(seen: Observation, added: Array) -> Observation:
    state = seen.obs.ravel() if seen.state is None else seen.state
    return seen._replace(obs=jnp.concatenate([seen.obs, added], -1), state=state)
