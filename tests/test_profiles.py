"""Which profile a run gets, and that it keeps it."""

from pathlib import Path

import pytest
import yaml
from jmarl.baselines import qmix
from support import ONLINE, Tagged, job_for

from jmarl import UsageError, make_env, make_task
from jmarl.cli import overrides
from jmarl.kernels.backend import tracing_for
from jmarl.runs.folder import RunFolder
from jmarl.runs.resolve import make_job


def on_gpu(*arguments, **run):
    with tracing_for("gpu"):
        return job_for(*arguments, **run)


@pytest.mark.parametrize("algo", ONLINE)
@pytest.mark.parametrize("env", ["mpe/spread", "mpe/reference", "smax/2s3z"])
def test_an_accelerator_gets_the_wide_profile_and_a_cpu_may_ask_for_it(algo, env):
    narrow, wide, asked = job_for(algo, env), on_gpu(algo, env), job_for(algo, env, profile="wide")
    assert (narrow.run.profile, wide.run.profile) == ("narrow", "wide")
    assert wide.settings.num_envs >= 4 * narrow.settings.num_envs
    assert wide.iterations < narrow.iterations
    assert vars(wide.settings) == vars(asked.settings) | {"precision": "tf32"}


@pytest.mark.parametrize(
    ("env", "settings", "run"),
    [
        ("mpe/spread", {}, {"profile": "narrow"}),
        ("mpe/spread", {}, {"steps": 100_000}),
        ("mpe/spread", {"default_steps": 100_000}, {}),
        ("mpe/spread", {"replay_steps": 1000}, {}),
        ("smax/27m_vs_30m", {}, {}),
        ("pettingzoo/mpe2.simple_spread_v4", {}, {}),
    ],
)
def test_auto_stays_narrow_where_wide_would_harm(env, settings, run):
    job = on_gpu("qmix", env, settings, **run)
    assert (job.run.profile, job.settings.num_envs) == ("narrow", 32)


def test_the_peers_work_is_the_same_everywhere_at_the_peers_precision():
    for name in (name for name in overrides.experiment_names() if name.startswith("peer_")):
        config = overrides.compose([f"experiment={name}"])[0]
        here = vars(make_job(config).settings)
        with tracing_for("gpu"):
            assert vars(make_job(config).settings) == here | {"precision": "tf32"}
        assert here["precision"] == "float32"


def test_what_the_user_wrote_beats_the_profile(tmp_path):
    assert job_for("qmix", "mpe/spread", {"num_envs": 7}, profile="wide").settings.num_envs == 7
    assert on_gpu("qmix", "mpe/spread").settings.lr != qmix.Settings().lr
    source = Path(qmix.__file__).read_text()
    for index, edit in enumerate(
        ["lr: Positive = 0.125", "lr: Positive = 0.125\n    num_envs: int = 7"]
    ):
        file = tmp_path / f"mine{index}.py"
        file.write_text(source.replace("lr: Positive = 3e-3", edit))
        job = on_gpu(str(file), "mpe/spread")
        assert (job.settings.lr, job.run.profile) == (0.125, ["wide", "narrow"][index])
    assert job.settings.num_envs == 7


def test_a_stored_run_keeps_its_profile_and_precision_on_other_hardware(tmp_path):
    folder, wide, narrow = (
        RunFolder(tmp_path),
        on_gpu("vdn", "mpe/spread"),
        job_for("vdn", "mpe/spread"),
    )
    folder.write_job(wide)
    assert yaml.safe_load(folder.config.read_text())["profile"] == "wide"
    assert folder.read_job().as_config() == wide.as_config()
    folder.write_job(narrow)
    folder.config.write_text(folder.config.read_text().replace("profile: narrow\n", ""))
    with tracing_for("gpu"):
        assert folder.read_job().as_config() == narrow.as_config()


@pytest.mark.parametrize(
    ("algo", "old", "new", "expected"),
    [
        ("qmix", "", "", 2e-3),  # an unchanged copy is tuned as the original is
        ("qmix", "lr: Positive = 3e-3", "lr: Positive = 4e-3", 4e-3),
        ("pqn_vdn", "lr: Positive = 5e-3", "lr: Positive = 0.125", 0.125),
        ("pqn_vdn", '"lr": 2e-3', '"lr": 0.25', 0.25),
    ],
)
@pytest.mark.parametrize("profile", ["narrow", "wide"])
def test_an_edited_default_beats_tuned_values(algo, old, new, expected, profile, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(Path(qmix.__file__).with_stem(algo).read_text().replace(old, new))
    job = job_for(str(file), "smax/3m", profile=profile)
    assert job.settings.lr == expected == job.tuned.get("lr", expected)


def test_tuned_values_follow_the_family_and_no_name():
    def settings(name, env):
        return make_job({"algo": {"name": "qmix"}, "env": {"name": f"custom/{name}"}}, env).settings

    assert settings("CompeteInStagReference", Tagged()) == qmix.Settings(
        precision="float32", normalise=True, gamma=0.9167, td_lambda=0.8
    )
    for name in ("mpe/reference", "smax/3m"):
        assert settings("Mine", make_env(name)) == job_for("qmix", name).settings
    bridged = job_for("qmix", "pettingzoo/mpe2.simple_reference_v3")
    assert bridged.settings == job_for("qmix", "mpe/reference").settings
    as_object = make_job(
        {"algo": {"name": "magrpo"}, "env": {"name": "custom/x"}}, make_task("text/game")
    )
    assert as_object.settings == job_for("magrpo", "text/game").settings


@pytest.mark.parametrize(
    "words",
    [
        "algo=qmix env=mpe/spread algo.priority_alpha=0.1",
        "algo=qmix env=mpe/spread algo.window=3",
        "algo=qmix env=mpe/spread algo.head_layers=1",
        "algo=qmix env=mpe/spread algo.torso=starformer algo.hidden_size=8",
        "algo=matd3 env=mpe/spread algo.target_noise=0.1",
        "algo=magrpo env=text/game algo.lora_alpha=4",
        "algo=magrpo env=text/game algo.gamma=0.5",
        "algo=marlhf env=text/game algo.critic=q",
        "algo=magrpo env=text/coding env.expert_url=http://127.0.0.1:1/v1",
        "algo=ippo env=pettingzoo/mpe2.simple_spread_v4 env.max_steps=100",
    ],
)
def test_a_setting_without_effect_is_refused(words):
    with pytest.raises(UsageError, match=words.split()[-1].partition("=")[0]):
        make_job(overrides.compose(words.split())[0])


def test_a_users_baseline_may_give_any_setting_an_effect(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(Path(qmix.__file__).read_text().replace("cfg.gamma", "1 / cfg.window"))
    assert job_for(str(file), "mpe/spread", {"window": 3}).settings.window == 3


def test_only_online_algorithms_have_a_wide_profile():
    with pytest.raises(UsageError, match="has no profile=wide"):
        job_for("magrpo", "text/game", profile="wide")
