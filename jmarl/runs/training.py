"""The host loop: call compiled chunks and, between them, log, evaluate and save."""

import dataclasses
import logging
import time
from pathlib import Path
from typing import Any

import numpy as np

from jmarl.loops.evaluation import PARALLEL_EPISODES
from jmarl.loops.trainer import TrainState
from jmarl.runs import checkpoints
from jmarl.runs.curve import draw_curve
from jmarl.runs.display import progress_bar
from jmarl.runs.drift import draw_drift
from jmarl.runs.folder import RunFolder
from jmarl.runs.interrupts import Interrupted, deferred_signals
from jmarl.runs.program import Program
from jmarl.runs.scores import known_mean, update_figures

CHUNK_S = 1.0  # about the longest wait for the progress bar or for Ctrl-C
logger = logging.getLogger("jmarl")


@dataclasses.dataclass
class Position:
    """How far a run has come. Lists have one entry per seed."""

    steps: list[int]
    updates: list[int]
    iteration: int = 0
    log_rows: int = 0
    record_rows: dict[str, int] = dataclasses.field(default_factory=dict)  # of the other logs
    compile_s: float = 0.0
    train_s: float = 0.0
    diverged: dict[str, int] = dataclasses.field(default_factory=dict)  # seed: its last good step
    window: dict[str, Any] = dataclasses.field(default_factory=dict)  # sums since the last row

    def failed(self, seeds: list[int]) -> list[int]:
        """The indices of the seeds that diverged."""
        return [index for index, seed in enumerate(seeds) if str(seed) in self.diverged]


