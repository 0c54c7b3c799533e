"""The host loop: call compiled chunks and, between them, log, evaluate and save."""

import dataclasses
import logging
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jmarl.loops.evaluation import PARALLEL_EPISODES
from jmarl.loops.trainer import TrainState
from jmarl.runs import checkpoints
from jmarl.runs.curve import draw_curve
from jmarl.runs.devices import size_in_bytes
from jmarl.runs.display import progress_bar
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

    def run(self) -> dict[str, Any]:
        state = self._start()
        if not self._finished():
            state = self._train(state)
        sums = self.program.evaluate(state.learner, self.job.run.eval_episodes)
        at = self.at
        summary = {
            "seeds": self.job.seeds,
            "steps": min(at.steps),
            "compile_s": round(at.compile_s, 2),
            "train_s": round(at.train_s, 3),
            "env_steps_per_s": round(sum(at.steps) / at.train_s),
            "updates_per_env_step": float(f"{sum(at.updates) / sum(at.steps):.4g}"),
            "eval": self.job.score_figures(sums, at.failed(self.job.seeds)),
        } | ({"diverged": at.diverged} if at.diverged else {})
        draw_curve(self.folder.read_log(), self.title, self.job.step_name, self.folder.curve)
        self.folder.write_summary(summary)
        return summary

    def _start(self) -> TrainState:
        program, saved = self.program, checkpoints.latest(self.folder.checkpoints)
        if not self.quiet:
            replay = size_in_bytes(program.shapes.buffer)
            note = f", {replay / 2**20:,.0f} MiB of replay" if replay else ""
            logger.info(f"{self.title}: {self.job.run.seeds} seed(s){note}, in {self.folder.path}")
        state = None
        if saved:
            self.at = Position(**checkpoints.read_position(saved))
            names = ["learner"] if self._finished() else ["learner", "players", "buffer"]
            parts = _parts(program.shapes, names).items()
            found = {name: checkpoints.read_part(saved, name, like) for name, like in parts}
            state = program.place(TrainState._make(map(found.get, TrainState._fields)))
        self.folder.rewind_log(self.at.log_rows)
        program.compile(*(() if saved else ("init",)), "chunk", "evaluate")
        state = state or jax.block_until_ready(program.init())
        self.at.compile_s += program.compile_s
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
                began = time.perf_counter()
                state, healthy, sums = self.program.chunk(state, healthy, start, stop)
                took = time.perf_counter() - began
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
        at.window = {
            name: np.add(at.window.get(name, 0.0), value, dtype=float).tolist()
            for name, value in sums.items()
        }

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
        for name in ("return", "win_rate", "action_accuracy", "action_error"):
            if (mean := known_mean(figures.get(name, figures.get(f"eval/{name}", [])))) is not None:
                self.latest[name] = mean

    def _status(self) -> str:
        scores = "".join(f"  {name} {value:.2f}" for name, value in self.latest.items())
        return f"{sum(self.at.steps) / self.at.train_s:,.0f} steps/s{scores}"

    def _save(self, state: TrainState) -> None:
        # A finished run needs no replay, which is nearly all of a checkpoint's size.
        names = ["learner"] if self._finished() else list(TrainState._fields)
        position = dataclasses.asdict(self.at)
        checkpoints.save(self.folder.checkpoints, self.at.iteration, _parts(state, names), position)


def _parts(state: TrainState, names: list[str]) -> dict[str, Any]:
    return {name: getattr(state, name) for name in names if getattr(state, name) is not None}


def _marks(total: int, count: int) -> list[int]:
    """At most `count` evenly spaced numbers that end at `total`."""
    count = min(count, total)
    return [-(-total * index // count) for index in range(1, count + 1)]
