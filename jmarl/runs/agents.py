"""A text run's trained agents: loaded for use, or exported for `transformers`."""

import statistics
import tempfile
from pathlib import Path
from typing import Any

import jax

from jmarl.errors import UsageError, require
from jmarl.runs.api import PathLike, open_run
from jmarl.settings import Count
from jmarl.settings.memory import MemorySettings
from jmarl.settings.schema import checked


def load_team(run: PathLike, seed: int | None = None, *, env: Any = None) -> Any:
    """The `Team` of `seed`, by default the run's first, at the latest checkpoint."""
    return _opened(run, seed, env)[1]


def load_memory_agent(run: PathLike, seed: int | None = None, *, env: Any = None) -> Any:
    """A `MemoryAgent` with an empty memory, and with the run's reader."""
    job, team = _opened(run, seed, env)
    require(isinstance(job.settings, MemorySettings), f"{run} trained no memory agent.")
    from jmarl.llm.memory.keeper import Keeper, MemoryAgent  # needs the extra `llm`
    from jmarl.llm.memory.store import sentences_of

    sizes = [len(sentences_of(chunk)) for chunk in job.task.items[0]["chunks"]]
    return MemoryAgent(Keeper(job.settings), team, statistics.median_high(sizes))


def export(run: PathLike, out: PathLike, seed: int | None = None, *, env: Any = None) -> list[Path]:
    """Write each agent to a folder of its own in `out`, with any adapter merged in."""
    path = Path(out).expanduser()
    require(not path.exists(), f"{path} exists already. Choose another `out`.")
    agents = load_team(run, seed, env=env).agents
    from jmarl.llm.models.loading import export_model  # needs the extra `llm`

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            for agent in agents:
                trained = jax.device_get(agent.learner.params)
                export_model(agent.model, trained, Path(scratch, "whole", agent.name))
            Path(scratch, "whole").rename(path)
    except OSError as error:
        raise UsageError(f"Cannot write to {path}: {error.strerror}.") from None
    return [path / agent.name for agent in agents]


def _opened(run: PathLike, seed: int | None, env: Any) -> tuple[Any, Any]:
    seed = checked("seed", seed, Count | None)
    program, teams, _ = open_run(run, env)
    require(isinstance(teams, list), f"{run} trained no language models.")
    return program.job, teams[0 if seed is None else program.job.index_of(seed)]
