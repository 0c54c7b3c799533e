"""Multi-step returns that respect termination and truncation."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jmarl.kernels.scans import linear_recurrence
from jmarl.updates.batch import align
from jmarl.updates.shapes import require_leading, require_same, require_scalars, require_shape


def lambda_returns(
    reward: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    gamma: ArrayLike,
    td_lambda: ArrayLike,
) -> Array:
    """G[t] = reward[t] + γ ((1 − λ) next_value[t] + λ G[t + 1]), shaped like `next_value`.

    All arrays are [time, ...], and the flags cover the leading axes of the values. Termination
    drops the bootstrap. Truncation, like the end of the sequence, bootstraps fully from
    `next_value`. Neither lets the following episode in. GAE is this minus the step's value.
    """
    require_leading(next_value, terminated=terminated)
    require_same(terminated=terminated, truncated=truncated)
    require_scalars(gamma=gamma, td_lambda=td_lambda)
    # Past the flags' axes, one reward may serve several values, as a team's serves its agents.
    shared = ({1, size} for size in next_value.shape[terminated.ndim :])
    require_shape("like the values", (*terminated.shape, *shared), reward=reward)
    terminated, truncated = align(terminated, next_value), align(truncated, next_value)
    one_step = reward + gamma * jnp.where(terminated, 0, next_value)
    if len(one_step) == 1:
        return one_step
    last = align(jnp.arange(len(one_step)) == len(one_step) - 1, next_value)
    carried = jnp.where(terminated | truncated | last, 0, jnp.multiply(gamma, td_lambda))
    return linear_recurrence(carried, one_step - carried * next_value, reverse=True)
