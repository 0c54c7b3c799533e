"""Orbax checkpoints. A new one replaces the old only once it is whole."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jmarl.errors import UsageError, require


@dataclasses.dataclass
class Json:
    """A part of plain values, whose structure need not be known to read it."""

    value: dict[str, Any]


def latest(directory: Path) -> Path | None:
    # Orbax writes under a temporary name and renames, so a numbered folder is complete.
    whole = [path for path in directory.glob("*") if path.name.isdigit()]
    return max(whole, key=lambda path: int(path.name), default=None)


def save(directory: Path, iteration: int, parts: dict[str, Any]) -> None:
    """Store pytrees and `Json` by name."""
    import orbax.checkpoint as ocp  # takes a second, so not at start-up

    path = directory.resolve() / str(iteration)
    if path.exists():
        return
    items: dict[str, Any] = {}
    for name, part in parts.items():
        if isinstance(part, Json):
            items[name] = ocp.args.JsonSave(part.value)
        elif arrays := _by_path(part):
            items[name] = ocp.args.PyTreeSave(arrays)
    with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
        checkpointer.save(path, ocp.args.Composite(**items))
    for old in path.parent.iterdir():
        if old != path and old.name.partition(".")[0].isdigit():
            shutil.rmtree(old)


def read_json(path: Path, name: str) -> dict[str, Any]:
    import orbax.checkpoint as ocp

    return _restore(path, name, ocp.args.JsonRestore())


def read_part(path: Path, name: str, like: Any) -> Any:
    """The pytree saved as `name`, as NumPy arrays in the structure of the shapes `like`."""
    import orbax.checkpoint as ocp

    if not (wanted := _by_path(like)):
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


def _by_path(tree: Any) -> dict[str, Any]:
    """The leaves under plain names, which outlive changes to container classes."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}
