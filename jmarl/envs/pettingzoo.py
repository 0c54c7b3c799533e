"""A PettingZoo parallel environment, stepped on the host from inside the compiled loops."""

import functools
import importlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from jmarl.envs.base import Env, Observation, Outcome
from jmarl.envs.options import check_limits, check_options
from jmarl.envs.pettingzoo_host import Pool, flattened
from jmarl.envs.spec import ActionSpace, Continuous, Discrete, EnvSpec, MultiDiscrete
from jmarl.errors import UsageError, require

OWN_OPTIONS = {
    "max_steps": int | None,
    "cooperative": bool | None,
    "shared_reward": bool,
    "win_key": str | None,
}


class Episode(NamedTuple):
    seed: Array  # int32 []
    time: Array  # int32 []
    actions: Array  # [max_steps, agent, ...]
    over: Array  # bool []


class PettingZooEnv(Env):
    """`make()` returns a new parallel environment. A truthy info `win_key` marks a won episode."""

    parallel_episodes = 16  # each is an open environment, and may be a whole process
    on_host = True

    def __init__(
        self,
        make: Callable[[], Any],
        max_steps: int | None = None,
        cooperative: bool | None = None,
        shared_reward: bool = False,
        win_key: str | None = None,
    ) -> None:
        env = make()
        require(
            not hasattr(env, "agent_iter"), "This is a turn-based environment, not a parallel one."
        )
        obs, _ = env.reset(seed=0)
        agents = list(env.possible_agents)
        max_steps = max_steps or getattr(env.unwrapped, "max_cycles", None)
        require(max_steps and max_steps > 0, "Give the longest episode as env.max_steps.")
        kinds = tuple(re.sub(r"_?\d+$", "", str(agent)) for agent in agents)
        require(
            cooperative is not None or len(set(kinds)) == 1,
            f"Are {', '.join(dict.fromkeys(kinds))} one team? Set env.cooperative=true or false.",
        )
        views = [env.observation_space(agent) for agent in agents]
        self.spec = EnvSpec(
            agents=tuple(map(str, agents)),
            obs_size=max(
                len(flattened(view, obs[agent] if agent in obs else view.sample())[0])
                for agent, view in zip(agents, views, strict=True)
            ),
            actions=_action_space([env.action_space(agent) for agent in agents]),
            max_steps=int(max_steps),  # type: ignore[arg-type]
            state_size=_state_size(env),
            shared_reward=shared_reward,
            teams=None
            if cooperative is not False
            else kinds
            if len(set(kinds)) > 1
            else tuple(map(str, agents)),
            has_wins=win_key is not None,
            grid_shape=views[0].shape
            if len(views[0].shape or ()) == 3 and views == views[:1] * len(views)
            else None,
            version=str(getattr(env, "metadata", {}).get("name", "1")),
        )
        self._pool = Pool(make, env, self.spec, win_key)

    def initial(self, key: Array) -> Episode:
        """No environment is touched yet: a rollout prepares far more resets than it uses."""
        space, shape = self.spec.actions, (self.spec.max_steps, self.spec.num_agents)
        actions = jnp.zeros(shape, jnp.int32)
        if isinstance(space, MultiDiscrete):
            actions = jnp.zeros((*shape, len(space.components)), jnp.int32)
        if isinstance(space, Continuous):
            actions = jnp.zeros((*shape, space.width))
        return Episode(
            jax.random.randint(key, (), 0, 2**31 - 1), jnp.int32(0), actions, jnp.bool(False)
        )

    def advance(self, key: Array, state: Episode, action: Array) -> tuple[Episode, Outcome]:
        actions = state.actions.at[state.time].set(action.astype(state.actions.dtype), mode="drop")
        state = state._replace(time=state.time + ~state.over, actions=actions)
        flags: Any = [jax.ShapeDtypeStruct((), bool)] * 3
        reward: Any = jax.ShapeDtypeStruct((self.spec.num_agents,), np.float32)
        outcome = self._ask("outcome", Outcome(reward, *flags), state)
        return state._replace(over=outcome.terminated | outcome.truncated), outcome

    def observe(self, state: Episode) -> Observation:
        spec, agents = self.spec, self.spec.num_agents
        shapes: Any = (
            jax.ShapeDtypeStruct((agents, spec.obs_size), np.float32),
            jax.ShapeDtypeStruct((agents, spec.actions.width), bool),
            jax.ShapeDtypeStruct((agents,), bool),
            spec.state_size and jax.ShapeDtypeStruct((spec.state_size,), np.float32),
        )
        return self._ask("seen", Observation(*shapes), state)

    def _ask(self, part: str, shapes: Any, state: Episode) -> Any:
        """One call to the host, whatever the number of seeds and environments."""

        def on_host(*arrays: Any) -> Any:
            seeds, times, actions = map(np.asarray, arrays)
            found = [
                getattr(self._pool.at(int(seeds[at]), actions[at][: times[at]]), part)
                for at in np.ndindex(seeds.shape)
            ]
            return jax.tree.map(
                lambda like, *rows: np.array(rows, like.dtype).reshape(seeds.shape + like.shape),
                shapes,
                *found,
            )

        return jax.pure_callback(on_host, shapes, *state[:3], vmap_method="broadcast_all")


def open_pettingzoo(name: str, options: dict[str, Any]) -> PettingZooEnv:
    """`name` is a module that has `parallel_env`, or MODULE:FUNCTION. It gets the other options."""
    own = {key: value for key, value in options.items() if key in OWN_OPTIONS}
    check_options(name, own, OWN_OPTIONS)
    check_limits(name, own)
    module, _, function = name.partition(":")
    try:
        maker = getattr(importlib.import_module(module), function or "parallel_env")
        rest = {key: value for key, value in options.items() if key not in own}
        return PettingZooEnv(functools.partial(maker, **rest), **own)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"Cannot open the PettingZoo environment {name}: {error!r}") from error


def _action_space(own: list[Any]) -> ActionSpace:
    if all(isinstance(space, spaces.Discrete) for space in own):
        return Discrete(tuple(int(space.n) for space in own))
    if all(isinstance(space, spaces.MultiDiscrete) and space == own[0] for space in own):
        return MultiDiscrete(tuple(map(int, own[0].nvec)))
    boxes = all(isinstance(space, spaces.Box) and space.is_bounded() for space in own)
    require(boxes, f"Actions must be all Discrete, one MultiDiscrete, or bounded Boxes; not {own}.")
    widest = max(own, key=lambda space: space.low.size)
    low, high = widest.low.ravel(), widest.high.ravel()
    require(
        all(
            (x.low.ravel() == low[: x.low.size]).all()
            and (x.high.ravel() == high[: x.low.size]).all()
            for x in own
        ),
        "All agents' continuous actions must have the same bounds.",
    )
    return Continuous(tuple(x.low.size for x in own), tuple(low.tolist()), tuple(high.tolist()))


def _state_size(env: Any) -> int | None:
    try:
        return int(np.size(env.state()))
    except NotImplementedError:
        return None
