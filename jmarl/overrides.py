"""From `key=value` words to checked jobs, through Hydra."""

import itertools
import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from jmarl.config_keys import INHERITED, NAME_OPTION
from jmarl.errors import UsageError, require, unknown

CONFIGS = Path(str(files("jmarl.configs")))
MOST_JOBS = 10_000
NAMES_FILES = re.compile(r"dataset|env\.(\w*data|expert\w*)|algo\.\w*(model|_file|_url)")

# Paths may hold anything that Hydra's grammar reserves, so they cross it in hexadecimal.
OmegaConf.register_new_resolver("path", lambda code: os.fsdecode(bytes.fromhex(code)), replace=True)


def experiment_names() -> list[str]:
    return sorted(path.stem for path in (CONFIGS / "experiment").glob("*.yaml"))


def to_hydra(word: str, multirun: bool = False) -> str:
    """Hydra's form of an override. The settings check keys, so Hydra may add any."""
    key, equals, value = word.partition("=")
    require(equals and key, f"Expected key=value, not {word!r}.")
    if key.lstrip("+").startswith("hydra") or key == "experiment":
        return word
    key = key.lstrip("+")
    key = f"env.{NAME_OPTION}" if key == "env.name" else key
    key = f"{key}.name" if key in ("algo", "env") else key
    names_files = NAMES_FILES.fullmatch(key) and value != "null"
    if names_files and value.startswith("[") and value.endswith("]"):
        value = f"[{','.join(_as_text(path.strip()) for path in value[1:-1].split(','))}]"
    elif names_files and multirun:
        value = ",".join(map(_as_text, value.split(",")))
    elif names_files or key in ("out", "plot", "marl_eval", "coordinator"):
        value = _as_text(value)
    elif key in ("algo.name", "env.name"):
        names = value.split(",") if multirun else [value]
        value = ",".join(_as_text(name) if name.endswith(".py") else name for name in names)
    return f"++{key}={value}"


def compose(words: Sequence[str], multirun: bool = False) -> list[dict[str, Any]]:
    """The configuration of every job that `words` describe."""
    choices = [_choices(word, multirun) for word in words]
    require(math.prod(map(len, choices)) <= MOST_JOBS, f"That makes over {MOST_JOBS:,} jobs.")
    try:
        with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
            jobs = itertools.product(*choices)
            return [_plain(hydra.compose("config", list(overrides)), words) for overrides in jobs]
    except (HydraException, OmegaConfBaseException) as error:
        raise UsageError(str(error).strip().partition("\n")[0]) from None


def launch(words: Sequence[str], task: Callable[[dict[str, Any]], None]) -> None:
    """Run `task` for each job of a multirun, with Hydra's sweeper and launcher."""

    @hydra.main(str(CONFIGS), "config", version_base="1.3")
    def job(config: DictConfig) -> None:
        task(_plain(config, words) | {"out": HydraConfig.get().runtime.output_dir})

    quiet = ["hydra/job_logging=none", "hydra/hydra_logging=none"]
    argv, sys.argv = sys.argv, ["jmarl", "--multirun", *quiet, *(to_hydra(w, True) for w in words)]
    from unittest import mock  # it brings asyncio, so not at start-up

    # So that a job's exception comes back as it is, and Hydra does not exit with 1 for all.
    variables = mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1")
    try:
        with variables:
            job()
    except HydraException as error:
        raise UsageError(str(error).strip().partition("\n")[0]) from None
    finally:
        sys.argv = argv


def _as_text(path: str) -> str:
    return f"\"${{path:'{os.fsencode(path).hex()}'}}\""


def _choices(word: str, multirun: bool) -> list[str]:
    """One override for each value that `word` sweeps over."""
    line = to_hydra(word, multirun)
    try:
        (override,) = OverridesParser.create().parse_overrides([line])
    except HydraException:
        raise UsageError(f"Cannot read {word!r}. Quote a value with special characters.") from None
    lines = [line]
    if override.is_sweep_override():
        require(multirun, f"{word!r} has several values. Use `jmarl sweep`, or add --multirun.")
        require(override.is_discrete_sweep(), f"{word!r} must list its values.")
        lines = [f"{override.get_key_element()}={v}" for v in override.sweep_string_iterator()]
    if override.key_or_group == "experiment":
        for name in (line.partition("=")[2] for line in lines):
            if name not in experiment_names():
                raise unknown("experiment", name, experiment_names())
    return lines


def _plain(config: DictConfig, words: Sequence[str]) -> dict[str, Any]:
    values: Any = OmegaConf.to_container(config, resolve=True)
    typed = {word.partition("=")[0].lstrip("+") for word in words}
    if "experiment" in typed:
        values[INHERITED] = [key for key in values.get("algo", {}) if f"algo.{key}" not in typed]
    return values
