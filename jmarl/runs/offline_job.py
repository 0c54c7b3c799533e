"""A run that learns from datasets."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from jmarl.datasets.batches import Batches
from jmarl.datasets.contents import Contents
from jmarl.datasets.episodes import Dataset, spool
from jmarl.datasets.files import load_dataset, read_dataset
from jmarl.envs import Env, EnvSpec
from jmarl.envs.history import history_signal, history_spec, with_history
from jmarl.errors import require
from jmarl.loops.offline import Stock, offline
from jmarl.loops.trainer import Trainer
from jmarl.runs.job import Job, RunSettings
from jmarl.runs.scores import Figures, episode_figures, held_out_figures, mean_over_tasks
from jmarl.runs.tasks import Task, tasks_with_data, unseen_task
from jmarl.settings import OfflineSettings

HELD_OUT_SHARE = 0.05


@dataclasses.dataclass(frozen=True)
class OfflineJob(Job):
    """`env` is the first task's. `env_name` titles the run, and `env_options` are as given."""

    step_name: ClassVar[str] = "gradient steps"

    tasks: list[Task]
    unseen: list[Any]
    loaded: dict[str, Dataset]  # by path; a stored run opens its data only when it needs it

    @property
    def spec(self) -> EnvSpec:
        return self.tasks[0].spec

    @cached_property
    def batches(self) -> list[Batches]:
        """For each task that has data."""
        with_data = (task for task in self.tasks if task.data)
        return [Batches(self._joined(task.data), task.spec, self.settings) for task in with_data]

    def trainer_for(
        self, s: OfflineSettings, training: Sequence[Stock] = (), held_out: Sequence[Stock] = ()
    ) -> Trainer:
        specs = [history_spec(t.spec) if s.needs_history else t.spec for t in self.tasks]
        envs = [t.env and with_history(t.env, s, s.previous_action) for t in self.tasks]
        trainer = offline([self.build(s, spec) for spec in specs], envs, training, held_out)
        steps = min(s.sequence_length or self.spec.max_steps, self.spec.max_steps)
        return trainer._replace(steps_per_batch=s.batch_size * steps)

    def training_figures(self, sums: Any, failed: Collection[int]) -> Figures:
        return {}

    def score_figures(self, sums: Any, failed: Collection[int]) -> Figures:
        """Means over the tasks with data; with several tasks, also each one's own figures."""
        each = [
            (episode_figures(task.spec, own, failed) if task.env else {})
            | held_out_figures(own, failed)
            for task, own in zip(self.tasks, sums, strict=True)
        ]
        if len(each) == 1:
            return each[0]
        pairs = list(zip(self.tasks, each, strict=True))
        return mean_over_tasks([figures for task, figures in pairs if task.data]) | {
            f"{task.label}/{name}": values for task, own in pairs for name, values in own.items()
        }

    def as_config(self) -> dict[str, Any]:
        data = [each for task in self.tasks for each in task.data]
        return super().as_config() | {
            "env": self.env_options,
            "dataset": [each.path for each in data],
            "unseen": self.unseen,
            "contents": [dataclasses.asdict(each) for each in data],
        }

    def _joined(self, data: Sequence[Contents]) -> Dataset:
        for each in data:
            if each.path not in self.loaded:
                rewards = "shared" if each.rewards == 1 else "individual"
                actions = "continuous" if each.actions == "continuous" else "discrete"
                self.loaded[each.path] = read_dataset(each.path, rewards, actions, new=False)
                require(
                    Contents.of(self.loaded[each.path], each.path).checksum == each.checksum,
                    f"{each.path} has changed since this run started.",
                )
        first = self.loaded[data[0].path]
        if len(data) == 1:
            return first
        blocks = ((d.path, block.rows) for d in data for block in self.loaded[d.path].blocks())
        return Dataset(spool(blocks), first.info)


def make_offline_job(
    algo: str,
    build: Callable[..., Any],
    settings_for: Callable[[str | None], OfflineSettings],
    env_values: dict[str, Any],
    env: Env | None,
    run: RunSettings,
    values: Mapping[str, Any],
) -> OfflineJob:
    """`values` holds `dataset` and `unseen`, and for a stored run `contents`."""
    s, name = settings_for(None), Path(algo).stem
    require(values.get("dataset"), f"{name} learns offline. Give it data, as in dataset=data/x.h5.")
    require(
        s.supervised or s.torso != "starformer",
        f"Offline, algo.torso=starformer is for bc. Use mlp, gru or mingru with {name}.",
    )
    paths = _as_list(values["dataset"])
    require(all(isinstance(p, str | os.PathLike) and p for p in paths), "dataset takes paths.")
    paths = [str(Path(path).expanduser().resolve()) for path in paths]
    entries = _as_list(values.get("unseen") or [])
    unseen = [unseen_task(entry) for entry in entries]

    loaded: dict[str, Dataset] = {}
    if stored := values.get("contents"):  # `dataset` may have been edited, to follow a move
        require(
            len(stored) == len(paths), f"The run had {len(stored)} dataset(s), not {len(paths)}."
        )
        data = [Contents(**each | {"path": path}) for each, path in zip(stored, paths, strict=True)]
    else:
        loaded = {path: load_dataset(path) for path in paths}
        data = [Contents.of(loaded[path], path) for path in paths]
        for first, second in itertools.combinations(data, 2):
            require(
                first.checksum != second.checksum,
                f"`dataset` has the same episodes twice: in {first.path} and {second.path}.",
            )
    tasks = tasks_with_data(data, env_values, env)
    title = tasks[0].label if len(tasks) == 1 else f"{len(tasks)} tasks"
    known = {task.label for task in tasks}
    tasks += [task for label, task in {t.label: t for t in unseen}.items() if label not in known]
    s = _completed(settings_for(tasks[0].spec.family), tasks)
    return OfflineJob(algo, build, s, title, env_values, tasks[0].env, run, tasks, entries, loaded)


def _completed(s: OfflineSettings, tasks: list[Task]) -> OfflineSettings:
    """With the settings that depend on the data filled in."""
    changes: dict[str, Any] = {}
    if s.encoder == "auto" and len(tasks) > 1:
        changes["encoder"] = "entity"
    if s.held_out is None:
        changes["held_out"] = 0.0 if all(task.env for task in tasks) else HELD_OUT_SHARE
    if s.target_return is None and history_signal(s) == "return_to_go":
        changes["target_return"] = max(each.high_return for each in tasks[0].data)
    s = dataclasses.replace(s, **changes)
    require(
        s.encoder != "entity" or not s.previous_action,
        "algo.previous_action does not go with algo.encoder=entity: its size depends on the task.",
    )
    return s


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
