"""The HDF5 layout of OffPyMARL and ODIS: padded episodes, [episode, limit + 1, ...]."""

import filecmp
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from jmarl.datasets.checks import Origin, checked_rows
from jmarl.datasets.episodes import BLOCK_BYTES, Dataset, Info, Rows, Stored, checked_stamp
from jmarl.errors import UsageError, require

SUFFIXES = (".h5", ".hdf5")
EPISODES_PER_PART = 2000
NAMES = {"action": "actions", "legal": "avail_actions"}
REQUIRED = ("obs", "state", "actions", "reward", "terminated", "filled")
OPTIONAL = ("avail_actions", "truncated", "alive", "known", "agent_rewards")


def parts_in(folder: Path) -> list[Path]:
    """The HDF5 files of a folder, in the order of their numbers."""
    files = [p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and p.name[0] != "."]
    return sorted(files, key=lambda p: ([int(n) for n in re.findall(r"\d+", p.stem)], p.name))


def read(parts: list[Path], whole_folder: bool) -> Stored:
    stamps = [_stamp(part) for part in parts]
    infos = [Info.from_stamp(stamp) for stamp in stamps]
    for part, info in zip(parts, infos, strict=True):
        require(
            (info.env, info.env_options) == (infos[0].env, infos[0].env_options),
            f"{part} and {parts[0]} come from different environments. Name the files to use.",
        )
    numbers = {int(m[1]) for part in parts if (m := re.fullmatch(r"part_(\d+)", part.stem))}
    if whole_folder and numbers:
        count = max(max(numbers) + 1, stamps[0].get("parts", 0))
        missing = next(number for number in range(len(numbers) + 1) if number not in numbers)
        require(missing == count, f"{parts[0].parent} lacks part_{missing}.h5.")
    pairs = zip(parts, stamps, strict=True)
    blocks = ((part, rows) for part, stamp in pairs for rows in _read_part(part, stamp))
    return Stored(infos[0], blocks, "individual" if all(stamps) else None)


def require_no_strays(parts: list[Path]) -> None:
    """A second download of a part, or any other copy, would count its episodes twice."""
    strays = [part for part in parts if not re.fullmatch(r"part_\d+", part.stem)]
    for stray in strays if len(strays) < len(parts) else ():
        raise UsageError(f"{stray} is not one of its folder's numbered parts. Move it elsewhere.")
    for first, second in itertools.combinations(parts, 2):
        if filecmp.cmp(first, second, shallow=False):
            raise UsageError(f"{second} is a copy of {first.name}. Move it elsewhere.")


def write_file(dataset: Dataset, path: Path) -> None:
    _write(dataset, np.arange(len(dataset.starts)), path, parts=1)


def write_parts(dataset: Dataset, folder: Path) -> None:
    folder.mkdir()
    episodes = np.arange(len(dataset.starts))
    parts = np.split(episodes, range(EPISODES_PER_PART, len(episodes), EPISODES_PER_PART))
    for number, part in enumerate(parts):
        _write(dataset, part, folder / f"part_{number}.h5", len(parts))


def _stamp(path: Path) -> dict[str, Any]:
    try:
        with h5py.File(path) as file:
            text = file.attrs.get("jmarl", "{}")
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} is not a whole HDF5 file: {error}") from None
    try:
        stamp = json.loads(text)
    except (TypeError, ValueError):
        stamp = None
    return checked_stamp(stamp, path)


