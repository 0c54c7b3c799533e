"""Sweeps, the comparison of runs, loggers, and using a trained policy."""

import csv
import json
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest
import yaml
from tensorboardX import SummaryWriter
from tensorboardX.proto.event_pb2 import Event

import jmarl
from jmarl import UsageError
from jmarl.cli import main
from jmarl.compare.comparison import ALL, Comparison
from jmarl.compare.statistics import estimate, interquartile_mean
from jmarl.online.program import OnlineProgram
from jmarl.runs import devices, sweep
from jmarl.runs.folder import RunFolder
from jmarl.runs.resolve import make_job

SETTINGS = {
    "hidden_size": 8,
    "num_envs": 4,
    "warmup_steps": 100,
    "replay_steps": 1000,
    "updates": 2,
}
RUN = {
    "seeds": 2,
    "steps": 600,
    "eval_episodes": 8,
    "evaluations": 2,
    "log_points": 3,
    "quiet": True,
}
GRID = {"lr": [1e-3, 1e-2], "gamma": [0.5, 0.9]}


def scalars(folder):
    """TensorBoard's records: a length, its checksum, an event, and its checksum."""
    found = []
    for file in sorted(folder.iterdir()):
        data = file.read_bytes()
        while data:
            size = int.from_bytes(data[:8], "little")
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            found += [(value.tag, event.step, value.simple_value) for value in event.summary.value]
    return found


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Stopped once on the way."""
    out, chunk = tmp_path_factory.mktemp("sweep"), OnlineProgram.chunk

    def interrupted(self, *arguments):
        signal.raise_signal(signal.SIGINT)
        return chunk(self, *arguments)

    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(KeyboardInterrupt, match=f"resume {out}`"),
    ):
        patch.setattr(OnlineProgram, "chunk", interrupted)
        jmarl.sweep(
            "vdn", "mpe/spread", GRID, settings=SETTINGS, out=out, loggers="tensorboard", **RUN
        )
    assert main(["resume", str(out)]) == 0
    return out


@pytest.mark.parametrize(
    ("point", "values"), [(1, {"lr": 1e-3, "gamma": 0.9}), (2, {"lr": 1e-2, "gamma": 0.5})]
)
@pytest.mark.slow(every=3)
def test_a_point_matches_its_separate_run(point, values, swept, tmp_path):
    alone = jmarl.train("vdn", "mpe/spread", settings=SETTINGS | values, out=tmp_path, **RUN)
    together = RunFolder(swept / str(point))
    here, there, other = map(jmarl.load_params, (tmp_path, together.path, swept / "0"))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), here, there)
    assert max(jax.tree.leaves(jax.tree.map(lambda a, b: np.abs(a - b).max(), here, other))) > 1e-4
    for row, expected in zip(together.read_log(), RunFolder(tmp_path).read_log(), strict=True):
        assert row == pytest.approx(expected | {"train_s": row["train_s"]}, rel=1e-3)
    summary = json.loads(together.summary.read_text())
    assert summary["eval"]["return"] == pytest.approx(alone.summary["eval"]["return"], rel=1e-3)
    assert summary["points_at_once"] == 4 and not list(swept.glob(".batch*"))


@pytest.mark.slow
def test_points_are_grouped_by_what_is_static_and_split_to_fit(monkeypatch):
    def jobs(name, **grid):
        points = [
            dict(zip(grid, values, strict=True)) for values in zip(*grid.values(), strict=True)
        ]
        return [
            make_job({"algo": {"name": name, **x}, "env": {"name": "mpe/spread"}}) for x in points
        ]

    mixed = jobs(
        "vdn", lr=[0.1, 0.1, 0.2, 0.2, 0.3], hidden_size=[8, 16, 8, 8, 8], updates=[1, 1, 1, 2, 1]
    )
    assert sweep._batches(mixed) == [[0, 2, 4], [1], [3]]
    free = 2.5 * devices.size_in_bytes(OnlineProgram(mixed[0]).shapes) / 0.9
    monkeypatch.setattr(devices, "device_memory", lambda device: (free, free))
    assert sweep._batches(mixed) == [[0, 2], [4], [1], [3]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algo.lr=0.1,-1", "above 0"),
        ("algo.lr=0.1,0.1", "are the same"),
        ("seeds=1,2", "a seed in common"),
        ("steps=100,1e5", "before the first update"),
        ("seed=range(200) algo.tau=range(200)", "10,000"),
    ],
)
def test_a_bad_sweep_starts_nothing(words, message, tmp_path, capsys):
    assert main(["sweep", "algo=vdn", "env=mpe/spread", *words.split(), f"out={tmp_path}"]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_plot_ranks_a_sweep_and_exports_it(swept, tmp_path, capsys):
    capsys.readouterr()
    assert (
        main(
            [
                "plot",
                str(swept),
                f"out={tmp_path}/a.pdf",
                "table=csv",
                f"marl_eval={tmp_path}/a.json",
            ]
        )
        == 0
    )
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    finals = {
        path.parent.name: json.loads(path.read_text())["eval"]["return"]
        for path in swept.glob("*/summary.json")
    }
    assert [row["runs"] for row in rows] == sorted(finals, key=lambda name: -sum(finals[name]))
    assert float(rows[0]["iqm"]) == pytest.approx(np.mean(finals[rows[0]["runs"]]))
    assert (tmp_path / "a.pdf").stat().st_size and (swept / "comparison.png").exists()
    run = json.loads((tmp_path / "a.json").read_text())["mpe"]["spread"]["vdn gamma=0.9 lr=0.01"][
        "run_2"
    ]
    assert (
        list(run) == ["step_1", "step_2", "absolute_metrics"] and run["step_2"]["step_count"] == 600
    )
    assert run["absolute_metrics"] == {"return": finals["3"][1:]}


def written_run(folder, algo, env, finals, first_seed=0):
    folder.mkdir()
    config = {"format": 1, "algo": {"name": algo}, "env": {"name": env}, "versions": {}, "steps": 2}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    seeds, run = list(range(first_seed, first_seed + len(finals))), RunFolder(folder)
    for seed, final in zip(seeds, finals, strict=True):
        run.log(
            [{"seed": seed, "steps": t, "train_s": t, "return": x} for t, x in ((1, 0), (2, final))]
        )
    run.write_summary({"seeds": seeds, "compile_s": 5, "eval": {"return": finals}})
    return folder


def test_tasks_are_normalised_and_a_diverged_seed_counts_as_the_worst(tmp_path):
    written_run(tmp_path / "a", "good", "x/small", [1, 2])
    written_run(tmp_path / "b", "good", "x/small", [3, 4], first_seed=2)
    written_run(tmp_path / "c", "good", "x/large", [100, 100, 100, 100])
    written_run(tmp_path / "d", "shaky", "x/small", [None, None, 4, 4])
    comparison = Comparison([tmp_path])
    rows = {(row["task"], row["method"]): row for row in comparison.rows()}
    assert rows["x/small", "good"]["iqm"] == 2.5 and rows["x/small", "good"]["seeds"] == 4
    assert rows["x/small", "shaky"]["iqm"] == 2 and rows["x/small", "shaky"]["diverged"] == 2
    assert rows[ALL, "good"]["iqm"] == (0.75 + 1 + 1 + 1) / 4 and (ALL, "shaky") not in rows
    seconds, curve = comparison.curve(comparison.panels["x/small"]["good"], 1)
    assert seconds.tolist() == [6, 7] and curve.value.tolist() == [0, 2.5]
    written_run(tmp_path / "e", "good", "x/small", [1])
    with pytest.raises(UsageError, match="repeat seed 0"):
        Comparison([tmp_path])


def test_names_stay_text_in_every_table(tmp_path):
    run, out = written_run(tmp_path / "a", "=a|b_$c%{.py", "x/y", [1.0]), tmp_path / "a.png"
    assert r"| =a\|b\_\$c%{ | 1 |  | 1 |" in jmarl.plot([run], out)
    assert r"& =a\textbar{}b\_\$c\%\{ & 1 &" in jmarl.plot([run], out, table="LaTeX")
    assert ",'=a|b_$c%{,1.0,,,1," in jmarl.plot([run], out, table="csv")


def test_the_bootstrap_is_stratified_and_covers_the_truth():
    assert interquartile_mean(np.array([100.0, 1, 2, 3, 4, 5, 6, -100])) == 3.5
    assert tuple(estimate([np.zeros(4), np.ones(4)])) == (0.5, 0.5, 0.5)
    found = estimate([np.random.default_rng(0).normal(size=(200, 30))])
    assert 0.88 < np.mean((found.low < 0) & (found.high > 0)) < 0.99


def test_tensorboard_has_the_metrics_and_its_failure_ends_no_run(swept, tmp_path, monkeypatch):
    rows = [row for row in RunFolder(swept / "1").read_log() if row["seed"] == 1]
    found = [x[1:] for x in scalars(swept / "1/tensorboard/seed-1") if x[0] == "return"]
    np.testing.assert_allclose(found, [(row["steps"], row["return"]) for row in rows])
    monkeypatch.setattr(SummaryWriter, "add_scalar", lambda *_: 1 / 0)
    run = jmarl.train(
        "vdn", "mpe/spread", settings=SETTINGS, out=tmp_path, loggers=["tensorboard"], **RUN
    )
    assert run.summary["steps"] == 600


def test_wandb_records_a_run_offline(tmp_path, monkeypatch):
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    jmarl.train(
        "vdn", "mpe/spread", settings=SETTINGS, out=tmp_path / "run", loggers="wandb", **RUN
    )
    (record,) = (tmp_path / "run").glob("wandb/offline-run-*/*.wandb")
    assert b"seed_1/eval/return" in record.read_bytes()


def test_a_fresh_process_loads_one_seed_and_acts(swept):
    code = f"import jmarl; print(jmarl.load_policy({str(swept / '2')!r}, 1).act([[1] * 18] * 3))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    policy = jmarl.load_policy(swept / "2", 1)
    assert done.stdout == f"{policy.act(np.ones((3, 18)))}\n"
    jax.tree.map(
        lambda a, b: np.testing.assert_array_equal(a, b[1]),
        policy.params,
        jmarl.load_params(swept / "2"),
    )
    only_three = {"agent_1": np.arange(5) == 3}
    assert policy.act({"agent_1": np.ones(18)}, only_three) == {"agent_1": 3}
    with pytest.raises(UsageError, match=r"shape \(3, 18\)"):
        policy.act(np.ones(18))
