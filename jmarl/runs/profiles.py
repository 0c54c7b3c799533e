"""A baseline's tuned values for a family of tasks: narrow for a CPU, or wide for an accelerator."""

from collections.abc import Collection, Mapping
from typing import Any

from jmarl.envs import Env
from jmarl.runs.algorithms import shipped_relatives

# They are tuned together, so whoever sets one gets the others from the narrow profile.
SIZES = {
    *("num_envs", "rollout_steps", "minibatches"),
    *("replay_steps", "sequence_length", "batch_size", "updates", "warmup_steps"),
}
MOST_FEATURES = 4096  # of all agents in one step; beyond, narrow batches fill an accelerator too


def tuned_values(
    settings: type, family: str | None, profile: str, base: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """A subclass's go over its parents', and theirs over `base`. None beats what a user wrote."""
    narrow = dict(base or {})
    wide: dict[str, Any] = {}
    for cls in reversed(settings.__mro__):
        own, offered = (_for_family(cls, table, family) for table in ("presets", "wide"))
        written, own_written, wide_written = _written_by_user(cls, family)
        narrow = _without(narrow | own, written - own_written)
        wide = _without(wide, {*own, *written}) | _without(offered, written - wide_written)
    return narrow | wide if profile == "wide" else narrow


def suits_wide(settings: type, env: Env, given: Collection[str], steps: int | None) -> bool:
    """Whether `profile=auto` is wide on an accelerator, for a user who set `given` and `steps`."""
    offered: dict[str, Any] = {}
    for cls in reversed(settings.__mro__):
        offered |= _for_family(cls, "wide", env.spec.family)
    kept = tuned_values(settings, env.spec.family, "wide")
    length: Any = steps or kept.get("default_steps", settings.default_steps)  # type: ignore[attr-defined]
    return (
        not env.on_host
        and env.spec.num_agents * env.spec.obs_size <= MOST_FEATURES
        and SIZES.isdisjoint(given)
        and all(kept.get(name) == offered[name] for name in SIZES & offered.keys())
        # A much shorter run would have too few updates.
        and 2 * length >= offered.get("default_steps", float("inf"))
    )


def _for_family(cls: type, table: str, family: str | None) -> dict[str, Any]:
    """A key is "" for every task, a family such as "mpe/tag", or one whole part of that."""
    keys = {"", family, *(family or "").split("/")}
    chosen = (values for key, values in vars(cls).get(table, {}).items() if key in keys)
    return {name: value for values in chosen for name, value in values.items()}


def _written_by_user(cls: type, family: str | None) -> list[set[str]]:
    """The names among its defaults, `presets` and `wide` that no shipped baseline has so.

    What a copy leaves as it was thus behaves as in the original.
    """

    def parts(cls: type) -> list[dict[str, Any]]:
        fields = getattr(cls, "__dataclass_fields__", {})
        declared = {name: value for name, value in vars(cls).items() if name in fields}
        return [declared, _for_family(cls, "presets", family), _for_family(cls, "wide", family)]

    if cls is object or cls.__module__.startswith("jmarl."):
        return [set(), set(), set()]
    shipped, declared = [parts(relative) for relative in shipped_relatives(cls)], parts(cls)[0]
    likeness = [sum(pair in own[0].items() for pair in declared.items()) for own in shipped]
    shipped = [own for own, count in zip(shipped, likeness, strict=True) if count == max(likeness)]
    for relative in shipped:
        # Only a copy restates inherited values wholesale. Anywhere else, one was put on purpose.
        if 2 * len(declared.keys() & relative[0]) <= len(relative[0]):
            inherited = super(cls, cls)  # type: ignore[arg-type]
            relative[0] = {k: v for k, v in relative[0].items() if v != getattr(inherited, k, None)}
    return [
        {
            name
            for name, value in own.items()
            if all((name, value) not in x[part].items() for x in shipped)
        }
        for part, own in enumerate(parts(cls))
    ]


def _without(values: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}
