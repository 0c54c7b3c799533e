"""Recurrent layers over whole sequences.

`layer(hidden, x, first)` takes [row, size], [time, row, in] and bool [time, row], and gives every
hidden state, [time, row, size]. The state clears where `first` holds, before that row is read.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jmarl.kernels.gru import gru_recurrence, sigmoid
from jmarl.kernels.scans import linear_recurrence
from jmarl.networks.layers import Dense, Kernel


class GRULayer(nn.Module):
    """Cho et al. (2014), with one product for all gates."""

    precision: str = "float32"

    @nn.compact
    def __call__(self, hidden: Array, x: Array, first: Array) -> Array:
        size = hidden.shape[-1]
        from_input = Dense(3 * size, self.precision, name="input")(x)
        kernel = Kernel((size, 3 * size), name="hidden")()
        return gru_recurrence(from_input, kernel, hidden, first, self.precision)


class MinGRULayer(nn.Module):
    """minGRU (Feng et al., 2024): its gate reads only the input, so all steps run at once."""

    precision: str = "float32"

    @nn.compact
    def __call__(self, hidden: Array, x: Array, first: Array) -> Array:
        gate, new = jnp.split(Dense(2 * hidden.shape[-1], self.precision, name="input")(x), 2, -1)
        take = sigmoid(gate)
        keep = jnp.where(first[..., None], 0, 1 - take)
        at_start = (jnp.arange(len(x)) == 0)[:, None, None]
        return linear_recurrence(keep, take * new + jnp.where(at_start, keep * hidden, 0))
