"""Many settings at once. Points that differ only in numbers train in one vmapped program.

Every point ends as an ordinary run folder.
"""

import dataclasses
import itertools
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from jmarl.errors import UsageError, require
from jmarl.host.files import PathLike, replace_text
from jmarl.runs import checkpoints, hosts
from jmarl.runs.api import checked_program, env_config, new_job, resume
from jmarl.runs.folder import RunFolder, described
from jmarl.runs.identity import method_of, task_of
from jmarl.runs.job import Job
from jmarl.runs.loggers import Loggers
from jmarl.runs.position import Position
from jmarl.runs.program import program_for
from jmarl.runs.training import Training, finish, summary_of
from jmarl.settings.schema import shared_part

FORMAT = 1
MOST_POINTS = 10_000


def sweep(
    algo: PathLike,
    env: Any,
    grid: Mapping[str, Sequence[Any]],
    *,
    settings: Mapping[str, Any] | None = None,
    env_options: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    quiet: bool = False,
    **run: Any,
) -> Path:
    """`train`, for every combination of the settings in `grid`. Returns the sweep's folder."""
    for name, values in grid.items():
        require(isinstance(values, list | tuple) and values, f"grid[{name!r}] must list values.")
    points = itertools.islice(itertools.product(*grid.values()), MOST_POINTS + 1)
    shared = {"env": env_config(env, env_options), **run}
    configs = [
        {"algo": {**(settings or {}), **dict(zip(grid, point, strict=True)), "name": str(algo)}}
        | shared
        for point in points
    ]
    return start_sweep(configs, out, None if isinstance(env, str) else env, quiet)


def start_sweep(
    configs: Sequence[Mapping[str, Any]], out: PathLike | None, env: Any = None, quiet: bool = False
) -> Path:
    require(len(configs) <= MOST_POINTS, f"A sweep has at most {MOST_POINTS:,} points.")
    require(not hosts.are_several(), "A sweep runs on one host. Give each host a part of it.")
    jobs = [new_job(config, env) for config in configs]
    _require_distinct(jobs)
    folder = RunFolder.for_job(jobs[0], out)
    points = [RunFolder(folder.path / str(number)) for number in range(len(jobs))]
    again = hosts.was_requeued() and folder.sweep.exists()
    if again and all(point.holds(job) for job, point in zip(jobs, points, strict=True)):
        return resume_sweep(folder.path, env, quiet)
    folder.require_unused(jobs[0])
    require(not folder.figure.exists(), f"A sweep would overwrite {folder.figure}.")
    for job, point in zip(jobs, points, strict=True):
        require(job.run.eval_episodes, "A sweep ranks final scores, so it needs eval_episodes.")
        point.require_unused(job)
    batches = _batches(jobs)
    with folder.locked():
        folder.require_unused(jobs[0])
        for job, point in zip(jobs, points, strict=True):
            point.path.mkdir(exist_ok=True)
            point.write_job(job)
        replace_text(folder.sweep, json.dumps({"format": FORMAT, "batches": batches}))
    return resume_sweep(folder.path, env, quiet, jobs)


def resume_sweep(
    path: PathLike, env: Any = None, quiet: bool = False, jobs: Sequence[Job] = ()
) -> Path:
    folder = RunFolder(path)
    batches = _plan(folder)
    with folder.locked():
        for numbers in batches:
            points = [RunFolder(folder.path / str(number)) for number in numbers]
            work = RunFolder(folder.path / f".batch-{numbers[0]}", resume_as=folder.path)
            if len(points) == 1 or any(map(_was_lengthened, points)):
                for point in points:
                    resume(point.path, env=env, quiet=quiet)
            elif not all(point.summary.exists() for point in points):
                own = [
                    jobs[n] if jobs else p.read_job(env)
                    for n, p in zip(numbers, points, strict=True)
                ]
                _train_together(own, points, work, quiet)
            shutil.rmtree(work.path, ignore_errors=True)
    return folder.path


