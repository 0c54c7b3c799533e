"""Using a stored run: its scores, its parameters, and its agents for export."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import jax

from jmarl.errors import UsageError, require
from jmarl.host.files import PathLike
from jmarl.runs import checkpoints
from jmarl.runs.devices import share_accelerator
from jmarl.runs.failures import from_the_host
from jmarl.runs.folder import RunFolder
from jmarl.runs.job import CUSTOM_PREFIX, Job, RunSettings, joined_env, split_env
from jmarl.runs.position import Position
from jmarl.runs.program import Episodes, Program, program_for
from jmarl.runs.resolve import make_job
from jmarl.runs.scores import Figures
from jmarl.settings import Count, Size
from jmarl.settings.schema import checked

Checkpoint = Literal["latest", "best"]


@from_the_host()
def evaluate(
    run: PathLike,
    episodes: int | None = None,
    *,
    env: Any = None,
    env_options: Mapping[str, Any] | None = None,
    checkpoint: Checkpoint = "latest",
    greedy: bool = True,
    episode_seed: int | None = None,
) -> Figures:
    """The run's scores, one per seed. A name as `env`, or `env_options`, change the task.

    With `episode_seed` all seeds play the same episodes, and otherwise each its own.
    """
    episodes = checked("episodes", episodes, Size | None)
    how = checked("greedy", greedy, bool), checked("episode_seed", episode_seed, Count | None)
    name = env if isinstance(env, str) else None
    program, learner, position = open_run(run, None if name else env, checkpoint)
    if name or env_options:
        trained, program = program, program_for(_moved(program.job, name, env_options or {}))
        program.adopt(trained)
    job = program.job
    number = episodes or job.run.eval_episodes or RunSettings.eval_episodes
    # A seed that diverged may have had a best checkpoint before.
    failed = position.failed(job.replicas)
    failed = [i for i in failed if checkpoint == "latest" or None in position.best[i]["scores"]]
    return job.score_figures(program.evaluate(learner, Episodes(number, *how)), failed)


def load_params(run: PathLike, *, env: Any = None, checkpoint: Checkpoint = "latest") -> Any:
    """The acting networks' parameters, as NumPy arrays [seed, ...]."""
    program, learner, _ = open_run(run, env, checkpoint)
    return program.acting_params(learner)


def export(
    run: PathLike,
    out: PathLike,
    seed: int | None = None,
    *,
    env: Any = None,
    checkpoint: Checkpoint = "latest",
) -> list[Path]:
    """Write one seed's agents into the new folder `out`, and return what that holds."""
    path = Path(out).expanduser()
    require(not path.exists(), f"{path} exists already. Choose another `out`.")
    program, learner, index = open_seed(run, seed, env, checkpoint)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            whole = Path(scratch, "whole")
            whole.mkdir()
            program.export(learner, index, whole)
            whole.rename(path)
    except OSError as error:
        raise UsageError(f"Cannot write to {path}: {error.strerror}.") from None
    return sorted(path.iterdir())


@contextlib.contextmanager
def outside_tracing() -> Iterator[None]:
    """A baseline's `build` may open a run while it is being traced."""
    with jax.core.eval_context(), jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        yield


@outside_tracing()
def open_run(
    run: PathLike, env: Any = None, checkpoint: Checkpoint = "latest"
) -> tuple[Program, Any, Position]:
    """A run's program, its learner for all seeds, and how far it has come."""
    part = "best" if checked("checkpoint", checkpoint, Checkpoint) == "best" else "learner"
    share_accelerator()
    folder = RunFolder(run)
    job = folder.read_job(env)
    run_alone = dataclasses.replace(job.run, devices_per_seed=1)  # this machine may have fewer
    program = program_for(dataclasses.replace(job, run=run_alone))

    def read(saved: Path) -> tuple[Any, Position]:
        position = Position.read(saved)
        require(
            part == "learner" or position.best,
            f"{folder.path} has no best checkpoint. That takes evaluations during the run, on "
            "fresh episodes of a single team in an environment.",
        )
        return program.read_learner(saved, part), position

    found = checkpoints.read_latest(folder.checkpoints, read)
    require(found, f"{folder.path} has no checkpoint yet. Run `jmarl resume {folder.path}`.")
    learner, position = found
    return program, learner, position


def open_seed(
    run: PathLike, seed: int | None, env: Any = None, checkpoint: Checkpoint = "latest"
) -> tuple[Program, Any, int]:
    """`open_run`, with the index of `seed`, by default the run's first."""
    seed = checked("seed", seed, Count | None)
    program, learner, _ = open_run(run, env, checkpoint)
    return program, learner, 0 if seed is None else program.job.index_of(seed)


def _moved(job: Job, name: str | None, options: Mapping[str, Any]) -> Job:
    """The job on another task, or on its own with other options."""
    config = job.as_config()
    own_name, own_options = split_env(config["env"])
    require(
        not own_name.startswith(CUSTOM_PREFIX), "env_options apply only to a named environment."
    )
    kept = own_options if name in (None, own_name) else {}
    return make_job(
        config | {"env": joined_env(name or own_name, {**kept, **options})}, None, job.code
    )
