"""Errors name their cause, statuses hold under launchers, and nobody else's file is replaced."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from jmarl.baselines import ippo
from support import TINY, Tagged, random_steps

import jmarl
from jmarl import UsageError
from jmarl.cli import main, training
from jmarl.datasets import hdf5
from jmarl.online.program import OnlineProgram
from jmarl.runs import hosts

BRIEF = {"settings": TINY, "steps": 64, "evaluations": 0, "eval_episodes": 0, "quiet": True}


class Glaring(Tagged):
    def observe(self, state):
        seen = super().observe(state)
        return seen._replace(obs=jnp.where(state[1] == 2, jnp.inf, seen.obs))


def test_an_environment_s_bad_number_is_not_blamed_on_the_loss(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("jmarl.runs.training.logger.warning", print)
    assert jmarl.train("ippo", Glaring(), out=tmp_path, **BRIEF).summary["diverged"]
    assert "gave seed 0 an observation that is not finite" in capsys.readouterr().out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_writing_stops_and_leaves_nothing(number, tmp_path, monkeypatch):
    class Finalised:  # as h5py's objects, in whose finalisers Python drops exceptions
        def __del__(self):
            signal.raise_signal(number)

    def write(dataset, path):
        path.write_text("half")
        Finalised()
        for _ in range(500):
            time.sleep(0.01)

    source = jmarl.write_dataset(tmp_path / "a.h5", **random_steps())
    monkeypatch.setattr(hdf5, "write_file", write)
    words = "dataset", str(source), f"plot={tmp_path}/a.png", f"out={tmp_path}/new/b.h5"
    assert main(words) == 128 + number and not list((tmp_path / "new").iterdir())


@pytest.mark.parametrize(
    ("words", "file"),
    [
        ("sweep algo=ippo env=toy/target algo.lr=0.1,0.2 out=.", "comparison.png"),
        ("train -m algo=ippo env=toy/target algo.lr=0.1,0.2 out=.", "multirun.yaml"),
        ("dataset a.h5 plot=mine.png", "mine.png"),
        ("dataset a.h5", "a-returns.png"),
    ],
)
def test_no_command_replaces_another_s_file(words, file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(OnlineProgram, "check", lambda self: None)
    jmarl.write_dataset("a.h5", **random_steps())
    Path(file).write_text("mine")
    assert main(words.split()) == 2 and file in capsys.readouterr().err
    assert Path(file).read_text() == "mine"


def test_a_histogram_replaces_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jmarl.write_dataset("a.h5", **random_steps())
    assert main(["dataset", "a.h5"]) == main(["dataset", "a.h5"]) == 0


@pytest.mark.parametrize("outcome", [1, UsageError("The disk is full.")])
def test_a_job_s_status_comes_back_through_a_launcher(outcome, tmp_path, monkeypatch):
    def run(config):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    monkeypatch.setattr(OnlineProgram, "check", lambda self: None)
    monkeypatch.setattr(training, "_run", run)
    monkeypatch.setattr(training, "_report", lambda status: status)
    words = "train", "-m", "algo=ippo", "env=toy/target", f"out={tmp_path}"
    assert main(words) == (1 if outcome == 1 else 2)
    with pytest.raises((training.Failed, UsageError)):  # all that returns from another process
        training._run_or_raise({})


def test_a_requeued_job_resumes_and_a_baseline_may_load_a_run(tmp_path, monkeypatch):
    chunk, run = OnlineProgram.chunk, tmp_path / "run"

    def preempted(self, *arguments):
        signal.raise_signal(signal.SIGTERM)
        return chunk(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(OnlineProgram, "chunk", preempted)
        jmarl.train("ippo", "toy/target", out=run, **BRIEF)
    with pytest.raises(UsageError, match="already holds a run"):
        jmarl.train("ippo", "toy/target", out=run, **BRIEF)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    with pytest.raises(UsageError, match="already holds a run"):
        jmarl.train("ippo", "toy/target", out=run, seed=1, **BRIEF)
    assert jmarl.train("ippo", "toy/target", out=run, **BRIEF).summary["steps"] == 64

    line = f"    assert __import__('jmarl').load_params({json.dumps(str(run))})\n"
    text = Path(ippo.__file__).read_text().replace("    env = with_h", f"{line}    env = with_h")
    (tmp_path / "mine.py").write_text(text)
    assert jmarl.train(tmp_path / "mine.py", "toy/target", out=tmp_path / "next", **BRIEF)


@pytest.mark.parametrize(("tasks", "expected"), [("2", "all"), ("8", "0")])
def test_a_process_alone_on_its_host_gets_all_its_gpus(tasks, expected, monkeypatch):
    flags = {"jax_cuda_visible_devices": "0"}  # as JAX leaves it under Slurm
    monkeypatch.setattr(os, "environ", {"SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_NUM_TASKS": tasks})
    monkeypatch.setattr(jax.distributed, "initialize", lambda: None)
    assert flags.keys() <= jax.config.values.keys()
    monkeypatch.setattr(jax.config, "update", flags.__setitem__)
    hosts.join("auto")
    assert flags["jax_cuda_visible_devices"] == expected


def test_a_clone_finds_its_baselines_without_an_editable_install():
    code = "import jmarl.baselines, jmarl.configs"  # -S leaves out every installed package
    assert not subprocess.run(
        [sys.executable, "-S", "-c", code], cwd=Path(__file__).parents[1]
    ).returncode
