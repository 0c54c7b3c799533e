"""Train, resume and evaluate from Python. The command line calls these too."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax

from jmarl.envs import Env
from jmarl.envs.conformance import check_shapes
from jmarl.errors import require
from jmarl.files import PathLike
from jmarl.llm.tasks.base import Problems
from jmarl.loops.trainer import acting_params
from jmarl.runs import checkpoints, hosts
from jmarl.runs.devices import share_accelerator
from jmarl.runs.failures import from_the_host
from jmarl.runs.folder import RunFolder
from jmarl.runs.job import CUSTOM_PREFIX, Job, RunSettings, joined_env
from jmarl.runs.loggers import require_loggers
from jmarl.runs.program import Program
from jmarl.runs.resolve import make_job
from jmarl.runs.scores import Figures
from jmarl.runs.training import Position, Training
from jmarl.settings import Size
from jmarl.settings.language import LanguageSettings
from jmarl.settings.schema import checked

World = Env | Problems


@dataclasses.dataclass(frozen=True)
class Result:
    path: Path  # the run folder
    summary: dict[str, Any]  # as in its summary.json


def train(
    algo: PathLike,
    env: str | World | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    env_options: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    quiet: bool = False,
    **run: Any,
) -> Result:
    """Train `algo`, a name or a baseline file, on `env`, a name, an `Env` or a `TextTask`.

    `settings` and `env_options` are the command line's `algo.…` and `env.…`. The other keywords
    are those of `RunSettings`, such as `seeds` and `steps`, and offline `dataset` and `unseen`.
    """
    config = {
        "algo": {**(settings or {}), "name": os.fspath(algo)},
        "env": env_config(env, env_options),
    }
    return train_job(make_job(config | run, None if isinstance(env, str) else env), out, quiet)


def env_config(env: str | World | None, options: Mapping[str, Any] | None) -> dict[str, Any]:
    """The `env` part of a job's configuration."""
    if isinstance(env, World):
        require(not options, "env_options apply only to a named environment.")
        if isinstance(env, Env):
            check_shapes(env)
        return {"name": f"{CUSTOM_PREFIX}{type(env).__name__}"}
    require(isinstance(env, str | None), f"env must be a name, an Env or a TextTask, not {env!r}.")
    return joined_env(env, options or {})


def train_job(job: Job, out: PathLike | None, quiet: bool = False) -> Result:
    require_loggers(job)
    require_updates(job)
    folder = RunFolder.for_job(job, out)
    if hosts.was_requeued() and folder.holds(job):
        is_object = job.as_config()["env"].get("name", "").startswith(CUSTOM_PREFIX)
        own = getattr(job, "task", job.env) if is_object else None
        return resume(folder.path, env=own, quiet=quiet)
    folder.require_unused()
    program = program_for(job)
    program.check()
    with folder.locked():
        folder.require_unused()  # again, now that nobody else can start here
        folder.write_job(job)
        return Result(folder.path, Training(program, folder, quiet).run())


def require_updates(job: Job) -> None:
    warmup = getattr(job.settings, "warmup_steps", 0)
    played = job.iterations * job.trainer.steps_per_iteration if warmup else 0
    require(
        played >= warmup,
        f"steps={job.steps} ends before the first update, at algo.warmup_steps={warmup}.",
    )


def resume(
    run: PathLike,
    *,
    env: World | None = None,
    quiet: bool = False,
    devices_per_seed: int | None = None,
) -> Result:
    """Continue a run to its end. One that trained on an object needs it again."""
    folder = RunFolder(run)
    job = folder.read_job(env)
    if devices := checked("devices_per_seed", devices_per_seed, Size | None):
        job = dataclasses.replace(job, run=dataclasses.replace(job.run, devices_per_seed=devices))
    if folder.summary.exists():
        return Result(folder.path, json.loads(folder.summary.read_bytes()))
    program = program_for(job)
    program.check()
    with folder.locked():
        return Result(folder.path, Training(program, folder, quiet).run())


@from_the_host()
def evaluate(run: PathLike, episodes: int | None = None, *, env: World | None = None) -> Figures:
    """Greedy scores of the run's latest checkpoint, one per seed."""
    episodes = checked("episodes", episodes, Size | None)
    program, learner, position = open_run(run, env)
    job = program.job
    sums = program.evaluate(learner, episodes or job.run.eval_episodes or RunSettings.eval_episodes)
    return job.score_figures(sums, position.failed(job.lanes))


def load_params(run: PathLike, *, env: Env | None = None) -> Any:
    """The acting networks' parameters at the latest checkpoint, as NumPy arrays [seed, ...]."""
    learner = open_run(run, env)[1]
    require(not isinstance(learner, list), f"{run} trained language models. Use `load_team`.")
    return acting_params(learner)


@contextlib.contextmanager
def _outside_tracing() -> Iterator[None]:
    """A baseline's `build` may open a run while it is being traced."""
    with jax.core.eval_context(), jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        yield


def program_for(job: Job) -> Program:
    if type(job) is Job:
        return Program(job)
    require(
        job.run.devices_per_seed == 1 and not hosts.are_several(),
        "devices_per_seed and several hosts are for online algorithms with environments.",
    )
    if isinstance(job.settings, LanguageSettings):
        from jmarl.runs.text_program import TextProgram  # needs the extra `llm`

        return TextProgram(job)  # type: ignore[arg-type, return-value]
    from jmarl.runs.offline_program import OfflineProgram  # its file formats are slow to import

    return OfflineProgram(job)


@_outside_tracing()
def open_run(run: PathLike, env: World | None = None) -> tuple[Program, Any, Position]:
    """A run's program, its learner for all seeds, and how far it has come."""
    share_accelerator()
    folder = RunFolder(run)
    job = folder.read_job(env)
    run_alone = dataclasses.replace(job.run, devices_per_seed=1)  # this machine may have fewer
    program = program_for(dataclasses.replace(job, run=run_alone))
    found = checkpoints.read_latest(
        folder.checkpoints, lambda saved: (program.read_learner(saved), Position.read(saved))
    )
    require(found, f"{folder.path} has no checkpoint yet. Run `jmarl resume {folder.path}`.")
    learner, position = found  # type: ignore[misc]
    return program, learner, position
