"""What JaxMARL's interface leaves unsaid about each family of environments.

Below, `env` is a JaxMARL environment and `state` one of its states.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from jmarl.envs.smax.features import COOLDOWN_SCALE

Facts = dict[str, Any]  # fields of `EnvSpec`


@dataclass(frozen=True)
class Family:
    """By default, time alone ends an episode, and every agent can always take every action."""

    facts: Callable[[Any, Mapping[str, Any]], Facts]  # env, options
    terminated: Callable[[Any, Any, Array, Any], Array] | None = None  # env, state, action, next
    won: Callable[[Any, Any], Array] | None = None  # env, state
    alive: Callable[[Any, Any], Array] | None = None  # env, state -> [agent]
    legal: Callable[[Any, Any], Mapping[str, Array]] | None = None  # env, state
    by_agent: Callable[[Any], Any] = lambda obs: obs  # makes observations indexable by agent
    joint_action: Callable[[dict[Any, Array]], Any] = lambda actions: actions
    limit: int | None = None  # if given, `done["__all__"]` before so many steps is a termination


def _mpe_facts(env: Any, options: Mapping[str, Any]) -> Facts:
    facts: Facts = {"max_steps": env.max_steps + 1}  # the limit is checked before the count
    if hasattr(env, "good_agents"):
        teams = ("agents" if agent in env.good_agents else "adversaries" for agent in env.agents)
        facts["teams"] = tuple(teams)
    return facts


def _smax_facts(env: Any, options: Mapping[str, Any]) -> Facts:
    num_units, num_types = env.num_allies + env.num_enemies, env.unit_type_bits
    unit = (1.0, float(env.map_width), float(env.map_height), COOLDOWN_SCALE, *[1.0] * num_types)
    team_and_type = (1.0,) * num_units + (max(num_types - 1.0, 1.0),) * num_units
    teams = ("allies",) * env.num_allies + ("enemies",) * (env.num_agents - env.num_allies)
    one_team = env.num_agents == env.num_allies
    return {
        "max_steps": env.max_steps + 1,  # as in MPE
        "shared_reward": one_team,
        "teams": None if one_team else teams,
        "state_scale": unit * num_units + team_and_type,
    }


def _smax_alive(state: Any) -> Array:
    """[unit]. A scripted enemy wraps the battle's state in its own."""
    return getattr(state, "state", state).unit_alive


def _smax_survivors(env: Any, state: Any) -> tuple[Array, Array]:
    alive = _smax_alive(state)
    return alive[: env.num_allies].any(), alive[env.num_allies :].any()


def _smax_won(env: Any, state: Any) -> Array:
    allies, enemies = _smax_survivors(env, state)
    return allies & ~enemies


def _hanabi_facts(env: Any, options: Mapping[str, Any]) -> Facts:
    # The longest game discards the whole deck, spends every token on a hint, and has a last round.
    draws = int(env.deck_size) - env.num_agents * env.hand_size
    hints = env.max_info_tokens + draws - 1
    return {"max_steps": draws + hints + env.num_agents, "shared_reward": True}


def _team_facts(env: Any, options: Mapping[str, Any]) -> Facts:
    return {"max_steps": env.max_steps, "shared_reward": True}


def _dilemma_facts(env: Any, options: Mapping[str, Any]) -> Facts:
    shared = options.get("shared_rewards", False)
    return {
        "max_steps": env.num_inner_steps * env.num_outer_steps,
        "shared_reward": shared,
        "teams": None if shared else tuple(map(str, env.agents)),
    }


def _jaxnav_stopped(state: Any, goal_stops: bool) -> Array:
    return state.term | state.move_term | (state.goal_reached & goal_stops)


SMAX = Family(
    _smax_facts,
    terminated=lambda env, state, action, after: ~jnp.logical_and(*_smax_survivors(env, after)),
    won=_smax_won,
    alive=lambda env, state: _smax_alive(state)[: env.num_agents],
    legal=lambda env, state: env.get_avail_actions(state),
)

FAMILIES = {
    "MPE": Family(_mpe_facts),
    "SMAX": SMAX,
    "HeuristicEnemySMAX": SMAX,
    "LearnedPolicyEnemySMAX": SMAX,
    "hanabi": Family(
        _hanabi_facts,
        terminated=lambda env, state, action, after: after.terminal,
        alive=lambda env, state: state.cur_player_idx[jnp.argsort(state.seat_order)] > 0,
        legal=lambda env, state: env.get_legal_moves(state),
    ),
    "overcooked": Family(_team_facts),
    "overcooked_v2": Family(_team_facts),
    "switch_riddle": Family(
        _team_facts,
        terminated=lambda env, state, action, after: (
            action[state.agent_in_room] == env.game_actions["TELL"]
        ),
        alive=lambda env, state: jnp.arange(env.num_agents) == state.agent_in_room,
    ),
    "coin_game": Family(_dilemma_facts),
    "storm": Family(
        _dilemma_facts,
        by_agent=lambda obs: list(zip(obs["inventory"].T, obs["observations"], strict=True)),
    ),
    "storm_2p": Family(_dilemma_facts, joint_action=lambda actions: tuple(actions.values())),
    "storm_np": Family(_dilemma_facts),
    "jaxnav": Family(
        lambda env, options: {"max_steps": env.max_steps},
        terminated=lambda env, state, action, after: _jaxnav_stopped(after, True).all(),
        alive=lambda env, state: ~_jaxnav_stopped(state, env.evaporating),
    ),
}


def family_name(registered_name: str) -> str:
    return "MPE" if registered_name.startswith("MPE_") else registered_name
