"""Whole runs from Python: the folder, seeds, divergence, checkpoints and pictures."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml
from jmarl.baselines import vdn
from PIL import Image
from support import TINY, Tagged, same_bits

import jmarl
from jmarl.errors import UsageError
from jmarl.online.program import OnlineProgram
from jmarl.runs import checkpoints
from jmarl.runs.folder import RunFolder
from jmarl.runs.scores import episode_figures

SETTINGS = TINY | {"warmup_steps": 0, "replay_steps": 1000, "batch_size": 4, "updates": 2}
RUN = {"settings": SETTINGS, "steps": 1000, "eval_episodes": 40, "quiet": True}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return jmarl.train("vdn", "mpe/spread", seed=100, seeds=4, out=out, **RUN)


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run.path, tmp_path / "copy")


def test_the_folder_holds_what_the_design_promises(run):
    summary = json.loads((run.path / "summary.json").read_text())
    assert summary == run.summary
    assert (summary["seeds"], summary["steps"]) == ([100, 101, 102, 103], 1000)
    assert summary["updates_per_env_step"] == 2 / 100
    assert len(set(summary["eval"]["return"])) == 4 and "win_rate" not in summary["eval"]
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    assert config["algo"]["lr"] == vdn.Settings().lr and config["env"]["max_steps"] == 25
    assert (config["format"], config["versions"]["jax"]) == (2, jax.__version__)
    rows = [row for row in RunFolder(run.path).read_log() if row["seed"] == 101]
    assert [row["steps"] for row in rows] == list(range(100, 1001, 100))
    assert all(row["return"] < 0 < row["loss"] and row["eval/return"] < 0 for row in rows)
    assert Image.open(run.path / "curve.png").width > 300


def test_evaluating_again_gives_the_summarys_scores(run):
    assert jmarl.evaluate(run.path) == run.summary["eval"] != jmarl.evaluate(run.path, episodes=41)


def test_a_seed_learns_the_same_alone_as_among_others(run, tmp_path):
    alone = jmarl.load_params(jmarl.train("vdn", "mpe/spread", seed=103, out=tmp_path, **RUN).path)
    among = jmarl.load_params(run.path)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a[0], b[3], atol=1e-3), alone, among)


def test_a_diverged_seed_is_named_frozen_and_harms_no_other(run, tmp_path, monkeypatch, capfd):
    chunk, good = OnlineProgram.chunk, {}

    def poisoning(self, state, healthy, start, stop):
        if start == 5:
            good["params"] = jax.tree.map(np.array, state.learner.params["agents"])
            reward = np.array(state.buffer.storage.reward)
            reward[1] = np.nan
            storage = state.buffer.storage._replace(reward=self.place(reward))
            state = state._replace(buffer=state.buffer._replace(storage=storage))
        return chunk(self, state, healthy, start, stop)

    monkeypatch.setattr(OnlineProgram, "chunk", poisoning)
    monkeypatch.setattr("jmarl.runs.training.logger.warning", print)
    result = jmarl.train("vdn", "mpe/spread", seed=100, seeds=4, out=tmp_path, **RUN)
    assert "seed 101" in capfd.readouterr().out and result.summary["diverged"] == {"101": 500}
    clean = run.summary["eval"]["return"]
    assert result.summary["eval"]["return"] == [clean[0], None, *clean[2:]]
    assert jmarl.evaluate(tmp_path) == result.summary["eval"]
    saved, good = jax.tree.map(lambda x: x[1], (jmarl.load_params(tmp_path), good["params"]))
    assert same_bits(saved, good)


def test_a_run_killed_after_its_last_checkpoint_is_completed(run, copy):
    (copy / "summary.json").unlink()
    assert jmarl.resume(copy, quiet=True).summary["eval"] == run.summary["eval"]


def test_a_run_killed_before_any_checkpoint_starts_again(run, copy):
    (copy / "summary.json").unlink()
    shutil.rmtree(copy / "checkpoints")
    with pytest.raises(UsageError, match="no checkpoint yet"):
        jmarl.evaluate(copy)
    assert jmarl.resume(copy, quiet=True).summary["eval"] == run.summary["eval"]
    assert len(RunFolder(copy).read_log()) == 40


def test_two_processes_cannot_train_in_one_folder(copy):
    (copy / "summary.json").unlink()
    with RunFolder(copy).locked(), pytest.raises(UsageError, match="Another process"):
        jmarl.resume(copy)


def test_a_config_saved_by_a_windows_editor_reads_the_same(run, copy):
    text = (copy / "config.yaml").read_text()
    (copy / "config.yaml").write_text("\n" + text + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert RunFolder(copy).read_job().as_config() == RunFolder(run.path).read_job().as_config()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format: 2", "format: 3", "Upgrade jmarl"),
        ("format: 2", "format: [", "not valid YAML"),
        ("versions:", "version:", "not a jmarl run"),
        ("hidden_size: 8", "hidden_size: 9", "checkpoint|does not match"),
    ],
)
def test_a_damaged_config_names_the_cause(copy, old, new, message):
    config = copy / "config.yaml"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        jmarl.load_params(copy)


def test_a_damaged_checkpoint_names_itself(copy):
    for _ in ("the last", "its spare"):
        shutil.rmtree(checkpoints.latest(copy / "checkpoints") / "learner")
    with pytest.raises(UsageError, match=r"checkpoints/\d+ is damaged"):
        jmarl.load_params(copy)


def test_another_environment_version_is_refused(copy):
    config = yaml.safe_load((copy / "config.yaml").read_text())
    config["versions"]["env"] = "0"
    (copy / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(UsageError, match="trained on version 0"):
        RunFolder(copy).read_job()


def test_own_environment_and_edited_baseline_keep_evaluation(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(
        Path(vdn.__file__).read_text().replace("return td_loss(", "return 0 * td_loss(")
    )
    result = jmarl.train(file, Tagged(), out=tmp_path / "run", **RUN)
    assert {row["loss"] for row in RunFolder(result.path).read_log()} == {0}
    assert 0 < result.summary["eval"]["win_rate"][0] < 1
    file.unlink()  # the run has its own copy
    assert jmarl.evaluate(result.path, env=Tagged()) == result.summary["eval"]
    with pytest.raises(UsageError, match="pass it again"):
        jmarl.evaluate(result.path)


def test_a_window_without_episodes_has_no_score_and_teams_are_reported_apart():
    spec = jmarl.make_env("mpe/tag").spec
    sums = {"episodes": [2, 0], "returns": [[10, 10, 10, -14], [0, 0, 0, 0]]}
    figures = episode_figures(spec, sums)
    assert figures == {
        "return": [8, None],
        "return/adversaries": [15, None],
        "return/agents": [-7, None],
    }


def test_render_draws_the_chosen_seed(copy):
    first, other = jmarl.render(copy), jmarl.render(copy, seed=102, out=copy / "new" / "a.gif")
    assert first.name == "seed-100.gif" and Image.open(first).n_frames == 26
    assert first.read_bytes() != other.read_bytes()
    with pytest.raises(UsageError, match="seeds 100 to 103"):
        jmarl.render(copy, seed=0)
    with pytest.raises(UsageError, match="exists already"):
        jmarl.render(copy, out=other)


def test_smax_with_more_allies_than_enemies_trains_reports_wins_and_renders(tmp_path):
    result = jmarl.train("vdn", "smax/3m", env_options={"num_enemies": 2}, out=tmp_path, **RUN)
    assert 0 <= result.summary["eval"]["win_rate"][0] <= 1
    assert Image.open(jmarl.render(tmp_path)).n_frames > 5
