"""Which profile a run gets, and that it keeps it."""

from pathlib import Path

import pytest
import yaml
from jmarl.baselines import qmix
from support import ONLINE, job_for

from jmarl import UsageError, overrides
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


def test_only_online_algorithms_have_a_wide_profile():
    with pytest.raises(UsageError, match="for online algorithms"):
        job_for("magrpo", "text/game", profile="wide")
