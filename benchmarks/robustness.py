"""Kill a run at random moments, and watch the host's memory over a long one.

python benchmarks/robustness.py [--only kills] [--kills 20] [--checkpoint-s 300]
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import psutil
from jmarl.baselines import vdn
from measure import print_header, print_row

import jmarl
from jmarl.runs import checkpoints
from jmarl.runs.folder import RunFolder

JOB = "algo=vdn env=mpe/spread"
EVERY_S = 0.3  # between checkpoints, so that many kills land inside a save


def start(*words: object) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "jmarl", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def logged(folder: RunFolder) -> int:
    return folder.metrics.read_bytes().count(b"\n") if folder.metrics.exists() else 0


def kills(scratch: Path, count: int) -> None:
    words = "train", *JOB.split(), f"steps={count * 150_000}", "log_points=1000"
    whole, killed = RunFolder(scratch / "whole"), RunFolder(scratch / "killed")
    assert start(*words, f"out={whole.path}").wait() == 0
    process, rng, losses = (
        start(*words, f"checkpoint_s={EVERY_S}", f"out={killed.path}"),
        random.Random(0),
        [],
    )
    for _ in range(count):
        rows = logged(killed)
        while logged(killed) == rows:  # until it has started
            assert process.poll() is None
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 1.5))
        process.kill()
        process.wait()
        saved, last = checkpoints.latest(killed.checkpoints), killed.read_log(logged(killed))
        kept = checkpoints.read_json(saved, "position")["train_s"] if saved else 0.0
        losses.append(max(0.0, last[-1]["train_s"] - kept) if last else 0.0)
        process = start("resume", killed.path)
    assert process.wait() == 0
    logs = [[(row["iteration"], row["updates"]) for row in f.read_log()] for f in (whole, killed)]
    same = jax.tree.map(
        np.array_equal, jmarl.load_params(whole.path), jmarl.load_params(killed.path)
    )
    print_header(
        "Kills", "Checkpoint every, s", "Most training lost, s", "Same rows", "Same parameters"
    )
    print_row([count, EVERY_S, f"{max(losses):.2f}", logs[0] == logs[1], jax.tree.all(same)])


def memory(scratch: Path, every_s: float) -> None:
    """Ten times the algorithm's default length."""
    folder, sizes = RunFolder(scratch / "long"), {}
    steps = 10 * vdn.Settings().default_steps
    process = start(
        "train", *JOB.split(), f"steps={steps}", f"checkpoint_s={every_s}", f"out={folder.path}"
    )
    while logged(folder) < 100:
        sizes[logged(folder)] = psutil.Process(process.pid).memory_info().rss / 2**20
        time.sleep(0.1)
    assert process.wait() == 0
    marks = (20, 40, 60, 80, 99)
    print_header("Steps", *(f"MiB at {mark}%" for mark in marks))
    print_row(
        [f"{steps:,}", *(f"{sizes[max(x for x in sizes if x <= mark)]:.0f}" for mark in marks)]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("kills", "memory"))
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--checkpoint-s", type=float, default=300, help="in the long run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.only != "memory":
            kills(Path(scratch), args.kills)
        if args.only != "kills":
            memory(Path(scratch), args.checkpoint_s)
