"""A text run's trained agents, loaded for use."""

import statistics
from typing import Any

from jmarl.errors import require
from jmarl.host.files import PathLike
from jmarl.llm.job import TextJob
from jmarl.runs.opening import open_seed
from jmarl.settings.memory import MemorySettings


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


def _opened(run: PathLike, seed: int | None, env: Any) -> tuple[Any, Any]:
    program, teams, index = open_seed(run, seed, env)
    require(isinstance(program.job, TextJob), f"{run} trained no language models.")
    return program.job, teams[index]
