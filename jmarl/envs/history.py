"""Add what each agent last did and earned to its observation, as StARformer's tokens need."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.base import Env, Observation, Outcome, State
from jmarl.envs.spec import ActionSpace, Continuous, Discrete, EnvSpec, size_mask
from jmarl.errors import require
from jmarl.settings import NetworkSettings


@dataclass(frozen=True)
class HistorySpec(EnvSpec):
    """The spec of an environment inside `History`. Its `obs_size` counts the added features."""


class HistoryState(NamedTuple):
    inner: State
    added: Array  # float32 [agent, action width + 2]


def history_signal(cfg: NetworkSettings) -> str:
    """What the last added feature holds: "reward", "return_to_go" or "none"."""
    return cfg.conditioning if cfg.needs.history else "none"


def history_spec(spec: EnvSpec) -> HistorySpec:
    changes: dict[str, Any] = {
        "obs_size": spec.obs_size + spec.actions.width + 2,
        "state_size": spec.global_state_size,
        "obs_bounds": (-np.inf, np.inf),
    }
    return HistorySpec(**vars(spec) | changes)


def own_obs_size(spec: EnvSpec) -> int:
    """Less the features that `History` adds."""
    return spec.obs_size - (spec.actions.width + 2) * isinstance(spec, HistorySpec)


def encode_action(space: ActionSpace, action: Any) -> Array:
    """An environment's action, [..., agent] or [..., agent, k] -> float32 [..., agent, width].

    It is one-hot, or continuous from -1 to 1.
    """
    if isinstance(space, Continuous):
        low, high = np.asarray(space.low, np.float32), np.asarray(space.high, np.float32)
        return jnp.where(size_mask(space.sizes), 2 * (action - low) / (high - low) - 1, 0)
    choices = action[..., None] if isinstance(space, Discrete) else action
    return jax.nn.one_hot(choices + np.cumsum((0, *space.components[:-1])), space.width).sum(-2)


def with_history(env: Env, cfg: NetworkSettings, always: bool = False) -> Env:
    """`env` as the agents need to see it: unchanged, unless `cfg` asks for their history."""
    require(
        (history_signal(cfg) == "return_to_go") == (cfg.target_return is not None),
        "algo.target_return goes with algo.torso=starformer algo.conditioning=return_to_go: "
        "give all three, or leave out the target and the conditioning.",
    )
    if not (always or getattr(cfg, "needs_history", cfg.needs.history)):
        return env
    return History(env, cfg.target_return, rewards=history_signal(cfg) != "none")


class History(Env):
    """Observations become [own features, previous action, start flag, reward signal].

    The action is one-hot, or continuous from -1 to 1, and zeros where the flag marks an episode's
    start. The signal is the previous reward or, given `target_return`, that target minus the
    episode's rewards so far. Rewards are unscaled: the team's, or among opponents the agent's own.
    Without `rewards` the signal is 0. The global state stays that of `env`.
    """

    def __init__(self, env: Env, target_return: float | None = None, rewards: bool = True) -> None:
        self.env, self.target_return, self.batch_axis = env, target_return, env.batch_axis
        self.spec, self.rewards = history_spec(env.spec), rewards
        self.parallel_episodes, self.on_host = env.parallel_episodes, env.on_host
        if hasattr(env, "draw"):
            self.draw = lambda axes, state: env.draw(axes, state.inner)

    def follows_its_state(self) -> bool:
        return self.env.follows_its_state()

    def initial(self, key: Array) -> HistoryState:
        return HistoryState(self.env.initial(key), self.at_start())

    def advance(
        self, key: Array, state: HistoryState, action: Array
    ) -> tuple[HistoryState, Outcome]:
        inner, outcome = self.env.advance(key, state.inner, action)
        return HistoryState(inner, self.after(state.added, action, outcome.reward)), outcome

    def observe(self, state: HistoryState) -> Observation:
        return _extended(self.env.observe(state.inner), state.added)

    def initial_batch(self, key: Array, num_envs: int) -> HistoryState:
        added = jax.vmap(self.at_start, out_axes=self.batch_axis, axis_size=num_envs)()
        return HistoryState(self.env.initial_batch(key, num_envs), added)

    def advance_batch(
        self, key: Array, states: HistoryState, actions: Array
    ) -> tuple[HistoryState, Outcome]:
        inner, outcomes = self.env.advance_batch(key, states.inner, actions)
        after = jax.vmap(self.after, (self.batch_axis, 0, 0), self.batch_axis)
        return HistoryState(inner, after(states.added, actions, outcomes.reward)), outcomes

    def observe_batch(self, states: HistoryState) -> Observation:
        seen = self.env.observe_batch(states.inner)
        return jax.vmap(_extended, (0, self.batch_axis))(seen, states.added)

    def at_start(self) -> Array:
        added = jnp.zeros((self.spec.num_agents, self.spec.actions.width + 2)).at[:, -2].set(1)
        return added if self.target_return is None else added.at[:, -1].set(self.target_return)

    def after(self, added: Array, action: Array, reward: Array) -> Array:
        return self.rewarded(self.acted(added, action), reward)

    def acted(self, added: Array, action: Array) -> Array:
        encoded = encode_action(self.spec.actions, action)
        return jnp.column_stack([encoded, jnp.zeros(len(added)), added[:, -1]])

    def rewarded(self, added: Array, reward: Array) -> Array:
        if self.spec.cooperative:
            reward = jnp.broadcast_to(self.spec.team_reward(reward), reward.shape)
        signal = reward if self.target_return is None else added[:, -1] - reward
        return jnp.column_stack([added[:, :-1], signal * self.rewards])


def _extended(seen: Observation, added: Array) -> Observation:
    state = seen.obs.ravel() if seen.state is None else seen.state
    return seen._replace(obs=jnp.concatenate([seen.obs, added], -1), state=state)
