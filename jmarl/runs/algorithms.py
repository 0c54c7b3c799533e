"""Find a baseline by name or by path. A baseline is a module with `Settings` and `build`."""

import importlib
import pkgutil
from pathlib import Path
from types import ModuleType

from jmarl.errors import require, unknown
from jmarl.imports import import_file, is_file

PACKAGE = "jmarl.baselines"


def algorithm_names() -> list[str]:
    return [
        module.name for module in pkgutil.iter_modules(importlib.import_module(PACKAGE).__path__)
    ]


def name_or_path(file: str) -> str:
    """What `algo=` calls this file: its name if it is one of jmarl's own, else its path."""
    path = Path(file).resolve()
    shipped = Path(importlib.import_module(PACKAGE).__path__[0]).resolve()
    return path.stem if path.parent == shipped else str(path)


def load_baseline(algo: str, copy: Path | None = None) -> ModuleType:
    """The baseline called `algo`. A file's code is read from `copy` where that is given."""
    if not is_file(algo):
        if algo not in algorithm_names():
            raise unknown("algorithm", algo, algorithm_names())
        return importlib.import_module(f"{PACKAGE}.{algo}")
    path = copy or Path(algo)
    require(path.is_file(), f"There is no baseline file {path}.")
    module = import_file(path, Path(algo).resolve().parent)
    for part in ("Settings", "build"):
        require(hasattr(module, part), f"{path} is no baseline: it has no `{part}`.")
    return module
