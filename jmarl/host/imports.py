"""Imports that can go wrong for a user: their own files, and the optional libraries."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from jmarl.errors import UsageError, require
from jmarl.host.user_code import import_file, is_kept

LLM_LIBRARIES = ("huggingface_hub", "jinja2", "json_repair", "safetensors", "tokenizers")


@contextlib.contextmanager
def optional_libraries() -> Iterator[None]:
    try:
        yield
    except (ModuleNotFoundError, UsageError) as error:
        missing = getattr(error.__cause__ or error, "name", None)
        if missing not in LLM_LIBRARIES:
            raise
        remedy = 'In a clone of jmarl, run pip install ".[llm]".'
        raise UsageError(f"Language models need {missing}. {remedy}") from None


def is_file(name: str) -> bool:
    return name.endswith(".py")


def module_in(file: str, what: str) -> ModuleType:
    require(is_kept(file) or Path(file).is_file(), f"There is no {what} file {file}.")
    return import_file(file)


def defined_in[T](file: str, name: str, kind: type[T]) -> T:
    found = getattr(module_in(file, name), name, None)
    require(isinstance(found, kind), f"{file} must define `{name}`, a {kind.__name__}.")
    return found  # type: ignore[return-value]
