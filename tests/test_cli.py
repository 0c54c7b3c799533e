"""The command line: refusals, signals, resuming, multirun and copied baselines."""

import json
import shutil
import signal
import subprocess
import sys

import pytest
import yaml
from jmarl.baselines import qmix
from support import same_bits

import jmarl
from jmarl.cli import main
from jmarl.online.program import OnlineProgram
from jmarl.runs import checkpoints
from jmarl.runs.folder import RunFolder

SMALL = [
    *("env=mpe/spread", "seeds=2", "steps=9000", "eval_episodes=8", "log_points=30"),
    *("algo.torso=gru", "algo.hidden_size=8", "algo.num_envs=4", "algo.rollout_steps=7"),
    *("algo.replay=prioritised", "algo.replay_steps=500", "algo.warmup_steps=100"),
]
# The command line, sent a signal at the end of its nth call of some method.
SIGNALLED = """
import os, sys, importlib
from jmarl.cli import main
module, owner, name, nth, number = sys.argv[1:6]
owner = getattr(importlib.import_module(module), owner)
original, calls = getattr(owner, name), []
def wrapper(*args, **kwargs):
    result = original(*args, **kwargs)
    calls.append(1)
    if len(calls) == int(nth):
        os.kill(os.getpid(), int(number))
    return result
setattr(owner, name, wrapper)
sys.exit(main(sys.argv[6:]))
"""
CHUNK = ("jmarl.online.program", "OnlineProgram", "chunk")
MID_SAVE = ("orbax.checkpoint", "CompositeCheckpointHandler", "save")


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train algo=qmx env=mpe/spread", "Did you mean 'qmix'"),
        ("train algo=qmix env=spread", "Did you mean 'mpe/spread'"),
        ("train algo=qmix env=smax/2s3", "Did you mean 'smax/2s3z'"),
        ("train experiment=peer_qmix_spred", "Did you mean 'peer_qmix_spread'"),
        ("train algo=qmix", "Name an environment"),
        ("train env=mpe/spread", "Name an algorithm"),
        ("train algo=nowhere.py env=mpe/spread", "no baseline file"),
        ("train algo=qmix env=mpe/spread algo.gama=0.9", "Did you mean 'algo.gamma'"),
        ("train algo=qmix env=mpe/spread lr=0.1", "Did you mean 'algo.lr'"),
        ("train algo=qmix env=mpe/spread env.max_step=9", "Did you mean 'max_steps'"),
        ("train algo=qmix env=mpe/spread sedes=2", "Did you mean 'seeds'"),
        ("train algo=qmix env=mpe/spread seeds", "Expected key=value"),
        ("train algo=qmix env=mpe/spread --seeds=2", "seeds=2"),
        ("train algo=qmix env=mpe/spread algo.lr=(", "Cannot read"),
        ("train algo=qmix env=mpe/spread algo.gamma=1.5", "between 0 and 1"),
        ("train algo=qmix env=mpe/spread steps=0", "at least 1"),
        ("train algo=qmix env=mpe/spread steps=1e15", "updates"),
        ("train algo=qmix env=mpe/spread seed=1,2", "--multirun"),
        ("train algo=qmix env=mpe/spread algo.sequence_length=7", "must divide"),
        ("train algo=qmix env=mpe/spread algo.replay_steps=5", "cannot hold one rollout"),
        ("train algo=qmix env=mpe/spread algo.encoder=cnn", "grid observations"),
        ("train algo=iql env=mpe/spread env.actions=continuous", "needs discrete actions"),
        ("train algo=qmix env=mpe/tag", "opposing teams"),
        ("train algo=mappo env=mpe/spread algo.replay=uniform", "never samples from replay"),
        ("train algo=mappo env=mpe/spread algo.minibatches=7", "must divide"),
        ("train algo=qmix env=mpe/spread seeds=64 algo.replay_steps=2e9", "algo.replay_steps"),
        ("train algo=mappo env=mpe/spread seeds=64 algo.num_envs=2e9", "algo.num_envs"),
        ("train algo=qmix env=mpe/spread algo.batch_size=2e9", "algo.batch_size"),
        ("train algo=qmix env=mpe/spread seeds=2e9", "seeds"),
        ("train algo=qmix env=mpe/spread devices_per_seed=3", "cannot be spread evenly"),
        ("train algo=qmix env=mpe/spread hosts=2", "coordinator="),
        ("train algo=qmix env=mpe/spread loggers=mlflow", "tensorboard, wandb"),
        ("train -m algo=qmix env=mpe/spread,mpe/tag", "opposing teams"),
        ("resume", "Name the run's folder"),
        ("resume nowhere", "holds no run"),
        ("eval nowhere episode=3", "Did you mean 'episodes'"),
        ("eval nowhere episodes=0", "between 1 and"),
    ],
)
def test_mistakes_exit_2_before_compiling_or_writing(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(OnlineProgram, "compile", None)
    assert main(words.split()) == 2
    out, error = capsys.readouterr()
    assert message in error and error.count("\n") == 1 and not out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["config.yaml", "metrics.jsonl", "0/config.yaml"])
