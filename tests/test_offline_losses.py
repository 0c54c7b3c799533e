"""The offline losses against hand arithmetic."""

from math import e, log

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import batch_of

from jmarl.updates.offline import (
    batch_weights,
    bc_loss,
    cql_penalty,
    icq_actor_loss,
    icq_goal,
    td3_bc_loss,
)
from jmarl.updates.policies import Categorical, Deterministic
from jmarl.updates.q_learning import additive

KEY = jax.random.key(0)
# One real step of two agents, whose last action is illegal; then one of padding.
Q = jnp.array([[[[1.0, 2, 50], [0, 3, 50]]], [[[9.0, -9, 9], [9, -9, 9]]]])
LEGAL = np.broadcast_to([True, True, False], (3, 1, 2, 3))
BATCH = batch_of([[[0, 1]], [[1, 1]]], np.zeros((2, 1, 1)), 3, legal=LEGAL, valid=[[True], [False]])
SURPRISES = log(e + e**2) - 1, log(1 + e**3) - 3


def test_bc_is_the_mean_surprise_of_living_agents_real_steps():
    assert_allclose(bc_loss(Categorical(3), Q, BATCH), np.mean(SURPRISES), rtol=1e-5)
    one_dead = BATCH._replace(alive=BATCH.alive.at[..., 1].set(False))
    assert_allclose(bc_loss(Categorical(3), Q, one_dead), SURPRISES[0], rtol=1e-5)


def test_continuous_bc_ignores_padded_dimensions():
    legal = np.broadcast_to([[True, True], [True, False]], (2, 1, 2, 2))
    batch = batch_of([[[[0.5, 0.0], [0.2, 0.9]]]], [[[0]]], 2, legal=legal)
    outputs = jnp.arctanh(jnp.array([[[[0.1, 0.2], [0.5, 0.0]]]]))
    assert_allclose(bc_loss(Deterministic(2), outputs, batch), (0.2 / 2 + 0.09) / 2, rtol=1e-5)


def test_the_individual_penalty_is_summed_over_agents():
    assert_allclose(cql_penalty("individual", Q, BATCH, additive, KEY), sum(SURPRISES), rtol=1e-5)


def test_the_simplified_penalty_is_the_greedy_actions_mixed_lead():
    def mix(utilities, state):
        return (utilities * jnp.array([3.0, 1.0])).sum(-1, keepdims=True)

    def penalty(q):
        return cql_penalty("global_simplified", q, BATCH, mix, KEY)

    assert_allclose(penalty(Q), (3 * 2 + 3) - (3 * 1 + 3))
    assert_allclose(jax.grad(penalty)(Q)[0, 0], [[-3, 3, 0], [0, 0, 0]])


def test_the_raw_penalty_samples_legal_joint_actions_uniformly():
    samples = 20_000
    mean = (e + e**2) / 2 * (1 + e**3) / 2
    penalty = cql_penalty("global_raw", Q, BATCH, additive, KEY, samples)
    assert_allclose(penalty, log(samples * mean) - 4, atol=0.03)


def test_td3_bc_scales_the_value_by_a_constant():
    value, imitation = jnp.array([[[2.0, -6]], [[99, 99]]]), jnp.array([[[1.0, 2]], [[99, 99]]])
    assert_allclose(td3_bc_loss(value, imitation, BATCH, 2.5), 1.5 - 2.5 * -2 / 4)
    gradient = jax.grad(td3_bc_loss)(value, imitation, BATCH, 2.5)
    assert_allclose(gradient[:, 0], [[-2.5 / 4 / 2] * 2, [0, 0]])


def test_batch_weights_run_across_the_batch_without_padding():
    scores = jnp.array([[0.0, log(3), 100], [5, 5, 5]])
    weights = batch_weights(scores, jnp.array([[True, True, False], [False] * 3]))
    assert_allclose(weights, [[0.5, 1.5, 0], [0, 0, 0]], rtol=1e-5)


@pytest.mark.parametrize(("ending", "last"), [("terminated", 2), ("truncated", 2 + 0.5 * 7)])
def test_icq_backs_up_the_datas_own_next_action(ending, last):
    batch = batch_of([[[0, 0]], [[1, 0]]], [[[1]], [[2]]], 2, **{ending: [[False], [True]]})
    q = jnp.array([[[[0.0, 0], [0, 0]]], [[[100, 4], [8, 100]]], [[[2, 6], [6, 10]]]])
    shares = jnp.broadcast_to(jnp.array([0.25, 0.75]), (3, 1, 2))
    goal = icq_goal(q, 0 * q, shares, batch, gamma=0.5, td_lambda=0.2, temperature=1.0)
    played = 0.25 * 4 + 0.75 * 8  # and at the end the policy expects 0.25 × 4 + 0.75 × 8 too
    assert_allclose(goal[:, 0], [1 + 0.5 * (0.8 * played + 0.2 * last), last], rtol=1e-5)


def test_icq_weighs_better_next_values_higher():
    batch = batch_of([[[0], [0]]], [[[0], [0]]], 1, truncated=[[True, True]])
    q = jnp.array([[[[0.0]], [[0]]], [[[1]], [[1 + 2 * log(3)]]]])
    goal = icq_goal(q, q, jnp.ones((2, 2, 1)), batch, gamma=1.0, td_lambda=0.0, temperature=2.0)
    assert_allclose(goal[0], [0.5, 1.5 * (1 + 2 * log(3))], rtol=1e-5)


def test_icq_imitates_by_advantage_over_the_legal_actions():
    batch = batch_of(
        [[[0], [1]]], [[[0], [0]]], 3, legal=np.tile([True, True, False], (2, 2, 1, 1))
    )
    logits = jnp.array([[[[0.0, 0, 9]], [[log(3), 0, 9]]]])
    q = jnp.array([[[[1.0, 1, 50]], [[0, 4, 50]]]])  # advantages: 0, and 4 − 1
    loss = icq_actor_loss(Categorical(3), logits, q, jnp.full((1, 2, 1), 0.5), batch, 3 / log(3))
    assert_allclose(loss, 0.5 * (0.5 * log(2) + 1.5 * log(4)) / 2, rtol=1e-5)
