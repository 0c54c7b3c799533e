"""Build the interpreter once, and keep its machine code in the user's cache."""

import hashlib
import os
import platform
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import filelock

from jmarl.errors import UsageError, require
from jmarl.host.machine import cache_folder

HERE = Path(__file__).parent
GUEST = ("guest.py", "guest_values.py", "guest.wit")
TOOLS = ("wasmtime", "componentize-py")
REMEDY = "jmarl runs generated code only in a sandbox, which needs `pip install " + " ".join(TOOLS)


def image_path() -> Path:
    """Where the image belongs. Refuses if the tools are missing."""
    try:
        versions = [metadata.version(tool) for tool in TOOLS]
    except metadata.PackageNotFoundError:
        raise UsageError(f"{REMEDY}`.") from None
    sources = [(HERE / name).read_text("utf-8") for name in (*GUEST, "worker.py")]
    # Machine code suits one kind of processor, and a home folder may be shared by several.
    key = hashlib.sha256(repr((versions, sources, platform.node())).encode()).hexdigest()[:16]
    return cache_folder("sandbox") / f"python-{key}.cwasm"


def ensure_image(path: Path) -> None:
    try:
        _build(path)
    except OSError as error:
        raise UsageError(
            f"Cannot keep the sandbox in {path.parent}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from None


def _build(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):
        if path.exists():
            return
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            # The build records its folders' contents and its environment, so it gets neither.
            for name in GUEST:
                Path(scratch, name).write_bytes((HERE / name).read_bytes())
            build = "-d guest.wit -w sandbox componentize --stub-wasi guest -o python.wasm"
            _run(
                ["-c", "import componentize_py; componentize_py.script()", *build.split()], scratch
            )
            _run([str(HERE / "worker.py"), "python.wasm", "python.cwasm"], scratch)
            Path(scratch, "python.cwasm").replace(path)


def bare_environment() -> dict[str, str]:
    """Only what Python needs to start and to find its packages."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))} | {
        name: os.environ[name] for name in ("LD_LIBRARY_PATH", "SYSTEMROOT") if name in os.environ
    }


def _run(arguments: list[str], folder: str) -> None:
    command = [sys.executable, "-P", *arguments]
    done = subprocess.run(
        command, cwd=folder, env=bare_environment(), capture_output=True, text=True
    )
    require(not done.returncode, f"{REMEDY}`. Building it failed: {done.stderr.strip()[-300:]}")
