"""Environments by name."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jmarl.envs import mpe, smax, toy
from jmarl.envs.base import Env
from jmarl.envs.options import with_defaults
from jmarl.envs.smax.maps import scenario_named
from jmarl.errors import unknown

JAXMARL_PREFIX = "jaxmarl/"


def env_names() -> list[str]:
    """Every native environment, then the pattern of JaxMARL's."""
    return [*_native_envs(), f"{JAXMARL_PREFIX}<registered name>"]


def make_env(name: str, /, **options: Any) -> Env:
    """The environment called `name`. A wrong name or option raises `UsageError`."""
    options = env_options(name, **options)
    if make := _native(name):
        return make(**options)
    # Importing JaxMARL is slow and claims the device, so only its own environments pay for it.
    from jmarl.envs.jaxmarl_adapter import JaxMarlEnv

    return JaxMarlEnv(name.removeprefix(JAXMARL_PREFIX), **options)


def env_options(name: str, /, **options: Any) -> dict[str, Any]:
    """`options`, with a native environment's defaults filled in."""
    if str(name).startswith(JAXMARL_PREFIX):
        return options
    if not (make := _native(name)):
        raise unknown("environment", name, env_names())
    return with_defaults(name, make, options)


def is_env_name(name: str) -> bool:
    return name.startswith(JAXMARL_PREFIX) or _native(name) is not None


def _native(name: str) -> Callable[..., Env] | None:
    family, _, map_name = str(name).partition("/")
    if family == "smax" and scenario_named(map_name):
        return partial(smax.Smax, map_name)
    return _native_envs().get(name)


def _native_envs() -> dict[str, Callable[..., Env]]:
    return {
        "mpe/spread": mpe.Spread,
        "mpe/reference": mpe.Reference,
        "mpe/speaker_listener": mpe.SpeakerListener,
        "mpe/tag": mpe.Tag,
        **{f"smax/{name}": partial(smax.Smax, name) for name in smax.MAPS},
        "toy/two_step": toy.TwoStep,
        "toy/memory": toy.Memory,
        "toy/target": toy.Target,
    }