def test_a_used_folder_is_left_alone(name, tmp_path):
    file = tmp_path / name
    file.parent.mkdir(exist_ok=True)
    file.write_text("precious")
    flags = ["--multirun"] if "/" in name else []
    assert main(["train", *flags, "algo=vdn", "env=mpe/spread", f"out={tmp_path}"]) == 2
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["precious"]


def test_list_and_help(capsys):
    assert main(["list"]) == 0
    assert {"qmix", "masac", "smax/3m", "peer_vdn_spread"} <= set(capsys.readouterr().out.split())
    assert main(["train", "algo=qmix", "env=mpe/spread", "algo.lr=0.5", "--help"]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["algo"]["lr"] == 0.5


def test_importing_is_silent_and_leaves_jax_unstarted():
    code = """
import sys, jmarl
assert "jax" not in sys.modules
import jax, jmarl.baselines.qmix, jmarl.baselines.mappo, jmarl.runs.api
jmarl.make_env("smax/3m")
assert not {"hydra", "jaxmarl", "matplotlib"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # raises once a device is in use
"""
    result = python("-c", code)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    """Trained by a copy of the baseline, far from the checkout."""
    folder = tmp_path_factory.mktemp("else where")
    shutil.copy(qmix.__file__, folder / "mine.py")
    result = python("mine.py", *SMALL, "out=run", cwd=folder)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["seeds"] == [0, 1] and "steps/s" in result.stderr
    return folder / "run"


def test_eval_prints_one_json_object(uninterrupted, capsys):
    assert main(["eval", str(uninterrupted), "episodes=8"]) == 0
    summary = json.loads((uninterrupted / "summary.json").read_text())
    assert json.loads(capsys.readouterr().out) == summary["eval"]


def test_a_run_stopped_in_every_way_ends_bit_for_bit_the_same(uninterrupted, tmp_path):
    def signalled(target, nth, number, *words):
        result = python("-c", SIGNALLED, *target, nth, int(number), *words)
        assert "Traceback" not in result.stderr
        return result.returncode, int(checkpoints.latest(tmp_path / "checkpoints").name)

    words = "algo=qmix", *SMALL, f"out={tmp_path}", "checkpoint_s=1e6"
    status, first = signalled(CHUNK, 6, signal.SIGINT, "train", *words)
    assert status == 130 and first > 0
    status, second = signalled(CHUNK, 6, signal.SIGTERM, "resume", tmp_path)
    assert status == 143 and second > first
    # Killed with the final checkpoint written but not yet committed, and the log far ahead.
    assert signalled(MID_SAVE, 1, signal.SIGKILL, "resume", tmp_path) == (-9, second)
    assert python("-m", "jmarl", "resume", tmp_path).returncode == 0

    assert same_bits(jmarl.load_params(tmp_path), jmarl.load_params(uninterrupted))
    logs = [RunFolder(path).read_log() for path in (tmp_path, uninterrupted)]
    for row, expected in zip(*logs, strict=True):
        assert row == pytest.approx(expected | {"train_s": row["train_s"]}, rel=1e-4)
    assert len(list((tmp_path / "checkpoints").iterdir())) == 2  # the last, and its spare


@pytest.mark.slow
def test_multirun_gives_each_job_a_folder_and_fails_if_one_diverges(tmp_path):
    words = "algo=qmix", *SMALL, "algo.reward_scale=1,1e38", f"out={tmp_path}"
    result = python("-m", "jmarl", "train", "--multirun", *words)
    assert result.returncode == 1 and "seed 1 turned non-finite" in result.stderr
    jobs = [RunFolder(tmp_path / number).read_job() for number in "01"]
    assert [job.settings.reward_scale for job in jobs] == [1, 1e38]
    assert ["diverged" in json.loads(line) for line in result.stdout.splitlines()] == [False, True]
