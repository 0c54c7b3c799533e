"""Writing a file so that a crash cannot leave half of it."""

import os
from pathlib import Path

PathLike = str | os.PathLike[str]


def replace_text(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)
