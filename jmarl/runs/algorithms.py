"""Find a baseline by name or by path. A baseline is a module with `Settings` and `build`."""

import importlib
import pkgutil
import re
from importlib.resources import files
from pathlib import Path
from types import ModuleType

from jmarl.errors import require, unknown
from jmarl.host.imports import is_file, module_in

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


def load_baseline(algo: str) -> ModuleType:
    if not is_file(algo):
        if algo not in algorithm_names():
            raise unknown("algorithm", algo, algorithm_names())
        return importlib.import_module(f"{PACKAGE}.{algo}")
    module = module_in(algo, "baseline")
    for part in ("Settings", "build"):
        require(hasattr(module, part), f"{algo} is no baseline: it has no `{part}`.")
    return module


def shipped_relatives(settings: type) -> list[type]:
    """The `Settings` of the baselines that this class may have been copied from."""
    parents = {cls.__name__ for cls in settings.__mro__[1:]}
    found = []
    for name in algorithm_names():
        # Read, because importing every baseline would take seconds and optional libraries.
        bases = re.search(
            r"class Settings\((.*?)\):", (files(PACKAGE) / f"{name}.py").read_text("utf-8"), re.S
        )
        if bases and set(re.findall(r"\w*Settings", bases[1])) <= parents:
            found.append(load_baseline(name).Settings)
    found = [cls for cls in found if all(issubclass(settings, base) for base in cls.__bases__)]
    return [
        cls for cls in found if not any(set(cls.__mro__[1:]) < set(x.__mro__) - {x} for x in found)
    ]
