"""Settings dataclasses: declared with ranges, checked on the host, passed to JAX as pytrees."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

import jax

from jmarl.errors import UsageError, require, unknown

MAX_INT = 2**31 - 1  # JAX counts in 32 bits


class Rule(NamedTuple):
    holds: Callable[[Any], bool]
    wording: str
    leaf: bool = False  # a whole number that sets no array's size; floats never do


Positive = Annotated[float, Rule(lambda x: x > 0, "above 0")]
NonNegative = Annotated[float, Rule(lambda x: x >= 0, "at least 0")]
Fraction = Annotated[float, Rule(lambda x: 0 <= x <= 1, "between 0 and 1")]
Rate = Annotated[float, Rule(lambda x: 0 < x <= 1, "above 0 and at most 1")]
Size = Annotated[int, Rule(lambda x: 1 <= x <= MAX_INT, f"between 1 and {MAX_INT}")]
Depth = Annotated[int, Rule(lambda x: 0 <= x <= 64, "between 0 and 64")]
Period = Annotated[int, Rule(lambda x: 1 <= x <= MAX_INT, f"between 1 and {MAX_INT}", leaf=True)]
Count = Annotated[int, Rule(lambda x: 0 <= x <= MAX_INT, f"between 0 and {MAX_INT}", leaf=True)]
Steps = Annotated[int, Rule(lambda x: x >= 1, "at least 1")]


@dataclass_transform(kw_only_default=True, frozen_default=True)
def settings[T](cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass and a pytree.

    Numeric hyperparameters are leaves, so a new value reuses the compiled program and can be
    vmapped. Sizes and choices are static.
    """
    data: Any = dataclasses.dataclass(frozen=True, kw_only=True)(cls)
    hints = _hints(data)
    leaves = [name for name, hint in hints.items() if _is_leaf(hint)]
    static = [name for name in hints if name not in leaves]
    return jax.tree_util.register_dataclass(data, data_fields=leaves, meta_fields=static)


def from_values[T](
    cls: type[T], values: Mapping[str, Any], prefix: str = "", others: Sequence[str] = ()
) -> T:
    """Build settings from plain values, refusing unknown keys, wrong types and bad ranges.

    `others` are keys that the caller reads itself, to suggest for a misspelt one.
    """
    hints = _hints(cls)
    for name in values:
        if name not in hints:
            raise unknown(
                "setting", f"{prefix}{name}", [prefix + known for known in (*hints, *others)]
            )
    given = dataclasses.asdict(cls()) | dict(values)  # type: ignore[call-overload]
    return cls(**{name: checked(prefix + name, given[name], hints[name]) for name in hints})


def shared_part(cfg: Any) -> dict[str, Any]:
    """The settings that the replicas of one vmapped program cannot vary: all but most floats.

    Whole numbers count loops, and a branch on one would become a select.
    """
    fixed = getattr(cfg, "used_on_host", ())
    return {k: v for k, v in vars(cfg).items() if k in fixed or not isinstance(v, float)}


def checked(name: str, value: Any, hint: Any) -> Any:
    """`value` as the type that `hint` declares, or a UsageError about `name`."""
    if get_origin(hint) in (Union, UnionType):
        return None if value is None else checked(name, value, _without_none(hint))
    if get_origin(hint) is Annotated:
        kind, rule = get_args(hint)
        value = checked(name, value, kind)
        require(rule.holds(value), f"{name} must be {rule.wording}, not {value}.")
        return value
    if get_origin(hint) is Literal:
        choice = value.lower() if isinstance(value, str) else value
        if choice not in get_args(hint):
            raise unknown(name, value, map(str, get_args(hint)))
        return choice
    if hint in (int, float):
        kind = "whole number" if hint is int else "finite number"
        number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        fits = number and math.isfinite(value) and (hint is float or value == int(value))
        require(fits, f"{name} must be a {kind}, not {value!r}.")
        return hint(value)
    if hint in (bool, str) and not isinstance(value, hint):
        kind = "true or false" if hint is bool else "text"
        raise UsageError(f"{name} must be {kind}, not {value!r}.")
    return tuple(value) if isinstance(value, list) else value


def _hints(cls: Any) -> dict[str, Any]:
    hints = get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def _without_none(hint: Any) -> Any:
    return next(kind for kind in get_args(hint) if kind is not NoneType)


def _is_leaf(hint: Any) -> bool:
    if get_origin(hint) in (Union, UnionType):
        return _is_leaf(_without_none(hint))
    if get_origin(hint) is Annotated:
        kind, rule = get_args(hint)
        return kind is float or rule.leaf
    return hint is float