class Training:
    """Takes the run in `folder` from its last checkpoint, or from the start, to its end."""

    def __init__(self, program: Program, folder: RunFolder, quiet: bool) -> None:
        self.program, self.job, self.folder, self.quiet = program, program.job, folder, quiet
        self.title = f"{Path(self.job.algo).stem} on {self.job.env_name}"
        self.at = Position([0] * self.job.run.seeds, [0] * self.job.run.seeds)
        self.latest: dict[str, float] = {}
        self.compiled_earlier_s = 0.0  # before this process

    def run(self) -> dict[str, Any]:
        state = self._start()
        if not self._finished():
            state = self._train(state)
        at, episodes, scores = self.at, self.job.run.eval_episodes, {}
        if episodes:
            sums = self.program.evaluate(state.learner, episodes)
            scores = self.job.score_figures(sums, at.failed(self.job.seeds))
        summary = {
            "seeds": self.job.seeds,
            "steps": min(at.steps),
            "compile_s": round(self.compiled_earlier_s + self.program.compile_s, 2),
            "train_s": round(at.train_s, 3),
            "env_steps_per_s": self._speed(),
            "updates_per_env_step": float(f"{sum(at.updates) / max(1, sum(at.steps)):.4g}"),
            "eval": scores,
        } | ({"diverged": at.diverged} if at.diverged else {})
        draw_curve(self.folder.read_log(), self.title, self.job.step_name, self.folder.curve)
        if drift := self.folder.read_log(name="drift"):
            draw_drift(drift, self.folder.path / "drift.png")
        self.folder.write_summary(summary)
        return summary

    def _start(self) -> TrainState:
        program, run, saved = (
            self.program,
            self.job.run,
            checkpoints.latest(self.folder.checkpoints),
        )
        if not self.quiet:
            logger.info(
                f"{self.title}: {run.seeds} seed(s){program.describe()}, in {self.folder.path}"
            )
        if saved:
            self.at = Position(**checkpoints.read_json(saved, "position"))
        self.compiled_earlier_s = self.at.compile_s
        state = program.start(saved, self._finished(), bool(run.evaluations or run.eval_episodes))
        self.folder.rewind_logs(self.at.log_rows, self.at.record_rows)
        if self.job.scores_its_start and run.evaluations and not saved:
            self._log(state, evaluate=True)
        return state

    def _train(self, state: TrainState) -> TrainState:
        job, at = self.job, self.at
        log_at = _marks(job.iterations, job.run.log_points)
        evaluate_at = {log_at[mark - 1] for mark in _marks(len(log_at), job.run.evaluations)}
        healthy = self.program.place(np.array([str(s) not in at.diverged for s in job.seeds]))
        length, saved_at = 1, time.monotonic()
        with (
            deferred_signals() as signals,
            progress_bar(self.title, job.iterations, self.quiet) as show,
        ):
            while not self._finished() and not signals:
                mark = next(mark for mark in log_at if mark > at.iteration)
                start, stop = at.iteration, min(at.iteration + length, mark)
                began = (
                    time.perf_counter() - self.program.compile_s
                )  # a text run compiles as it goes
                state, healthy, sums = self.program.chunk(state, healthy, start, stop)
                took = time.perf_counter() - self.program.compile_s - began
                # Growth is capped because iterations get slower once the warm-up ends.
                length = max(1, min(2 * length, int((stop - start) * CHUNK_S / took)))
                self._note_divergence(np.asarray(healthy))
                self._count(stop, took, sums)
                if stop == mark or self._finished():
                    self._log(state, evaluate=stop in evaluate_at)
                show(stop, self._status())
                if time.monotonic() - saved_at >= job.run.checkpoint_s:
                    self._save(state)
                    saved_at = time.monotonic()
            self._save(state)
        if signals:
            message = f"Stopped and saved. Continue with `jmarl resume {self.folder.path}`."
            raise Interrupted(message, signals[0])
        return state

    def _finished(self) -> bool:
        at = self.at
        return at.iteration >= self.job.iterations or len(at.diverged) == self.job.run.seeds

    def _note_divergence(self, healthy: np.ndarray) -> None:
        for seed, steps, fine in zip(self.job.seeds, self.at.steps, healthy, strict=True):
            if not fine and str(seed) not in self.at.diverged:
                self.at.diverged[str(seed)] = steps
                logger.warning(
                    f"The loss of seed {seed} turned non-finite. It keeps its parameters from "
                    f"step {steps:,} and gets no score."
                )

    def _count(self, iteration: int, took: float, sums: dict[str, Any]) -> None:
        at = self.at
        at.iteration, at.train_s = iteration, at.train_s + took
        at.steps = np.add(at.steps, sums["steps"]).tolist()
        at.updates = np.add(at.updates, sums["updates"]).tolist()
        at.window |= {
            name: np.add(at.window.get(name, 0.0), value, dtype=float).tolist()
            for name, value in sums.items()
        }
        for name, rows in self.program.take_records().items():
            self.folder.log(rows, name)
            at.record_rows[name] = at.record_rows.get(name, 0) + len(rows)

    def _log(self, state: TrainState, evaluate: bool) -> None:
        at, job, failed = self.at, self.job, self.at.failed(self.job.seeds)
        figures = job.training_figures(at.window, failed) | update_figures(at.window)
        if evaluate:
            sums = self.program.evaluate(state.learner, PARALLEL_EPISODES)
            figures |= {f"eval/{k}": v for k, v in job.score_figures(sums, failed).items()}
        rows = [
            {"seed": seed, "iteration": at.iteration, "steps": at.steps[index]}
            | {"updates": at.updates[index], "train_s": round(at.train_s, 3)}
            | {name: values[index] for name, values in figures.items()}
            for index, seed in enumerate(self.job.seeds)
        ]
        self.folder.log(rows)
        at.log_rows, at.window = at.log_rows + len(rows), {}
        for name in ("return", "win_rate", "accuracy", "action_accuracy", "action_error"):
            if (mean := known_mean(figures.get(name, figures.get(f"eval/{name}", [])))) is not None:
                self.latest[name] = mean

    def _status(self) -> str:
        scores = "".join(f"  {name} {value:.2f}" for name, value in self.latest.items())
        return f"{self._speed():,} steps/s{scores}"

    def _speed(self) -> float:
        speed = sum(self.at.steps) / self.at.train_s
        return round(speed) if speed >= 100 else float(f"{speed:.3g}")

    def _save(self, state: TrainState) -> None:
        self.at.compile_s = self.compiled_earlier_s + self.program.compile_s
        position = {"position": checkpoints.Json(dataclasses.asdict(self.at))}
        parts = self.program.parts(state, self._finished()) | position
        checkpoints.save(self.folder.checkpoints, self.at.iteration, parts)


def _marks(total: int, count: int) -> list[int]:
    """At most `count` evenly spaced numbers that end at `total`."""
    count = min(count, total)
    return [-(-total * index // count) for index in range(1, count + 1)]