def _read_part(path: Path, stamp: dict[str, Any]) -> Iterator[Rows]:
    origin = Origin(path, NAMES)
    try:
        with h5py.File(path) as file:
            # Other writers may use the names of our additions for something else.
            keys = REQUIRED + (OPTIONAL if stamp else OPTIONAL[:1])
            arrays = {key: file[key] for key in keys if isinstance(file.get(key), h5py.Dataset)}
            for key in REQUIRED + OPTIONAL[:1] * bool(stamp):
                if key not in arrays:
                    origin.refuse(key, f"is missing. The format has {', '.join(REQUIRED)}")
            leading = arrays["filled"].shape[:2]
            if len(leading) < 2 or 0 in leading:
                origin.refuse("filled", f"must be [episode, step], not the shape {[*leading]}")
            for key, x in arrays.items():
                if x.shape[:2] != leading:
                    origin.refuse(
                        key, f"must start with {[*leading]} as `filled`, not {[*x.shape]}"
                    )
            # Whole chunks at a time, or each would be decompressed again and again.
            chunk = (arrays["obs"].chunks or (1,))[0]
            size = BLOCK_BYTES // max(1, arrays["obs"].nbytes // leading[0])
            size = max(1, size // chunk) * chunk
            for start in range(0, leading[0], size):
                yield _read_block(origin, arrays, slice(start, start + size), stamp)
    except OSError as error:
        raise UsageError(f"{path} is damaged: {error}") from None


def _read_block(origin: Origin, arrays: dict[str, Any], some: slice, stamp: dict[str, Any]) -> Rows:
    def flags(key: str, absent: Any = None) -> np.ndarray:
        if key not in arrays:
            return absent
        return origin.flags(key, origin.shaped(key, arrays[key][some], episode=None, step=None))

    def refuse_any(key: str, wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            origin.refuse(key, f"{problem}; see episode {some.start + wrong.argmax()}")

    filled = flags("filled")
    count, time = filled.sum(1), np.arange(filled.shape[1] + 1)
    gaps = (filled != (time[:-1] < count[:, None])).any(1)
    refuse_any("filled", gaps, "must mark each episode's first rows, without gaps")
    terminated = flags("terminated") & filled
    ended = terminated | (flags("truncated", False) & filled)
    # Without a flag, the last filled row is the final observation of a truncated episode.
    steps = np.where(ended.any(1), ended.argmax(1) + 1, count - 1)
    refuse_any("filled", steps < 1, "must mark at least one step of every episode")
    refuse_any("terminated", count > steps + 1, "ends an episode that `filled` says goes on")

    episode, row = np.nonzero(time <= steps[:, None])
    stored = episode, np.minimum(row, count[episode] - 1)
    last = row == steps[episode] - 1
    known = (row < count[episode]) & flags("known", filled)[stored]
    ends = last & terminated[stored], last & ~terminated[stored], known
    keys = {"obs": "obs", "state": "state", "alive": "alive"} | NAMES
    keys["reward"] = "agent_rewards" if "agent_rewards" in arrays else "reward"
    if not stamp.get("has_state", True):
        del keys["state"]
    raw = {f: arrays[key][some, : count.max()][stored] for f, key in keys.items() if key in arrays}
    return checked_rows(origin, raw, ends, stamp.get("components"), some.start)


def _write(dataset: Dataset, episodes: np.ndarray, path: Path, parts: int) -> None:
    width, done = int(dataset.lengths.max()) + 1, 0
    stamp = dataset.info.stamped(parts=parts, has_state=bool(dataset.rows.state.size))
    with h5py.File(path, "w") as file:
        file.attrs["jmarl"] = json.dumps(stamp)
        for block in dataset.blocks(episodes):
            used = np.arange(width) <= block.lengths[:, None]
            for key, x in _columns(block).items():
                padded = np.zeros((*used.shape, *x.shape[1:]), x.dtype)
                padded[used] = x
                if not done:
                    shape = len(episodes), *padded.shape[1:]
                    chunks = min(len(padded), 64), *shape[1:]
                    options = {"compression": "gzip", "compression_opts": 1, "fletcher32": True}
                    file.create_dataset(key, shape, x.dtype, chunks=chunks, **options)
                file[key][done : done + len(padded)] = padded
            done += len(used)


def _columns(block: Dataset) -> dict[str, np.ndarray]:
    """The format's arrays, and then ours, as [row, ...]."""
    rows = block.rows
    # The format counts a step only if the next row is filled, and nothing reads it after the end.
    filled = rows.known | np.roll(rows.terminated, 1)
    action = rows.action.reshape(*rows.alive.shape, -1)
    columns = {
        "obs": rows.obs,
        "state": rows.state if rows.state.size else rows.obs.reshape(len(filled), -1),
        "actions": action if block.action_kind == "continuous" else action.astype(np.int64),
        "avail_actions": rows.legal.astype(np.int32),
        "reward": rows.reward.sum(1, keepdims=True),
        "terminated": rows.terminated[:, None].astype(np.uint8),
        "filled": filled[:, None].astype(np.int64),
        "truncated": rows.truncated[:, None].astype(np.uint8),
        "known": rows.known[:, None].astype(np.uint8),
        "alive": rows.alive.astype(np.uint8),
    }
    if block.action_kind == "discrete":
        columns["actions_onehot"] = np.eye(rows.legal.shape[-1], dtype=np.float32)[rows.action]
    return columns | ({"agent_rewards": rows.reward} if rows.reward.shape[1] > 1 else {})
