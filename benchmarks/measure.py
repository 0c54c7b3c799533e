"""Run one side of a comparison in a fresh process, and print tables."""

import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from subprocess import PIPE
from typing import Any

from turns import READY

from jmarl.host.machine import cache_folder, cores


class Failed(SystemExit):
    """A side did not finish. Uncaught, it ends the benchmark with that side's error."""


class Side:
    """A Python process that runs until it awaits its turn, and on from there in `finish`.

    Its compilation cache is empty unless a `cache` folder is given.
    """

    def __init__(
        self, arguments: Sequence[str], cache: str | None = None, python: str = sys.executable
    ) -> None:
        self.arguments, self.scratch = arguments, tempfile.TemporaryDirectory()
        self.errors = Path(self.scratch.name, "errors")
        env = os.environ | {"XDG_CACHE_HOME": cache or self.scratch.name}
        # Downloaded models stay where they are.
        env.setdefault("HF_HOME", str(cache_folder("").parent / "huggingface"))
        env.pop("JAX_COMPILATION_CACHE_DIR", None)
        self.began = time.perf_counter()
        with self.errors.open("w") as errors:
            self.process: Any = subprocess.Popen(
                [python, *arguments], stdin=PIPE, stdout=PIPE, stderr=errors, text=True, env=env
            )

    def await_ready(self) -> None:
        for line in self.process.stdout:
            if line.strip() == READY:
                return

    def finish(self) -> dict[str, Any]:
        """The JSON line that it ends with, plus its `wall_s` and `peak_mib`."""
        self.process.stdin.close()
        output = self.process.stdout.read()
        _, status, usage = os.wait4(self.process.pid, 0)
        with self.scratch:
            if status:
                cause = self.errors.read_text()[-2000:]
                raise Failed(f"{' '.join(self.arguments)} failed:\n{cause}")
        peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        measured = {"wall_s": time.perf_counter() - self.began, "peak_mib": peak_mib}
        return json.loads(output.splitlines()[-1]) | measured


def run_process(
    arguments: Sequence[str], cache: str | None = None, python: str = sys.executable
) -> dict[str, Any]:
    return Side(arguments, cache, python).finish()


def run_jmarl(*words: str, cache: str | None = None, out: Path | None = None) -> dict[str, Any]:
    """`jmarl train`, as a user runs it. The run folder is discarded unless `out` is given."""
    with tempfile.TemporaryDirectory() as scratch:
        return run_process(["-m", "jmarl", "train", *words, f"out={out or scratch}"], cache)


def trained(out: Path, *words: str) -> dict[str, Any]:
    """The summary of the run in `out`, which is trained first unless it is there."""
    if not (out / "summary.json").exists():
        run_jmarl(*words, out=out)
    return json.loads((out / "summary.json").read_text())


def dataset_from(run: Path, quality: str, out: Path, *words: str) -> Path:
    """`out`, which is collected from `run` first unless it is there."""
    if not out.exists():
        command = ["-m", "jmarl", "collect", str(run), f"quality={quality}", f"out={out}", *words]
        subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
    return out


def run_peer(baselines: str, workload: str, *options: str) -> dict[str, Any]:
    script = Path(__file__).with_name("time_jaxmarl.py")
    return run_process([str(script), baselines, workload, *options])


def cpu_name() -> str:
    """A virtual machine's name for it often leaves out the generation, which the numbers tell."""
    info = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"(.+?)\t+: (.*)", info.read_text())) if info.exists() else {}
    numbered = "{model name} (family {cpu family}, model {model})"
    name = numbered.format(**fields) if "cpu family" in fields else platform.processor()
    return f"{cores()} cores of {name}"


def last_tenth(rows: Sequence[dict[str, Any]]) -> dict[str, float]:
    """The mean return and win rate at the end of a log."""
    last = rows[-max(1, len(rows) // 10) :]
    return {key: statistics.mean(row[key] for row in last) for key in ("return", "win_rate")}


def print_header(*names: str) -> None:
    print_row(names)
    print_row(["---"] * len(names))


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
