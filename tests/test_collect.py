"""Collected data is what was played, at the quality that was asked for."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import TINY, Tagged, for_torso

import jmarl
from jmarl.cli import main
from jmarl.errors import UsageError
from jmarl.runs.folder import RunFolder

LEARNS = {"hidden_size": 16, "num_envs": 16, "lr": 3e-3}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return jmarl.train("ippo", "toy/target", settings=LEARNS, steps=6400, seeds=2, out=out)


def collected(folder, *run, **options):
    return [jmarl.load_dataset(p) for p in jmarl.collect(*run, out=folder / "a.h5", **options)]


def assert_whole_episodes(dataset):
    """Of `Tagged`, whose observations say where they came from."""
    rows = dataset.rows
    for start, final in zip(dataset.starts, dataset.finals, strict=True):
        tag, steps = int(rows.obs[start, 0, 0]), final - start
        assert steps == min(tag % 6 + 1, 4) and rows.terminated[final - 1] == (tag % 6 < 4)
        assert rows.known[final] or rows.terminated[final - 1]
        known = steps + rows.known[final]
        assert_array_equal(rows.state[start : start + known], [[tag, t] for t in range(known)])
    assert_array_equal(dataset.returns, 3 * dataset.lengths)


def test_random_play_needs_no_run_and_is_uniform_over_legal_actions(tmp_path):
    (dataset,) = collected(tmp_path, env=Tagged(), quality="random", episodes=700)
    assert_whole_episodes(dataset)
    assert len(np.unique(dataset.rows.obs[dataset.starts, 0, 0])) > 690
    assert_allclose(np.bincount(dataset.rows.action[dataset.starts].ravel()), [0, 700, 700], 0.1)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("vdn", {"warmup_steps": 0, "replay_steps": 300, "reward_scale": 10.0}),
        ("mappo", {"torso": "starformer", "layers": 1, "minibatches": 1}),
    ],
)
@pytest.mark.slow(every=2)
def test_replay_holds_every_episode_of_the_runs_training(algo, settings, tmp_path):
    env, settings = Tagged(), for_torso(TINY | {"rollout_steps": 3} | settings)
    run = jmarl.train(algo, env, settings=settings, steps=240, log_points=1, out=tmp_path / "run")
    (dataset,) = collected(tmp_path, run.path, env=env, quality="expert_replay")
    assert_whole_episodes(dataset)
    (row,) = RunFolder(run.path).read_log()
    assert dataset.returns.mean() == pytest.approx(row["return"])
    assert row["steps"] - 4 * 4 < dataset.lengths.sum() <= row["steps"]


def test_expert_data_scores_as_the_run_and_says_where_it_is_from(run, tmp_path):
    (dataset,) = collected(tmp_path, run.path, quality="expert", episodes=300, seed=1)
    assert dataset.returns.mean() == pytest.approx(run.summary["eval"]["return"][1], abs=0.03)
    info = dataset.info
    assert (info.env, info.env_version, info.quality) == ("toy/target", "1", "expert")
    assert (info.source["algo"], info.source["seed"], len(dataset.returns)) == ("ippo", 1, 300)


def test_full_is_play_at_the_threshold_and_the_training_up_to_it(run, tmp_path):
    play, replay = collected(tmp_path, run.path, quality="full", threshold=1.3, episodes=500)
    assert 1.2 < play.returns.mean() < 1.7 and replay.returns.mean() < 1.2
    assert replay.lengths.sum() == replay.info.source["stopped_at_step"] < 6400


def test_full_stops_halfway_by_default(run, tmp_path):
    play, replay = collected(tmp_path, run.path, quality="full", episodes=300)
    assert play.returns.mean() < run.summary["eval"]["return"][0] - 0.2
    assert replay.lengths.sum() < 6400


def test_an_episode_that_outlasts_its_spec_is_not_cut(tmp_path):
    env = Tagged()
    env.spec = dataclasses.replace(env.spec, max_steps=3)
    with pytest.raises(UsageError, match="max_steps is 3"):
        collected(tmp_path, env=env, quality="random", episodes=20)
    with pytest.raises(UsageError, match="max_steps is 3"):
        jmarl.train("ippo", env, settings=TINY, steps=1, evaluations=0, out=tmp_path / "run")


def test_a_mixture_has_equal_shares_and_medium_lies_halfway(run, tmp_path):
    (dataset,) = collected(tmp_path, run.path, quality="random-medium-expert", episodes=900)
    random, medium, expert = dataset.returns.reshape(3, -1).mean(1)
    assert medium == pytest.approx((random + expert) / 2, abs=0.25) and expert > random + 1


def test_a_threshold_out_of_reach_writes_nothing(run, tmp_path):
    with pytest.raises(UsageError, match=r"never reached 3\.0; its best was 2"):
        collected(tmp_path, run.path, quality="medium_replay", threshold=3.0)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("RUN quality=exprt", "Did you mean 'expert'"),
        ("RUN quality=expert threshold=1", "threshold applies to medium"),
        ("RUN quality=expert seed=7", "seeds 0 to 1"),
        ("RUN quality=medium metric=win_rate", "has no wins"),
        ("RUN quality=expert episodes=0", "episodes"),
        ("RUN quality=expert env=mpe/spread", "leave out `env`"),
        ("env=mpe/spread quality=expert", "needs a run"),
        ("RUN", "needs `quality`"),
    ],
)
def test_mistakes_exit_2(run, words, message, tmp_path, capsys):
    words = [str(run.path) if word == "RUN" else word for word in words.split()]
    assert main(["collect", *words, f"out={tmp_path}/a.h5"]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())
