"""A run that trains language models on a text task."""

import dataclasses
import json
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, ClassVar

from jmarl.errors import require
from jmarl.host.imports import is_file
from jmarl.llm.drift import draw_drift
from jmarl.llm.model_cache import ModelCache
from jmarl.llm.tasks.base import Problems
from jmarl.llm.tasks.registry import anchored, make_task, require_options_used, task_options
from jmarl.runs.fingerprint import marks_of
from jmarl.runs.job import CUSTOM_PREFIX, Job
from jmarl.runs.request import Request
from jmarl.runs.scores import Figures, means


@dataclasses.dataclass(frozen=True)
class TextJob(Job):
    """Its `trainer` is a `TextTrainer`."""

    records: ClassVar[tuple[str, ...]] = ("transcripts.jsonl", "drift.jsonl", "drift.png")
    step_name: ClassVar[str] = "iterations"
    scores_its_start: ClassVar[bool] = True
    vectorises: ClassVar[bool] = False

    models: ModelCache

    @property
    def task(self) -> Problems:
        return self.env

    @property
    def facts(self) -> Problems:
        return self.env

    def require_intended(self) -> None:
        if not self.env_name.startswith(CUSTOM_PREFIX):
            require_options_used(self.env_name, self.env_options)

    def draw_records(self, folder: Any) -> None:
        if drift := folder.read_log(name="drift"):
            draw_drift(drift, folder.path / "drift.png")

    @property
    def versions(self) -> dict[str, Any]:
        """An adapter is worth nothing on other weights, so the models count too."""
        roles = self.trainer.roles.values()
        return {"env": self.task.version} | {r.model: self.models.model(r).version for r in roles}

    @property
    def iterations(self) -> int:
        return self.steps

    def training_figures(self, sums: Any, failed: Collection[int]) -> Figures:
        return tally_figures(sums, failed)

    def score_figures(self, sums: Any, failed: Collection[int]) -> Figures:
        return {
            k: v for k, v in tally_figures(sums, failed).items() if not k.startswith("seconds/")
        }

    def as_config(self) -> dict[str, Any]:
        return json.loads(json.dumps(super().as_config()))  # lists in place of tuples


def tally_figures(sums: Mapping[str, Any], failed: Collection[int]) -> Figures:
    """The means of the tallies, and each stage's seconds per iteration."""
    counts = {name: name.replace("sum/", "count/", 1) for name in sums if name.startswith("sum/")}
    counts |= {name: "steps" for name in sums if name.startswith("seconds/")}
    return {k.removeprefix("sum/"): means(sums[k], sums[n], failed) for k, n in counts.items()}


def make_text_job(request: Request) -> TextJob:
    name, options, task = request.env_name, request.env_options, request.env
    require(name, "Name a text task, as in env=text/tldr. See `jmarl list`.")
    require(isinstance(task, Problems | None), f"Language models need a text task, not {name}.")
    marks = marks_of(name, task)
    if task is None:
        options = task_options(name, **options)
        task = make_task(name, **options)
    cfg, place = request.settings_for(task.family), partial(anchored, inside="config.json")
    paths: dict[str, Any] = {
        key: tuple(map(place, value)) if isinstance(value, tuple) else place(value)
        for key, value in vars(cfg).items()
        if key.endswith("model") or key == "pairs_file"
    }
    cfg = dataclasses.replace(cfg, **paths)
    models = ModelCache(cfg, task.words)
    job = TextJob(
        request.algo, request.build, cfg, name, options, task, request.run, models, **marks
    )
    # Building checks the settings against the task, and a model's file is code that a run keeps.
    for role in job.trainer.roles.values():
        if is_file(role.model):
            models.model(role)
    return job
