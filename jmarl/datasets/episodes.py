"""A dataset: whole episodes, row after row, without padding."""

import dataclasses
import tempfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from jmarl.errors import UsageError, require

FORMAT = 1  # of what jmarl adds to the files that it writes
BLOCK_BYTES = 2**25  # how much is read, checked or written at once

ActionKind = Literal["discrete", "multi_discrete", "continuous"]
STAMP_TYPES: dict[str, Any] = {
    **dict.fromkeys(("env", "env_version", "quality"), str | None),
    **{"env_options": dict, "components": list | None, "teams": list | None, "parts": int},
    "in_pieces": bool | None,
}
ITEM_TYPES = {"components": int, "teams": str}


class Rows(NamedTuple):
    """An episode of L steps is L + 1 rows. The last holds the final observation, and no step."""

    obs: np.ndarray  # float32 [row, agent, feature]
    state: np.ndarray  # float32 [row, feature]; no features where there is no global state
    legal: np.ndarray  # bool [row, agent, width]
    alive: np.ndarray  # bool [row, agent]
    action: np.ndarray  # int32 [row, agent] or [row, agent, component]; float32 [row, agent, width]
    reward: np.ndarray  # float32 [row, 1] for a team, or [row, agent]
    terminated: np.ndarray  # bool [row]
    truncated: np.ndarray  # bool [row]
    known: np.ndarray  # bool [row]; false for a final row that was not recorded

    def take(self, index: Any) -> "Rows":
        return Rows._make(x[index] for x in self)


@dataclasses.dataclass(frozen=True)
class Info:
    """Where a dataset comes from. Files from other libraries say none of this."""

    env: str | None = None
    env_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    env_version: str | None = None
    quality: str | None = None
    source: Any = None
    components: list[int] | None = None  # of multi-discrete actions
    teams: list[str] | None = None  # each agent's, where they oppose each other
    in_pieces: bool | None = None  # what looks like an episode may be any part of one

    def stamped(self, **extra: Any) -> dict[str, Any]:
        return {"format": FORMAT, **dataclasses.asdict(self), **extra}

    @classmethod
    def from_stamp(cls, stamp: dict[str, Any]) -> "Info":
        return cls(**{f.name: stamp[f.name] for f in dataclasses.fields(cls) if f.name in stamp})


class Stored(NamedTuple):
    """A dataset as its files hold it."""

    info: Info
    blocks: Iterator[tuple[Path, Rows]]
    rewards: Literal["shared", "individual"] | None  # None: another library wrote it


def checked_stamp(stamp: Any, where: Path) -> dict[str, Any]:
    """What jmarl noted in a file, which is empty for other libraries'."""
    require(isinstance(stamp, dict), f"{where}: its `jmarl` attribute must be a JSON object.")
    written = stamp.get("format", FORMAT)
    require(
        written == FORMAT,
        f"{where} has dataset format {written}, and this jmarl reads {FORMAT}. Upgrade jmarl.",
    )
    for key, kind in STAMP_TYPES.items():
        value = stamp.get(key, kind() if isinstance(kind, type) else None)
        items = value if isinstance(value, list) else []
        require(
            isinstance(value, kind) and all(isinstance(x, ITEM_TYPES[key]) for x in items),
            f"{where}: its `jmarl` attribute has a malformed `{key}`: {value!r:.60}.",
        )
    return stamp


@dataclasses.dataclass(frozen=True)
class Dataset:
    rows: Rows
    info: Info

    @cached_property
    def finals(self) -> np.ndarray:
        """[episode]: the index of its final row."""
        return np.flatnonzero(self.rows.terminated | self.rows.truncated) + 1

    @cached_property
    def starts(self) -> np.ndarray:
        return np.concatenate([[0], self.finals[:-1] + 1])

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.finals - self.starts

    @cached_property
    def returns(self) -> np.ndarray:
        """float64 [episode], for the team."""
        return np.add.reduceat(self.rows.reward.sum(1, dtype=float), self.starts)

    @property
    def action_kind(self) -> ActionKind:
        if self.rows.action.dtype == np.float32:
            return "continuous"
        return "discrete" if self.rows.action.ndim == 2 else "multi_discrete"

    @property
    def row_bytes(self) -> int:
        return sum(x[0].nbytes for x in self.rows)

    def blocks(self, episodes: np.ndarray | None = None) -> Iterator["Dataset"]:
        """All episodes, or the given ones, in blocks that are small even when padded."""
        episodes = np.arange(len(self.starts)) if episodes is None else episodes
        size = max(1, BLOCK_BYTES // (self.row_bytes * (int(self.lengths.max()) + 1)))
        for some in np.split(episodes, range(size, len(episodes), size)):
            index = runs_of(self.starts[some], self.lengths[some] + 1)
            yield Dataset(self.rows.take(index), self.info)


def runs_of(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[i]` consecutive numbers from each `starts[i]`, joined."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def spool(blocks: Iterable[tuple[object, Rows]], folder: Path | None = None) -> Rows:
    """Join blocks, each named by its source, in nameless files, so memory does not bound the size.

    The arrays map those files, and the system deletes them with the arrays.
    """
    files: list[Any] = []
    first: tuple[object, Rows] | None = None
    count = 0
    try:
        for where, block in blocks:
            first = first or (where, block.take(slice(1)))
            files = files or [tempfile.TemporaryFile(dir=folder) for _ in block]  # noqa: SIM115
            for name, file, x, like in zip(Rows._fields, files, block, first[1], strict=True):
                require(
                    (x.shape[1:], x.dtype) == (like.shape[1:], like.dtype),
                    f"{where}: a step's {name} is {x.dtype} {list(x.shape[1:])}, but in "
                    f"{first[0]} it is {like.dtype} {list(like.shape[1:])}.",
                )
                file.write(np.ascontiguousarray(x).data)
                file.flush()
            count += len(block.obs)
        if not first:
            raise UsageError("The dataset would hold no whole episode.")
        return Rows._make(_mapped(file, x, count) for file, x in zip(files, first[1], strict=True))
    except OSError as error:
        place = folder or tempfile.gettempdir()
        raise UsageError(f"Cannot hold the dataset in {place}: {error.strerror}.") from None
    finally:
        for file in files:
            file.close()


def _mapped(file: Any, like: np.ndarray, count: int) -> np.ndarray:
    shape = count, *like.shape[1:]
    if not like.size:  # an empty file cannot be mapped
        return np.empty(shape, like.dtype)
    return np.asarray(np.memmap(file, like.dtype, "r", shape=shape))
