"""From recordings of parallel environments to whole episodes."""

from collections import deque
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from jmarl.datasets.checks import Origin, checked_rows
from jmarl.datasets.episodes import Rows, runs_of
from jmarl.envs.spec import EnvSpec, MultiDiscrete
from jmarl.updates.batch import Batch

ORIGIN = Origin("The recorded play", {"legal": "legal"})


def cut_episodes(recording: Batch, spec: EnvSpec, since: int, all_finals: bool) -> Rows | None:
    """The episodes that end in row `since` or later, in the order of their ends.

    Without `all_finals`, only a truncated step is followed by its final observation.
    """
    length = len(recording.valid)
    valid, first, ended = (
        x.T.ravel()
        for x in (recording.valid, recording.first, recording.terminated | recording.truncated)
    )
    steps = np.flatnonzero(valid)  # environment after environment, so an episode's are in a run
    begins = np.maximum.accumulate(np.where(first[steps], np.arange(len(steps)), 0))
    lasts = np.flatnonzero(ended[steps] & (steps % length >= since))
    if not len(lasts):
        return None
    lasts = lasts[np.argsort(steps[lasts] % length, kind="stable")]
    counts = lasts - begins[lasts] + 2
    index, finals = steps.take(runs_of(begins[lasts], counts), mode="clip"), np.cumsum(counts) - 1
    index[finals] = steps[lasts] + 1
    rows = jax.tree.map(lambda x: x[index % length, index // length], recording)

    rows.terminated[finals] = rows.truncated[finals] = False
    known = all_finals | ~np.roll(rows.terminated, 1)
    raw = {name: getattr(rows, name) for name in ("legal", "alive", "action", "reward")}
    raw["obs"] = rows.obs[..., : spec.obs_size]  # without any history that the agents were given
    raw |= {"state": rows.state} if spec.state_size else {}
    components = list(spec.actions.components) if isinstance(spec.actions, MultiDiscrete) else None
    return checked_rows(ORIGIN, raw, (rows.terminated, rows.truncated, known), components, 0)


def episodes_in(rollouts: Iterable[Batch], spec: EnvSpec) -> Iterator[Rows]:
    """Every episode that ends in these consecutive rollouts."""
    recent: deque[Batch] = deque()
    for rollout in rollouts:
        rows = len(rollout.valid)
        while (len(recent) - 1) * (rows - 1) >= spec.max_steps:
            recent.popleft()
        recent.append(rollout)
        joined = jax.tree.map(lambda *parts: np.concatenate(parts), *recent)
        if episodes := cut_episodes(joined, spec, len(joined.valid) - rows, all_finals=False):
            yield episodes
