"""The files of a run."""

import contextlib
import json
import os
import re
import shutil
import time
import warnings
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import yaml

from jmarl.errors import UsageError, require
from jmarl.files import replace_text
from jmarl.imports import is_file
from jmarl.runs import hosts
from jmarl.runs.job import Job
from jmarl.runs.resolve import make_job

FORMAT = 1  # of the folder and its checkpoints
LIBRARIES = ("jmarl", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "jaxmarl", "numpy")
RUN_FILES = ("config.yaml", "metrics.jsonl", "checkpoints", "summary.json", "curve.png")
RECORDS = ("transcripts.jsonl", "drift.jsonl")  # of text runs


class RunFolder:
    def __init__(self, path: str | os.PathLike[str], resume_as: Path | None = None) -> None:
        self.path = Path(path).expanduser()
        self.resume_as = resume_as or self.path  # a sweep's, for the folder of one of its batches
        self.sweep = self.path / "sweep.json"
        self.config, self.metrics, self.checkpoints, self.summary, self.curve = (
            self.path / name for name in RUN_FILES
        )
        self.code = self.path / "trained_baseline.py"

    @classmethod
    def for_job(cls, job: Job, out: str | os.PathLike[str] | None) -> "RunFolder":
        """`out`, which must not hold a run, or else an unused name under runs/."""
        if out is None:
            require(not hosts.are_several(), "Several hosts need `out`, a folder that all can see.")
            name = re.sub(r"[^\w.]+", "-", f"{Path(job.algo).stem} {job.env_name}").strip("-")
            stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
            out = f"{stem}-{os.getpid()}-{time.time_ns() % 10**9}" if Path(stem).exists() else stem
        folder = cls(out)
        folder.require_unused()
        return folder

    def require_unused(self) -> None:
        require(not self.path.is_file(), f"{self.path} is a file; `out` must be a folder.")
        require(
            not (self.config.exists() or self.sweep.exists()),
            f"{self.path} already holds a run. Choose another `out`, or continue it with "
            f"`jmarl resume {self.path}`.",
        )
        for name in (*RUN_FILES, *RECORDS, "drift.png", self.code.name):
            taken = self.path / name
            require(not taken.exists(), f"A run would overwrite {taken}. Choose another `out`.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for this process. The system frees it if the process is killed."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if hosts.is_first():
                lock.acquire()
        except filelock.Timeout:
            raise UsageError(f"Another process is training in {self.path}.") from None
        except OSError as error:
            raise UsageError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            yield
        except OSError as error:
            raise UsageError(
                f"Cannot write to {self.path}: {error.strerror or error}. The last checkpoint is "
                f"kept. Make room, and continue with `jmarl resume {self.resume_as}`."
            ) from error
        finally:
            lock.release()

    def write_job(self, job: Job) -> None:
        hosts.wait()  # all have seen that the folder is unused
        if not hosts.is_first():
            return
        if is_file(job.algo):  # later edits to the original must not change this run
            shutil.copyfile(job.algo, self.code)
        versions = job.versions | {name: version(name) for name in LIBRARIES}
        config = {"format": FORMAT, **job.as_config(), "versions": versions}
        replace_text(self.config, yaml.safe_dump(config, sort_keys=False))

    def read_config(self) -> dict[str, Any]:
        require(
            not self.sweep.exists(),
            f"{self.path} is a sweep. Name a point, as in {self.path / '0'}.",
        )
        require(self.config.is_file(), f"{self.path} holds no run: it has no config.yaml.")
        try:
            config = yaml.safe_load(self.config.read_bytes())
        except yaml.YAMLError as error:
            raise UsageError(f"{self.config} is not valid YAML: {error}") from None
        parts = ("format", "algo", "env", "versions")
        whole = isinstance(config, dict) and all(part in config for part in parts)
        require(whole, f"{self.config} is not a jmarl run's: it needs {', '.join(parts)}.")
        written = config.pop("format")
        require(
            written == FORMAT,
            f"{self.path} has format {written!r}, and this jmarl reads {FORMAT}. Upgrade jmarl.",
        )
        return config

    def read_job(self, env: Any = None) -> Job:
        config = self.read_config()
        trained_on = config.pop("versions")
        job = make_job({"profile": "narrow"} | config, env, self.code)
        for name, now in job.versions.items():
            if trained_on.get(name, now) != now:
                warnings.warn(
                    f"{self.path} was trained on version {trained_on[name]} of "
                    f"{job.env_name if name == 'env' else name}, and this is version {now}.",
                    stacklevel=2,
                )
        return job

    def log(self, rows: list[dict[str, Any]], name: str = "metrics") -> None:
        with open(self.path / f"{name}.jsonl" if hosts.is_first() else os.devnull, "a") as file:
            file.writelines(json.dumps(row, allow_nan=False) + "\n" for row in rows)

    def read_log(self, rows: int | None = None, name: str = "metrics") -> list[dict[str, Any]]:
        path = self.path / f"{name}.jsonl"
        lines = path.read_bytes().splitlines() if path.exists() else []
        return [json.loads(line) for line in [line for line in lines if line.strip()][:rows]]

    def rewind_logs(self, rows: int, records: dict[str, int]) -> None:
        """Drop what was logged after a checkpoint, which resuming is about to log again."""
        if not hosts.is_first():
            return
        written = (Path(file).stem for file in RECORDS if (self.path / file).exists())
        for name, count in {"metrics": rows, **dict.fromkeys(written, 0), **records}.items():
            kept = "".join(json.dumps(row) + "\n" for row in self.read_log(count, name))
            replace_text(self.path / f"{name}.jsonl", kept)

    def write_summary(self, summary: dict[str, Any]) -> None:
        replace_text(self.summary, json.dumps(summary, allow_nan=False) + "\n")