def points_of(path: PathLike) -> list[RunFolder]:
    folder = RunFolder(path)
    return [RunFolder(folder.path / str(n)) for n in sorted(itertools.chain(*_plan(folder)))]


def _was_lengthened(point: RunFolder) -> bool:
    return bool(point.read_config()["identity"].get("lengthenings"))


def _plan(folder: RunFolder) -> list[list[int]]:
    plan = json.loads(folder.sweep.read_bytes())
    require(plan["format"] == FORMAT, f"{folder.path} is a sweep of a later format. Upgrade jmarl.")
    return plan["batches"]


def _require_distinct(jobs: list[Job]) -> None:
    """Points of one method and task are pooled, so they must not share a seed."""
    seeds: dict[Any, set[int]] = {}
    for job in jobs:
        config = described(job)
        taken = seeds.setdefault((method_of(config).key, task_of(config).key), set())
        require(
            taken.isdisjoint(job.seeds),
            "Two points of the sweep are the same method on the same task, with a seed in common. "
            "For more seeds, give one number, as in seeds=8.",
        )
        taken.update(job.seeds)


def _batches(jobs: list[Job]) -> list[list[int]]:
    """Points that can share a program, in batches that fit in memory."""
    groups: dict[str, list[int]] = {}
    for number, job in enumerate(jobs):
        config = job.as_config() | {"algo": (job.algo, shared_part(job.settings))}
        groups.setdefault(repr(config if job.vectorises else number), []).append(number)
    batches = []
    for numbers in groups.values():
        size = len(numbers)
        while True:
            try:
                checked_program(_joined([jobs[number] for number in numbers[:size]]))
                break
            except UsageError:
                if size == 1:
                    raise
                size = -(-size // 2)
        batches += [numbers[start : start + size] for start in range(0, len(numbers), size)]
    return batches


def _joined(jobs: Sequence[Job]) -> Job:
    if len(jobs) == 1:
        return jobs[0]
    run = dataclasses.replace(jobs[0].run, loggers=())
    return dataclasses.replace(jobs[0], run=run, points=tuple(job.settings for job in jobs))


def _train_together(jobs: list[Job], points: list[RunFolder], work: RunFolder, quiet: bool) -> None:
    program = program_for(_joined(jobs))
    program.check()
    with work.locked():
        training = Training(program, work, quiet)
        state, scores = training.play_out()
    final = jax.device_get(program.parts(state, final=True) | training.best.as_part())
    rows, seeds = work.read_log(), jobs[0].run.seeds
    for index, (job, point) in enumerate(zip(jobs, points, strict=True)):
        mine, whole = slice(index * seeds, (index + 1) * seeds), training.at
        replicas = zip(job.replicas, program.job.replicas[mine], strict=True)
        own_rows = [row for number, row in enumerate(rows) if number // seeds % len(jobs) == index]
        at = Position(
            *(whole.steps[mine], whole.updates[mine], whole.iteration, len(own_rows)),
            compile_s=whole.compile_s,
            train_s=whole.train_s,
            best=whole.best[mine],
            diverged={
                own: whole.diverged[replica]
                for own, replica in replicas
                if replica in whole.diverged
            },
        )
        with point.locked():
            if point.summary.exists():
                continue
            checkpoints.keep_only(point.checkpoints, None)
            parts = jax.tree.map(lambda x, mine=mine: x[mine], final)
            checkpoints.save(point.checkpoints, at.iteration, parts | at.as_part(), final=True)
            point.rewind_logs(0, {})
            point.log(own_rows)
            loggers = Loggers(job, point, [0] * seeds)
            for start in range(0, len(own_rows), seeds):
                loggers.write(own_rows[start : start + seeds])
            loggers.close()
            summary = summary_of(job, at, {name: values[mine] for name, values in scores.items()})
            finish(job, point, summary | {"points_at_once": len(jobs)})
