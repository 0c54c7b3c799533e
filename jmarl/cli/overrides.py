"""From `key=value` words to checked jobs, through Hydra."""

import argparse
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
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from jmarl.cli.settings_files import read_settings, spelled_out
from jmarl.errors import UsageError, require, unknown
from jmarl.runs.config_keys import INHERITED, NAME_OPTION

CONFIGS = Path(str(files("jmarl.configs")))
SEARCH_PATH = "hydra.searchpath="
MOST_JOBS = 10_000
NAMES_FILES = re.compile(
    r"config|init|dataset|env\.(\w*data|expert\w*)|algo\.\w*(model|_file|_url)"
)

# Paths may hold anything that Hydra's grammar reserves, so they cross it in hexadecimal.
OmegaConf.register_new_resolver("path", lambda code: os.fsdecode(bytes.fromhex(code)), replace=True)


def experiment_names(folder: Path = CONFIGS) -> list[str]:
    return sorted(path.stem for path in (folder / "experiment").glob("*.yaml"))


def with_search_path(words: list[str]) -> list[str]:
    """With Hydra's `--config-dir FOLDER` as the override that it stands for."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    try:
        found, others = parser.parse_known_args(words)
    except argparse.ArgumentError:
        raise UsageError("--config-dir needs a folder.") from None
    if not found.config_dir:
        return others
    folder = found.config_dir.expanduser().resolve()
    require(folder.is_dir(), f"--config-dir {folder} is no folder.")
    quoted = QuotedString(f"file://{folder}", Quote.double).with_quotes()
    return [*others, f"{SEARCH_PATH}[{quoted}]"]


def searches(words: Sequence[str]) -> bool:
    """Whether a sweeper such as Optuna's chooses the jobs, from the scores of earlier ones."""
    return any(
        word.startswith("hydra/sweeper=") and word != "hydra/sweeper=basic" for word in words
    )


def extremes(words: Sequence[str]) -> list[str]:
    """One job from the low end of each range of a search, to check before the search starts."""

    def low_end(word: str) -> str:
        override = _parsed(word, multirun=True)
        if not override.is_sweep_override():
            return word
        sweep: Any = override.value()
        if override.is_interval_sweep():
            return f"{word.partition('=')[0]}={sweep.start}"
        first = next(iter(override.sweep_string_iterator()))
        return f"{word.partition('=')[0]}={OmegaConf.create({'x': first}).x}".replace('"', "")

    return list(map(low_end, words))


def to_hydra(word: str, multirun: bool = False) -> str:
    """Hydra's form of an override. The settings check keys, so Hydra may add any."""
    key, equals, value = word.partition("=")
    require(equals and key, f"Expected key=value, not {word!r}.")
    if key.lstrip("+").startswith("hydra") or key == "experiment":
        return word
    if key == "+experiment":  # as Hydra's own manual writes it
        return word[1:]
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
    choices = [_choices(word, multirun, words) for word in words]
    require(math.prod(map(len, choices)) <= MOST_JOBS, f"That makes over {MOST_JOBS:,} jobs.")
    try:
        with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
            jobs = itertools.product(*choices)
            return [_plain(hydra.compose("config", list(overrides)), words) for overrides in jobs]
    except (HydraException, OmegaConfBaseException) as error:
        raise UsageError(str(error).strip().partition("\n")[0]) from None


def launch(words: Sequence[str], task: Callable[[dict[str, Any]], Any], out: str | None) -> None:
    """Run `task` for each job of a multirun, with Hydra's sweeper and launcher."""

    @hydra.main(str(CONFIGS), "config", version_base="1.3")
    def job(config: DictConfig) -> Any:
        return task(_plain(config, words) | {"out": HydraConfig.get().runtime.output_dir})

    usual = ["hydra/job_logging=none", "hydra/hydra_logging=none"]
    usual += [f"hydra.sweep.dir={_as_text(out)}"] if out else []
    usual += ["hydra.sweeper.direction=maximize"] * ("hydra/sweeper=optuna" in words)
    argv, sys.argv = sys.argv, ["jmarl", "--multirun", *usual, *(to_hydra(w, True) for w in words)]
    from unittest import mock  # it brings asyncio, so not at start-up

    # So that a job's exception comes back as it is, and Hydra does not exit with 1 for all.
    variables = mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1")
    # Since Python 3.14, argparse refuses the lazy help text of Hydra 1.3's own parser.
    lazy_help = mock.patch.object(argparse.ArgumentParser, "_check_help", create=True)
    try:
        with variables, lazy_help:
            job()
    except HydraException as error:
        raise UsageError(str(error).strip().partition("\n")[0]) from None
    finally:
        sys.argv = argv


def _as_text(path: str) -> str:
    return f"\"${{path:'{os.fsencode(path).hex()}'}}\""


def _parsed(word: str, multirun: bool) -> Any:
    try:
        return OverridesParser.create().parse_overrides([to_hydra(word, multirun)])[0]
    except HydraException:
        raise UsageError(f"Cannot read {word!r}. Quote a value with special characters.") from None


def _choices(word: str, multirun: bool, words: Sequence[str]) -> list[str]:
    """One override for each value that `word` sweeps over."""
    override, lines = _parsed(word, multirun), [to_hydra(word, multirun)]
    if override.is_sweep_override():
        require(multirun, f"{word!r} has several values. Use `jmarl sweep`, or add --multirun.")
        require(
            override.is_discrete_sweep(),
            f"{word!r} must list its values, or go with --multirun hydra/sweeper=optuna.",
        )
        lines = [f"{override.get_key_element()}={v}" for v in override.sweep_string_iterator()]
    if override.key_or_group == "experiment":
        known = [
            name for folder in (CONFIGS, *_own_folders(words)) for name in experiment_names(folder)
        ]
        for name in (line.partition("=")[2] for line in lines):
            if name not in known:
                raise unknown("experiment", name, known)
    return lines


def _own_folders(words: Sequence[str]) -> list[Path]:
    given = (_parsed(word, False).value() for word in words if word.startswith(SEARCH_PATH))
    return [Path(x.removeprefix("file://")) for each in given for x in each]


def _plain(config: DictConfig, words: Sequence[str]) -> dict[str, Any]:
    values: Any = OmegaConf.to_container(config, resolve=True)
    require(
        "experiment" not in values,
        "An experiment's file must start with the line `# @package _global_`.",
    )
    typed = {word.lstrip("+").partition("=")[0]: word.partition("=")[2] for word in words}
    values, inherits = (
        spelled_out(values),
        typed.get("experiment", "").split(",")[0] in experiment_names(),
    )
    if "config" in values:
        require("experiment" not in typed, "Give `config` or `experiment`, not both.")
        under, inherits = read_settings(values.pop("config"))
        values = (
            under
            | values
            | {k: under[k] | values[k] for k in ("algo", "env") if k in under and k in values}
        )
    if inherits:
        values[INHERITED] = [key for key in values.get("algo", {}) if f"algo.{key}" not in typed]
    return values
