"""Names and options."""

import subprocess
import sys

import pytest

from jmarl.envs import env_names, env_options, make_env
from jmarl.envs.registry import is_env_name
from jmarl.errors import UsageError


def test_names_cover_every_family():
    expected = {"mpe/spread", "smax/2s3z", "toy/memory", "jaxmarl/<registered name>"}
    assert expected <= set(env_names())


def test_native_environments_are_made_without_a_device_or_heavy_imports():
    script = """
import sys, jax
jax.config.update("jax_platforms", "missing")  # so any computation raises
from jmarl.envs import env_names, make_env
for name in env_names()[:-3]:
    make_env(name)
assert not {"jaxmarl", "matplotlib"} & set(sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b""


def test_options_are_completed_with_defaults_that_rebuild_the_environment():
    options = env_options("mpe/spread", num_agents=5, local_ratio=1)
    assert options == {
        "num_agents": 5,
        "num_landmarks": None,
        "local_ratio": 1,
        "max_steps": 25,
        "actions": "discrete",
    }
    assert make_env("mpe/spread", **options).spec.obs_size == 4 + 2 * 5 + 4 * 4
    assert make_env("smax/3m", **env_options("smax/3m")).spec == make_env("smax/3m").spec
    assert env_options("jaxmarl/hanabi", num_agents=3) == {"num_agents": 3}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("spread", {}, "Did you mean 'mpe/spread'"),
        ("smax/2s3", {}, "Did you mean 'smax/2s3z'"),
        ("mpe/spread", {"num_agent": 2}, "Did you mean 'num_agents'"),
        ("smax/3m", {"map_name": "8m"}, "Unknown smax/3m option 'map_name'"),
        ("toy/two_step", {"name": 3}, "Unknown toy/two_step option 'name'"),
        ("mpe/spread", {"num_agents": 2.5}, "num_agents must be a whole number, not 2.5"),
        ("mpe/spread", {"num_agents": True}, "num_agents must be a whole number, not True"),
        ("mpe/spread", {"num_landmarks": "a"}, "must be a whole number or null"),
        ("mpe/spread", {"local_ratio": "half"}, "local_ratio must be a number"),
        ("mpe/spread", {"actions": "multi_discrete"}, "'discrete' or 'continuous'"),
        ("mpe/spread", {"num_agents": 0}, "num_agents must be at least 1"),
        ("mpe/spread", {"num_landmarks": 0}, "num_landmarks must be at least 1"),
        ("mpe/spread", {"local_ratio": float("nan")}, "local_ratio must be between 0 and 1"),
        ("mpe/reference", {"local_ratio": 2}, "local_ratio must be between 0 and 1"),
        ("mpe/speaker_listener", {"max_steps": 0}, "max_steps must be at least 1"),
        ("mpe/tag", {"num_obstacles": -1}, "num_obstacles must be at least 0"),
        ("mpe/spread", {"num_agents": 10**9}, "num_agents is at most 1,000"),
        ("smax/3m", {"max_steps": 2**31}, "max_steps is at most 1,000,000"),
        ("toy/memory", {"max_steps": 1}, "max_steps must be at least 2"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(UsageError, match=message):
        make_env(name, **options)


def test_a_name_from_a_dataset_cannot_point_at_a_file():
    assert is_env_name("jaxmarl/hanabi") and not is_env_name("jaxmarl/../mine.py")
