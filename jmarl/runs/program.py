"""All that a run asks of a kind of training. A baseline's `Settings.program` names its own."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jmarl.errors import UsageError, require
from jmarl.loops.trainer import TrainState
from jmarl.runs import hosts
from jmarl.runs.job import Job
from jmarl.runs.request import Request

Weights = dict[str, np.ndarray]
Sums = dict[str, Any]  # each [replica, ...]


class Episodes(NamedTuple):
    """What an evaluation plays."""

    number: int
    greedy: bool = True
    seed: int | None = None  # None: each replica's own
    validation: bool = False  # they choose the best checkpoint, so no final score uses them


class Program(ABC):
    """It trains all replicas of a job: its seeds, and in a sweep each point's."""

    keys: ClassVar[tuple[str, ...]] = ()  # that its configurations have beside `RunSettings`
    divides_seeds: ClassVar[bool] = False  # among devices, and among hosts

    def __init__(self, job: Job) -> None:
        require(
            self.divides_seeds or (job.run.devices_per_seed == 1 and not hosts.are_several()),
            f"{Path(job.algo).stem} trains on one host, and takes no devices_per_seed.",
        )
        self.job = job

    @classmethod
    @abstractmethod
    def job_for(cls, request: Request) -> Job:
        """Check what was asked for, and fill in the rest."""

    @property
    @abstractmethod
    def compile_s(self) -> float:
        """So far, tracing included."""

    @abstractmethod
    def check(self) -> None:
        """Refuse a job that cannot run here, before anything is written."""

    def describe(self) -> str:
        """For the end of the line that announces the run."""
        return ""

    @abstractmethod
    def start(self, saved: Path | None, final: bool) -> TrainState:
        """A new state, or that in the checkpoint `saved`. What a `final` one lacks is new."""

    @abstractmethod
    def chunk(
        self, state: TrainState, healthy: np.ndarray, start: int, stop: int
    ) -> tuple[TrainState, np.ndarray, Sums]:
        """Train from iteration `start` to `stop`, in place. `healthy` is bool [replica]."""

    @abstractmethod
    def evaluate(self, learner: Any, episodes: Episodes) -> Any:
        """Sums, for `Job.score_figures`."""

    @abstractmethod
    def parts(self, state: TrainState, final: bool) -> dict[str, Any]:
        """Of a checkpoint. The `final` one leaves out whatever is large and can be made again."""

    @abstractmethod
    def read_learner(self, saved: Path, part: str = "learner") -> Any:
        """As much of all replicas as `evaluate` needs."""

    def read_final(self, saved: Path) -> TrainState:
        """Of a run that has only to be scored."""
        return TrainState(self.read_learner(saved))

    def require_lengthening(self, final: Path) -> None:  # noqa: B027
        """Refuse a final checkpoint from which training cannot go on."""

    def take_records(self) -> dict[str, list[dict[str, Any]]]:
        """Rows for the run's other logs, by name, since the last call."""
        return {}

    def adopt(self, trained: "Program") -> None:  # noqa: B027
        """Get ready to evaluate the learner of `trained`, whose task has other options."""

    def acting_params(self, learner: Any) -> Any:
        """As arrays [replica, ...]."""
        raise UsageError(f"{self.job.title} has no policy of arrays. Use `load_team`.")

    @abstractmethod
    def export(self, learner: Any, index: int, folder: Path) -> None:
        """Write the agents of replica `index` into `folder`, for use without jmarl."""

    @abstractmethod
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of one replica, under names that other algorithms share."""

    @abstractmethod
    def weights_in(self, stored: Mapping[str, np.ndarray], index: int) -> Weights:
        """One replica's, under those names, from the arrays of another run's learner."""

    @abstractmethod
    def with_weights(self, state: TrainState, weights: Sequence[Weights]) -> TrainState:
        """A new run's state, with some weights of each replica replaced."""


def program_class(settings: Any) -> type[Program]:
    return pkgutil.resolve_name(settings.program)


def program_for(job: Job) -> Program:
    return program_class(job.settings)(job)
