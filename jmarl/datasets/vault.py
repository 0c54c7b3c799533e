"""OG-MARL's and Mava's Flashbax vaults: zarr arrays [stream, step, ...] in a TensorStore.

Flashbax's own reader puts a whole vault on the device, so this reads the store in blocks.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore

from jmarl.datasets.checks import Origin
from jmarl.datasets.episodes import Dataset, Info, Rows, Stored, checked_stamp
from jmarl.datasets.steps import episode_ends, rows_from_steps
from jmarl.datasets.vault_layouts import (
    MAVA,
    OG_MARL,
    ByAgent,
    agents_in,
    arrays_of,
    leaves,
    stretch_of,
)
from jmarl.errors import UsageError, require

SUFFIX, METADATA, VERSION = ".vlt", "metadata.json", 1.2
# What the layout has no place for goes in arrays that its metadata does not list.
ALIVE, FINAL = "jmarl.alive", "jmarl.final_"
FINAL_FIELDS = ("obs", "state", "legal", "alive", "action", "known")
LONGEST = 10**13  # Flashbax declares this many steps, and counts the real ones in `vault_index`


def read(folder: Path) -> Stored:
    try:
        metadata = json.loads((folder / METADATA).read_bytes())
        version, listed = int(metadata["version"]), list(leaves(metadata["structure_shape"]))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(
            f"{folder / METADATA} is not a vault's: expected JSON with version and structure_shape."
        ) from None
    require(version == int(VERSION), f"{folder} is a vault of version {version}; expected 1.")
    stamp = checked_stamp(metadata.get("jmarl", {}), folder)
    layout = MAVA if MAVA["obs"] in listed else OG_MARL
    origin, agents = Origin(folder, layout), agents_in(layout["obs"], listed)
    names = {field: arrays_of(name, listed, agents) for field, name in layout.items()}
    for field in names.keys() - {"legal", "state"}:
        if not names[field]:
            origin.refuse(field, f"is missing. This vault has {', '.join(listed)}")
    names = {field: own for field, own in names.items() if own}
    names |= {"alive": [ALIVE]} if stamp else {}
    stretch = stretch_of(metadata)
    blocks = _read_blocks(origin, folder, names, stamp, stretch)
    rewards: Any = "shared" if stamp.get("team_reward", True) else "individual"
    info = Info(in_pieces=True) if stretch else Info.from_stamp(stamp)
    return Stored(info, ((folder, rows) for rows in blocks), rewards if stamp else None)


def write(dataset: Dataset, folder: Path) -> None:
    folder.mkdir(parents=True)
    stores: dict[str, Any] = {}
    written: dict[str, int] = {}
    for block in dataset.blocks():
        for name, x in _columns(block).items():
            if name not in stores:
                stores[name], written[name] = _create(folder, f"{name}.", x), 0
            stores[name][0, written[name] : written[name] + len(x)] = x
            written[name] += len(x)
    index = _open(folder, "vault_index", create=True, dtype=np.int32, shape=(1,))
    index[0] = written["actions"]

    shapes: dict[str, Any] = {"infos": {}}
    dtypes: dict[str, Any] = {"infos": {}}
    for name in (name for name in OG_MARL.values() if name in stores):
        store, key = stores[name], name.removeprefix("infos.")
        for tree, value in (
            (shapes, str((1, written[name], *store.shape[2:]))),
            (dtypes, store.dtype.name),
        ):
            (tree if key == name else tree["infos"])[key] = value
    stamp = dataset.info.stamped(team_reward=dataset.rows.reward.shape[1] == 1)
    structure = {"structure_shape": shapes, "structure_dtype": dtypes}
    (folder / METADATA).write_text(json.dumps({"version": VERSION, **structure, "jmarl": stamp}))


def _read_blocks(
    origin: Origin, folder: Path, names: dict[str, list[str]], stamp: Any, stretch: int | None
) -> Iterator[Rows]:
    try:
        length = int(np.asarray(_open(folder, "vault_index"))[0])
        require(length > 0, f"{folder} is empty: its `vault_index` is {length}.")
        stores = {field: [_open(folder, f"{x}.") for x in own] for field, own in names.items()}
        streams = stores["obs"][0].shape[0]
        for stream in range(streams):
            parts = {field: [x[stream, :length] for x in own] for field, own in stores.items()}
            steps = {
                field: own[0]
                if names[field][0] in (*origin.names.values(), ALIVE)
                else ByAgent(own)
                for field, own in parts.items()
            }
            cut = np.arange(1, length + 1) % (stretch or length + 1) == 0
            cut[-1] |= streams > 1  # one of many may well hold no end
            flags = steps.pop("terminated")[:], steps.pop("truncated", cut)[:]
            ends = episode_ends(origin, *flags)
            episodes = int((ends[0] | ends[1]).sum())
            kept = [field for field in FINAL_FIELDS if stamp and field in (*steps, "known")]
            finals = {f: _open(folder, f"{FINAL}{f}.")[0, :episodes] for f in kept}
            yield from rows_from_steps(origin, steps, finals, ends, stamp.get("components"))
    except UsageError:
        raise
    except (ValueError, IndexError) as error:  # TensorStore's types for a missing or short file
        raise UsageError(f"{folder} is damaged: {str(error).partition(' [')[0]}") from None


def _columns(block: Dataset) -> dict[str, np.ndarray]:
    """The layout's arrays [step, ...] with OG-MARL's types, and then ours."""
    steps = block.rows.take(np.delete(np.arange(len(block.rows.obs)), block.finals))
    finals = block.rows.take(block.finals)._asdict()

    def per_agent(x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(x.reshape(len(x), -1), steps.alive.shape).astype(np.float32)

    fields = steps._asdict() | {"legal": steps.legal.astype(np.float32)}
    fields |= {field: per_agent(fields[field]) for field in ("reward", "terminated", "truncated")}
    columns = {name: fields[field] for field, name in OG_MARL.items()} | {ALIVE: steps.alive}
    columns |= {FINAL + field: finals[field] for field in FINAL_FIELDS}
    return {name: x for name, x in columns.items() if x.size}


def _open(folder: Path, name: str, metadata: Any = None, **options: Any) -> Any:
    base = {"driver": "file", "path": f"{folder.resolve()}/"}
    spec = {"driver": "zarr", "kvstore": {"driver": "ocdbt", "base": base, "path": name}}
    return tensorstore.open(spec | ({"metadata": metadata} if metadata else {}), **options).result()


def _create(folder: Path, name: str, like: np.ndarray) -> Any:
    chunks = [1, max(1, 2**20 // like[0].nbytes), *like.shape[1:]]
    metadata = {"compressor": {"id": "gzip", "level": 1}, "chunks": chunks}
    shape = 1, LONGEST, *like.shape[1:]
    return _open(folder, name, metadata, create=True, dtype=like.dtype, shape=shape)
