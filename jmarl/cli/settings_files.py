"""A user's own file of settings, or a run's config.yaml."""

import io
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from jmarl.errors import UsageError, require

MOST_BYTES = 2**20
# What a run records about itself, beside what was asked for.
RECORDED = ("format", "versions", "identity", "code", "contents")


def read_settings(file: Any) -> tuple[dict[str, Any], bool]:
    """Its values, and whether a run wrote them. A run's folder stands for its config.yaml."""
    path = Path(str(file)).expanduser()
    path = path / "config.yaml" if path.is_dir() else path
    require(path.is_file(), f"There is no settings file {path}.")
    require(path.stat().st_size <= MOST_BYTES, f"{path} is over 1 MiB, too large for settings.")
    try:
        config = OmegaConf.load(io.BytesIO(path.read_bytes()))
    except (yaml.YAMLError, OSError) as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    require(isinstance(config, DictConfig), f"{path} must hold settings, as in `seeds: 8`.")
    if "format" in config and "versions" in config:
        stored = yaml.safe_load(path.read_bytes())
        return {key: value for key, value in stored.items() if key not in RECORDED}, True
    values: Any = OmegaConf.to_container(config, resolve=True)
    return spelled_out(values), False


def spelled_out(values: dict[Any, Any]) -> dict[str, Any]:
    """`algo: qmix` and `algo.lr: 0.1` mean what they do on the command line."""
    found: dict[str, Any] = {}
    for key, value in values.items():
        part, dot, inner = str(key).partition(".")
        if part not in ("algo", "env"):
            found[str(key)] = value
        elif value is not None or dot:
            own = {inner: value} if dot else value if isinstance(value, dict) else {"name": value}
            for name in own.keys() & found.get(part, {}):
                raise UsageError(f"{part}.{name} is set twice.")
            found[part] = found.get(part, {}) | own
    return found
