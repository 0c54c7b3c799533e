"""Values as JSON, to cross between an answer's interpreter and its test's.

Only data crosses. What arrives has a built-in type, or a class that the receiver itself defined,
so an answer cannot bring its own `==`.
"""

import collections
import datetime
import decimal
import fractions
import re
from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from typing import Any

CONTAINERS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (list, tuple, set, frozenset, collections.deque, bytes, bytearray)
}
MAKERS: dict[str, Any] = {
    "dict": dict,
    "iterator": iter,
    "range": lambda x: range(*x),
    **CONTAINERS,
}
TEXTS: dict[type, tuple[Any, Any]] = {  # to text, and back; a subclass comes before its parent
    bool: (lambda x: "1" * x, bool),
    int: (hex, lambda text: int(text, 16)),  # decimal text has a limit on its length
    float: (float.hex, float.fromhex),
    complex: (complex.__repr__, complex),
    str: (str.__str__, str),
    fractions.Fraction: (str, fractions.Fraction),
    decimal.Decimal: (str, decimal.Decimal),
    datetime.datetime: (str, datetime.datetime.fromisoformat),
    datetime.date: (str, datetime.date.fromisoformat),
}


def packed(value: Any) -> Any:
    if value is None:
        return None
    for kind, (written, _) in TEXTS.items():
        if isinstance(value, kind):
            return [kind.__name__, written(value)]
    for name, kind in CONTAINERS.items():
        if isinstance(value, kind):
            return [name, list(map(packed, value))]
    if isinstance(value, dict):
        return ["dict", list(map(packed, value.items()))]
    if isinstance(value, range):
        return ["range", list(map(packed, (value.start, value.stop, value.step)))]
    if isinstance(value, re.Match):  # tests ask only whether there is one
        return ["object", [type(value).__name__, packed({})]]
    if isinstance(value, Iterator | KeysView | ValuesView | ItemsView):
        return ["iterator", list(map(packed, value))]
    if callable(value):
        raise TypeError("a function cannot pass between a test and an answer")
    return ["object", [type(value).__name__, packed(getattr(value, "__dict__", {}))]]


def unpacked(data: Any, names: dict[str, Any]) -> Any:
    """An object gets the class of its name in `names`, or else one that equals nothing."""
    if data is None:
        return None
    tag, content = data
    for kind, (_, read) in TEXTS.items():
        if tag == kind.__name__:
            return read(content)
    if tag == "object":
        known = names.get(content[0])
        value: Any = object.__new__(known if isinstance(known, type) else type(content[0], (), {}))
        vars(value).update(unpacked(content[1], names))
        return value
    return MAKERS[tag]([unpacked(item, names) for item in content])
