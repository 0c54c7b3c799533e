"""A run that trains language models on a text task."""

import dataclasses
import json
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, ClassVar

from jmarl.envs import EnvSpec
from jmarl.errors import UsageError, require
from jmarl.imports import is_file
from jmarl.llm.shelf import Shelf
from jmarl.llm.tasks.base import Problems
from jmarl.llm.tasks.registry import anchored, make_task, task_options
from jmarl.runs.job import Job, RunSettings
from jmarl.runs.scores import Figures, tally_figures
from jmarl.settings.language import LanguageSettings


@dataclasses.dataclass(frozen=True)
class TextJob(Job):
    """Its `trainer` is a `TextTrainer`."""

    step_name: ClassVar[str] = "iterations"
    scores_its_start: ClassVar[bool] = True
    vectorises: ClassVar[bool] = False

    task: Problems
    shelf: Shelf

    def trainer_for(self, s: Any) -> Any:
        return self.build(s, self.task)

    @property
    def spec(self) -> EnvSpec:
        raise UsageError(f"{self.env_name} is a text task. Its episodes are in transcripts.jsonl.")

    @property
    def family(self) -> str | None:
        return self.task.family

    def read_model_files(self) -> None:
        """Now, while the job's code is being gathered or stood in for."""
        for role in self.trainer.roles.values():  # type: ignore[attr-defined]
            if is_file(role.model):
                self.shelf.model(role)

    @property
    def versions(self) -> dict[str, Any]:
        """An adapter is worth nothing on other weights, so the models count too."""
        roles = self.trainer.roles.values()  # type: ignore[attr-defined]
        return {"env": self.task.version} | {r.model: self.shelf.model(r).version for r in roles}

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


def make_text_job(
    algo: str,
    build: Callable[..., Any],
    settings_for: Callable[[str | None], LanguageSettings],
    name: str,
    options: dict[str, Any],
    task: Any,
    run: RunSettings,
) -> TextJob:
    require(name, "Name a text task, as in env=text/tldr. See `jmarl list`.")
    require(isinstance(task, Problems | None), f"Language models need a text task, not {name}.")
    if task is None:
        options = task_options(name, **options)
        task = make_task(name, **options)
    s, place = settings_for(task.family), partial(anchored, inside="config.json")
    paths: dict[str, Any] = {
        key: tuple(map(place, value)) if isinstance(value, tuple) else place(value)
        for key, value in vars(s).items()
        if key.endswith("model") or key == "pairs_file"
    }
    s = dataclasses.replace(s, **paths)
    job = TextJob(algo, build, s, name, options, None, run, task, Shelf(s, task.words))
    assert job.trainer  # built now, because building checks the settings against the task
    return job
