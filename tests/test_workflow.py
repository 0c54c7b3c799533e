"""Settings files, lengthening, warm starts, best checkpoints, evaluation, labels and searches."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml
from support import same_bits

import jmarl
from jmarl import UsageError
from jmarl.cli import main
from jmarl.online.program import OnlineProgram
from jmarl.runs.best import Best
from jmarl.runs.folder import RunFolder

SMALL = {"hidden_size": 16, "layers": 1, "num_envs": 8, "warmup_steps": 32, "updates": 4}
WORDS = ["algo=vdn", "env=toy/target", *(f"algo.{k}={v}" for k, v in SMALL.items()), "seeds=2"]


def train(out, settings=(), **run):
    run = {"seeds": 2, "steps": 800} | run
    return jmarl.train(
        "vdn", "toy/target", settings=SMALL | dict(settings), out=out, quiet=True, **run
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run")).path


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def contents(folder):
    files = (x for x in folder.rglob("*") if x.is_file() and x.name != ".lock")
    return {x.relative_to(folder): x.read_bytes() for x in files}


def described(capsys, *words):
    assert main(["train", *words, "--help"]) == 0
    return yaml.safe_load(capsys.readouterr().out)


FILE = "algo:\n  name: vdn\n  lr: 1e-4\nenv: smax/3m\nenv.max_steps: 40\n\nseeds: 3\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_settings_file_beats_tuned_values_and_yields_to_overrides(
    encoding, newline, tmp_path, capsys
):
    file = tmp_path / "my, own.yaml"
    file.write_text(FILE, encoding, newline=newline)
    job = described(capsys, f"config={file}", "seeds=5", "algo.tau=0.5")
    assert (job["algo"]["lr"], job["algo"]["tau"], job["algo"]["gamma"]) == (1e-4, 0.5, 0.97)
    assert (job["seeds"], job["env"]["max_steps"]) == (5, 40)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FILE + "sedes: 2\n", "'sedes'. Did you mean 'seeds'"),
        (FILE + "algo.gama: 0.5\n", "'algo.gamma'"),
        (FILE + "seeds: 4\n", "duplicate key"),
        (FILE + "algo.lr: 0.5\n", "algo.lr is set twice"),
        (FILE + "algo.priority_alpha: 0.1\n", "no effect"),
        ("- vdn\n", "must hold settings"),
        ("algo: [", "not valid YAML"),
    ],
)
def test_a_wrong_settings_file_changes_nothing(text, cause, tmp_path, capsys):
    (tmp_path / "my.yaml").write_text(text)
    assert main(["train", f"config={tmp_path / 'my.yaml'}", f"out={tmp_path / 'run'}"]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_a_runs_config_repeats_it(trained, tmp_path):
    assert main(["train", f"config={trained / 'config.yaml'}", f"out={tmp_path / 'again'}"]) == 0
    assert same_bits(jmarl.load_params(trained), jmarl.load_params(tmp_path / "again"))


def test_a_config_dir_adds_experiments(tmp_path, capsys):
    (tmp_path / "experiment").mkdir()
    file = tmp_path / "experiment" / "mine.yaml"
    file.write_text("# @package _global_\ndefaults: [paper_qmix]\nenv: {name: smax/3m}\nseeds: 7\n")
    job = described(capsys, "--config-dir", str(tmp_path), "experiment=mine")
    assert (job["seeds"], job["algo"]["torso"], job["algo"]["previous_action"]) == (7, "gru", True)
    file.write_text("seeds: 7\n")
    assert main(["train", f"--config-dir={tmp_path}", "experiment=mine"]) == 2
    assert "@package _global_" in capsys.readouterr().err


def test_lengthening_goes_on_and_keeps_the_earlier_result(run, trained, tmp_path):
    assert main(["resume", str(run), "steps=1600"]) == 0
    assert contents(run / "steps-800") == contents(trained)
    rows = [row for row in RunFolder(run).read_log() if row["seed"] == 0]
    assert [row["steps"] for row in rows] == sorted({row["steps"] for row in rows})
    assert rows[-1]["steps"] == 1600
    # Replay starts empty, so the first of 50 new iterations only fills it.
    assert rows[-1]["updates"] == 2 * 49 * 4
    assert jmarl.evaluate(run)["return"] == [2, 2]
    assert "lengthened_from=800" in jmarl.plot([run, run / "steps-800"], tmp_path / "x.png")


def test_a_lengthened_run_survives_a_crash(run, trained, tmp_path, monkeypatch):
    whole = jmarl.resume(shutil.copytree(run, tmp_path / "whole"), steps=1600, quiet=True).path
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(OnlineProgram, "chunk", lambda *_: 1 / 0)
        jmarl.resume(run, steps=1600, quiet=True)
    assert contents(run / "steps-800") == contents(trained)
    assert jmarl.resume(run, quiet=True).summary["steps"] == 1600
    assert same_bits(jmarl.load_params(run), jmarl.load_params(whole))


@pytest.mark.slow
def test_a_stopped_run_is_lengthened_with_its_replay(tmp_path, monkeypatch):
    chunk = OnlineProgram.chunk
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(OnlineProgram, "chunk", lambda *x: chunk(*x) if x[3] < 3 else 1 / 0)
        train(tmp_path, checkpoint_s=0)
    jmarl.resume(tmp_path, steps=1600, quiet=True)
    assert RunFolder(tmp_path).read_log()[-1]["updates"] == 99 * 4


@pytest.mark.parametrize(("steps", "cause"), [(400, "fewer than the 800"), (810, "first update")])
def test_a_length_that_cannot_serve_changes_nothing(run, steps, cause, capsys):
    before = contents(run)
    assert main(["resume", str(run), f"steps={steps}"]) == 2
    assert cause in capsys.readouterr().err and contents(run) == before


def test_a_warm_start_takes_what_fits_and_names_the_rest(trained, tmp_path, capsys):
    words = *WORDS, "algo=qmix", f"init={trained}", "steps=32", "algo.lr=1e-12", f"out={tmp_path}"
    assert main(["train", *words[1:]]) == 0
    (fresh,) = (line for line in capsys.readouterr().err.splitlines() if "start anew" in line)
    assert "mixer." in fresh and "agents." not in fresh
    ours, theirs = (jax.tree.leaves(jmarl.load_params(run)) for run in (tmp_path, trained))
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-8)
    assert " init=" in jmarl.plot([tmp_path, trained], tmp_path / "x.png", labels=["a", "a"])


def test_a_warm_start_of_which_nothing_fits_is_refused(trained, tmp_path):
    with pytest.raises(UsageError, match="No layer of init="):
        train(tmp_path / "run", {"hidden_size": 12}, init=trained)
    assert not (tmp_path / "run").exists()


def test_each_seed_keeps_its_own_best():
    best = Best(("win_rate", "return"))
    for step, (wins, returns) in enumerate(
        [([1, 0], [1, 1]), ([0, 0], [9, 2]), ([1, None], [1, None])]
    ):
        best = best.after(np.full((2, 3), step), {"win_rate": wins, "return": returns}, [step] * 2)
    assert best.learner.tolist() == [[2] * 3, [1] * 3]
    assert [record["steps"] for record in best.records] == [2, 1]


def test_the_best_checkpoint_is_reported_on_other_episodes(tmp_path):
    summary = train(tmp_path, {"lr": 1e-12}, eval_episodes=128).summary  # all checkpoints are alike
    chosen_on = [row["eval/return"] for row in RunFolder(tmp_path).read_log()[-2:]]
    assert summary["best_steps"] == [800, 800]
    assert jmarl.evaluate(tmp_path, checkpoint="best") == summary["eval"]
    assert summary["eval"]["return"] != chosen_on


def test_evaluation_takes_other_options_seeds_and_sampled_actions(tmp_path, capsys):
    settings = {"hidden_size": 8, "num_envs": 4}
    jmarl.train("ippo", "mpe/spread", settings=settings, steps=100, out=tmp_path, quiet=True)

    def score(*words):
        assert main(["eval", str(tmp_path), *words]) == 0
        return json.loads(capsys.readouterr().out)["return"][0]

    usual = score()
    assert score("episode_seed=0") == usual != score("episode_seed=1")
    assert score("greedy=false") != usual
    assert score("env.max_steps=5") > usual / 3
    assert main(["eval", str(tmp_path), "env.num_agents=4"]) == 2
    assert "do not fit this task" in capsys.readouterr().err


def test_labels_name_methods_and_never_pool_them(trained, tmp_path, capsys):
    other = train(tmp_path / "other", {"lr": 1e-3}).path
    words = "plot", str(trained), str(other), f"out={tmp_path / 'x.png'}"
    assert main([*words, "labels=[Ours,'A | b']"]) == 0
    table = capsys.readouterr().out
    assert "| Ours |" in table and r"| A \| b |" in table
    assert main([*words, "labels=[same,same]"]) == 0
    assert "same lr=0.001" in capsys.readouterr().out
    assert main([*words, "labels=[one]"]) == 2


def test_optuna_searches_for_the_highest_score(tmp_path):
    search = "hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.n_jobs=1"
    ranges = "algo.lr=tag(log,interval(1e-7,1e-1))", "hydra.sweeper.sampler.seed=0"
    assert main(["train", "-m", *WORDS, "steps=800", *search, *ranges, f"out={tmp_path}"]) == 0
    runs = [json.loads(x.read_text())["eval"]["return"] for x in tmp_path.glob("*/summary.json")]
    found = yaml.safe_load(Path(tmp_path, "optimization_results.yaml").read_text())
    assert len(runs) == 4 and np.ptp(np.mean(runs, 1)) > 0
    assert found["best_value"] == pytest.approx(np.mean(runs, 1).max())


@pytest.mark.slow
def test_language_models_are_lengthened_and_warm_started(tmp_path):
    run = {"evaluations": 0, "eval_episodes": 4, "quiet": True}
    first = jmarl.train("madpo", "text/game", steps=2, out=tmp_path / "first", **run).path
    assert jmarl.resume(first, steps=3, quiet=True).summary["steps"] == 3
    settings = {"lr": 1e-12}
    jmarl.train(
        "madpo", "text/game", settings=settings, steps=1, init=first, out=tmp_path / "b", **run
    )
    earlier, later, started = (
        jax.tree.leaves(jmarl.load_team(path).agents[1].learner.params)
        for path in (first / "steps-2", first, tmp_path / "b")
    )
    assert not same_bits(earlier, later)
    for a, b in zip(later, started, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-8)


@pytest.mark.slow
def test_an_offline_run_starts_an_online_one_and_plays_beside_it(trained, tmp_path):
    (data,) = jmarl.collect(trained, quality="expert", episodes=50, out=tmp_path / "data.h5")
    settings = {"hidden_size": 16, "layers": 1}
    source = jmarl.train(
        "bc", dataset=str(data), settings=settings, steps=50, out=tmp_path / "bc"
    ).path
    online = train(tmp_path / "online", {"lr": 1e-12}, steps=32, init=source).path
    found = jmarl.crossplay([source, online], 2000)
    assert np.shape(found["matrix"]) == (3, 3) and np.ptp(found["matrix"]) < 0.15
    assert jmarl.export(source, tmp_path / "policy")
