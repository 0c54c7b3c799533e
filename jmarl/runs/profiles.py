"""Settings from a baseline's tuned values: narrow ones for a CPU, or wide for an accelerator."""

from collections.abc import Collection
from typing import Any

from jmarl.envs import Env
from jmarl.imports import is_file
from jmarl.settings import Instead

# They are tuned together, so whoever sets one gets the others from the narrow profile.
SIZES = {
    *("num_envs", "rollout_steps", "minibatches"),
    *("replay_steps", "sequence_length", "batch_size", "updates", "warmup_steps"),
}
MOST_FEATURES = 4096  # of all agents in one step; beyond, narrow batches fill an accelerator too


def tuned_values(settings: type, task: str, profile: str) -> dict[str, Any]:
    """What a subclass declares, such as a copied baseline's `lr`, beats its parents' `wide`."""
    narrow: dict[str, Any] = {}
    wide: dict[str, Any] = {}
    for parent in reversed(settings.__mro__):
        own, offered = _for_task(parent, "presets", task), _for_task(parent, "wide", task)
        wide = {name: value for name, value in wide.items() if name not in {*own, *vars(parent)}}
        narrow, wide = narrow | own, wide | offered
    return narrow | wide if profile == "wide" else narrow


def suits_wide(
    settings: type, task: str, env: Env, given: Collection[str], steps: int | None
) -> bool:
    """Whether `profile=auto` is wide on an accelerator, for a user who set `given` and `steps`."""
    offered: dict[str, Any] = {}
    for parent in reversed(settings.__mro__):
        offered |= _for_task(parent, "wide", task)
    kept = tuned_values(settings, task, "wide")
    length: Any = steps or kept.get("default_steps", settings.default_steps)  # type: ignore[attr-defined]
    return (
        not env.on_host
        and env.spec.num_agents * env.spec.obs_size <= MOST_FEATURES
        and SIZES.isdisjoint(given)
        and all(kept.get(name) == offered[name] for name in SIZES & offered.keys())
        # A much shorter run would have too few updates.
        and 2 * length >= offered.get("default_steps", float("inf"))
    )


def _for_task(cls: type, table: str, task: str) -> dict[str, Any]:
    name, found = "" if is_file(task) else task.lower(), {}
    for kind, values in vars(cls).get(table, {}).items():
        for key, value in values.items() if kind in name else ():
            if not isinstance(value, Instead):
                found[key] = value
            elif getattr(cls, key) == value.of:
                found[key] = value.value
    return found
