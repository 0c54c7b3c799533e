"""Checking and parsing of settings and overrides."""

import random
import string

import jax
import pytest
from jmarl.baselines import qmix
from support import ONLINE, job_for, write_blank_data

from jmarl.cli import overrides
from jmarl.errors import UsageError
from jmarl.runs.resolve import make_job
from jmarl.settings import QSettings, from_values


def test_numbers_are_leaves_and_sizes_are_static():
    structure = jax.tree.structure(qmix.Settings())
    assert jax.tree.structure(qmix.Settings(lr=0.5, target_period=7)) == structure
    for size in ({"hidden_size": 7}, {"updates": 9}):  # a loop's length is one too
        assert jax.tree.structure(qmix.Settings(**size)) != structure


def test_values_are_converted_where_nothing_is_lost():
    s = from_values(qmix.Settings, {"replay_steps": 1e5, "lr": 1, "torso": "GRU"})
    assert (repr(s.replay_steps), repr(s.lr), s.torso) == ("100000", "1.0", "gru")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("lr", 0),
        ("lr", float("nan")),
        ("lr", float("inf")),
        ("lr", "fast"),
        ("lr", True),
        ("lr", None),
        ("gamma", 1.01),
        ("num_envs", 2.5),
        ("num_envs", 2**40),
        ("rollout_steps", 0),
        ("double_q", "no"),
        ("torso", "lstm"),
    ],
)
def test_bad_values_are_refused_by_name(name, value):
    with pytest.raises(UsageError, match=name):
        from_values(qmix.Settings, {name: value})


def test_presets_lie_between_defaults_and_overrides():
    tuned = QSettings.presets["smax"]["gamma"]  # which QMIX inherits
    assert job_for("qmix", "smax/3m").settings.gamma == tuned != qmix.Settings().gamma
    assert job_for("qmix", "smax/3m", {"gamma": 0.5}).settings.gamma == 0.5


@pytest.mark.parametrize("algo", ONLINE)
@pytest.mark.parametrize("env", ["mpe/reference", "mpe/speaker_listener", "smax/3m"])
def test_a_resolved_configuration_rebuilds_the_same_job(algo, env):
    job = job_for(algo, env)
    assert make_job(job.as_config()).as_config() == job.as_config()


@pytest.mark.parametrize("name", overrides.experiment_names())
def test_experiments_are_complete_and_take_overrides(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = ["env=smax/3m"] * name.startswith("paper_")
    (config,) = overrides.compose(["algo.lr=0.125", f"experiment={name}", "steps=1e5", *task])
    write_blank_data(config)
    job = make_job(config)
    assert (job.settings.lr, job.steps) == (0.125, 100_000)


@pytest.mark.parametrize(
    ("name", "steps_per_iteration", "steps_per_update"),
    [
        ("peer_vdn_spread", 8 * 26, 32 * 26),
        ("peer_qmix_spread", 8 * 26, 32 * 26),
        ("peer_qmix_2s3z", 16 * 128, 32 * 128),
    ],
)
def test_peer_experiments_keep_the_peers_sizes(name, steps_per_iteration, steps_per_update):
    s = make_job(overrides.compose([f"experiment={name}"])[0]).settings
    assert s.num_envs * s.rollout_steps == steps_per_iteration
    assert s.batch_size * s.sequence_length == steps_per_update


def test_any_path_survives_as_text():
    rng = random.Random(0)
    alphabet = [*string.punctuation, *"ab é1", "${", "${oc.env:HOME}"]
    paths = ["".join(rng.choices(alphabet, k=rng.randint(1, 6))) for _ in range(60)]
    for path in [*paths, "007", "null", "???", "a,b", "runs\\", "a\\${b}"]:
        assert overrides.compose([f"out={path}"]) == [{"out": path}]


def test_multirun_is_the_product_of_its_sweeps():
    configs = overrides.compose(["algo=iql,vdn", "seed=range(3)", "out=a,b"], multirun=True)
    found = [(config["algo"]["name"], config["seed"], config["out"]) for config in configs]
    assert found == [(algo, seed, "a,b") for algo in ("iql", "vdn") for seed in range(3)]
