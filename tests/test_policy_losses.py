"""Distributions and the PPO and actor-critic losses, against hand arithmetic and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import batch_of

from jmarl.updates import actor_critic, ppo
from jmarl.updates.policies import Categorical, Deterministic, Gaussian, SquashedGaussian

KEY = jax.random.key(0)


def test_categorical_samples_follow_the_masked_softmax():
    policy, legal = Categorical(3), jnp.array([True, False, True])
    logits = jnp.log(jnp.array([1.0, 50.0, 3.0]))
    actions = policy.sample(logits, legal, policy.noise(KEY, (40_000,)))
    assert_allclose(np.bincount(actions) / 40_000, [0.25, 0, 0.75], atol=0.01)
    assert_allclose(policy.log_prob(logits, legal, jnp.int32(2)), np.log(0.75), rtol=1e-5)
    assert_allclose(policy.entropy(logits, legal), stats.entropy([1, 3]), rtol=1e-5)
    assert_allclose(policy.target_entropy(legal, 0.5), 0.5 * np.log(2), rtol=1e-5)


def test_one_legal_action_keeps_entropy_and_gradients_finite():
    entropy = jax.value_and_grad(Categorical(3).entropy)
    value, grad = entropy(jnp.array([5.0, -3.0, 1.0]), jnp.array([False, True, False]))
    assert value == 0
    assert_allclose(grad, 0)


def test_relaxed_sample_is_one_hot_per_component_with_a_softmax_gradient():
    policy, legal, tie = Categorical(5, (2, 3)), jnp.ones(5, bool), jnp.zeros(5)
    assert_allclose(policy.relaxed(tie, legal, tie), [1, 0, 1, 0, 0])
    grad = jax.grad(lambda logits: policy.relaxed(logits, legal, tie)[0])(tie)
    assert_allclose(grad, [0.25, -0.25, 0, 0, 0], atol=1e-6)


def test_gaussians_match_scipy_and_ignore_padding():
    outputs, legal = jnp.array([0.3, 9.0, 0.2, 9.0]), jnp.array([True, False])
    plain, squashed, noise = Gaussian(2), SquashedGaussian(2), jnp.array([0.7, 1.0])
    normal = stats.norm(0.3, np.exp(plain.moments(outputs)[1][0]))
    raw = plain.sample(outputs, legal, noise)
    assert_allclose(raw, [0.3 + 0.7 * normal.std(), 0], rtol=1e-5)
    assert_allclose(plain.log_prob(outputs, legal, raw), normal.logpdf(raw[0]), rtol=1e-5)
    assert_allclose(plain.entropy(outputs, legal), normal.entropy(), rtol=1e-5)
    density = normal.pdf(raw[0]) / (1 - np.tanh(raw[0]) ** 2)
    assert_allclose(squashed.entropy(outputs, legal, noise), -np.log(density), atol=1e-5)


def test_deterministic_actions_stay_bounded_and_noise_is_clipped():
    policy = Deterministic(3, std=1.0, noise_clip=0.5)
    outputs, legal = jnp.array([100.0, 0.0, 1.0]), jnp.array([True, True, False])
    assert_allclose(policy.sample(outputs, legal, jnp.array([3.0, -3.0, 1.0])), [1, -0.5, 0])


def test_gae_by_hand_across_a_truncation():
    # Step 1 times out; row 2 is its final observation, and step 2 is the reset.
    reward = np.array([1, 2, 0, 4]).reshape(4, 1, 1)
    batch = batch_of(np.zeros((4, 1, 1), int), reward, 2, truncated=np.arange(4)[:, None] == 1)
    values = jnp.array([10.0, 20, 30, 40, 50]).reshape(5, 1, 1)
    advantage, goal = ppo.advantages(values, batch, gamma=0.5, gae_lambda=0.5)
    deltas = 1 + 10 - 10, 2 + 15 - 20, 4 + 25 - 40
    assert_allclose(advantage[[0, 1, 3], 0, 0], [deltas[0] + 0.25 * deltas[1], *deltas[1:]])
    assert_allclose(goal, advantage + values[:-1])


def test_ppo_loss_by_hand_with_a_dead_agent():
    # Uniform policies over two actions; ratios are 2 and 1/2; agent 2 is dead.
    old = np.log([[[0.25, 1.0, 0.001]]])
    batch = batch_of([[[0, 1, 0]]], [[[0]]], 2, log_prob=old, alive=[[[True, True, False]]] * 2)
    advantage, goal = jnp.array([[[5.0, 1.0, 99.0]]]), jnp.array([[[1.0, 2.0, 3.0]]])
    samples = ppo.Samples(batch.without_last_row(), None, advantage, goal)
    weights = {"clip": 0.2, "value_weight": 0.5, "entropy_weight": 0.1}
    loss, _ = ppo.ppo_loss(Categorical(2), jnp.zeros((1, 1, 3, 2)), 0 * goal, samples, **weights)
    surrogate = (1.2 * 1 + 0.8 * -1) / 2  # the advantages standardise to 1 and -1
    assert_allclose(loss, -surrogate + 0.5 * 0.5 * 14 / 3 - 0.1 * np.log(2), rtol=1e-5)


def test_value_scale_is_the_weighted_moments_of_real_steps():
    rng = np.random.default_rng(0)
    early, late = rng.normal(100, 3, (2, 50, 4, 1)), rng.normal(90, 1, (50, 4, 1))
    valid = jnp.arange(50)[:, None] * jnp.ones(4) < 40
    scale = ppo.ValueScale.identity(1).updated(early[0], valid, 0.5).updated(late, valid, 0.5)
    pooled = np.concatenate([early[0, :40], late[:40], late[:40]])
    assert_allclose([scale.mean[0], scale.std[0]], [pooled.mean(), pooled.std()], rtol=1e-4)
    assert_allclose(scale.restore(scale.normalise(late)), late, rtol=1e-5)


@pytest.mark.parametrize(("terminated", "expected"), [(False, 1 + 0.5 * (4 + 2)), (True, 1)])
def test_critic_goal_takes_the_lower_head_and_the_teams_mean_entropy(terminated, expected):
    batch = batch_of([[[0, 0]]], [[[1]]], 2, terminated=[[terminated]])
    heads, bonus = jnp.array([[[[6.0, 4.0]]]]), jnp.array([[[1.0, 3.0]]])
    assert actor_critic.critic_goal(heads, batch, 0.5, bonus=bonus).item() == expected


def test_opponents_keep_their_own_reward_and_entropy():
    batch = batch_of([[[0, 0]]], [[[1, -1]]], 2)
    values, bonus = jnp.array([[[[6.0], [-8.0]]]]), jnp.array([[[1.0, 3.0]]])
    assert_allclose(actor_critic.critic_goal(values, batch, 0.5, bonus=bonus)[0, 0], [4.5, -3.5])


def test_critic_actor_and_temperature_losses_by_hand():
    batch = batch_of([[[0, 0]]], [[[0]]], 2, alive=[[[True, False]]] * 2)
    values, goal = jnp.array([[[[1.0, 5.0]]]]), jnp.array([[[2.0]]])
    assert actor_critic.critic_loss(values, goal, batch.valid, jnp.array([0.5]))[0] == 5
    assert actor_critic.actor_loss(jnp.array([[[3.0, 100.0]]]), batch) == -3
    entropy = jnp.array([[[2.0, 9.0]]])
    grad = jax.grad(actor_critic.temperature_loss)(jnp.zeros(2), entropy, 0.5, batch)
    assert_allclose(grad, [1.5, 0])  # too much entropy, so descent lowers α
