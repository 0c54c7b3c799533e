"""What a task gets that no default was tuned for: a fitting discount, and normalised numbers."""

import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest
import yaml
from support import ONLINE, TINY, Tagged, job_for

import jmarl
from jmarl.envs.toy import Target
from jmarl.kernels.convolution import convolve
from jmarl.networks.agents import AgentNetwork
from jmarl.runs.api import env_config
from jmarl.runs.folder import RunFolder
from jmarl.runs.resolve import make_job
from jmarl.updates.moments import LIMIT, Moments

KEY = jax.random.key(0)


class Rescaled(Target):
    def __init__(self, unit=1.0, offset=0.0, pay=1.0, max_steps=2):
        super().__init__(max_steps=max_steps)
        self.unit, self.offset, self.pay = unit, offset, pay
        self.spec = dataclasses.replace(self.spec, family=None)

    def advance(self, key, state, action):
        state, outcome = super().advance(key, state, action)
        return state, outcome._replace(reward=self.pay * outcome.reward)

    def observe(self, state):
        seen = super().observe(state)
        return seen._replace(obs=self.offset + self.unit * seen.obs)


def settings_on(env, algo="vdn", **given):
    return make_job({"algo": {"name": algo, **given}, "env": env_config(env, None)}, env).settings


@pytest.mark.parametrize("seed", range(3))
def test_moments_of_pieces_are_those_of_the_whole(seed):
    random = np.random.default_rng(seed)
    x = (random.normal(size=(60, 3)) * [1e-3, 1, 1e3] + [5, 0, -1e4]).astype(np.float32)
    moments = Moments.empty(3)
    for piece in np.split(x, [20, 40]):
        moments = moments.updated(piece)
    x = x.astype(float)
    for found, wanted in zip(moments, (60, x.mean(0), x.var(0), x.min(0), x.max(0)), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=2e-3)


def test_a_rare_flag_and_a_constant_stay_small():
    x = np.zeros((1000, 2), np.float32)
    x[0, 0], x[:, 1] = 1, 1000.3
    flag, constant = np.abs(Moments.empty(2).updated(x).normalise(x)).max(0)
    assert flag == pytest.approx(4, abs=0.01) and constant < 0.1
    assert np.abs(Moments.empty(2).normalise(x)).max() == LIMIT


def test_the_discount_follows_the_episode_unless_it_is_tuned_or_given():
    assert settings_on(Rescaled(max_steps=60)).gamma ** 60 == pytest.approx(0.71, abs=0.01)
    assert settings_on(Rescaled(max_steps=5000)).gamma == 0.997
    assert settings_on(Rescaled(), gamma=0.5).gamma == 0.5
    tuned = job_for("vdn", "mpe/spread").settings
    assert (tuned.gamma, tuned.normalise) == (0.85, False)


@pytest.mark.slow(every=4)
@pytest.mark.parametrize("algo", ONLINE[::-1])
def test_units_do_not_matter(algo, tmp_path, optimised):
    env = Rescaled(unit=1e3, offset=-4e3, pay=1e-4)
    run = jmarl.train(algo, env, steps=30_000, evaluations=0, out=tmp_path, quiet=True)
    assert run.summary["eval"]["return"] == [pytest.approx(2e-4, rel=1e-3)]
    state, seen = env.reset(KEY)  # and the statistics go with the policy
    action = jmarl.load_policy(tmp_path, env=env).act(seen.obs, seen.legal)
    assert action.tolist() == state.target[:, 0].tolist()


def test_ppos_ratio_is_one_though_the_statistics_move(tmp_path):
    settings = TINY | {"epochs": 1, "minibatches": 1}
    run = {"steps": 200, "evaluations": 0, "eval_episodes": 0, "quiet": True}
    jmarl.train("mappo", Tagged(), settings=settings, out=tmp_path, **run)
    assert max(abs(row["kl"]) for row in RunFolder(tmp_path).read_log()) < 1e-6
    assert jmarl.load_params(tmp_path, env=Tagged())["obs_moments"].high.max() > 1e5


def test_a_stored_run_takes_no_setting_that_is_newer_than_it(tmp_path):
    env, folder = Rescaled(), RunFolder(tmp_path)
    folder.write_job(make_job({"algo": {"name": "maddpg"}, "env": env_config(env, None)}, env))
    config = yaml.safe_load(folder.config.read_text())
    assert all(map(config["algo"].pop, ("normalise", "critic_utilities", "shaping_decay")))
    folder.write_config(config)
    cfg = folder.read_job(env).settings
    assert not (cfg.normalise or cfg.critic_utilities or cfg.shaping_decay)


def test_a_large_picture_is_scaled_and_strided():
    spec = dataclasses.replace(Rescaled().spec, obs_size=84 * 84 * 3, grid_shape=(84, 84, 3))
    cls = type(job_for("vdn", "toy/target").settings)
    params = jax.eval_shape(AgentNetwork(cls(**cls.for_any_task(9, 84)), spec).init, KEY)
    assert params["encoder"]["Dense_0"]["kernel"].shape[0] == 6 * 6 * 16 + 2
    pictures = np.float32([[255, 2, 51, 0], [0, 1, 0, 0]])  # two cells of two channels
    scaled = Moments.empty(4).updated(pictures).scale_grid(pictures, 2)
    np.testing.assert_allclose(scaled, [[1, 1, 0.2, 0], [0, 0.5, 0, 0]], rtol=1e-6)


@pytest.mark.parametrize(("window", "stride"), [(1, 1), (3, 1), (4, 2)])
def test_the_cpus_convolution_is_xlas(window, stride):
    x = jax.random.normal(KEY, (2, 7, 6, 3))
    plain, ours = (
        nn.Conv(5, (window, window), stride, conv_general_dilated=f) for f in (None, convolve)
    )
    params = plain.init(KEY, x)
    np.testing.assert_allclose(ours.apply(params, x), plain.apply(params, x), atol=1e-5)
