"""The networks that a trainer asks for, described before any is loaded."""

from typing import Any, Literal, NamedTuple

from jmarl.errors import require
from jmarl.llm.placement import Placement
from jmarl.settings.language import LanguageSettings

Owns = Literal["weights", "adapter", "nothing"]


class Role(NamedTuple):
    model: str
    placement: Placement
    owns: Owns = "nothing"  # beside its value head; the rest is frozen, and shared
    lr: float | None = None  # None: it takes no gradient steps
    outputs: int = 0  # of its value head
    parked: bool = False  # it waits on the host until it is needed


def agent_roles(cfg: LanguageSettings, agents: int, outputs: int = 0) -> dict[str, Role]:
    models = per_agent("model", cfg.model, agents)
    placements = placed("devices", cfg.devices, agents)
    owns: Owns = "adapter" if cfg.lora_rank else "weights"
    lr = cfg.lr or (2e-4 if cfg.lora_rank else 5e-6)
    return {f"agent_{i}": Role(models[i], placements[i], owns, lr, outputs) for i in range(agents)}


def reference_roles(cfg: LanguageSettings, agents: int) -> dict[str, Role]:
    """On the device of an agent with an adapter, its reference is its base and costs nothing."""
    devices = cfg.devices if cfg.reference_devices is None else cfg.reference_devices
    models = per_agent("model", cfg.model, agents)
    placements = placed("reference_devices", devices, agents)
    return {f"reference_{i}": Role(models[i], placements[i]) for i in range(agents)}


def helper_roles(
    names: list[str], like: list[Role], prefix: str, cfg: Any, **changes: Any
) -> dict[str, Role]:
    """Roles like the agents', but for the settings `prefix`_model, _devices and _lr."""
    model, devices, lr = (
        getattr(cfg, f"{prefix}_{key}", None) for key in ("model", "devices", "lr")
    )
    roles = [role._replace(lr=lr or role.lr)._replace(**changes) for role in like[: len(names)]]
    if model is not None:
        models = per_agent(f"{prefix}_model", model, len(names))
        roles = [role._replace(model=own) for role, own in zip(roles, models, strict=True)]
    if devices is not None:
        places = placed(f"{prefix}_devices", devices, len(names))
        roles = [role._replace(placement=own) for role, own in zip(roles, places, strict=True)]
    return dict(zip(names, roles, strict=True))


def placed(name: str, devices: Any, count: int) -> list[Placement]:
    entries = per_agent(name, devices, count)
    return [Placement((entry,) if isinstance(entry, int) else tuple(entry)) for entry in entries]


def per_agent(name: str, value: Any, count: int) -> list[Any]:
    """A setting's value for each of `count` networks."""
    values = list(value) if isinstance(value, tuple | list) else [value]
    require(
        len(values) in (1, count),
        f"algo.{name} has {len(values)} entries. Give one, or one for each of {count} network(s).",
    )
    return values * (count // len(values))
