"""Orbax checkpoints, with checksums. The one before the newest stays, in case that is damaged."""

import dataclasses
import json
import logging
import re
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jmarl.errors import UsageError, require
from jmarl.host.files import replace_text
from jmarl.host.machine import release_freed_memory
from jmarl.runs import hosts

CHECKSUMS, SPARE = "checksums.json", ".spare"
logger = logging.getLogger("jmarl")


@dataclasses.dataclass
class Json:
    """A part of plain values, whose structure need not be known to read it."""

    value: dict[str, Any]


def latest(directory: Path) -> Path | None:
    """The newest that is as it was written."""
    damaged: list[Path] = []
    for path in _committed(directory):
        stamp = path / CHECKSUMS  # missing only after a kill just behind Orbax's commit
        if not stamp.exists() or stamp.read_bytes() == _checksums(path).encode():
            for other in damaged:
                logger.warning(f"The checkpoint {other} is damaged. Using {path.name} instead.")
            return path
        damaged.append(path)
    if damaged:
        raise UsageError(
            f"The checkpoint {damaged[0]} is damaged, and no other is whole. "
            f"To train from the start, delete {directory} and any summary.json beside it."
        )
    return None


def read_latest(directory: Path, read: Callable[[Path], Any]) -> Any:
    """`read(the newest)`, or None without one. A run that is training may remove it meanwhile."""
    while True:
        before = _committed(directory)
        try:
            saved = latest(directory)
            return saved and read(saved)
        except (OSError, UsageError):
            if _committed(directory) == before:
                raise


def drop_newer(directory: Path, iteration: int) -> None:
    """They are damaged, as the run is going on from `iteration`."""
    _remove(path for path in _committed(directory) if int(path.stem) > iteration)


def keep_only(directory: Path, kept: Path | None) -> None:
    """Remove the other checkpoints, and what a failed save left."""
    _remove(sorted(directory.glob("[0-9]*.*tmp*")))
    _remove(path for path in _committed(directory) if not kept or path.name != kept.name)


def save(directory: Path, iteration: int, parts: dict[str, Any], final: bool) -> None:
    """Store pytrees and `Json` by name. A final one is small, and is kept twice."""
    import orbax.checkpoint as ocp  # takes a second, so not at start-up

    path, previous = directory.resolve() / str(iteration), next(iter(_committed(directory)), None)
    keep_only(directory, previous)
    hosts.wait()
    items: dict[str, Any] = {}
    for name, part in parts.items():
        if isinstance(part, Json):
            items[name] = ocp.args.JsonSave(part.value)
        elif arrays := by_path(part):
            items[name] = ocp.args.PyTreeSave(arrays)
    try:
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
            checkpointer.save(path, ocp.args.Composite(**items))
    except ValueError as error:  # as TensorStore reports a full disk
        raise OSError(str(error).partition("\n")[0][:300]) from error
    release_freed_memory()
    if hosts.is_first():
        replace_text(path / CHECKSUMS, _checksums(path))
        if final:
            keep_only(directory, path)
            Path(shutil.copytree(path, f"{path}{SPARE}.tmp")).rename(f"{path}{SPARE}")


def _remove(paths: Iterable[Path]) -> None:
    for path in paths if hosts.is_first() else ():
        # Renamed first, so that a kill cannot leave half of one under its name.
        shutil.rmtree(path.rename(f"{path}.tmp-{uuid.uuid4().hex}"))


def _committed(directory: Path) -> list[Path]:
    """Newest first. Orbax writes under a temporary name and renames."""
    found = [
        path
        for path in directory.glob("*")
        if re.fullmatch(rf"\d+({re.escape(SPARE)})?", path.name)
    ]
    return sorted(found, key=lambda path: (-int(path.stem), path.suffix))


def checksum(path: Path) -> str:
    return f"{zlib.crc32(_checksums(path).encode()):08x}"


def _checksums(path: Path) -> str:
    sums = {}
    for file in sorted(path.rglob("*")):
        if file.is_file() and file.name != CHECKSUMS and not file.name.startswith("."):
            with file.open("rb") as stream:
                checksum = 0
                while block := stream.read(2**24):
                    checksum = zlib.crc32(block, checksum)
            sums[file.relative_to(path).as_posix()] = checksum
    return json.dumps(sums)


def has_part(path: Path, name: str) -> bool:
    return (path / name).is_dir()


def read_arrays(path: Path, name: str) -> dict[str, np.ndarray]:
    """A part whose structure is not known, keyed as `by_path` keys it."""
    import orbax.checkpoint as ocp

    stored = ocp.PyTreeCheckpointHandler().metadata(path.resolve() / name)
    as_numpy = {key: ocp.RestoreArgs(restore_type=np.ndarray) for key in stored.tree}
    return _restore(path, name, ocp.args.PyTreeRestore(restore_args=as_numpy))


def read_json(path: Path, name: str) -> dict[str, Any]:
    import orbax.checkpoint as ocp

    return _restore(path, name, ocp.args.JsonRestore())


def read_part(path: Path, name: str, like: Any) -> Any:
    """The pytree saved as `name`, as NumPy arrays in the structure of the shapes `like`."""
    import orbax.checkpoint as ocp

    if not (wanted := by_path(like)):
        return like
    as_numpy = {key: ocp.RestoreArgs(restore_type=np.ndarray) for key in wanted}
    found = _restore(path, name, ocp.args.PyTreeRestore(wanted, restore_args=as_numpy))
    for key, shape in wanted.items():
        require(
            found[key].shape == shape.shape,
            f"{path} does not match its config.yaml: {name}.{key} has shape {found[key].shape}, "
            f"not {shape.shape}.",
        )
    return jax.tree.unflatten(jax.tree.structure(like), [found[key] for key in wanted])


def _restore(path: Path, name: str, args: Any) -> Any:
    import orbax.checkpoint as ocp

    try:
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
            return checkpointer.restore(path.resolve(), ocp.args.Composite(**{name: args}))[name]
    except Exception as error:  # Orbax and TensorStore report damage with many types
        cause = str(error).strip().partition("\n")[0][:300]
        raise UsageError(f"Cannot read {name} from the checkpoint {path}: {cause}") from error


def by_path(tree: Any) -> dict[str, Any]:
    """The leaves under plain names, which outlive changes to container classes."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}
