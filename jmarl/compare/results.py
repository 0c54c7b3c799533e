"""Run folders as trials: one seed of one method on one task."""

import dataclasses
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from jmarl.errors import require, unknown
from jmarl.runs.folder import RunFolder
from jmarl.runs.identity import Record, method_of, task_of


@dataclasses.dataclass
class Trial:
    method: str  # the algorithm, and the settings that set it apart
    task: str
    seed: int
    folder: Path
    final: float  # NaN if it diverged
    curve: np.ndarray  # [point, 3]: steps, seconds and score
    unit: str  # of the steps
    budget: int  # steps that it was given
    opposed: bool  # teams learned against each other, so no score shows which method is better


def load_trials(
    paths: Sequence[str | os.PathLike[str]], metric: str, labels: Sequence[str] | None = None
) -> list[Trial]:
    """A folder of runs, such as a sweep's, stands for all of them, under its label if any."""
    require(paths, "Name the runs: jmarl plot RUN...")
    require(
        labels is None or len(labels) == len(paths),
        f"Give one label for each of the {len(paths)} folders, not {len(labels or ())}.",
    )
    found = {
        run.resolve(): label
        for path, label in zip(paths, labels or [""] * len(paths), strict=True)
        for run in _runs_in(Path(path).expanduser())
    }
    folders = [RunFolder(path) for path in found]
    configs = [folder.read_config() for folder in folders]
    tasks = _told_apart(_under_first_names(configs), [""] * len(configs))
    # Methods that share a label are still told apart, so a label never pools them.
    named = zip(map(method_of, configs), found.values(), strict=True)
    records = [Record(label, {"algo": x.name} | x.values) if label else x for x, label in named]
    methods = _told_apart(records, tasks)
    trials: dict[Any, Trial] = {}
    for folder, config, task, method in zip(folders, configs, tasks, methods, strict=True):
        require(
            folder.summary.exists(),
            f"{folder.path} has not finished. Run `jmarl resume {folder.path}`.",
        )
        summary, rows = json.loads(folder.summary.read_bytes()), folder.read_log()
        if metric not in summary["eval"]:
            raise unknown(f"final metric of {folder.path}", metric, summary["eval"])
        key = f"eval/{metric}" if any(f"eval/{metric}" in row for row in rows) else metric
        unit = (
            "gradient steps"
            if "dataset" in config
            else "iterations"
            if "max_new_tokens" in config["algo"]
            else "environment steps"
        )
        for seed, final in zip(summary["seeds"], summary["eval"][metric], strict=True):
            curve = [
                (r["steps"], r["train_s"] + summary["compile_s"], r[key])
                for r in rows
                if r["seed"] == seed and key in r and (r[key] is not None or final is None)
            ]
            trial = Trial(
                method,
                task,
                seed,
                folder.path,
                np.nan if final is None else final,
                np.array(curve, float).reshape(-1, 3),
                unit,
                config["steps"],
                "dataset" not in config
                and any(key.startswith("return/") for key in summary["eval"]),
            )
            first = trials.setdefault((method, task, seed), trial)
            require(
                first is trial,
                f"{first.folder} and {folder.path} repeat seed {seed} of one setting.",
            )
    return list(trials.values())


def _runs_in(path: Path) -> list[Path]:
    found = []
    for place, folders, files in os.walk(path):
        is_run = "config.yaml" in files
        found += [Path(place)] * is_run
        inner = (name for name in folders if not is_run and not name.startswith("."))
        folders[:] = sorted(inner, key=lambda name: (len(name), name))
        # A linked run counts, though links are not followed further.
        links = (Path(place, name) for name in folders if Path(place, name).is_symlink())
        found += [link for link in links if RunFolder(link).config.exists()]
    require(found, f"{path} holds no run.")
    return found


def _under_first_names(configs: list[dict[str, Any]]) -> list[Record]:
    """Their tasks. A dataset is what it holds, whatever its file is called."""
    names: dict[str, str] = {}
    return [
        task._replace(name=names.setdefault(task.values["data"], task.name))
        if "contents" in config
        else task
        for config, task in zip(configs, map(task_of, configs), strict=True)
    ]


def _told_apart(records: list[Record], groups: list[str]) -> list[str]:
    """Each name, with the values that differ between its namesakes of any one group.

    Within a group, two get one label only if they are equal. Tuned values differ from task to task
    and leave a method the same; its code does not.
    """
    keys = {name: dict[str, None]() for name, _ in records}
    for name, values in records:
        keys[name] |= dict.fromkeys(values)
    seen: dict[Any, set[str]] = {}
    for (name, values), group in zip(records, groups, strict=True):
        for key in keys[name]:
            scope = "" if key in ("algo", "code", "jmarl") else group
            found = json.dumps(values[key], sort_keys=True, default=str) if key in values else ""
            seen.setdefault((name, key, scope), set()).add(found)
    telling = {(name, key) for (name, key, _), values in seen.items() if len(values) > 1}

    def label(name: str, values: dict[str, Any]) -> str:
        shown = [key for key in keys[name] if key in values and (name, key) in telling]
        return " ".join([name, *(f"{key}={_shown(values[key])}" for key in shown)])

    labels = [label(*record) for record in records]
    # An object's parts are named only where its options and its code do not tell it apart.
    brief = [label(name, {k: v for k, v in x.items() if k[0] != "."}) for name, x in records]
    return brief if len(set(brief)) == len(set(labels)) else labels


def _shown(value: Any) -> str:
    """Text is quoted where it could be taken for something else."""
    is_word = isinstance(value, str) and re.fullmatch(r"[\w./+@-]+", value)
    tag = is_word and yaml.resolver.Resolver().resolve(yaml.ScalarNode, value, (True, False))
    return value if tag == "tag:yaml.org,2002:str" else repr(value)
