"""Environments by name."""

import importlib.util
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from jmarl.envs import mpe, smax, toy
from jmarl.envs.base import Env
from jmarl.envs.conformance import check_shapes
from jmarl.envs.grids import foraging, kitchen, warehouse
from jmarl.envs.options import with_defaults
from jmarl.envs.smax.maps import scenario_named
from jmarl.errors import naming, require, unknown
from jmarl.host.imports import defined_in, is_file

JAXMARL_PREFIX, PETTINGZOO_PREFIX = "jaxmarl/", "pettingzoo/"


def env_names() -> list[str]:
    """Every native environment, then the patterns of the others."""
    return [
        *_native_envs(),
        f"{JAXMARL_PREFIX}<registered name>",
        f"{PETTINGZOO_PREFIX}<module>",
        "<file>.py",
    ]


def make_env(name: str, /, **options: Any) -> Env:
    """The environment called `name`. A wrong name or option raises `UsageError`."""
    options = env_options(name, **options)
    if make := _native(name):
        return make(**options)
    if is_file(name):
        return _from_file(name, options)
    if name.startswith(PETTINGZOO_PREFIX):
        require(importlib.util.find_spec("gymnasium"), f"{name} needs `pip install pettingzoo`.")
        from jmarl.envs.pettingzoo import open_pettingzoo

        return open_pettingzoo(name.removeprefix(PETTINGZOO_PREFIX), options)
    # Importing JaxMARL is slow and claims the device, so only its own environments pay for it.
    from jmarl.envs.jaxmarl_adapter import JaxMarlEnv

    return JaxMarlEnv(name.removeprefix(JAXMARL_PREFIX), **options)


def env_options(name: str, /, **options: Any) -> dict[str, Any]:
    """`options`, with a native environment's defaults filled in."""
    if is_file(str(name)) or str(name).startswith((JAXMARL_PREFIX, PETTINGZOO_PREFIX)):
        return options
    if not (make := _native(name)):
        raise unknown("environment", name, env_names())
    return with_defaults(name, make, options)


def unstated_defaults(name: str) -> dict[str, Any]:
    """Those that `env_options` leaves out, as far as a signature shows them."""
    make: Any = defined_in(name, "env", object) if is_file(name) else None
    if name.startswith(PETTINGZOO_PREFIX):
        from jmarl.envs.pettingzoo import PettingZooEnv as make
    parameters = inspect.signature(make).parameters.values() if callable(make) else ()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def is_env_name(name: str) -> bool:
    """Whether it opens without running outside code, as a name read from a dataset must."""
    return not is_file(name) and (name.startswith(JAXMARL_PREFIX) or _native(name) is not None)


def as_env(thing: Any) -> Env:
    """An `Env` whose shapes have been checked, from one or from JaxMARL's kind of object."""
    if _is_jaxmarls(thing):
        from jmarl.envs.jaxmarl_objects import JaxMarlObject

        thing = JaxMarlObject(thing)
    require(
        isinstance(thing, Env),
        f"env must be a name, an Env or a JaxMARL environment, not {thing!r:.60}. "
        "A text task is for language models, such as those of algo=magrpo.",
    )
    check_shapes(thing)
    return thing


def _is_jaxmarls(thing: Any) -> bool:
    return any(cls.__module__.startswith("jaxmarl.") for cls in type(thing).__mro__)


def _from_file(name: str, options: dict[str, Any]) -> Env:
    """The file's `env`: an Env, or a class or function that makes one from the options."""
    found: Any = defined_in(name, "env", object)
    if isinstance(found, Env) or _is_jaxmarls(found):
        require(not options, f"{name} takes no options: its `env` is an object, not a function.")
    elif callable(found):
        options = with_defaults(name, found, options)
        with naming(f"The `env` of {name}"):
            found = found(**options)
    require(
        isinstance(found, Env) or _is_jaxmarls(found),
        f"{name} must define `env`: a jmarl Env, a JaxMARL environment, or a maker of one.",
    )
    return as_env(found)


def _native(name: str) -> Callable[..., Env] | None:
    family, _, map_name = str(name).partition("/")
    if family == "smax" and scenario_named(map_name):
        return partial(smax.Smax, map_name)
    if family == "lbf" and foraging.NAME.fullmatch(map_name):
        return partial(foraging.Foraging, map_name)
    if family == "rware" and warehouse.NAME.fullmatch(map_name):
        return partial(warehouse.Warehouse, map_name)
    return _native_envs().get(name)


def _native_envs() -> dict[str, Callable[..., Env]]:
    return {
        "mpe/spread": mpe.Spread,
        "mpe/reference": mpe.Reference,
        "mpe/speaker_listener": mpe.SpeakerListener,
        "mpe/tag": mpe.Tag,
        **{f"smax/{name}": partial(smax.Smax, name) for name in smax.MAPS},
        **{f"lbf/{name}": partial(foraging.Foraging, name) for name in foraging.TASKS},
        **{f"rware/{name}": partial(warehouse.Warehouse, name) for name in warehouse.TASKS},
        **{f"overcooked/{name}": partial(kitchen.Overcooked, name) for name in kitchen.LAYOUTS},
        "toy/two_step": toy.TwoStep,
        "toy/memory": toy.Memory,
        "toy/target": toy.Target,
        "toy/matrix": toy.Matrix,
        "toy/relay": toy.Relay,
        "toy/lock": toy.Lock,
    }
