"""Cheap uniform draws."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Float32 in [0, 1): a hash of the key and each element's index.

    Unlike `jax.random.uniform`, which is a loop of kernels on the CPU, it fuses into its consumer.
    """
    bits = _mix(jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape))
    for word in jax.random.key_data(key):
        bits = _mix(bits ^ word)
    return (bits >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def _mix(bits: Array) -> Array:
    """MurmurHash3's finaliser: a bijection in which each input bit affects each output bit."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
