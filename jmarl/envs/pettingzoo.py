"""A PettingZoo parallel environment, stepped on the host from inside the compiled loops."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.base import Env, Observation, Outcome
from jmarl.envs.options import check_limits, check_options
from jmarl.envs.pettingzoo_game import Game, Trial, started
from jmarl.envs.pettingzoo_host import Pool
from jmarl.envs.pettingzoo_spaces import Translation
from jmarl.envs.spec import Continuous, EnvSpec, MultiDiscrete, particle_family
from jmarl.errors import naming, require
from jmarl.host.user_code import import_module

OWN_OPTIONS = {
    "max_steps": int | None,
    "cooperative": bool | None,
    "teams": Any,
    "shared_reward": bool,
    "win_key": str | None,
    "global_state": bool,
}
STATE_TEAMS = "Set env.cooperative=true, or name each agent's team, as in env.teams=[red,red,blue]."


class Episode(NamedTuple):
    seed: Array  # int32 []
    time: Array  # int32 []
    actions: Array  # [max_steps, agent, ...]
    over: Array  # bool []


class PettingZooEnv(Env):
    """`make()` returns a new parallel environment. A truthy info `win_key` marks a won episode.

    `teams` lists each agent's, or maps agents to them.
    """

    parallel_episodes = 16  # each is an open environment, and may be a whole process
    on_host = True

    def __init__(
        self,
        make: Callable[[], Any],
        max_steps: int | None = None,
        cooperative: bool | None = None,
        shared_reward: bool = False,
        win_key: str | None = None,
        teams: Sequence[Any] | Mapping[Any, Any] | None = None,
        global_state: bool = True,
    ) -> None:
        with naming("Making the environment"):
            env = make()
        require(
            not hasattr(env, "agent_iter"), "This is a turn-based environment, not a parallel one."
        )
        translation = Translation(env, started(env, 0)[0])
        agents, views = tuple(map(str, translation.agents)), list(translation.views.values())
        sides = _teams(agents, cooperative, teams)
        game, stated = Game(env, translation), _time_limit(make, env)
        # One step past the limit that it states, since an environment may count from 0.
        trial = Trial.of(game, max_steps or (stated and stated + 1), win_key, global_state)
        longest = max_steps or stated or trial.time_limit
        require(longest > 0, "Give the longest episode as env.max_steps.")
        name = str(getattr(env, "metadata", {}).get("name", "1"))
        home = type(getattr(env, "unwrapped", env)).__module__
        grids = len(views[0].shape or ()) == 3 and all(view == views[0] for view in views)
        self.spec = EnvSpec(
            agents=agents,
            obs_size=translation.obs_size,
            actions=translation.actions,
            max_steps=longest,
            state_size=trial.state_size,
            shared_reward=shared_reward,
            teams=sides,
            has_wins=win_key is not None,
            grid_shape=views[0].shape if grids else None,
            version=name,
            family=particle_family(name) if home.startswith(("mpe2.", "pettingzoo.mpe.")) else None,
        )
        doubts = {
            f"env.max_steps={max_steps} would have no effect: the environment stops after "
            f"{stated} steps. Raise its own limit, as in env.max_cycles={max_steps}.": (
                stated and longest > stated >= trial.time_limit
            ),
            f"The environment's limit is {stated} steps, but it stopped an episode after "
            f"{trial.time_limit}. Set env.max_steps.": not max_steps and trial.time_limit > longest,
            f"No episode of random play ended with the info {win_key!r}; there were "
            f"{sorted(map(str, trial.last_keys - set(translation.agents)))}. It should be false "
            "where nobody won.": win_key not in (None, *trial.last_keys),
            f"The rewards add up to 0 in every step. Are the agents one team? {STATE_TEAMS}": (
                cooperative is None and not sides and trial.is_zero_sum
            ),
            f"The agents' names suggest {len(set(sides or ()))} teams. Name each agent's, as in "
            "env.teams=[red,red,blue].": not teams and len(set(_kinds(agents))) > 2 and sides,
        }
        self._doubts = tuple(doubt for doubt, holds in doubts.items() if holds)
        self.make, self.win_key = make, win_key
        self._pool = Pool(make, game, self.spec, win_key, may_cut=bool(max_steps or stated))

    @property
    def doubts(self) -> tuple[str, ...]:
        return self._doubts

    @property
    def translation(self) -> Translation:
        return self._pool.translation

    def follows_its_state(self) -> bool:
        return self._pool.follows_seeds()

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
    maker: Any = getattr(import_module(module), function or "parallel_env", None)
    require(callable(maker), f"{module} has no {function or 'parallel_env'}.")
    rest = {key: value for key, value in options.items() if key not in own}
    with naming(f"Opening {name}"):
        return PettingZooEnv(functools.partial(maker, **rest), **own)


def _kinds(agents: Sequence[str]) -> tuple[str, ...]:
    return tuple(re.sub(r"_?\d+$", "", agent) for agent in agents)


def _teams(agents: tuple[str, ...], cooperative: bool | None, teams: Any) -> tuple[str, ...] | None:
    kinds = _kinds(agents)
    if teams is None:
        require(
            cooperative is not None or len(set(kinds)) == 1,
            f"Are {', '.join(dict.fromkeys(kinds))} one team? {STATE_TEAMS}",
        )
        return None if cooperative is not False else kinds if len(set(kinds)) > 1 else agents
    if isinstance(teams, Mapping):
        named = {str(agent): team for agent, team in teams.items()}
        teams = [named[agent] for agent in agents] if named.keys() == set(agents) else None
    require(
        isinstance(teams, list | tuple) and len(teams) == len(agents),
        f"env.teams must give a team for each of {', '.join(agents)}.",
    )
    sides = tuple(map(str, teams))
    require(cooperative in (None, len(set(sides)) == 1), "env.cooperative contradicts env.teams.")
    return sides


def _time_limit(make: Any, env: Any) -> int | None:
    """Some environments keep it in a second one that they hold."""
    inner = getattr(env, "unwrapped", env)
    found = (getattr(each, "max_cycles", None) for each in (inner, getattr(inner, "env", None)))
    limit = next(filter(None, (*found, getattr(make, "keywords", {}).get("max_cycles"))), None)
    return int(limit) if limit and limit > 0 else None
