"""bfloat16 arrays as raw bits, for wherever they are stacked, stored or indexed.

JAX 0.10's CPU backend converts a whole bfloat16 array to float32 to read or write one slice of it.
Integers it moves in place.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Bits(NamedTuple):
    bits: Array  # uint16


def to_bits(tree: Any) -> Any:
    """Replace each bfloat16 array by its `Bits`."""

    def one(x: Array) -> Any:
        return Bits(jax.lax.bitcast_convert_type(x, jnp.uint16)) if x.dtype == jnp.bfloat16 else x

    return jax.tree.map(one, tree)


def dithered(x: Array, count: Array) -> Array:
    """float32 -> bfloat16, rounded up or down so that it is right on average over `count`.

    Rounding to the nearest would freeze a slow average, such as Adam's second moment.
    """
    bits = jax.lax.bitcast_convert_type(x, jnp.uint32)
    noise = (
        bits * jnp.uint32(0x85EBCA6B) + count.astype(jnp.uint32) * jnp.uint32(0x9E3779B9)
    ) >> 16
    return from_bits(Bits(((bits + noise) >> 16).astype(jnp.uint16)))


def from_bits(tree: Any) -> Any:
    def one(x: Any) -> Array:
        return jax.lax.bitcast_convert_type(x.bits, jnp.bfloat16) if isinstance(x, Bits) else x

    return jax.tree.map(one, tree, is_leaf=lambda x: isinstance(x, Bits))
