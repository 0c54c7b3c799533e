"""A user's file and the local modules that it imports, run from texts that a run can keep.

Each file gets a private package. So two folders' `constants.py` never meet, and no bytecode is
cached.
"""

import ast
import builtins
import contextlib
import contextvars
import functools
import importlib.metadata
import importlib.util
import itertools
import linecache
import site
import sys
import sysconfig
import zlib
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from jmarl.errors import naming

ENTRY = "__entry__.py"  # a file that was named by its path, which need not be a module's name
_numbers = itertools.count()
_loaded: dict[str, list["Code"]] = {}
_in_use: contextvars.ContextVar[dict[str, "Code"]] = contextvars.ContextVar("code")


class Source(NamedTuple):
    origin: Path  # its `__file__`, so that it finds the data beside it
    text: bytes


class Code:
    """`files` are keyed as in a package: by `ENTRY`, "constants.py" or "maps/__init__.py"."""

    def __init__(self, beside: Path, files: dict[str, Source]) -> None:
        self.beside, self.files = beside, dict(files)
        self.package = f"jmarl_code_{next(_numbers)}"
        for file in files:
            self._follow_imports(file)

    def module(self, name: str) -> ModuleType:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)  # type: ignore[arg-type]
        return self._import(name, fromlist=("__name__",))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        stem = inner.replace(".", "/")
        if package != self.package:
            return None
        folder = not stem or any(file.startswith(f"{stem}/") for file in self.files)
        if not (folder or f"{stem}.py" in self.files):
            return None
        return ModuleSpec(name, self, is_package=folder)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        stem = module.__name__.partition(".")[2].replace(".", "/")
        if source := self.files.get(f"{stem}/__init__.py", self.files.get(f"{stem}.py")):
            module.__file__ = file = str(source.origin)
            if hasattr(module, "__path__"):  # for compiled extensions
                module.__path__ = [str(source.origin.parent)]
            text = importlib.util.decode_source(source.text)
            linecache.cache[file] = len(text), None, text.splitlines(True), file
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
            exec(compile(source.text, file, "exec", dont_inherit=True), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        top = name.partition(".")[0]
        if not level:  # Only now may the file have added its folder to `sys.path`.
            self._add(name, fromlist or ())
        if level or not self.find_spec(f"{self.package}.{top}"):
            return builtins.__import__(name, globals, locals, fromlist, level)
        found = builtins.__import__(f"{self.package}.{name}", fromlist=fromlist)
        return found if fromlist else sys.modules[f"{self.package}.{top}"]

    def _follow_imports(self, file: str) -> None:
        """Also those inside functions, which may first run long after the run is stored."""
        with contextlib.suppress(SyntaxError, ValueError):  # running it names these
            for node in ast.walk(ast.parse(self.files[file].text)):
                if isinstance(node, ast.Import):
                    for alias in node.names:
                        self._add(alias.name, ())
                elif isinstance(node, ast.ImportFrom):
                    base = file.split("/")[: -node.level] if node.level else []
                    name = ".".join(filter(None, (*base, node.module)))
                    self._add(name, [alias.name for alias in node.names])

    def _add(self, name: str, members: Iterable[str]) -> None:
        """Take in the module `name`, its parents and its `members`, as far as they are local."""
        parts = name.split(".")
        root = _root_of(parts[0], self.beside)
        parents = ("/".join(parts[:count]) for count in range(1, len(parts) + 1))
        for stem in (*parents, *("/".join((*parts, each)) for each in members)) if root else ():
            for file in (f"{stem}/__init__.py", f"{stem}.py"):
                if root and file not in self.files and (root / file).is_file():
                    self.files[file] = Source(root / file, (root / file).read_bytes())
                    self._follow_imports(file)


def checksum(*codes: Code) -> str | None:
    """Of the texts alone, wherever they lie; None without any."""
    texts = b"\0".join(code.files[file].text for code in codes for file in sorted(code.files))
    return f"{zlib.crc32(texts):08x}" if codes else None


def import_file(file: str) -> ModuleType:
    """Run the file once per content; or, while a run is being opened, the run's copy."""
    path = Path(file).resolve()
    return _imported(str(path), ENTRY.removesuffix(".py"), path.parent, path)


def import_module(name: str) -> ModuleType:
    """An installed module, or else a local one, as in the current folder."""
    return _imported(name, name, Path.cwd(), None)


def is_kept(file: str) -> bool:
    return str(Path(file).resolve()) in _in_use.get({})


def kept_code(key: str, files: dict[str, Source]) -> Code:
    same = (code for code in _loaded.get(key, ()) if code.files == files)
    beside = files[ENTRY].origin.parent if ENTRY in files else Path.cwd()
    return next(same, None) or _new(key, beside, files)


@contextlib.contextmanager
def using(kept: dict[str, Code]) -> Iterator[dict[str, Code]]:
    """Inside, `kept` stands in for files and modules. Yields it, with all others that are used."""
    token = _in_use.set(dict(kept))
    try:
        yield _in_use.get()
    finally:
        _in_use.reset(token)


def is_installed(file: str | None) -> bool:
    """Whether it belongs to Python, to jmarl or to a library, whose versions say what they are."""
    return not file or any(map(Path(file).is_relative_to, _library_folders()))


def _imported(key: str, module: str, beside: Path, entry: Path | None) -> ModuleType:
    in_use = _in_use.get({})
    unchanged = (x for x in _loaded.get(key, ()) if x.beside == beside and _is_on_disk(x))
    code = in_use.get(key) or next(unchanged, None)
    code = code or _new(key, beside, {ENTRY: Source(entry, entry.read_bytes())} if entry else {})
    with naming(f"Importing {key}"):
        found = code.module(module)
    if code.files:
        in_use[key] = code
    return found


def _new(key: str, beside: Path, files: dict[str, Source]) -> Code:
    _loaded.setdefault(key, []).append(Code(beside, files))
    return _loaded[key][-1]


def _is_on_disk(code: Code) -> bool:
    return all(x.origin.is_file() and x.origin.read_bytes() == x.text for x in code.files.values())


def _root_of(name: str, beside: Path) -> Path | None:
    """The folder that holds the top-level module `name`, unless that is a library."""
    if not name or name in sys.stdlib_module_names or name == "jmarl":
        return None
    folders = [str(Path(each).resolve()) for each in sys.path]
    if PathFinder.find_spec(name, list(filter(is_installed, folders))):
        return None
    for folder in (beside, *map(Path, folders)):
        if (folder / f"{name}.py").is_file() or (folder / name).is_dir():
            editable = folder != beside and name in _distributions()
            return None if editable else folder
    return None


_distributions = functools.cache(importlib.metadata.packages_distributions)


@functools.cache
def _library_folders() -> list[Path]:
    own = sysconfig.get_paths()["stdlib"], site.getusersitepackages(), Path(__file__).parent
    return [Path(str(folder)).resolve() for folder in (*own, *site.getsitepackages())]
