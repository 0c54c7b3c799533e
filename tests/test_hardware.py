"""More devices and hosts give the single device's result, and failing disks lose little."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from support import same_bits

import jmarl
from jmarl import UsageError
from jmarl.cli import main
from jmarl.online.program import OnlineProgram
from jmarl.runs import checkpoints
from jmarl.runs.folder import RunFolder
from jmarl.runs.resolve import make_job

SMALL = [
    *("algo=vdn", "env=mpe/spread", "seeds=2", "steps=600", "eval_episodes=8", "evaluations=0"),
    *("algo.hidden_size=8", "algo.num_envs=4", "algo.warmup_steps=100", "algo.replay_steps=1000"),
    *("algo.updates=2", "checkpoint_s=0"),
]


def start(devices, *words, code="pass"):
    script = f"import sys; from jmarl.cli import main; {code}; sys.exit(main())"
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        [sys.executable, "-c", script, *map(str, words)], env=env, text=True, **pipes
    )


def ended(process, status=0):
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == status, errors
    return errors


def assert_alike(run, expected):
    params = map(jmarl.load_params, (run, expected))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *params)
    for row, other in zip(RunFolder(run).read_log(), RunFolder(expected).read_log(), strict=True):
        assert row == pytest.approx(other | {"train_s": row["train_s"]}, rel=1e-3)


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    out = tmp_path_factory.mktemp("single")
    ended(start(1, "train", *SMALL, f"out={out}"))
    return out


@pytest.fixture(scope="module")
def halfway(tmp_path_factory):
    out, chunk = tmp_path_factory.mktemp("halfway"), OnlineProgram.chunk

    def interrupted(self, state, healthy, start, stop):
        if stop == 3:
            signal.raise_signal(signal.SIGINT)
        return chunk(self, state, healthy, start, stop)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OnlineProgram, "chunk", interrupted)
        assert main(["train", *SMALL, f"out={out}"]) == 130
    return out


@pytest.mark.slow
def test_a_checkpoint_of_two_devices_resumes_divided_over_four(single, halfway, tmp_path):
    run = shutil.copytree(halfway, tmp_path / "run")
    ended(start(4, "resume", run, "devices_per_seed=2"))
    assert_alike(run, single)


@pytest.mark.slow
def test_two_hosts_share_seeds_and_then_each_seed(single, halfway, tmp_path):
    def together(*words):
        with socket.create_server(("127.0.0.1", 0)) as free:
            where = f"coordinator=127.0.0.1:{free.getsockname()[1]}"
        for process in [start(1, *words, "hosts=2", f"host={host}", where) for host in (0, 1)]:
            ended(process)

    together("train", *SMALL, f"out={tmp_path / 'new'}")
    assert_alike(tmp_path / "new", single)
    together("resume", shutil.copytree(halfway, tmp_path / "old"), "devices_per_seed=2")
    assert_alike(tmp_path / "old", single)


@pytest.mark.parametrize("algo", ["vdn", "ippo"])
def test_devices_per_seed_really_divides_the_work(algo):
    settings = {"name": algo, "hidden_size": 8, "num_envs": 24}
    program = OnlineProgram(
        make_job({"algo": settings, "env": {"name": "mpe/spread"}, "devices_per_seed": 2})
    )
    program.compile("chunk")
    code = program._compiled["chunk"].as_text()
    assert (
        "all-reduce" in code and ",12,3,18]" in code
    )  # the gradient's sum, and half the observations


def test_a_damaged_newest_checkpoint_costs_one_interval(halfway, tmp_path):
    good, bad = (shutil.copytree(halfway, tmp_path / name) for name in ("good", "bad"))

    def flip_a_bit(checkpoint):
        largest = max(
            checkpoint.rglob("*"), key=lambda path: path.is_file() and path.stat().st_size
        )
        data = bytearray(largest.read_bytes())
        data[len(data) // 2] ^= 1
        largest.write_bytes(data)

    flip_a_bit(bad / "checkpoints/3")
    assert checkpoints.latest(bad / "checkpoints").name == "2"
    assert (
        jmarl.resume(bad, quiet=True).summary["eval"]
        == jmarl.resume(good, quiet=True).summary["eval"]
    )
    assert_alike(bad, good)
    flip_a_bit(bad / "checkpoints/6")
    assert same_bits(jmarl.load_params(bad), jmarl.load_params(good))
    flip_a_bit(bad / "checkpoints/6.spare")
    with pytest.raises(UsageError, match="no other is whole"):
        jmarl.load_params(bad)


def test_a_full_disk_stops_the_run_and_keeps_its_checkpoint(single, halfway, tmp_path):
    run = shutil.copytree(halfway, tmp_path / "run")
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))"
    errors = ended(
        start(
            2,
            "resume",
            run,
            code=f"{full}; import jax; jax.config.update('jax_enable_compilation_cache', False)",
        ),
        2,
    )
    assert "The last checkpoint is kept" in errors
    assert checkpoints.latest(run / "checkpoints").name == "3"
    assert (
        jmarl.resume(run, quiet=True).summary["steps"]
        == json.loads((single / "summary.json").read_text())["steps"]
    )
    assert_alike(run, single)


def test_replay_is_updated_in_place():
    program = OnlineProgram(
        make_job({"algo": {"name": "vdn", "hidden_size": 8}, "env": {"name": "mpe/spread"}})
    )
    program.compile("chunk")
    memory, replay = program._compiled["chunk"].memory_analysis(), 25 * 2**20
    assert program.describe() == ", 25 MiB of replay"
    assert memory.alias_size_in_bytes > 0.9 * replay and memory.temp_size_in_bytes < replay / 2
