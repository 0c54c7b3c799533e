"""What tells an environment or task that is a Python object from another of its class."""

import enum
import functools
import inspect
import textwrap
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePath
from types import CodeType, ModuleType
from typing import Any

import jax
import numpy as np

from jmarl.envs.registry import unstated_defaults
from jmarl.host.imports import is_file
from jmarl.host.user_code import ENTRY, Code, Source, checksum, is_installed
from jmarl.runs.job import CUSTOM_PREFIX

DEEPEST = 8
# Of the lists and objects that its functions reach. They may be mere logs, which change.
SURROUNDINGS = "surroundings"


def marks_of(name: str, env: Any) -> dict[str, Any]:
    """The fields of a `Job` that tell the environment called `name` from others."""
    is_own = env is not None and (name.startswith(CUSTOM_PREFIX) or is_file(name))
    defaults = {} if env is None else unstated_defaults(name)
    return {
        "env_object": fingerprint(env, with_code=not is_file(name)) if is_own else {},
        "env_defaults": {key: plain(value) for key, value in defaults.items()},
    }


def fingerprint(thing: Any, with_code: bool = True) -> dict[str, str]:
    """A short text for each attribute, and for its class's code. No address or time enters it.

    Where the run keeps the code, only the values that it holds count, such as a map it has read.
    """
    parts = _attributes(thing) | {"class": type(thing)}
    found = {name: _short(_Describer(False, with_code).of(value)) for name, value in parts.items()}
    return found | {SURROUNDINGS: _short(_Describer(True, with_code).of(parts))}


def plain(value: Any) -> Any:
    """An option's value, as YAML can hold it."""
    return (
        value
        if isinstance(value, bool | int | float | str | None)
        else _short(_Describer(True).of(value))
    )


class _Describer:
    def __init__(self, surroundings: bool, with_code: bool = True) -> None:
        self.surroundings, self.with_code, self.seen = surroundings, with_code, dict[int, Any]()

    def of(self, x: Any, depth: int = 0, reached: bool = False) -> str:
        """`reached` marks what a function finds in its closure or its globals."""

        def each(values: Any, reached: bool = reached) -> list[str]:
            return [self.of(value, depth + 1, reached) for value in values]

        if isinstance(x, bool | int | float | complex | str | bytes | PurePath | enum.Enum | None):
            return repr(x)
        if isinstance(x, np.ndarray | np.generic | jax.Array):
            return _array(x)
        if isinstance(x, tuple) and depth <= DEEPEST:
            return f"({', '.join(each(x))})"
        if isinstance(x, ModuleType) or depth > DEEPEST or id(x) in self.seen:
            return type(x).__name__
        self.seen[id(x)] = x
        if isinstance(x, functools.partial):
            return str(each((x.func, x.args, tuple(sorted(x.keywords.items())))))
        if inspect.isclass(x):
            own = (c for c in x.__mro__ if _is_users(c))
            members = [pair for c in own for pair in vars(c).items() if _counts(pair[0])]
            return x.__name__ + "".join(each(members, True))
        if isinstance(x, property | functools.cached_property | staticmethod | classmethod):
            return self.of(getattr(x, "fget", None) or getattr(x, "func", None) or x.__func__)  # type: ignore[union-attr]
        if callable(x) and inspect.isfunction(
            function := inspect.unwrap(getattr(x, "__func__", x))
        ):
            return (_source(function) if self.with_code else "") + "".join(
                each(_reached_by(function), True)
            )
        if reached and not self.surroundings:
            return type(x).__name__
        if isinstance(x, Mapping | set | frozenset):
            return str(sorted(each(x.items() if isinstance(x, Mapping) else x)))
        if isinstance(x, list):
            return f"[{', '.join(each(x))}]"
        return str(each((type(x), *sorted(_attributes(x).items()))))


def _attributes(thing: Any) -> dict[str, Any]:
    """A library's private ones are its working state, as are cached ones anywhere."""
    private = _is_users(type(thing))
    return {
        name: value
        for name, value in getattr(thing, "__dict__", {}).items()
        if (private or not name.startswith("_"))
        and not isinstance(getattr(type(thing), name, None), functools.cached_property)
    }


def _counts(member: str) -> bool:
    return member in ("__init__", "__call__") or not member.startswith(("__", "_abc_"))


def _is_users(cls: type) -> bool:
    module = inspect.getmodule(cls)
    return cls.__module__ == "__main__" or not is_installed(getattr(module, "__file__", None))


def _source(function: Any) -> str:
    code = function.__code__
    if is_installed(code.co_filename):
        return function.__name__
    try:
        text, file = textwrap.dedent(inspect.getsource(function)), Path(code.co_filename)
        # With the local modules that it imports only when it runs.
        return str(checksum(Code(file.parent, {ENTRY: Source(file, text.encode())})))
    except OSError:  # typed at a prompt
        return str(
            [(x.co_code, [c for c in x.co_consts if type(c) is not CodeType]) for x in _codes(code)]
        )


def _reached_by(function: Any) -> list[Any]:
    found = [function.__defaults__, *(_content(cell) for cell in function.__closure__ or ())]
    if is_installed(function.__code__.co_filename):
        return found
    names = sorted(
        {name for code in _codes(function.__code__) for name in code.co_names} - {"__file__"}
    )
    found += [function.__globals__[name] for name in names if name in function.__globals__]
    local = [
        x for x in found if isinstance(x, ModuleType) and not is_installed(vars(x).get("__file__"))
    ]
    return found + [
        vars(module)[name] for module in local for name in names if name in vars(module)
    ]


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not yet assigned
        return None


def _codes(code: CodeType) -> list[CodeType]:
    return [code, *(x for c in code.co_consts if isinstance(c, CodeType) for x in _codes(c))]


def _array(x: Any) -> str:
    if isinstance(x, jax.core.Tracer) or x.dtype == object:
        return "array"
    keys = jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    x = np.asarray(jax.random.key_data(x) if keys else x)
    if x.dtype.kind == "f":  # less the last bits, which differ between devices
        x = (np.atleast_1d(x).astype(np.float32).view(np.uint32) + 128) >> 8
    return f"{zlib.crc32(x.tobytes(), hash(x.shape) % 2**32):08x}"


def _short(text: str) -> str:
    return text if len(text) <= 24 else f"{zlib.crc32(text.encode(errors='replace')):08x}"
