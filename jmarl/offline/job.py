"""A run that learns from datasets."""

import dataclasses
import itertools
import os
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from jmarl.datasets.batches import Batches
from jmarl.datasets.contents import Contents
from jmarl.datasets.episodes import Dataset, spool
from jmarl.datasets.files import load_dataset, read_dataset
from jmarl.envs import EnvSpec
from jmarl.envs.history import history_signal, history_spec, with_history
from jmarl.envs.registry import as_env
from jmarl.errors import require
from jmarl.loops.offline import DeviceData, offline
from jmarl.loops.trainer import Trainer
from jmarl.offline.tasks import Task, tasks_with_data, unseen_task
from jmarl.runs.fingerprint import marks_of
from jmarl.runs.job import Job, joined_env
from jmarl.runs.request import Request
from jmarl.runs.scores import Figures, episode_figures, known_mean, means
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

    @property
    def facts(self) -> EnvSpec:
        return self.spec

    @property
    def played_env(self) -> dict[str, Any]:
        """The name and options of the environment in which its first task is scored."""
        data = self.tasks[0].data[0]
        return joined_env(data.env, data.env_options) | self.env_options

    @property
    def merits(self) -> tuple[str, ...]:
        """Held-out data cannot both choose a checkpoint and report on it, so only play does."""
        with_data = [task for task in self.tasks if task.data]
        if not all(task.env and task.spec.cooperative for task in with_data):
            return ()
        return ("win_rate",) * all(task.spec.has_wins for task in with_data) + ("return",)

    def require_intended(self) -> None:
        require(not (self.env and self.env.doubts), " ".join(self.env.doubts) if self.env else "")

    @cached_property
    def batches(self) -> list[Batches]:
        """For each task that has data."""
        with_data = (task for task in self.tasks if task.data)
        return [Batches(self._joined(task.data), task.spec, self.settings) for task in with_data]

    def trainer_for(
        self,
        cfg: OfflineSettings,
        training: Sequence[DeviceData] = (),
        held_out: Sequence[DeviceData] = (),
    ) -> Trainer:
        specs = [history_spec(t.spec) if cfg.needs_history else t.spec for t in self.tasks]
        envs = [t.env and with_history(t.env, cfg, cfg.previous_action) for t in self.tasks]
        trainer = offline([self.build(cfg, spec) for spec in specs], envs, training, held_out)
        steps = min(cfg.sequence_length or self.spec.max_steps, self.spec.max_steps)
        return trainer._replace(steps_per_batch=cfg.batch_size * steps)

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


def make_offline_job(request: Request) -> OfflineJob:
    """Its `others` hold `dataset` and `unseen`, and for a stored run `contents`."""
    values, env_values = request.others, joined_env(request.env_name, request.env_options)
    env = None if request.env is None else as_env(request.env)
    cfg, name = request.settings_for(None), Path(request.algo).stem
    require(values.get("dataset"), f"{name} learns offline. Give it data, as in dataset=data/x.h5.")
    require(
        cfg.supervised or not cfg.needs.window,
        f"Offline, algo.torso={cfg.torso} is for bc. Use mlp, gru or mingru with {name}.",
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
    cfg = _completed(request.settings_for(tasks[0].spec.family), tasks)
    env, data_fields = tasks[0].env, (tasks, entries, loaded)
    marks = marks_of(request.env_name, env)
    return OfflineJob(
        request.algo, request.build, cfg, title, env_values, env, request.run, *data_fields, **marks
    )


def held_out_figures(sums: Mapping[str, Any], failed: Collection[int] = ()) -> Figures:
    counts = {
        "held_out_loss": "held_out_steps",
        "action_accuracy": "choices",
        "action_error": "choices",
    }
    return {name: means(sums[name], sums[n], failed) for name, n in counts.items() if name in sums}


def mean_over_tasks(tasks: list[Figures]) -> Figures:
    """The figures that every task has."""
    return {
        name: [known_mean(list(seed)) for seed in zip(*(t[name] for t in tasks), strict=True)]
        for name in tasks[0]
        if all(name in task for task in tasks)
    }


def _completed(cfg: OfflineSettings, tasks: list[Task]) -> OfflineSettings:
    """With the settings that depend on the data filled in."""
    changes: dict[str, Any] = {}
    if cfg.encoder == "auto" and len(tasks) > 1:
        changes["encoder"] = "entity"
    if cfg.held_out is None:
        changes["held_out"] = 0.0 if all(task.env for task in tasks) else HELD_OUT_SHARE
    if cfg.target_return is None and history_signal(cfg) == "return_to_go":
        changes["target_return"] = max(each.high_return for each in tasks[0].data)
    cfg = dataclasses.replace(cfg, **changes)
    require(
        cfg.encoder != "entity" or not cfg.previous_action,
        "algo.previous_action does not go with algo.encoder=entity: its size depends on the task.",
    )
    return cfg


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
