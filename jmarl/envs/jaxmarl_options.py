"""Builds a JaxMARL environment from plain options, refusing those that it would ignore."""

import contextlib
import inspect
import io
import sys
from collections.abc import Iterator, Mapping
from typing import Any, Literal
from unittest import mock

import jax
import jax.numpy as jnp

from jmarl.envs.jaxmarl_families import FAMILIES, SMAX, family_name
from jmarl.envs.options import SIMPLE_TYPES, check_options, named_parameters
from jmarl.errors import UsageError, require, unknown

# Importing JaxMARL prints, after pointing both streams back at the process's original ones.
_sink = io.StringIO()
with mock.patch.multiple(sys, stdout=_sink, __stdout__=_sink, stderr=sys.stderr):
    import jaxmarl
    from jaxmarl import environments
    from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO

JAXMARL_VERSION = jaxmarl.__version__
COUNTS = (
    "max_steps",
    "num_inner_steps",
    "num_outer_steps",
    "num_agents",
    "num_allies",
    "num_enemies",
)
SET_BY_MAP = (
    "scenario",
    "num_allies",
    "num_enemies",
    "smacv2_position_generation",
    "smacv2_unit_type_generation",
)
# Options that MPE reads out of **kwargs, so that no signature shows them.
MPE_HINTS = dict.fromkeys(["damping", "contact_force", "contact_margin"], float) | dict.fromkeys(
    ["rad", "moveable", "silent", "collide", "mass", "accel", "max_speed", "u_noise", "c_noise"],
    jax.Array,
)


def build(name: str, options: Mapping[str, Any]) -> Any:
    """The JaxMARL environment registered as `name`."""
    label = f"jaxmarl/{name}"
    if name not in jaxmarl.registered_envs:
        raise unknown("environment", label, (f"jaxmarl/{n}" for n in jaxmarl.registered_envs))
    require(
        family_name(name) in FAMILIES,
        f"{label} needs an extra package (Brax or JaxRobotarium), and is not supported.",
    )
    require(
        name != "LearnedPolicyEnemySMAX" or {"policy", "params"} <= set(options),
        f"{label} needs the Python objects `policy` and `params`: pass them to make_env, "
        "or use jaxmarl/HeuristicEnemySMAX.",
    )
    hints = _hints(name) if options else {}
    check_options(label, options, hints)
    for option in COUNTS:
        require(
            options.get(option, 1) >= 1, f"{option} must be at least 1, not {options.get(option)}."
        )
    with reporting_failure(name, options):
        arguments = {
            option: jnp.asarray(value) if hints[option] is jax.Array else value
            for option, value in options.items()
        }
        return jaxmarl.make(name, **_resolve_names(name, arguments))


@contextlib.contextmanager
def reporting_failure(name: str, options: Mapping[str, Any]) -> Iterator[None]:
    """JaxMARL rejects a bad value with whatever error it happens to cause, and warns on stdout."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        if isinstance(error, UsageError) or not options:
            raise
        given = ", ".join(f"{option}={value!r:.60}" for option, value in options.items())
        raise UsageError(f"jaxmarl/{name} fails with {given}: {error!r}") from error


def _hints(name: str) -> dict[str, Any]:
    """The type of every option, following **kwargs from one constructor to the next."""
    hints: dict[str, Any] = {}
    if FAMILIES.get(name) is SMAX:
        classes = [getattr(environments, name), environments.SMAX]
        hints["map_name"] = str
    else:
        classes = type(jaxmarl.make(name)).mro()
    for cls in classes:
        hints = {option: _hint(p) for option, p in named_parameters(cls).items()} | hints
        if cls is environments.SimpleMPE:
            return hints | MPE_HINTS
        if inspect.getfullargspec(cls.__init__).varkw is None:
            break
    if "attack_mode" in hints:  # JaxMARL takes any other word for "closest"
        hints["attack_mode"] = Literal["closest", "random"]
    return hints


def _hint(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    if isinstance(parameter.default, jax.Array):
        return jax.Array
    known = parameter.default is not None and type(parameter.default) in SIMPLE_TYPES
    return type(parameter.default) if known else Any


def _resolve_names(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Replace the names of maps and layouts with JaxMARL's objects."""
    if "map_name" in arguments:
        for option in SET_BY_MAP:
            require(option not in arguments, f"map_name sets {option}; give only one of them.")
        arguments["scenario"] = _look_up("map", arguments.pop("map_name"), MAP_NAME_TO_SCENARIO)
    if isinstance(arguments.get("layout"), str):
        layouts = getattr(environments, f"{name}_layouts")
        arguments["layout"] = _look_up("layout", arguments["layout"], layouts)
    return arguments


def _look_up(kind: str, name: str, table: Mapping[str, Any]) -> Any:
    if name not in table:
        raise unknown(kind, name, table)
    return table[name]
