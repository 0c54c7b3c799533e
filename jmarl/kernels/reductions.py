"""Reductions over a short axis, written out term by term.

XLA gives each reduction a kernel of its own, and on a CPU a short one runs far below vector speed.
Written out, it fuses with its neighbours.
"""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array

MAX_WRITTEN_OUT = 12  # longer axes would cost more to compile than they save


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def total(x: Array, axis: int = 0) -> Array:
    return x.sum(axis) if x.shape[axis] > MAX_WRITTEN_OUT else reduce(jnp.add, _terms(x, axis))


@total.defjvp
def _total_jvp(axis: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # So that the gradient is one broadcast, not a padded array for each term.
    return total(primals[0], axis), tangents[0].sum(axis)


def least(x: Array, axis: int = 0) -> Array:
    return x.min(axis) if x.shape[axis] > MAX_WRITTEN_OUT else reduce(jnp.minimum, _terms(x, axis))


def argmax(x: Array) -> Array:
    """Over the last axis; the first in a tie."""
    if x.shape[-1] > MAX_WRITTEN_OUT:
        return x.argmax(-1)
    best, *others = _terms(x, -1)
    index = jnp.zeros(best.shape, jnp.int32)
    for position, value in enumerate(others, 1):
        index, best = jnp.where(value > best, position, index), jnp.maximum(value, best)
    return index


def _terms(x: Array, axis: int) -> list[Array]:
    return [jax.lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])]
