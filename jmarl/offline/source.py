"""One seed of a run, as a maker of episodes."""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from jmarl.datasets.cutting import cut_episodes, episodes_in
from jmarl.datasets.episodes import BLOCK_BYTES, Dataset, Info, Rows, spool
from jmarl.errors import require
from jmarl.host.files import PathLike
from jmarl.loops.actors import components_of
from jmarl.loops.recording import greedy_behaviour, random_behaviour, record_episodes
from jmarl.offline.retraining import Retraining
from jmarl.online.job import OnlineJob
from jmarl.runs import devices
from jmarl.runs.compiled import COLLECT, stream
from jmarl.runs.folder import RunFolder
from jmarl.runs.opening import evaluate, load_params
from jmarl.runs.scores import require_ended
from jmarl.settings import Count
from jmarl.settings.schema import checked
from jmarl.updates.batch import Batch

MOST_PARALLEL = 256  # episodes
CHANCE_EPISODES = 512  # to measure random play


class Source:
    def __init__(
        self, job: OnlineJob, run: PathLike | None, seed: Any, threshold: Any, metric: Any
    ) -> None:
        self.job, self.run = job, run
        self.seed = job.seeds[0] if seed is None else checked("seed", seed, Count)
        self.index = job.index_of(self.seed) if run else 0
        self.threshold = checked("threshold", threshold, float | None)
        metric = checked("metric", metric, Literal["return", "win_rate"] | None)
        self.metric = metric or ("win_rate" if job.spec.has_wins else "return")
        if self.metric == "win_rate":
            require(job.spec.has_wins, f"{job.env_name} has no wins. Use metric=return.")
            require(
                0 <= (self.threshold or 0) <= 1,
                f"A threshold on the win rate lies from 0 to 1, and {threshold} does not. "
                "For one on the return, add metric=return.",
            )
        self.notes: dict[str, Any] = {"seed": self.seed}
        if run:
            self.notes |= {"algo": Path(job.algo).stem, "run": Path(run).resolve().name}
        self.recordings = 0
        devices.enable_compilation_cache()

    def info(self, quality: str) -> Info:
        job, components = self.job, components_of(self.job.spec)
        return Info(
            *(job.env_name, job.env_options, job.spec.version, quality, self.notes),
            components=list(components) if components else None,
            teams=None if job.spec.cooperative else list(job.spec.teams or ()),
        )

    def rows(self, quality: str, episodes: Any, folder: Path) -> Rows:
        """`episodes` of one quality. Of replay they are spread evenly, and None keeps them all."""
        if quality == "random":
            return self.play(None, episodes, folder)
        if quality == "expert":
            assert self.run
            self.notes[f"final_{self.metric}"] = self.final_score
            params = load_params(self.run, env=self.job.env)
            return self.play(jax.tree.map(lambda x: x[self.index], params), episodes, folder)
        if quality == "medium":
            training = Retraining(self.job, self.seed, self.metric, self.medium_score)
            return self.play(self._stopped(training.finished()), episodes, folder)
        rows, _ = self.replay(self.medium_score if quality == "medium_replay" else None, folder)
        dataset = Dataset(rows, Info())
        played = len(dataset.lengths)
        if episodes in (None, played):
            return rows
        require(
            episodes < played,
            f"Training played {played} episodes for {quality}, fewer than {episodes}. "
            "Ask for fewer, or leave out `episodes`.",
        )
        evenly = np.arange(episodes) * played // episodes
        return spool(((quality, block.rows) for block in dataset.blocks(evenly)), folder)

    def replay(self, threshold: float | None, folder: Path) -> tuple[Rows, Any]:
        """Every training episode up to `threshold`, and the agents' parameters there."""
        training = Retraining(self.job, self.seed, self.metric, threshold)
        blocks = episodes_in(training.rollouts(), self.job.spec)
        return spool((("replay", rows) for rows in blocks), folder), self._stopped(training)

    def play(self, params: Any, episodes: int, folder: Path | None) -> Rows:
        """Greedy episodes of the agents with `params`, or random ones without."""
        spec, (env, actor, *_) = self.job.spec, self.job.trainer
        assert env
        episode_bytes = 4 * spec.max_steps * (spec.num_agents * spec.obs_size)
        count = max(1, min(MOST_PARALLEL, BLOCK_BYTES // episode_bytes))

        @jax.jit
        def record(params: Any, key: jax.Array) -> Batch:
            if params is None:
                return record_episodes(env, random_behaviour(spec), None, key, count)
            memory = actor.initial_memory(count)
            return record_episodes(env, greedy_behaviour(actor, params), memory, key, count)

        def blocks() -> Iterator[tuple[str, Any]]:
            for done in range(0, episodes, count):
                self.recordings += 1
                key = jax.random.fold_in(stream(self.seed, COLLECT), self.recordings)
                whole = jax.device_get(record(params, key))
                require_ended(spec, whole.valid[-1].any())
                wanted = jax.tree.map(lambda x, left=episodes - done: x[:, :left], whole)
                yield "play", cut_episodes(wanted, spec, 0, all_finals=True)

        return spool(blocks(), folder)

    @cached_property
    def final_score(self) -> float:
        assert self.run
        summary = RunFolder(self.run).summary
        require(summary.exists(), f"{self.run} has not finished. Run `jmarl resume {self.run}`.")
        scores: Any = json.loads(summary.read_bytes())["eval"] or evaluate(
            self.run, env=self.job.env
        )
        score = scores[self.metric][self.index]
        require(score is not None, f"Seed {self.seed} of {self.run} diverged. Choose another.")
        return score

    @cached_property
    def medium_score(self) -> float:
        """The threshold; by default, halfway from random play to the run's final score."""
        if self.threshold is not None:
            return self.threshold
        if self.metric == "win_rate":
            return self.final_score / 2
        final = self.final_score
        chance = Dataset(self.play(None, CHANCE_EPISODES, None), Info()).returns.mean()
        return float(chance + final) / 2

    def _stopped(self, training: Retraining) -> Any:
        if training.threshold is not None:
            self.notes |= {"threshold": training.threshold, "stopped_at_step": training.steps}
            self.notes[f"stopped_{self.metric}"] = training.score
        return training.params
