"""Text tasks by name. Importing this needs nothing of the extra `llm`."""

import dataclasses
import importlib
from pathlib import Path
from typing import Any

from jmarl.envs.options import with_defaults
from jmarl.errors import UsageError, require, unknown
from jmarl.host.imports import defined_in, is_file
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
OVERRULES = {"eval_data": {"held_out"}, "data": {"streams", "chunks", "sentences"}}
PATH_OPTIONS = {"data": "", "eval_data": "", "expert": "config.json"}


def make_task(name: str, /, **options: Any) -> Any:
    """The task called `name`, or the one that a .py file defines as `task`."""
    options = task_options(name, **options)
    if is_file(name):
        return defined_in(name, "task", Problems)
    return dataclasses.replace(_maker(name)(**options), family=name)


def task_options(name: str, /, **options: Any) -> dict[str, Any]:
    """`options`, with the defaults filled in and paths made absolute."""
    if is_file(name):
        require(not options, f"{name} is a task file, which takes no options.")
        return options
    options |= {
        k: anchored(options[k], inside) for k, inside in PATH_OPTIONS.items() if k in options
    }
    return with_defaults(name, _maker(name), options)


def require_options_used(name: str, given: dict[str, Any]) -> None:
    defaults = {} if is_file(name) else task_options(name)
    changed = {key for key, value in given.items() if value != defaults.get(key)}
    for option, others in OVERRULES.items():
        for other in changed & others if option in changed else ():
            raise UsageError(f"env.{other} would have no effect beside env.{option}.")
    one_turn = "feedback" in changed and given.get("turns") == 1
    require(not one_turn, "env.feedback would have no effect with env.turns=1.")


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
