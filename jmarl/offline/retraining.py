"""Train one seed of a job again, to stop where it first reaches a score or to keep its episodes.

A run stores only its last checkpoint. Its keys come from its seed, so on a CPU training repeats it.
An accelerator's rounding varies, so scores here are always measured and never taken from the run.
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jmarl.errors import require
from jmarl.loops.recording import record_iteration
from jmarl.loops.trainer import Clock, TrainState, acting_params
from jmarl.online.program import OnlineProgram
from jmarl.runs.compiled import TRAIN, stream
from jmarl.runs.display import progress_bar
from jmarl.runs.job import Job, RunSettings
from jmarl.runs.program import Episodes
from jmarl.runs.warm_start import first_state
from jmarl.updates.batch import Batch

GROWTH = 40  # an evaluation follows whenever training has grown by one part in so many


class Retraining:
    """Without a `threshold` it runs to the end. `params`, `steps` and `score` are where it is."""

    def __init__(self, job: Job, seed: int, metric: str, threshold: float | None) -> None:
        run = dataclasses.replace(job.run, seed=seed, seeds=1, devices_per_seed=1)
        self.job = dataclasses.replace(job, run=run, lengthenings=())
        self.metric, self.threshold = metric, threshold
        self.params: Any = None
        self.steps, self.score = 0, -np.inf

    def finished(self) -> "Retraining":
        for _ in self._iterations():
            pass
        return self

    def rollouts(self) -> Iterator[Batch]:
        """Train, and yield the recording of each iteration."""
        job = self.job

        @jax.jit
        def record(state: TrainState, count: jax.Array) -> Batch:
            clock = Clock.at(stream(job.run.seed, TRAIN), count, job.iterations)
            return record_iteration(job.trainer, job.settings, _only(state), clock)

        for count, state in self._iterations():
            yield jax.device_get(record(state._replace(buffer=None), np.int32(count)))

    def _iterations(self) -> Iterator[tuple[int, TrainState]]:
        """The state before each iteration."""
        job, program = self.job, OnlineProgram(self.job)
        program.check()
        state, healthy = first_state(program), np.ones(1, bool)
        best, due = -np.inf, 1
        with progress_bar(f"Repeating {Path(job.algo).stem}", job.iterations, False) as show:
            for done in range(1, job.iterations + 1):
                yield done - 1, state
                state, healthy, sums = program.chunk(state, healthy, done - 1, done)
                require(healthy[0], f"Seed {job.run.seed} diverged. Choose another.")
                self.steps += int(sums["steps"][0])
                if done < min(due, job.iterations):
                    continue
                due = done + 1 + done // GROWTH
                if self.threshold is not None:
                    episodes = Episodes(job.run.eval_episodes or RunSettings.eval_episodes)
                    sums = program.evaluate(state.learner, episodes)
                    self.score = job.score_figures(sums, ())[self.metric][0] or 0.0
                    best = max(best, self.score)
                    if self.score >= self.threshold:
                        break
                show(done, "" if self.threshold is None else f"{self.metric} {self.score:.2f}")
        require(
            self.threshold is None or best >= self.threshold,
            f"The {self.metric} never reached {self.threshold}; its best was {best:.3g}.",
        )
        self.params = _only(jax.device_get(acting_params(state.learner)))


def _only(per_seed: Any) -> Any:
    return jax.tree.map(lambda x: x[0], per_seed)
