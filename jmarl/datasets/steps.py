"""Steps laid end to end, as vaults and users' arrays hold them: no padding and no final rows."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jmarl.datasets.checks import Origin, checked_rows
from jmarl.datasets.episodes import BLOCK_BYTES, Rows


def episode_ends(origin: Origin, terminated: Any, truncated: Any) -> tuple[np.ndarray, np.ndarray]:
    """Both flags as bool [step], from [step] or [step, agent]. An episode ends when all agents do.

    Steps after the last flag form an episode that was cut off.
    """
    terminated = origin.shaped("terminated", terminated, step=None, agent=None)
    truncated = origin.shaped("truncated", truncated, step=len(terminated), agent=None)
    if 1 != truncated.shape[1] != terminated.shape[1] != 1:
        origin.refuse("truncated", f"must have the shape {list(terminated.shape)}")
    terminated = origin.flags("terminated", terminated)
    ended = (terminated | origin.flags("truncated", truncated)).all(1)
    if not ended.any():
        other = origin.names.get("truncated", "truncated")
        origin.refuse("terminated", f"and `{other}` mark no episode's end; one of them must")
    ended[-1] = True
    return terminated.all(1), ended & ~terminated.all(1)


def rows_from_steps(
    origin: Origin,
    steps: Mapping[str, Any],
    finals: Mapping[str, Any],
    ends: tuple[np.ndarray, np.ndarray],
    components: list[int] | None,
) -> Iterator[Rows]:
    """Checked blocks from sliceable arrays [step, ...] and, where recorded, [episode, ...]."""
    last = np.flatnonzero(ends[0] | ends[1])
    for arrays, count, unit in ((steps, len(ends[0]), "steps"), (finals, len(last), "episodes")):
        for field, x in arrays.items():
            if x.shape[:1] != (count,):
                name = field if arrays is steps else f"final_{field}"
                origin.refuse(name, f"must have {count} {unit} first, not the shape {[*x.shape]}")
    step_bytes = 4 * sum(int(np.prod(x.shape[1:])) for x in steps.values())
    block_of = last // max(1, BLOCK_BYTES // step_bytes)
    edges = [0, *(np.flatnonzero(np.diff(block_of)) + 1), len(last)]
    for begin, end in itertools.pairwise(edges):
        span = slice(last[begin - 1] + 1 if begin else 0, last[end - 1] + 1)
        places = last[begin:end] + 1 - span.start
        raw = {}
        for field, x in steps.items():
            x = np.asarray(x[span])
            final = np.asarray(finals[field][begin:end]) if field in finals else x[places - 1]
            if final.size != x[places - 1].size:
                origin.refuse(f"final_{field}", f"must be {[*x.shape[1:]]} for each episode")
            raw[field] = np.insert(x, places, final.reshape(len(places), *x.shape[1:]), 0)
        known = finals["known"][begin:end] if "known" in finals else "obs" in finals
        terminated, truncated = (np.insert(x[span], places, False) for x in ends)
        known = np.insert(np.ones(span.stop - span.start, bool), places, known)
        yield checked_rows(origin, raw, (terminated, truncated, known), components, begin)
