"""Train and resume from Python. The command line calls these too."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jmarl.errors import require
from jmarl.host.files import PathLike
from jmarl.runs import checkpoints, hosts
from jmarl.runs.folder import RunFolder
from jmarl.runs.job import CUSTOM_PREFIX, Job, joined_env
from jmarl.runs.lengthening import lengthened, write_lengthening
from jmarl.runs.loggers import require_loggers
from jmarl.runs.position import Position
from jmarl.runs.program import Program, program_for
from jmarl.runs.resolve import make_job
from jmarl.runs.training import Training
from jmarl.runs.warm_start import source_checksum, warm_start
from jmarl.settings import Size, Steps
from jmarl.settings.schema import checked


@dataclasses.dataclass(frozen=True)
class Result:
    path: Path  # the run folder
    summary: dict[str, Any]  # as in its summary.json


def train(
    algo: PathLike,
    env: Any = None,
    *,
    settings: Mapping[str, Any] | None = None,
    env_options: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    quiet: bool = False,
    **run: Any,
) -> Result:
    """Train `algo`, a name or a baseline file, on `env`, a name or an object such as an `Env`.

    `settings` and `env_options` are the command line's `algo.…` and `env.…`. Its other keys, such
    as `seeds` and `steps`, are keywords.
    """
    config = {
        "algo": {**(settings or {}), "name": os.fspath(algo)},
        "env": env_config(env, env_options),
    }
    return train_job(new_job(config | run, None if isinstance(env, str) else env), out, quiet)


def env_config(env: Any, options: Mapping[str, Any] | None) -> dict[str, Any]:
    """The `env` part of a job's configuration."""
    if isinstance(env, str | None):
        return joined_env(env, options or {})
    require(not options, "env_options apply only to a named environment.")
    return {"name": f"{CUSTOM_PREFIX}{type(env).__name__}"}


def new_job(config: Mapping[str, Any], env: Any = None) -> Job:
    """`make_job`, for a run that is about to train."""
    init = config.get("init")
    job = make_job({**config, "init": str(init) if isinstance(init, Path) else init}, env)
    require_loggers(job)
    job.require_trainable()
    if job.run.init:
        job = dataclasses.replace(job, init_checksum=source_checksum(job.run.init))
    return job


def checked_program(job: Job) -> Program:
    """For a new run."""
    program = program_for(job)
    if job.run.init:
        warm_start(program)
    program.check()
    return program


def train_job(job: Job, out: PathLike | None, quiet: bool = False) -> Result:
    folder = RunFolder.for_job(job, out)
    if hosts.was_requeued() and folder.holds(job):
        is_object = job.as_config()["env"].get("name", "").startswith(CUSTOM_PREFIX)
        return resume(folder.path, env=job.env if is_object else None, quiet=quiet)
    folder.require_unused(job)
    program = checked_program(job)
    with folder.locked():
        folder.require_unused(job)  # again, now that nobody else can start here
        folder.write_job(job)
        return Result(folder.path, Training(program, folder, quiet).run())


def resume(
    run: PathLike,
    *,
    steps: int | None = None,
    env: Any = None,
    quiet: bool = False,
    devices_per_seed: int | None = None,
) -> Result:
    """Continue a run to its end, or on to more `steps`. One that had an object needs it again."""
    folder, steps = RunFolder(run), checked("steps", steps, Steps | None)
    job = folder.read_job(env)
    if devices := checked("devices_per_seed", devices_per_seed, Size | None):
        job = dataclasses.replace(job, run=dataclasses.replace(job.run, devices_per_seed=devices))
    if steps not in (None, job.steps):
        return _lengthen(job, folder, steps, quiet)
    if folder.summary.exists():
        return Result(folder.path, json.loads(folder.summary.read_bytes()))
    program = program_for(job)
    program.check()
    with folder.locked():
        return Result(folder.path, Training(program, folder, quiet).run())


def _lengthen(job: Job, folder: RunFolder, steps: int, quiet: bool) -> Result:
    with folder.locked():
        program = program_for(lengthened(job, folder, steps))
        program.check()
        saved = checkpoints.latest(folder.checkpoints)
        if (
            saved
            and Position.read(saved).iteration == job.iterations
            and not folder.summary.exists()
        ):
            Training(program_for(job), folder, quiet).run()  # it stopped in its last evaluation
        write_lengthening(program.job, folder)
        return Result(folder.path, Training(program, folder, quiet).run())
