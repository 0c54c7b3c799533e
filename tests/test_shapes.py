"""The pure functions refuse wrong shapes, take any optimiser, and agree with distrax."""

from functools import partial

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from support import batch_of

from jmarl.errors import UsageError
from jmarl.loops.off_policy import td_learner
from jmarl.loops.trainer import Clock
from jmarl.settings import TargetSettings
from jmarl.updates import actor_critic, offline, ppo, preferences, q_learning, returns, text
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Learner, gradient_step
from jmarl.updates.policies import Categorical, Gaussian, SquashedGaussian

KEY = jax.random.key(0)


def calls(T, B, N, A):
    """Each function with right arguments. A `Batch` counts as its fields."""
    batch = batch_of(np.zeros((T, B, N), int), np.zeros((T, B, 1)), A, log_prob=np.zeros((T, B, N)))
    q, each, team = np.zeros((T + 1, B, N, A)), np.zeros((T, B, N)), np.zeros((T, B, 1))
    flag, policy, weights = np.zeros((T, B), bool), Categorical(A), {"gamma": 0.9, "td_lambda": 0.5}

    def ppo_loss(outputs, advantage, goal, batch):
        samples = ppo.Samples(batch.without_last_row(), None, advantage, goal)
        return ppo.ppo_loss(
            policy, outputs, team, samples, clip=1, value_weight=1, entropy_weight=1
        )

    return [
        (partial(q_learning.td_errors, mix=q_learning.additive, **weights), q, q, batch),
        (q_learning.td_loss, team, flag, np.zeros(B)),
        (partial(returns.lambda_returns, **weights), team, team, flag, flag),
        (partial(ppo.advantages, gamma=0.9, gae_lambda=0.5), q[..., :1, 0], batch),
        (partial(ppo.clipped_policy_loss, clip=0.2), each, each, team, each > 0),
        (ppo_loss, q[1:], team, team, batch),
        (partial(actor_critic.critic_goal, **weights), np.zeros((T, B, 1, 2)), batch),
        (actor_critic.critic_loss, np.zeros((T, B, 1, 2)), team, flag, np.zeros(B)),
        (actor_critic.actor_loss, each, batch),
        (partial(offline.bc_loss, policy), q[1:], batch),
        (partial(offline.td3_bc_loss, value_weight=1), each, each, batch),
        (partial(offline.icq_goal, temperature=1, **weights), q, q, q[..., 0], batch),
        (partial(offline.icq_actor_loss, policy, temperature=1), q[1:], q[1:], each, batch),
        (partial(preferences.joint_dpo_loss, beta=1), np.zeros((B, N)), np.zeros((B, N))),
        (text.value_loss, *[np.zeros((B, N))] * 3),
        (Gaussian(A).log_prob, np.zeros((T, B, N, 2 * A)), q[1:] > 0, q[1:]),
    ]


def slips(shape):
    """An axis lost, gained, shrunk to 1, or swapped with the next."""
    found = {(*shape, 1)}
    for i in range(len(shape)):
        found |= {shape[:i] + shape[i + 1 :], (*shape[:i], 1, *shape[i + 1 :])}
        found.add((*shape[:i], *shape[i : i + 2][::-1], *shape[i + 2 :]))
    return found - {shape}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("number", range(16))
def test_no_wrong_shape_broadcasts(number, seed):
    function, *right = calls(*np.random.default_rng(seed).permutation([3, 5, 7, 9]).tolist())[
        number
    ]
    leaves, structure = jax.tree.flatten_with_path(right)
    expected, tried = jax.eval_shape(function, *right), 0
    for index, (path, leaf) in enumerate(leaves):
        name = getattr(path[-1], "name", None)
        for shape in slips(leaf.shape):
            # Observations may have any features, and a field that is not read other last axes.
            if name == "obs" and shape[:3] == leaf.shape[:3]:
                continue
            wrong = [x for _, x in leaves]
            wrong[index] = jax.ShapeDtypeStruct(shape, leaf.dtype)
            try:
                found = jax.eval_shape(function, *jax.tree.unflatten(structure, wrong))
            except UsageError:
                tried += 1
            else:
                assert found == expected or number in (6, 7), (path, shape)
                assert (number, index) in FREE_TAIL or name in ("legal", "action"), (path, shape)
                assert shape[:2] == leaf.shape[:2], (path, shape)
    assert tried > 5


