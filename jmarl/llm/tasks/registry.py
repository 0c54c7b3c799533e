"""Text tasks by name. Importing this needs nothing of the extra `llm`."""

import importlib
from pathlib import Path
from typing import Any

from jmarl.envs.options import with_defaults
from jmarl.errors import require, unknown
from jmarl.imports import defined_in, is_file
from jmarl.llm.tasks.base import Problems

MAKERS = {
    "text/tldr": "writing.tldr",
    "text/arxiv": "writing.arxiv",
    "text/coding": "coding.coding",
    "text/str_build": "str_build.str_build",
    "text/house_build": "house_build.house_build",
    "text/memory": "streams.memory",
    "text/game": "game.game",
}
PATH_OPTIONS = {"data": "", "eval_data": "", "expert": "config.json"}


def make_task(name: str, /, **options: Any) -> Any:
    """The task called `name`, or the one that a .py file defines as `task`."""
    options = task_options(name, **options)
    return defined_in(name, "task", Problems) if is_file(name) else _maker(name)(**options)


def task_options(name: str, /, **options: Any) -> dict[str, Any]:
    """`options`, with the defaults filled in and paths made absolute."""
    if is_file(name):
        require(not options, f"{name} is a task file, which takes no options.")
        return options
    options |= {
        k: anchored(options[k], inside) for k, inside in PATH_OPTIONS.items() if k in options
    }
    return with_defaults(name, _maker(name), options)


def anchored(name: Any, inside: str = "") -> Any:
    """A file, or a folder that holds `inside`, as a path that works from any folder.

    Any other name, such as one on the hub, stays as it is.
    """
    if not (name and isinstance(name, str | Path)):
        return name
    path = Path(name).expanduser()
    return str(path.absolute() if path.is_file() or (path / inside).exists() else name)


def _maker(name: str) -> Any:
    if name not in MAKERS:
        raise unknown("text task", name, MAKERS)
    module, function = MAKERS[name].split(".")
    return getattr(importlib.import_module(f"jmarl.llm.tasks.{module}"), function)
