"""The recent inputs that a windowed network carries from step to step."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Window(NamedTuple):
    """The steps before the current one, oldest first. Short histories are padded on the left."""

    inputs: Array  # [..., window - 1, feature]; zeros where not `valid`
    valid: Array  # bool [..., window - 1]

    @classmethod
    def padded(cls, inputs: Array, valid: Array) -> "Window":
        return cls(jnp.where(valid[..., None], inputs, 0), valid)
