"""How far a run has come."""

import dataclasses
from pathlib import Path
from typing import Any

from jmarl.runs import checkpoints


@dataclasses.dataclass
class Position:
    """Lists have one entry per seed."""

    steps: list[int]
    updates: list[int]
    iteration: int = 0
    log_rows: int = 0
    record_rows: dict[str, int] = dataclasses.field(default_factory=dict)  # of the other logs
    compile_s: float = 0.0
    train_s: float = 0.0
    diverged: dict[str, int] = dataclasses.field(default_factory=dict)  # seed: its last good step
    window: dict[str, Any] = dataclasses.field(default_factory=dict)  # sums since the last row
    best: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # see `runs.best`

    def failed(self, replicas: list[str]) -> list[int]:
        """The indices of the seeds that diverged."""
        return [index for index, replica in enumerate(replicas) if replica in self.diverged]

    @property
    def speed(self) -> float:
        speed = sum(self.steps) / self.train_s
        return round(speed) if speed >= 100 else float(f"{speed:.3g}")

    @classmethod
    def read(cls, checkpoint: Path) -> "Position":
        return cls(**checkpoints.read_json(checkpoint, "position"))

    def as_part(self) -> dict[str, Any]:
        return {"position": checkpoints.Json(dataclasses.asdict(self))}
