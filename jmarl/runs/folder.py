"""The files of a run."""

import contextlib
import dataclasses
import functools
import json
import os
import re
import time
import zlib
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import yaml

from jmarl.errors import UsageError, require
from jmarl.host.files import replace_text
from jmarl.host.imports import is_file
from jmarl.host.user_code import ENTRY
from jmarl.runs import hosts
from jmarl.runs.fingerprint import SURROUNDINGS
from jmarl.runs.identity import LIBRARIES
from jmarl.runs.job import CUSTOM_PREFIX, Job, Lengthening
from jmarl.runs.kept_code import BASELINE, FOLDER, read_code, write_code
from jmarl.runs.resolve import make_job

FORMAT = 2  # of the folder and its checkpoints
RUN_FILES = ("config.yaml", "metrics.jsonl", "checkpoints", "summary.json", "curve.png")

_version = functools.cache(version)  # it reads the disk, and a sweep asks for every point


def described(job: Job) -> dict[str, Any]:
    """Its config.yaml, but for where its code is kept."""
    versions = job.versions | {name: _version(name) for name in LIBRARIES}
    return {"format": FORMAT, **job.as_config(), "versions": versions, "identity": job.identity}


class RunFolder:
    def __init__(self, path: str | os.PathLike[str], resume_as: Path | None = None) -> None:
        self.path = Path(path).expanduser()
        self.resume_as = resume_as or self.path  # a sweep's, for the folder of one of its batches
        self.sweep, self.figure = self.path / "sweep.json", self.path / "comparison.png"
        self.config, self.metrics, self.checkpoints, self.summary, self.curve = (
            self.path / name for name in RUN_FILES
        )

    @classmethod
    def for_job(cls, job: Job, out: str | os.PathLike[str] | None) -> "RunFolder":
        """`out`, or else a name under runs/."""
        if out is None:
            require(not hosts.are_several(), "Several hosts need `out`, a folder that all can see.")
            name = re.sub(r"[^\w.]+", "-", f"{Path(job.algo).stem} {job.env_name}").strip("-")
            mark = time.strftime("%Y%m%d-%H%M%S")
            if number := os.environ.get("SLURM_JOB_ID"):  # so that it is found after a requeue
                mark = f"{number}-{zlib.crc32(repr(job.as_config()).encode()):08x}"
            out = f"runs/{name}-{mark}"
            if Path(out).exists() and not hosts.was_requeued():
                out += f"-{os.getpid()}-{time.time_ns() % 10**9}"
        return cls(out)

    def holds(self, job: Job) -> bool:
        stored = self.read_config() if self.config.exists() else {}
        plain = yaml.safe_load(yaml.safe_dump(job.as_config()))
        return all(stored.get(key) == value for key, value in plain.items())

    def require_unused(self, job: Job) -> None:
        require(not self.path.is_file(), f"{self.path} is a file; `out` must be a folder.")
        require(
            not (self.config.exists() or self.sweep.exists()),
            f"{self.path} already holds a run. Choose another `out`, or continue it with "
            f"`jmarl resume {self.path}`.",
        )
        for name in (*RUN_FILES, *job.records, BASELINE, FOLDER):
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
        # Later edits to the originals must not change this run.
        config = described(job) | {"code": write_code(self.path, job.code, job.algo)}
        self.write_config(config)

    def write_config(self, config: dict[str, Any]) -> None:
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
        written = config["format"]
        require(
            written in (1, FORMAT),
            f"{self.path} has format {written!r}, and this reads up to {FORMAT}. Upgrade jmarl.",
        )
        return self._of_format_1(config) | config if written == 1 else config

    def _of_format_1(self, config: dict[str, Any]) -> dict[str, Any]:
        """What it lacks. It kept a baseline's own file, and no other code."""
        algo, copy = config["algo"].get("name", ""), self.path / BASELINE
        code = f"{zlib.crc32(copy.read_bytes()):08x}" if copy.exists() else None
        return {
            "profile": "narrow",
            "identity": {"code": code, "env_code": None, "env_object": {}, "defaults": {}},
            "code": {str(Path(algo).resolve()): {ENTRY: [BASELINE, algo]}} if is_file(algo) else {},
        }

    def read_job(self, env: Any = None) -> Job:
        """With the code that the run kept. What it could not keep must be as it was."""
        config = self.read_config()
        _, versions, identity, code = map(config.pop, ("format", "versions", "identity", "code"))
        job = dataclasses.replace(
            make_job(config, env, read_code(self.path, code)),
            init_checksum=identity.get("init"),
            lengthenings=tuple(Lengthening(**each) for each in identity.get("lengthenings", ())),
        )
        for name, now in job.versions.items():
            require(
                versions.get(name, now) == now,
                f"{self.path} was trained on version {versions.get(name)} of "
                f"{job.env_name if name == 'env' else name}, and this is version {now}. "
                f"Restore that, or accept the change under `versions` in {self.config}.",
            )
        # An object that has been used may have added to its logs; a file's is new.
        lasting = job.env_object.keys() - {None if env is None else SURROUNDINGS}
        changed = [
            k for k, v in identity["env_object"].items() if k in lasting and v != job.env_object[k]
        ]
        source = "this object" if job.env_name.startswith(CUSTOM_PREFIX) else job.env_name
        require(
            not changed,
            f"{self.path} was trained on another environment than {source} now is. They differ in: "
            f"{', '.join(changed)}. To go on anyway, empty `env_object` in {self.config}.",
        )
        return job

    def log(self, rows: list[dict[str, Any]], name: str = "metrics") -> None:
        with open(self.path / f"{name}.jsonl" if hosts.is_first() else os.devnull, "a") as file:
            file.writelines(json.dumps(row, allow_nan=False) + "\n" for row in rows)

    def read_log(self, rows: int | None = None, name: str = "metrics") -> list[dict[str, Any]]:
        path = self.path / f"{name}.jsonl"
        lines = path.read_bytes().splitlines() if path.exists() else []
        return [json.loads(line) for line in [line for line in lines if line.strip()][:rows]]

    def rewind_logs(self, rows: int, records: dict[str, int], files: Sequence[str] = ()) -> None:
        """Drop what was logged after a checkpoint, which resuming is about to log again."""
        if not hosts.is_first():
            return
        written = (x.stem for x in self.path.glob("*.jsonl") if x.name in files)
        for name, count in {"metrics": rows, **dict.fromkeys(written, 0), **records}.items():
            kept = "".join(json.dumps(row) + "\n" for row in self.read_log(count, name))
            replace_text(self.path / f"{name}.jsonl", kept)

    def write_summary(self, summary: dict[str, Any]) -> None:
        replace_text(self.summary, json.dumps(summary, allow_nan=False) + "\n")
