"""An offline job's compiled functions, which take its data as an argument."""

from functools import cached_property
from typing import Any

import jax
import numpy as np

from jmarl.loops.trainer import TrainState
from jmarl.offline.job import OfflineJob, make_offline_job
from jmarl.offline.loader import Loader
from jmarl.online.program import OnlineProgram
from jmarl.runs import devices
from jmarl.runs.job import Job
from jmarl.runs.request import Request
from jmarl.updates.learner import Metrics


class OfflineProgram(OnlineProgram):
    job: OfflineJob
    keys, divides_seeds = ("dataset", "unseen", "contents"), False
    visit = 0  # of a shard

    @classmethod
    def job_for(cls, request: Request) -> Job:
        return make_offline_job(request.settled())

    @cached_property
    def loader(self) -> Loader:
        return Loader(self.job.batches, self.mesh, self.job.settings.device_gib)

    def check_sizes(self) -> None:
        super().check_sizes()
        copies = 2 if self.mesh.devices.flat[0].platform == "cpu" else self.mesh.size
        devices.require_memory(self.mesh, copies * self.loader.bytes, "The data", "algo.device_gib")

    def data_for(self, name: str) -> tuple[Any, ...]:
        if name == "chunk":
            return ({"training": self.loader.training(self.visit)},)
        if name == "evaluate" and self.job.settings.held_out:
            return ({"held_out": self.loader.held_out},)
        return super().data_for(name)

    def chunk(
        self, state: TrainState, healthy: Any, start: int, stop: int
    ) -> tuple[TrainState, Any, Metrics]:
        parts = []
        for begin, end, visit in self.loader.spans(start, stop, self.job.iterations):
            self.visit = visit
            state, healthy, sums = super().chunk(state, healthy, begin, end)
            parts.append(sums)
        return state, healthy, jax.tree.map(lambda *sums: np.sum(sums, 0), *parts)
