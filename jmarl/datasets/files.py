"""Open and save datasets, in whichever format a path names."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jmarl.datasets import hdf5, vault
from jmarl.datasets.checks import Origin
from jmarl.datasets.episodes import Dataset, Info, Stored, spool
from jmarl.datasets.meaning import Actions, Rewards, with_actions, with_rewards
from jmarl.datasets.steps import episode_ends, rows_from_steps
from jmarl.errors import UsageError, require
from jmarl.host.files import PathLike
from jmarl.settings.schema import checked

DEEPEST = 4  # folders that are followed down to their only dataset


def load_dataset(
    path: PathLike, *, rewards: Rewards | None = None, actions: Actions | None = None
) -> Dataset:
    """Read and check an HDF5 file, a folder of HDF5 parts, or a vault.

    Where another library's file is ambiguous, `rewards` says whether each agent's is the team's,
    and `actions` whether whole numbers stored as floats are choices.
    """
    rewards = checked("rewards", rewards, Rewards | None)
    return read_dataset(path, rewards, checked("actions", actions, Actions | None), new=True)


def read_dataset(path: PathLike, rewards: Any, actions: Any, new: bool) -> Dataset:
    """Data that is not `new` is read as a run first read it, and checked by its checksum."""
    try:
        stored = _open(Path(path).expanduser(), DEEPEST, new)
    except OSError as error:
        raise UsageError(f"Cannot read the dataset {path}: {error.strerror}.") from None
    dataset = Dataset(spool(stored.blocks), stored.info)
    if actions or not stored.rewards:
        dataset = with_actions(dataset, actions, path)
    return with_rewards(dataset, rewards or stored.rewards, path)


def save_dataset(dataset: Dataset, path: PathLike) -> Path:
    """Write `x.h5`, a vault `x.vlt` or `x.vlt/Good`, or else a folder of HDF5 parts.

    The path appears only once the dataset is whole.
    """
    path = prepared(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
            partial = Path(scratch, "dataset")
            if path.suffix.lower() in hdf5.SUFFIXES:
                hdf5.write_file(dataset, partial)
            elif path.suffix.lower() == vault.SUFFIX:
                vault.write(dataset, partial / (dataset.info.quality or "data"))
            elif path.parent.suffix.lower() == vault.SUFFIX:
                vault.write(dataset, partial)
            else:
                hdf5.write_parts(dataset, partial)
            partial.rename(prepared(path))
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error}") from None
    return path


def prepared(path: PathLike) -> Path:
    """`path`, which must be free, with its parent folder made."""
    path = Path(path).expanduser()
    require(not os.path.lexists(path), f"{path} exists already. Choose another `out`.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write to {path.parent}: {error.strerror}.") from None
    return path


def write_dataset(
    path: PathLike,
    *,
    obs: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    legal: ArrayLike | None = None,
    state: ArrayLike | None = None,
    final_obs: ArrayLike | None = None,
    final_state: ArrayLike | None = None,
    final_legal: ArrayLike | None = None,
    components: Sequence[int] | None = None,
    actions: Actions | None = None,
    env: str | None = None,
    env_options: Mapping[str, Any] | None = None,
    quality: str | None = None,
) -> Path:
    """Check your own episodes, laid end to end, and save them as `save_dataset` does.

    obs is [step, agent, feature] and state [step, feature]. Whole-number actions [step, agent]
    need legal [step, agent, action]; with `components`, they are [step, agent, component].
    Continuous ones are floats [step, agent, width]; if all are whole numbers, say which they are
    with `actions`. reward is the team's [step], or each agent's share [step, agent]. The flags
    are [step]. The `final_` arrays hold, per episode, what followed its last step; without them a
    truncated episode's last step cannot be learned from.
    """
    prepared(path)
    origin = Origin("write_dataset", {"legal": "legal", "truncated": "truncated"})

    def given(**arrays: Any) -> dict[str, np.ndarray]:
        return {field: np.asarray(x) for field, x in arrays.items() if x is not None}

    steps = given(obs=obs, action=action, reward=reward, legal=legal, state=state)
    finals = given(obs=final_obs, legal=final_legal, state=final_state)
    for field in ("obs", "state", "legal"):
        if finals and field in steps and field not in finals:
            origin.refuse(f"final_{field}", "is missing. Give it with the other final arrays")
    never = np.zeros_like(terminated, bool)
    ends = episode_ends(origin, terminated, never if truncated is None else truncated)
    sizes = None if components is None else [int(size) for size in components]
    blocks = rows_from_steps(origin, steps, finals, ends, sizes)
    info = Info(env, dict(env_options or {}), quality=quality, source="arrays", components=sizes)
    dataset = Dataset(spool((origin.where, rows) for rows in blocks), info)
    kind = checked("actions", actions, Actions | None)
    return save_dataset(with_actions(dataset, kind, origin.where), path)


def _open(path: Path, depth: int, new: bool) -> Stored:
    require(path.exists(), f"There is no dataset at {path.resolve()}.")
    if path.is_file():
        return hdf5.read([path], whole_folder=False)
    if (path / vault.METADATA).exists() and not hdf5.parts_in(path):
        return vault.read(path)
    if parts := hdf5.parts_in(path):
        if new:
            hdf5.require_no_strays(parts)
        return hdf5.read(parts, whole_folder=True)
    inner = sorted(p for p in path.iterdir() if p.is_dir() and p.name[0] != ".")
    require(inner and depth, f"{path} holds no dataset: no .h5 file, and no {vault.METADATA}.")
    names = ", ".join(p.name for p in inner[:8])
    require(len(inner) == 1, f"{path} holds several folders ({names}). Name the dataset's own.")
    return _open(inner[0], depth - 1, new)
