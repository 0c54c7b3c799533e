"""What runs inside WebAssembly. The host never imports this.

The interpreter is frozen after this module has run, so these are all the modules it will have.
"""

import contextlib
import io
import random
import sys

import wit_world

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


class WitWorld(wit_world.WitWorld):
    def run(self, code: str, limit: int) -> tuple[str, str]:
        output, error = io.StringIO(), ""
        try:
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                exec(code, {"__name__": "solution"})
        except BaseException as raised:
            error = f"{type(raised).__name__}: {raised}"
        return error[:limit], output.getvalue()[:limit]
