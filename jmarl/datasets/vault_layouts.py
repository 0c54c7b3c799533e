"""Where the recorders of OG-MARL and Mava keep each field in a vault."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

OG_MARL = {
    "obs": "observations",
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminals",
    "truncated": "truncations",
    "legal": "infos.legals",
    "state": "infos.state",
}
MAVA = {  # one flag for both kinds of end, which Mava itself treats as terminal
    "obs": "observation",
    "action": "action",
    "reward": "reward",
    "terminated": "done",
    "legal": "legal_action_mask",
}


def leaves(structure: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, inner in structure.items():
        yield from (
            leaves(inner, f"{prefix}{key}.") if isinstance(inner, Mapping) else [prefix + key]
        )


def arrays_of(name: str, listed: Sequence[str], agents: Sequence[str]) -> list[str]:
    """The one array that holds a field, or one for each agent; none if it is not there."""
    head, _, last = name.rpartition(".")
    forms = [name], [f"{name}.{a}" for a in agents], [f"{head}.{a}.{last}" for a in agents]
    return next((form for form in forms if form and set(form) <= set(listed)), [])


def agents_in(name: str, listed: Sequence[str]) -> list[str]:
    """The keys under `name`. JAX stored them sorted as text, with agent_10 before agent_2."""
    keys = [each.removeprefix(f"{name}.") for each in listed if each.startswith(f"{name}.")]
    return sorted(keys, key=lambda key: re.sub(r"\d+", lambda m: m[0].zfill(20), key))


def stretch_of(metadata: Mapping[str, Any]) -> int | None:
    """The steps after which a stream jumps. Mava deals successive rollouts to other streams."""
    system = metadata.get("system")
    if isinstance(system, Mapping) and system.get("num_updates_per_eval", 1) > 1:
        return system.get("rollout_length")
    return None


class ByAgent:
    """Arrays [step, ...] of each agent as one [step, agent, widest], read when it is sliced."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts = parts
        self.shape = parts[0].shape[0], len(parts), max(int(np.prod(x.shape[1:])) for x in parts)

    def __getitem__(self, steps: slice) -> np.ndarray:
        rows = (np.asarray(part[steps]) for part in self.parts)
        flat = [x.reshape(len(x), -1) for x in rows]
        return np.stack([np.pad(x, ((0, 0), (0, self.shape[2] - x.shape[1]))) for x in flat], 1)