FREE_TAIL = {(1, 0), (6, 0), (7, 0)}  # arguments whose last axes are the caller's to choose


def test_a_reward_per_agent_does_not_go_with_a_mix():
    function, q, _, batch = calls(3, 5, 7, 9)[0]
    with pytest.raises(UsageError, match="`reward`"):
        function(q, q, Batch._replace(batch, reward=np.zeros((3, 5, 7))))


@pytest.mark.parametrize("optimizer", [optax.adamw(0.1), optax.lbfgs(), optax.polyak_sgd(0.5)])
def test_any_optimiser_descends(optimizer):
    def loss(params):
        return jnp.square(params).sum(), None

    moved, before, _ = gradient_step(
        Learner(jnp.ones(2), optimizer.init(jnp.ones(2))), loss, optimizer
    )
    assert loss(moved.params)[0] < before


@pytest.mark.parametrize("with_errors", [False, True])
def test_a_q_learning_loss_s_metrics_are_kept(with_errors):
    def loss(params, *_):
        metrics = {"spread": params.std()}
        return params.sum(), (params, metrics) if with_errors else metrics

    init, update = td_learner(TargetSettings(), lambda key: jnp.array([0.0, 4.0]), loss)
    _, metrics, errors = update(init(KEY), None, None, Clock(KEY, 0, 0.0))
    assert metrics == {"loss": 4, "spread": 2} and (errors is not None) == with_errors


def test_each_team_s_advantages_are_standardised_apart():
    random, acting = np.random.default_rng(0), np.ones((4, 5, 3), bool)
    advantage, zero = random.normal(size=(4, 5, 3)) * [1, 1, 100] + [0, 0, 50], np.zeros((4, 5, 3))
    team = np.array([0, 0, 1])
    slope = jax.grad(lambda x: ppo.clipped_policy_loss(x, zero, advantage, acting, 0.2, team)[0])(
        zero
    )
    for own in (np.s_[..., :2], np.s_[..., 2:]):
        wanted = (advantage[own] - advantage[own].mean()) / advantage[own].std()
        assert_allclose(-60 * slope[own], wanted, atol=1e-4)


def test_stale_tokens_get_a_clipped_ratio():
    def total(log_prob):
        reading = text.Reading(log_prob, np.array([0, 0, 1, 1]), np.zeros((2, 0)), None)
        corrected = text.with_ratio(text.negative_log_likelihood)
        return corrected(reading, sampled=np.zeros(4), sign=np.array([1.0, -1.0])).sum()

    ratios = np.array([1.1, 1.5, 1.5, 0.5])
    value, slope = jax.value_and_grad(total)(np.log(ratios))
    assert_allclose(slope, [-1.1, 0, -1.5, 0], rtol=1e-6)
    assert_allclose(value, -np.log(ratios).sum(), rtol=1e-5)


def test_distributions_agree_with_distrax():
    outputs, noise = jax.random.normal(KEY, (2, 20, 6))
    legal, every = (noise > -0.5).at[:, ::2].set(True), jnp.ones((20, 3), bool)
    close, masked = partial(assert_allclose, atol=1e-4), jnp.where(legal, outputs, -jnp.inf)

    policy = Categorical(6, (2, 4))
    action = policy.sample(outputs, legal, noise)
    parts = distrax.Categorical(masked[:, :2]), distrax.Categorical(masked[:, 2:])
    close(
        policy.log_prob(outputs, legal, action),
        sum(map(distrax.Categorical.log_prob, parts, action.T)),
    )
    close(policy.entropy(outputs, legal), sum(part.entropy() for part in parts))

    mean, log_std = Gaussian(3).moments(outputs)
    normal, noise = distrax.MultivariateNormalDiag(mean, jnp.exp(log_std)), noise[:, :3] / 4
    close(Gaussian(3).log_prob(outputs, every, noise), normal.log_prob(noise), rtol=1e-5)
    close(Gaussian(3).entropy(outputs, every), normal.entropy())
    squashed = distrax.Transformed(normal, distrax.Block(distrax.Tanh(), 1))
    action = SquashedGaussian(3).sample(outputs, every, noise)
    close(SquashedGaussian(3).entropy(outputs, every, noise), -squashed.log_prob(action), atol=2e-3)
