"""Run folders as trials: one seed of one method on one task."""

import dataclasses
import json
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jmarl.errors import require, unknown
from jmarl.runs.folder import RunFolder


@dataclasses.dataclass
class Trial:
    method: str  # the algorithm, and the settings that set it apart
    task: str
    seed: int
    folder: Path
    final: float  # NaN if it diverged
    curve: np.ndarray  # [point, 3]: steps, seconds and score
    unit: str  # of the steps


def load_trials(paths: Sequence[str | os.PathLike[str]], metric: str) -> list[Trial]:
    """A folder of runs, such as a sweep's, stands for all of them."""
    require(paths, "Name the runs: jmarl plot RUN...")
    found = dict.fromkeys(
        run.resolve() for path in paths for run in _runs_in(Path(path).expanduser())
    )
    folders = [RunFolder(path) for path in found]
    configs = [folder.read_config() for folder in folders]
    tasks = _told_apart([_task_of(config) for config in configs], [""] * len(configs))
    methods = _told_apart(
        [
            (Path(c["algo"]["name"]).stem, _method_of(c, f))
            for c, f in zip(configs, folders, strict=True)
        ],
        tasks,
    )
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
            )
            first = trials.setdefault((method, task, seed), trial)
            require(
                first is trial,
                f"{first.folder} and {folder.path} repeat seed {seed} of one setting.",
            )
    return list(trials.values())


def _runs_in(path: Path) -> list[Path]:
    if RunFolder(path).config.exists():
        return [path]
    inner = sorted(
        (file.parent for file in path.glob("*/config.yaml")), key=lambda x: (len(x.name), x.name)
    )
    require(inner, f"{path} holds no run.")
    return inner


def _task_of(config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    options, data = dict(config["env"]), config.get("dataset", ())
    name = "+".join(Path(path).stem for path in data) or options["name"]
    return name, options | {"dataset": data}


def _method_of(config: dict[str, Any], folder: RunFolder) -> dict[str, Any]:
    """A baseline file may have been edited between two runs."""
    code = {"code": f"{zlib.crc32(folder.code.read_bytes()):08x}"} if folder.code.exists() else {}
    return {k: v for k, v in config["algo"].items() if k != "name"} | {
        "steps": config["steps"],
        **code,
    }


def _told_apart(named: list[tuple[str, dict[str, Any]]], groups: list[str]) -> list[str]:
    """Each name, with the values that differ between its namesakes of any one group."""
    seen: dict[Any, set[str]] = {}
    for (name, values), group in zip(named, groups, strict=True):
        for key, value in values.items():
            seen.setdefault((name, key, group), set()).add(repr(value))
    telling = {(name, key) for (name, key, _), values in seen.items() if len(values) > 1}
    return [
        " ".join([name, *(f"{k}={v}" for k, v in values.items() if (name, k) in telling)])
        for name, values in named
    ]
