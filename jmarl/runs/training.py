"""The host loop: call compiled chunks and, between them, log, evaluate and save."""

import contextlib
import logging
import time
from pathlib import Path
from typing import Any

import numpy as np

from jmarl.loops.rollout import FAULTS
from jmarl.loops.trainer import TrainState
from jmarl.runs import checkpoints, hosts
from jmarl.runs.best import Best
from jmarl.runs.curve import draw_curve
from jmarl.runs.display import progress_bar
from jmarl.runs.failures import from_the_host
from jmarl.runs.folder import RunFolder
from jmarl.runs.interrupts import Interrupted, deferred_signals
from jmarl.runs.job import Job
from jmarl.runs.loggers import Loggers
from jmarl.runs.position import Position
from jmarl.runs.program import Episodes, Program
from jmarl.runs.saving import Saver
from jmarl.runs.scores import Figures, known_mean, update_figures
from jmarl.runs.warm_start import first_state

DURING = Episodes(128, validation=True)
CHUNK_S = 1.0  # about the longest wait for the progress bar or for Ctrl-C
logger = logging.getLogger("jmarl")


class Training:
    """Takes the run in `folder` from its last checkpoint, or from the start, to its end."""

    def __init__(self, program: Program, folder: RunFolder, quiet: bool) -> None:
        self.program, self.job, self.folder = program, program.job, folder
        self.quiet = quiet or not hosts.is_first()
        self.at = Position([0] * len(self.job.seeds), [0] * len(self.job.seeds))
        self.best = Best(self.job.merits)
        self.latest: dict[str, float] = {}
        self.faults: dict[str, str] = {}  # for each seed, what its environment got wrong
        self.compiled_earlier_s = 0.0  # before this process

    def run(self) -> dict[str, Any]:
        scores = self.play_out()[1]
        summary = summary_of(self.job, self.at, scores)
        if hosts.is_first():
            finish(self.job, self.folder, summary)
        return summary

    @from_the_host()
    def play_out(self) -> tuple[TrainState, Figures]:
        """The final state and its scores."""
        job, saved = self.job, checkpoints.latest(self.folder.checkpoints)
        state = self._start(saved)
        self.loggers = Loggers(job, self.folder, self.at.steps)
        with contextlib.closing(self.loggers):
            if job.scores_its_start and job.run.evaluations and not saved:
                self._log(state, evaluate=True)
            if not self._finished():
                state = self._train(state)
        scores = {}
        if job.run.eval_episodes:
            sums = self.program.evaluate(state.learner, Episodes(job.run.eval_episodes))
            scores = job.score_figures(sums, self.at.failed(job.replicas))
        self.at.compile_s = self.compiled_earlier_s + self.program.compile_s
        return state, scores

    def _start(self, saved: Path | None) -> TrainState:
        program, job, run = self.program, self.job, self.job.run
        if not self.quiet:
            seeds = f"{len(job.points)} points × " * bool(job.points) + f"{run.seeds} seed(s)"
            seeds += ", wide profile" * (run.profile == "wide") + f", {job.settings.precision}"
            logger.info(f"{job.title}: {seeds}{program.describe()}, in {self.folder.resume_as}")
            if job.tuned:
                values = " ".join(f"{name}={value}" for name, value in job.tuned.items())
                logger.info(f"Tuned for this task: {values}")
        if not saved:
            state = first_state(program, self.quiet)
        else:
            self.at = at = Position.read(saved)
            self.compiled_earlier_s = at.compile_s
            if at.best:
                self.best = Best(job.merits, at.best, program.read_learner(saved, "best"))
            if self._finished():
                state = program.read_final(saved)
            else:
                state = program.start(saved, final=at.iteration == job.origin)
        hosts.wait()  # all have read the checkpoints
        checkpoints.drop_newer(self.folder.checkpoints, self.at.iteration)
        self.folder.rewind_logs(self.at.log_rows, self.at.record_rows, job.records)
        return state

    def _train(self, state: TrainState) -> TrainState:
        job, at, program = self.job, self.at, self.program
        log_at = _marks(job.iterations, job.run.log_points)
        evaluate_at = {log_at[mark - 1] for mark in _marks(len(log_at), job.run.evaluations)}
        healthy = np.array([replica not in at.diverged for replica in job.replicas])
        length, saved_at, signal = 1, time.monotonic(), 0
        with (
            deferred_signals() as signals,
            contextlib.closing(Saver(self.folder.checkpoints)) as saver,
            progress_bar(job.title, job.iterations, self.quiet) as show,
        ):
            while not self._finished() and not signal:
                mark = next(mark for mark in log_at if mark > at.iteration)
                start, stop = at.iteration, min(at.iteration + length, mark)
                began = time.perf_counter() - program.compile_s  # a program may compile as it goes
                state, healthy, sums = program.chunk(state, healthy, start, stop)
                took = time.perf_counter() - program.compile_s - began
                self._note_divergence(healthy, sums)
                self._count(stop, took, sums)
                if stop == mark or self._finished():
                    self._log(state, evaluate=stop in evaluate_at)
                show(stop, self._status())
                length, due, signal = hosts.highest(
                    # Growth is capped because iterations get slower once the warm-up ends.
                    max(1, min(2 * length, int((stop - start) * CHUNK_S / took))),
                    time.monotonic() - saved_at >= job.run.checkpoint_s,
                    signals[0] if signals else 0,
                )
                saver.raise_failure()
                if due or signal or self._finished():
                    self._save(state, saver)
                    saved_at = time.monotonic()
        if signal:
            message = f"Stopped and saved. Continue with `jmarl resume {self.folder.resume_as}`."
            raise Interrupted(message, signal)
        return state

    def _finished(self) -> bool:
        at = self.at
        return at.iteration >= self.job.iterations or len(at.diverged) == len(at.steps)

    def _note_divergence(self, healthy: np.ndarray, sums: dict[str, Any]) -> None:
        for index, (replica, steps) in enumerate(
            zip(self.job.replicas, self.at.steps, strict=True)
        ):
            if "faults" in sums and sums["faults"][index].any():  # replay may hold it for long
                self.faults.setdefault(replica, FAULTS[(sums["faults"][index] > 0).argmax()])
            if not healthy[index] and replica not in self.at.diverged:
                self.at.diverged[replica] = steps
                cause = f"The loss of seed {replica} turned non-finite."
                if replica in self.faults:
                    given = self.faults[replica]
                    cause = f"The environment gave seed {replica} {given} that is not finite."
                logger.warning(
                    f"{cause} It keeps its parameters from step {steps:,} and gets no score."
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
        at, job, failed = self.at, self.job, self.at.failed(self.job.replicas)
        figures = job.training_figures(at.window, failed) | update_figures(at.window)
        if evaluate:
            sums = self.program.evaluate(state.learner, DURING)
            scores = job.score_figures(sums, failed)
            figures |= {f"eval/{name}": values for name, values in scores.items()}
            self.best = self.best.after(state.learner, scores, at.steps)
            at.best = self.best.records
        rows = [
            {"seed": seed, "iteration": at.iteration, "steps": at.steps[index]}
            | {"updates": at.updates[index], "train_s": round(at.train_s, 3)}
            | {name: values[index] for name, values in figures.items()}
            for index, seed in enumerate(self.job.seeds)
        ]
        self.folder.log(rows)
        self.loggers.write(rows)
        at.log_rows, at.window = at.log_rows + len(rows), {}
        for name in ("return", "win_rate", "accuracy", "action_accuracy", "action_error"):
            if (mean := known_mean(figures.get(name, figures.get(f"eval/{name}", [])))) is not None:
                self.latest[name] = mean

    def _status(self) -> str:
        scores = "".join(f"  {name} {value:.2f}" for name, value in self.latest.items())
        return f"{self.at.speed:,} steps/s{scores}"

    def _save(self, state: TrainState, saver: Saver) -> None:
        at, finished = self.at, self._finished()
        at.compile_s = self.compiled_earlier_s + self.program.compile_s
        parts = self.program.parts(state, finished) | self.best.as_part() | at.as_part()
        saver.save(at.iteration, parts, finished)


def summary_of(job: Job, at: Position, scores: Figures) -> dict[str, Any]:
    extras = {"best_steps": [each["steps"] for each in at.best], "diverged": at.diverged}
    return {
        "seeds": job.seeds,
        "steps": min(at.steps),
        "compile_s": round(at.compile_s, 2),
        "train_s": round(at.train_s, 3),
        "env_steps_per_s": at.speed,
        "updates_per_env_step": float(f"{sum(at.updates) / max(1, sum(at.steps)):.4g}"),
        "eval": scores,
    } | {name: value for name, value in extras.items() if value}


def finish(job: Job, folder: RunFolder, summary: dict[str, Any]) -> None:
    """Draw the pictures. The summary comes last, as it marks the run as done."""
    draw_curve(folder.read_log(), job.title, job.step_name, folder.curve)
    job.draw_records(folder)
    folder.write_summary(summary)


def _marks(total: int, count: int) -> list[int]:
    """At most `count` evenly spaced numbers that end at `total`."""
    count = min(count, total)
    return [-(-total * index // count) for index in range(1, count + 1)]
