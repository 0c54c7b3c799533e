"""Each seed's learner at its best evaluation so far."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jmarl.runs import hosts
from jmarl.runs.scores import Figures
from jmarl.updates.batch import align


class Best(NamedTuple):
    merits: Sequence[str]  # see `Job.merits`
    records: list[dict[str, Any]] = []  # noqa: RUF012  # each seed's "steps" and "scores"
    learner: Any = None  # on the host, [seed, ...]

    def after(self, learner: Any, scores: Figures, steps: Sequence[int]) -> "Best":
        """In a tie the later one wins."""
        if not self.merits:
            return self
        each = zip(*(scores[name] for name in self.merits), strict=True)
        new = [{"steps": n, "scores": list(own)} for n, own in zip(steps, each, strict=True)]
        old = self.records or new
        better = np.array([_rank(a) >= _rank(b) for a, b in zip(new, old, strict=True)])
        if not better.any():
            return self
        now = hosts.fetch(learner)
        kept: Any = now if self.learner is None else self.learner
        learner = jax.tree.map(lambda a, b: np.where(align(better, a), a, b), now, kept)  # type: ignore[arg-type]
        records = [a if wins else b for a, b, wins in zip(new, old, better, strict=True)]
        return Best(self.merits, records, learner)

    def as_part(self) -> dict[str, Any]:
        return {"best": self.learner} if self.records else {}


def _rank(record: dict[str, Any]) -> list[float]:
    return [-np.inf if score is None else score for score in record["scores"]]
