"""Memory limits, saving beside training, and reading a run that is still training."""

import os
import platform
import subprocess
import sys
import threading
import types

import numpy as np
import psutil
import pytest
from support import TINY, job_for

import jmarl
from jmarl import UsageError
from jmarl.host import machine
from jmarl.online.program import OnlineProgram
from jmarl.runs import checkpoints, devices, saving

GIB = 2**30


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": "max", "memory.current": GIB}, (64, 40)),
        ("0::/", {"memory.max": 8 * GIB, "memory.current": 3 * GIB}, (8, 5)),
        (  # Slurm limits the job, and the process is in one of its steps
            "0::/job/step",
            {
                **{"job/step/memory.max": "max", "job/step/memory.current": GIB},
                **{"job/memory.max": 8 * GIB, "job/memory.current": 7 * GIB},
                "job/memory.stat": f"anon 5\ninactive_file {2 * GIB}",
            },
            (8, 3),
        ),
        (  # version 1 in a container, which mounts its own group as the root
            "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a",
            {"memory/memory.limit_in_bytes": 4 * GIB, "memory/memory.usage_in_bytes": GIB},
            (4, 3),
        ),
    ],
)
def test_cgroups_limit_the_hosts_memory(groups, files, expected, tmp_path, monkeypatch):
    found = types.SimpleNamespace(total=64 * GIB, available=40 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: found)
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (named | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert machine.host_memory(tmp_path) == tuple(GIB * x for x in expected)


def test_the_compiled_program_decides_what_fits(monkeypatch):
    """The state and the observations are small here, and a batch's activations are not."""
    program = OnlineProgram(
        job_for(
            "vdn",
            "mpe/spread",
            {"batch_size": 2000, "replay_steps": 1000},
            eval_episodes=0,
            evaluations=0,
        )
    )
    monkeypatch.setattr(devices, "device_memory", lambda device: (GIB, 40 * 2**20))
    program.check_sizes()
    with pytest.raises(UsageError, match="The compiled program would take"):
        program.check()
    monkeypatch.setattr(devices, "device_memory", lambda device: (GIB, GIB))
    program.check()


def test_a_save_returns_before_it_writes_and_stores_the_state_of_that_moment(tmp_path, monkeypatch):
    may_write, save = threading.Event(), checkpoints.save

    def held_back(*arguments):
        assert may_write.wait(30)
        save(*arguments)

    monkeypatch.setattr(checkpoints, "save", held_back)
    saver, state = saving.Saver(tmp_path), {"x": np.arange(3.0)}
    saver.save(1, {"learner": state}, final=False)
    state["x"] += 1
    assert checkpoints.latest(tmp_path) is None
    may_write.set()
    saver.close()
    stored = checkpoints.read_part(checkpoints.latest(tmp_path), "learner", state)
    assert stored["x"].tolist() == [0, 1, 2]


def test_without_room_for_a_copy_a_save_writes_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "host_memory", lambda: (GIB, 0))
    saving.Saver(tmp_path).save(1, {"learner": {"x": np.ones(3)}}, final=False)
    assert checkpoints.latest(tmp_path).name == "1"


def test_a_checkpoint_that_training_replaces_meanwhile_is_read_again(tmp_path):
    def write(iteration):
        checkpoints.save(
            tmp_path, iteration, {"position": checkpoints.Json({"at": iteration})}, False
        )

    def read(path):
        if path.name == "1":
            write(2), write(3)
        return checkpoints.read_json(path, "position")

    write(1)
    assert checkpoints.read_latest(tmp_path, read) == {"at": 3}


def test_looking_at_a_run_reserves_no_accelerator(tmp_path):
    settings = TINY | {"rollout_steps": 5}
    jmarl.train("ippo", "mpe/spread", settings=settings, steps=20, out=tmp_path, quiet=True)
    script = f"""
import os, jax, jmarl
jmarl.plot([{str(tmp_path)!r}], {str(tmp_path / "a.png")!r})
jax.config.update("jax_num_cpu_devices", 1)  # refused if plotting had started JAX
jmarl.load_params({str(tmp_path)!r})
assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
"""
    clean = {k: v for k, v in os.environ.items() if k != "XLA_PYTHON_CLIENT_PREALLOCATE"}
    subprocess.run([sys.executable, "-c", script], check=True, env=clean, timeout=120)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators keep no such heap")
def test_a_save_gives_freed_buffers_back(tmp_path):
    checkpoints.save(tmp_path, 0, {"part": np.zeros(1)}, False)
    buffers = [np.ones(2**13) for _ in range(4000)]  # 250 MiB, each too small to be mapped
    buffers = buffers[::50]  # these pin the heap
    before = psutil.Process().memory_info().rss
    checkpoints.save(tmp_path, 1, {"part": np.zeros(1)}, False)
    assert psutil.Process().memory_info().rss < before - 100 * 2**20
