"""Checks of an environment's options against its constructor's signature."""

import inspect
import numbers
import types
from collections.abc import Callable, Mapping
from typing import Any, Literal, Union, get_args, get_origin

from jmarl.errors import UsageError, require, unknown

# Each simple type: the values that count as one, and its name in messages.
SIMPLE_TYPES: dict[Any, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "a string"),
    type(None): (type(None), "null"),
}
MOST_UNITS, MOST_STEPS = 1_000, 1_000_000


def named_parameters(constructor: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters that can be given by name."""
    parameters = inspect.signature(constructor, eval_str=True).parameters.values()
    return {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def with_defaults(name: str, make: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """Checked `options` for `make`, and its defaults for the rest."""
    parameters = named_parameters(make)
    check_options(name, options, {option: p.annotation for option, p in parameters.items()})
    check_limits(name, options)
    for option in (x for x, p in parameters.items() if p.default is p.empty and x not in options):
        raise UsageError(f"{name} needs the option {option}, as in env.{option}=…")
    return {option: p.default for option, p in parameters.items()} | options


def check_options(env_name: str, options: Mapping[str, Any], hints: Mapping[str, Any]) -> None:
    """Refuse an option that `hints` lacks, or whose value is not of its hinted type."""
    for option, value in options.items():
        if option not in hints:
            raise unknown(f"{env_name} option", option, hints)
        if not _fits(value, hints[option]):
            expected = _describe(hints[option])
            raise UsageError(f"{env_name} option {option} must be {expected}, not {value!r}.")


def check_limits(env_name: str, options: Mapping[str, Any]) -> None:
    """Refuse sizes that would take long merely to describe."""
    for option, value in options.items():
        if value is not None and (option == "max_steps" or option.startswith("num_")):
            most = MOST_STEPS if option == "max_steps" else MOST_UNITS
            require(value <= most, f"{env_name} option {option} is at most {most:,}, not {value}.")


def _fits(value: Any, hint: Any) -> bool:
    """Anything fits a hint beyond simple types, literals and their unions."""
    if get_origin(hint) is Literal:
        return value in get_args(hint)
    if get_origin(hint) in (Union, types.UnionType):
        return any(_fits(value, member) for member in get_args(hint))
    if hint not in SIMPLE_TYPES:
        return True
    return isinstance(value, SIMPLE_TYPES[hint][0]) and isinstance(value, bool) == (hint is bool)


def _describe(hint: Any) -> str:
    if get_origin(hint) is Literal:
        return " or ".join(map(repr, get_args(hint)))
    if hint in SIMPLE_TYPES:
        return SIMPLE_TYPES[hint][1]
    return " or ".join(map(_describe, get_args(hint)))
