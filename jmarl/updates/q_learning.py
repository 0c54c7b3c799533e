"""Temporal-difference errors and losses for IQL, VDN, QMIX and PQN."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jmarl.kernels.reductions import total
from jmarl.updates.batch import Batch, align, masked_mean
from jmarl.updates.choices import Components, best_legal, pick
from jmarl.updates.returns import lambda_returns
from jmarl.updates.shapes import require_same, require_scalars, require_shape

# Utilities [T, batch, agent] and states [T, batch, feature] -> values [T, batch, column].
Mix = Callable[[Array, Array], Array]


def independent(utilities: Array, state: Array) -> Array:
    """IQL: every agent's utility is a value of its own."""
    return utilities


def additive(utilities: Array, state: Array) -> Array:
    """VDN: the team's value is the sum of the utilities."""
    return total(utilities, -1)[..., None]


def td_errors(
    q: Array,
    q_target: Array,
    batch: Batch,
    *,
    gamma: ArrayLike,
    td_lambda: ArrayLike = 0.0,
    mix: Mix = independent,
    mix_target: Mix | None = None,
    double_q: bool = True,
    components: Components = None,
) -> Array:
    """Value minus target, [T, batch, column], from Q-values [T + 1, batch, agent, action].

    The next action is the best legal one, judged by `q` with `double_q` and else by `q_target`.
    No gradient flows through the target.
    """
    steps, size, agents = batch.check()
    legal = batch.legal_for(q.shape[-1])
    outputs = {"q": q, "q_target": q_target, "legal": legal}
    require_shape("T + 1, batch, agent, action", (steps + 1, *legal.shape[1:]), **outputs)
    state = batch.global_state
    best = best_legal((q if double_q else q_target)[1:], legal[1:], components)
    later = (mix_target or mix)(pick(q_target[1:], best, components), state[1:])
    now = mix(pick(q[:-1], batch.action, components), state[:-1])
    require_shape("T, batch, column", (steps, size, {1, agents}), mix=now)
    require_same(mix=now, mix_target=later)
    goal = lambda_returns(batch.reward, later, batch.terminated, batch.truncated, gamma, td_lambda)
    return now - jax.lax.stop_gradient(goal)


def td_loss(
    errors: Array, valid: Array, weight: Array | None = None, huber_delta: ArrayLike | None = None
) -> Array:
    """The mean squared error over real steps.

    `errors` is [T, batch, ...], `valid` [T, batch], and importance `weight` [batch]. With
    `huber_delta` the square turns linear beyond it.
    """
    require_shape("T, batch", errors.shape[:2], valid=valid)
    require_shape("batch", errors.shape[1:2], weight=weight)
    require_scalars(huber_delta=huber_delta)
    if huber_delta is None:
        each = jnp.square(errors)
    else:
        each = 2 * optax.huber_loss(errors, delta=huber_delta)
    return masked_mean(each if weight is None else each * align(weight[None], each), valid)
