"""Returns, masks and the Q-learning loss, against hand arithmetic and plain loops."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from support import batch_of

from jmarl.updates import choices
from jmarl.updates.learner import Learner, gradient_step, move_target
from jmarl.updates.q_learning import additive, td_errors, td_loss
from jmarl.updates.returns import lambda_returns

# One transition of two agents with three actions: rows are now and next.
Q = jnp.array([[[[1.0, 2, 0], [3, 4, 0]]], [[[9, 5, 6], [0, 1, 2]]]])
Q_TARGET = jnp.array([[[[0.0, 0, 0], [0, 0, 0]]], [[[50, 30, 10], [7, 8, 4]]]])
LEGAL = jnp.ones((2, 1, 2, 3), bool).at[1, 0, 0, 0].set(False)
STEP = batch_of([[[1, 0]]], [[[1]]], 3, legal=LEGAL)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [2 - (1 + 0.5 * 10), 3 - (1 + 0.5 * 4)]),
        ({"double_q": False}, [2 - (1 + 0.5 * 30), 3 - (1 + 0.5 * 8)]),
        ({"mix": additive}, [5 - (1 + 0.5 * 14)]),
        ({"mix": additive, "mix_target": lambda u, s: 2 * additive(u, s)}, [5 - (1 + 0.5 * 28)]),
    ],
)
def test_errors_by_hand(options, expected):
    assert_allclose(td_errors(Q, Q_TARGET, STEP, gamma=0.5, **options)[0, 0], expected)


@pytest.mark.parametrize(("flag", "expected"), [("terminated", 5 - 1), ("truncated", 5 - 8)])
def test_only_truncation_bootstraps(flag, expected):
    batch = STEP._replace(**{flag: jnp.ones((1, 1), bool)})
    assert td_errors(Q, Q_TARGET, batch, gamma=0.5, mix=additive).item() == expected


def test_mixers_read_their_own_steps_state():
    batch = STEP._replace(state=jnp.array([[[100.0]], [[1000.0]]]))
    errors = td_errors(Q, Q_TARGET, batch, gamma=0.5, mix=lambda u, s: additive(u, s) + s)
    assert errors.item() == 105 - (1 + 0.5 * 1014)


def test_loss_by_hand():
    errors = jnp.array([[[1.0], [-3.0]], [[2.0], [99.0]]])
    valid = jnp.array([[True, True], [True, False]])
    assert_allclose(td_loss(errors, valid), (1 + 9 + 4) / 3, rtol=1e-6)
    assert_allclose(td_loss(errors, valid, jnp.array([1, 0.5])), (1 + 4.5 + 4) / 3, rtol=1e-6)
    assert_allclose(td_loss(errors, valid, huber_delta=2.0), (1 + 8 + 4) / 3, rtol=1e-6)


def test_loss_works_under_the_callers_jit_vmap_and_grad():
    def loss(q, gamma):
        return td_loss(td_errors(q, q, STEP, gamma=gamma, mix=additive), STEP.valid)

    grads = jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(Q, jnp.array([0.0, 1.0]))
    expected = np.zeros(grads.shape)  # only the taken actions; nothing through the target
    expected[:, 0, 0, 0, 1] = expected[:, 0, 0, 1, 0] = [2 * (5 - 1), 2 * (5 - 9)]
    assert_allclose(grads, expected)


@pytest.mark.parametrize("seed", range(10))
def test_lambda_returns_match_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    reward, value = rng.normal(size=(2, 7, 3, 2))
    kind = rng.integers(0, 5, (7, 3))
    gamma, td_lambda = rng.random(2)
    expected = np.zeros_like(value)
    for t, b in reversed(list(np.ndindex(7, 3))):
        if kind[t, b] == 0:
            later = 0
        elif kind[t, b] == 1 or t == 6:
            later = value[t, b]
        else:
            later = (1 - td_lambda) * value[t, b] + td_lambda * expected[t + 1, b]
        expected[t, b] = reward[t, b] + gamma * later
    got = jax.jit(lambda_returns)(reward, value, kind == 0, kind == 1, gamma, td_lambda)
    assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize("components", [None, (2, 4)])
@pytest.mark.parametrize("epsilon", [0.0, 0.5, 1.0])
def test_illegal_actions_are_never_chosen(components, epsilon):
    rng = np.random.default_rng(0)
    legal = rng.random((500, 6)) < 0.4
    legal[:, [1, 3]] = True
    q = np.where(legal, -1e20, 1e20) * rng.random((500, 6))
    action = choices.epsilon_greedy(q, legal, rng.random((500, 7)), epsilon, components)
    chosen = np.asarray(choices.one_hot(action, 6, components))
    assert (chosen.sum(-1) == (2 if components else 1)).all()
    assert not (chosen & ~legal).any()


def test_exploration_is_uniform_over_legal_actions():
    uniform = np.random.default_rng(0).random((40_000, 5))
    action = choices.epsilon_greedy(jnp.arange(4.0), jnp.arange(4) != 1, uniform, 0.3)
    assert_allclose(np.bincount(action) / 40_000, [0.1, 0, 0.1, 0.8], atol=0.01)


def test_gradient_step_by_hand():
    sgd, params = optax.sgd(0.1), jnp.array([1.0, -2.0])
    step = partial(gradient_step, loss=lambda p: ((p**2).sum(), None), optimizer=sgd)
    learner, value, _ = jax.jit(step)(Learner(params, sgd.init(params)))
    assert value == 5
    assert_allclose(learner.params, [0.8, -1.6])


def test_hard_and_polyak_targets():
    learner = Learner(jnp.float32(10), (), target=jnp.float32(2))
    assert move_target(learner, 0.25).target == 4
    assert [move_target(learner, 1.0, count, 3).target for count in range(6)] == [2, 2, 10] * 2
