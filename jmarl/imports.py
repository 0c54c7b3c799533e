"""Imports that can go wrong for a user: their own files, and the optional libraries."""

import contextlib
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from jmarl.errors import UsageError, require

T = TypeVar("T")
LLM_LIBRARIES = ("huggingface_hub", "jinja2", "json_repair", "safetensors", "tokenizers")


@contextlib.contextmanager
def llm_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in LLM_LIBRARIES:
            raise
        remedy = 'In a clone of jmarl, run pip install ".[llm]".'
        raise UsageError(f"Language models need {error.name}. {remedy}") from None


def is_file(name: str) -> bool:
    return name.endswith(".py")


def import_file(path: Path, beside: Path) -> ModuleType:
    """Run `path` once per content. It may import modules from the folder `beside`."""
    name = f"jmarl_file_{hashlib.sha256(path.read_bytes() + bytes(beside)).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(beside))
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def defined_in(file: str, name: str, kind: type[T]) -> T:
    path = Path(file).resolve()
    require(path.is_file(), f"There is no {name} file {file}.")
    found = getattr(import_file(path, path.parent), name, None)
    require(isinstance(found, kind), f"{file} must define `{name}`, a {kind.__name__}.")
    return found  # type: ignore[return-value]
