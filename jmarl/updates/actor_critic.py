"""Losses of the off-policy actor-critics: MADDPG, MATD3 and MASAC.

Critic values are [T, batch, column, head]: one learner for a team, one per agent for opponents.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jmarl.updates.batch import Batch, masked_mean
from jmarl.updates.q_learning import td_loss
from jmarl.updates.returns import lambda_returns
from jmarl.updates.shapes import require_same, require_shape


def critic_goal(
    next_values: Array,
    batch: Batch,
    gamma: ArrayLike,
    td_lambda: ArrayLike = 0.0,
    bonus: Array | None = None,
) -> Array:
    """[T, batch, column]: the return that bootstraps from the lowest head.

    `bonus` [T, batch, agent] is each agent's entropy term at the next step. A team gets the mean.
    """
    steps, size, agents = batch.check()
    require_shape(
        "T, batch, learner, head", (steps, size, {1, agents}, None), next_values=next_values
    )
    require_shape("T, batch, agent", (steps, size, agents), bonus=bonus)
    if bonus is not None:
        bonus = bonus.mean(-1, keepdims=True) if next_values.shape[2] == 1 else bonus
        batch = batch._replace(
            reward=batch.reward + gamma * jnp.where(batch.terminated[..., None], 0, bonus)
        )
    later = next_values.min(-1)
    goal = lambda_returns(batch.reward, later, batch.terminated, batch.truncated, gamma, td_lambda)
    return jax.lax.stop_gradient(goal)


def critic_loss(
    values: Array, goal: Array, valid: Array, weight: Array | None = None
) -> tuple[Array, Array]:
    """Squared errors summed over heads and averaged over real steps; and the errors."""
    require_shape("T, batch, learner, head", (None,) * 4, values=values)
    require_shape("T, batch, column", values.shape[:-1], goal=goal)
    errors = values - goal[..., None]
    return values.shape[-1] * td_loss(errors, valid, weight), errors


def actor_loss(gain: Array, batch: Batch) -> Array:
    """Minus the mean of `gain` [T, batch, agent] over living agents' real steps."""
    require_shape("T, batch, agent", batch.check(), gain=gain)
    return -masked_mean(gain, batch.acting)


def saturation(outputs: Array, legal: Array) -> Array:
    """[...]: the mean squared output. Penalising it keeps tanh and softmax able to learn."""
    require_same(outputs=outputs, legal=legal)
    return jnp.where(legal, jnp.square(outputs), 0).sum(-1) / jnp.maximum(legal.sum(-1), 1)


def temperature_loss(log_alpha: Array, entropy: Array, target: Array, batch: Batch) -> Array:
    """Lowers each agent's log α [agent] while its entropy [T, batch, agent] is above target."""
    sizes = batch.check()
    require_shape("agent", sizes[2:], log_alpha=log_alpha)
    require_shape("T, batch, agent", sizes, entropy=entropy)
    require_shape("T, batch, agent", sizes[3 - jnp.ndim(target) :], target=target)
    return masked_mean(log_alpha * jax.lax.stop_gradient(entropy - target), batch.acting)
