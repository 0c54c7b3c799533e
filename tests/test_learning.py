"""Every algorithm finds the known best policy, and the known values, of toy games."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import batch_of, job_for

from jmarl.loops.evaluation import evaluate
from jmarl.loops.trainer import acting_params
from jmarl.networks.critics import CentralCritic
from jmarl.networks.mixers import MonotonicMixer
from jmarl.updates.policies import Deterministic

KEY = jax.random.key(0)
SMALL = {"hidden_size": 32, "layers": 1, "num_envs": 32, "lr": 5e-3, "precision": "float32"}
REPLAY = {"replay_steps": 5000, "warmup_steps": 500, "batch_size": 32, "updates": 4}
CRITIC = REPLAY | {"critic_size": 32}


def learned(algo, env, iterations, settings, **env_options):
    """The job, its final learner, and that learner's greedy return."""
    job = job_for(algo, env, SMALL | settings, env_options)
    trainer = job.trainer

    @jax.jit
    def train():
        learner = trainer.run(trainer.init(KEY), KEY, 0, iterations, iterations)[0].learner
        return learner, evaluate(trainer.env, trainer.actor, acting_params(learner), KEY, 512)

    learner, sums = train()
    return job, learner, sums["returns"][0] / 512


def two_step_utilities(job, learner):
    """[state, agent, action]"""
    obs = jnp.repeat(jnp.eye(3)[None, :, None], 2, axis=2)
    network, first = job.trainer.actor.network, jnp.ones((1, 3), bool)
    return network.apply(acting_params(learner), None, obs, first)[1][0]


# As in the QMIX paper: full exploration, one-step targets and γ = 0.99.
PAPER = REPLAY | {"epsilon_start": 1.0, "epsilon_end": 1.0, "td_lambda": 0.0, "gamma": 0.99}


@pytest.mark.parametrize("skip", [False, True])
def test_qmix_reaches_8_on_the_two_step_game_with_the_true_values(skip):
    job, learner, score = learned("qmix", "toy/two_step", 500, PAPER | {"mixer_skip": skip})
    assert score == 8
    q, s = two_step_utilities(job, learner), job.settings
    joint = jnp.stack(jnp.broadcast_arrays(q[:, 0, :, None], q[:, 1, None, :]), -1)
    state = jnp.broadcast_to(jnp.tile(jnp.eye(3), 2)[:, None, None], (3, 2, 2, 6))
    mixer = MonotonicMixer(s.mixer_size, s.hyper_size, skip=skip)
    team = mixer.apply(learner.params["mixer"], joint, state)
    expected = [[[6.93, 6.93], [7.92, 7.92]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]]
    assert_allclose(team[..., 0], expected, atol=0.1)


def test_vdn_settles_for_7_with_the_best_additive_values():
    job, learner, score = learned("vdn", "toy/two_step", 500, PAPER)
    assert score == 7
    q = two_step_utilities(job, learner)[2]
    assert_allclose(q[0, :, None] + q[1], [[-1.5, 2.5], [2.5, 6.5]], atol=0.3)


def test_iql_values_each_action_against_a_random_partner():
    job, learner, _ = learned("iql", "toy/two_step", 500, PAPER)
    assert_allclose(
        two_step_utilities(job, learner)[1:], [[[7, 7]] * 2, [[0.5, 4.5]] * 2], atol=0.3
    )


@pytest.mark.parametrize(
    ("torso", "low", "high"), [("gru", 0.98, 1), ("mingru", 0.98, 1), ("mlp", 0.4, 0.6)]
)
@pytest.mark.slow(every=2)
def test_only_memory_solves_the_memory_task(torso, low, high):
    assert low <= learned("vdn", "toy/memory", 300, REPLAY | {"torso": torso})[2] <= high


@pytest.mark.parametrize(
    ("algo", "actions", "settings"),
    [
        ("pqn_vdn", "multi_discrete", {}),
        ("ippo", "continuous", {}),
        ("mappo", "discrete", {}),
        ("maddpg", "multi_discrete", CRITIC),
        ("masac", "discrete", CRITIC),
        ("masac", "continuous", CRITIC),
    ],
)
def test_the_best_policy_is_found(algo, actions, settings):
    assert learned(algo, "toy/target", 400, settings, actions=actions)[2] > 1.95


def test_matd3_finds_the_best_policy_and_its_values():
    settings = CRITIC | {"gamma": 0.5, "target_noise": 0.0}
    job, learner, score = learned("matd3", "toy/target", 800, settings, actions="continuous")
    assert score > 1.95
    target = np.random.default_rng(0).uniform(-0.4, 0.4, (3, 50, 2, 2))
    clock = np.broadcast_to(np.eye(3, 2)[:, None, None], target.shape)
    batch = batch_of(target[:2], np.zeros((2, 50, 1)), 2, obs=np.concatenate([target, clock], -1))
    critic = CentralCritic(job.settings, job.env.spec, Deterministic(2).encode, heads=2)
    values = critic.replayed(learner["critic"].params, batch)
    assert_allclose(values.mean((1, 2, 3)), [1.5, 1], atol=0.1)
