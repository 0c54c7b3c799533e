"""Find a baseline by name or by path. A baseline is a module with `Settings` and `build`."""

import hashlib
import importlib
import importlib.util
import pkgutil
import sys
from pathlib import Path
from types import ModuleType

from jmarl.errors import require, unknown

PACKAGE = "jmarl.baselines"


def algorithm_names() -> list[str]:
    return [
        module.name for module in pkgutil.iter_modules(importlib.import_module(PACKAGE).__path__)
    ]


def is_file(algo: str) -> bool:
    return algo.endswith(".py")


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
    name = f"jmarl_baseline_{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(Path(algo).resolve().parent))  # for modules that lie beside it
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    for part in ("Settings", "build"):
        require(hasattr(sys.modules[name], part), f"{path} is no baseline: it has no `{part}`.")
    return sys.modules[name]
