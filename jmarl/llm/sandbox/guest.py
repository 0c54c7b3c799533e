"""What runs inside WebAssembly. The host never imports this.

The interpreter is frozen after this module has run, so these are all the modules it will have.
"""

import builtins
import contextlib
import functools
import io
import json
import random
import sys
from typing import Any

import wit
from guest_values import packed, unpacked

MODULES = """
    abc array ast base64 binascii bisect calendar cmath codecs collections collections.abc copy csv
    dataclasses datetime decimal difflib enum fractions functools graphlib hashlib heapq itertools
    json keyword math numbers operator os pprint queue re statistics string struct textwrap time
    typing unicodedata __future__ _strptime annotationlib encodings.ascii encodings.latin_1
"""
for module in MODULES.split():
    __import__(module)
sys.meta_path.clear()  # so that any other import is an ImportError, and not a look at the disk
random.seed(0)


names: dict[str, Any] = {"__name__": "solution"}


@wit.guest
class Exports(wit.WorldExports):
    def run(self, code: str, limit: int) -> tuple[str, str]:
        output, error = io.StringIO(), ""
        try:
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                exec(code, names)
        except BaseException as raised:
            error = f"{type(raised).__name__}: {raised}"
        return error[:limit], output.getvalue()[:limit]

    def test(self, setup: str, name: str, code: str, limit: int) -> tuple[str, str]:
        """Run `code`, in which the function `name` is that of another interpreter."""
        self.run(setup, limit)
        names[name] = functools.partial(call, name)
        return self.run(code, limit)

    def answer(self, request: str) -> str:
        name, arguments = json.loads(request)
        given, named = unpacked(arguments, names)
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(sys.stdout):
                value = packed(names[name](*given, **named))
            return json.dumps([None, value, packed(given)])
        except BaseException as raised:
            return json.dumps([[kind.__name__ for kind in type(raised).__mro__], str(raised), None])


def call(name: str, /, *given: Any, **named: Any) -> Any:
    """The answer's result or exception, and its changes to the arguments."""
    raised, value, after = json.loads(wit.ask(json.dumps([name, packed((given, named))])))
    if raised:
        kinds: Any = (names.get(kind) or getattr(builtins, kind, None) for kind in raised)
        errors = (x for x in kinds if isinstance(x, type) and issubclass(x, BaseException))
        raise next(errors, RuntimeError)(str(value))
    for old, new in zip(given, unpacked(after, names), strict=False):
        if isinstance(old, list | dict | set):
            old.clear()
            getattr(old, "extend" if isinstance(old, list) else "update")(new)
    return unpacked(value, names)
