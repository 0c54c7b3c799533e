"""The words after a command, as its runs and its options."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jmarl.errors import require, unknown

HELP, MULTIRUN = {"-h", "--help"}, {"-m", "--multirun"}


def runs_and_options(command: str, words: list[str], known: Sequence[str]) -> tuple[list[str], Any]:
    runs = [word for word in words if "=" not in word or Path(word).is_dir()]
    return runs, options_in(command, [word for word in words if word not in runs], known)


def run_and_options(command: str, words: list[str], known: Sequence[str]) -> tuple[str, Any]:
    require(words, f"Name the run's folder: jmarl {command} RUN.")
    return words[0], options_in(command, words[1:], known)


def options_in(command: str, words: list[str], known: Sequence[str]) -> dict[str, Any]:
    from jmarl.cli import overrides

    for key in (word.partition("=")[0] for word in words):
        if key not in known and not (key.startswith("env.") and "env" in known):
            raise unknown(f"option of {command}", key, known)
    return overrides.compose(words)[0]


def with_env(options: dict[str, Any]) -> dict[str, Any]:
    """With `env=` and `env.…` as the Python interface takes them."""
    from jmarl.runs.job import split_env

    name, env_options = split_env(options.get("env", {}))
    return options | {"env": name or None, "env_options": env_options}
