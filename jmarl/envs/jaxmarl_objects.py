"""A user's own object with JaxMARL's interface."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from jmarl.envs.jaxmarl_adapter import JaxMarlEnv
from jmarl.envs.jaxmarl_families import FAMILIES, Facts, Family
from jmarl.envs.jaxmarl_options import environments
from jmarl.errors import naming, require
from jmarl.settings import Size
from jmarl.settings.schema import checked

# What is known of a JaxMARL class holds for its subclasses: its `Family`, and `spec.family`.
CLASSES = {
    "SimpleMPE": ("MPE", "mpe"),
    "SMAX": ("SMAX", "smax"),
    "EnemySMAX": ("SMAX", "smax"),
    "Hanabi": ("hanabi", "jaxmarl/hanabi"),
    "HanabiEnv": ("hanabi", "jaxmarl/hanabi"),
    "Overcooked": ("overcooked", "jaxmarl/overcooked"),
    "OvercookedV2": ("overcooked_v2", "jaxmarl/overcooked_v2"),
    "SwitchRiddle": ("switch_riddle", "jaxmarl/switch_riddle"),
    "JaxNav": ("jaxnav", "jaxmarl/jaxnav"),
}


class JaxMarlObject(JaxMarlEnv):
    """`env` is a `MultiAgentEnv`. The keywords say what its interface does not.

    An episode that is done before `max_steps`, by default `env.max_steps`, has terminated.
    """

    def __init__(
        self,
        env: Any,
        max_steps: int | None = None,
        shared_reward: bool | None = None,
        teams: Sequence[str] | None = None,
    ) -> None:
        name, mro = type(env).__name__, type(env).__mro__
        own = [cls for cls in mro if not cls.__module__.startswith("jaxmarl.environments")]
        require(
            isinstance(env, environments.MultiAgentEnv) and not any("step" in vars(c) for c in own),
            f"jmarl calls `step_env` and resets by itself, so it would skip the `step` of {name}. "
            "Pass a MultiAgentEnv without wrappers, with its rules in `step_env`.",
        )
        known = (CLASSES[c.__name__] for c in mro if c not in own and c.__name__ in CLASSES)
        family_name, tuned_as = next(known, (None, None))
        limit = checked("max_steps", max_steps or getattr(env, "max_steps", None), Size | None)
        given: Facts = {"shared_reward": shared_reward, "teams": teams and tuple(teams)}
        require(not teams or len(teams) == len(env.agents), "Name a team for each agent.")
        with naming(name):
            family = FAMILIES[family_name] if family_name else _plain_family(env, limit)
            facts = family.facts(env, {}) | {k: v for k, v in given.items() if v is not None}
            facts |= {"max_steps": max_steps} if max_steps else {}
            family = dataclasses.replace(
                family, facts=lambda *_: facts, limit=limit or facts["max_steps"]
            )
            self._adapt(env, family, name, {}, tuned_as)


def _plain_family(env: Any, limit: int | None) -> Family:
    require(
        limit,
        f"{type(env).__name__} has no `max_steps`. Pass JaxMarlObject(env, max_steps=…), from "
        "jmarl.envs.jaxmarl_objects.",
    )

    def facts(env: Any, options: Mapping[str, Any]) -> Facts:
        return {"max_steps": (limit or 0) + 1}  # some check the limit before they count the step

    try:
        jax.eval_shape(lambda key: env.get_avail_actions(env.reset(key)[1]), jax.random.key(0))
    except NotImplementedError:
        return Family(facts)
    return Family(facts, legal=lambda env, state: env.get_avail_actions(state))
