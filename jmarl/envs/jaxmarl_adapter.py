"""JaxMARL's environments behind the array interface."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.base import Env, Observation, Outcome
from jmarl.envs.jaxmarl_drawing import drawing_for
from jmarl.envs.jaxmarl_families import FAMILIES, Family, family_name
from jmarl.envs.jaxmarl_options import JAXMARL_VERSION, build, reporting_failure
from jmarl.envs.spec import Continuous, Discrete, EnvSpec, particle_family, size_mask


class AdapterState(NamedTuple):
    """Observations are kept because some, like Hanabi's, depend on the move just played."""

    inner: Any  # JaxMARL's state
    obs: Array  # [agent, feature]
    world_state: Array | None  # [state feature]
    step: Array  # int32 []


class JaxMarlEnv(Env):
    """The environment that JaxMARL registers as `name`, itself available as `inner`."""

    def __init__(self, name: str, /, **options: Any) -> None:
        inner = build(name, options)
        self._adapt(inner, FAMILIES[family_name(name)], name, options, _tuned_as(name))

    def _adapt(
        self,
        inner: Any,
        family: Family,
        name: str,
        options: Mapping[str, Any],
        tuned_as: str | None,
    ) -> None:
        self.inner, self.family = inner, family
        if draw := drawing_for(inner):
            self.draw = lambda axes, state: draw(inner, axes, state.inner)
        self.space = _action_space([self.inner.action_space(a) for a in self.inner.agents])
        with reporting_failure(name, options):
            key = jax.eval_shape(jax.random.key, 0)
            # Sizes come from real observations, since declared spaces are often wrong.
            views = jax.eval_shape(lambda key: self._views(self.inner.reset(key)[0]), key)
            state = jax.eval_shape(self.initial, key)
            self.spec = EnvSpec(
                agents=tuple(map(str, self.inner.agents)),
                obs_size=state.obs.shape[1],
                actions=self.space,
                state_size=None if state.world_state is None else state.world_state.size,
                fixed_length=not (family.terminated or family.limit),
                has_wins=family.won is not None,
                grid_shape=_grid_shape(views),
                family=tuned_as,
                version=f"jaxmarl-{JAXMARL_VERSION}",
                **family.facts(self.inner, options),
            )
            # Some bad options only fail in a step.
            action: np.ndarray = np.zeros(len(self.space.sizes), np.int32)
            if isinstance(self.space, Continuous):
                action = np.zeros((len(action), self.space.width), np.float32)
            jax.eval_shape(self.advance, key, state, action)

    def initial(self, key: Array) -> AdapterState:
        obs, inner = self.inner.reset(key)
        return self._state(inner, obs, jnp.int32(0))

    def advance(
        self, key: Array, state: AdapterState, action: Array
    ) -> tuple[AdapterState, Outcome]:
        env, family = self.inner, self.family
        with contextlib.redirect_stdout(io.StringIO()):  # discrete JaxNav prints as it is traced
            obs, inner, reward, done, info = env.step_env(
                key, state.inner, self._joint_action(action)
            )
        after = self._state(inner, obs, state.step + 1)
        terminated = won = jnp.bool(False)
        if family.terminated:
            terminated = family.terminated(env, state.inner, action, inner)
        if family.won:
            won = family.won(env, inner)
        rewards, shaping = (
            None if x is None else jnp.stack([jnp.asarray(x[a], jnp.float32) for a in env.agents])
            for x in (reward, info.get("shaped_reward"))
        )
        over = after.step >= self.spec.max_steps
        if family.limit:
            terminated |= done["__all__"] & (after.step < family.limit)
            over |= done["__all__"]
        truncated = over & ~terminated
        return after, Outcome(rewards, terminated, truncated, won, shaping=shaping)  # type: ignore[arg-type]

    def observe(self, state: AdapterState) -> Observation:
        env, family = self.inner, self.family
        legal = jnp.asarray(size_mask(self.space.sizes))
        if family.legal and isinstance(self.space, Discrete):
            masks = family.legal(env, state.inner)
            legal = _stack_padded([masks[agent] for agent in env.agents]) > 0
        alive = family.alive(env, state.inner) if family.alive else jnp.ones(len(env.agents), bool)
        return Observation(state.obs, legal, alive, state.world_state)

    def _state(self, inner: Any, obs: Any, step: Array) -> AdapterState:
        flat = [
            jnp.concatenate([part.ravel().astype(jnp.float32) for part in view])
            for view in self._views(obs)
        ]
        world_state = obs.get("world_state") if isinstance(obs, Mapping) else None
        return AdapterState(
            jax.tree.map(jnp.asarray, inner), _stack_padded(flat), world_state, step
        )

    def _views(self, obs: Any) -> list[list[Array]]:
        """The arrays that each agent sees."""
        by_agent = self.family.by_agent(obs)
        return [jax.tree.leaves(by_agent[agent]) for agent in self.inner.agents]

    def _joint_action(self, action: Array) -> Any:
        rows = list(action)
        if isinstance(self.space, Continuous):
            low, high = (np.asarray(x, np.float32) for x in (self.space.low, self.space.high))
            action = jnp.clip(action, low, high)
            rows = [action[agent, :size] for agent, size in enumerate(self.space.sizes)]
        return self.family.joint_action(dict(zip(self.inner.agents, rows, strict=True)))


def _tuned_as(name: str) -> str:
    if name.startswith("MPE_"):
        return particle_family(name)
    return "smax" if name.endswith("SMAX") else f"jaxmarl/{name}"


def _action_space(spaces: Sequence[Any]) -> Discrete | Continuous:
    if hasattr(spaces[0], "n"):
        return Discrete(tuple(int(space.n) for space in spaces))
    low, high = (np.asarray(bound, float).tolist() for bound in (spaces[0].low, spaces[0].high))
    if isinstance(low, list):
        low, high = tuple(low), tuple(high)
    return Continuous(tuple(space.shape[0] for space in spaces), low, high)


def _grid_shape(views: list[list[Any]]) -> tuple[int, int, int] | None:
    """The shape of the one grid that every agent sees, if that is all they see."""
    shape = views[0][0].shape
    only_grids = all([part.shape for part in view] == [shape] for view in views)
    return shape if only_grids and len(shape) == 3 else None


def _stack_padded(rows: Sequence[Array]) -> Array:
    width = max(map(len, rows))
    return jnp.stack([jnp.pad(row, (0, width - len(row))) for row in rows])
