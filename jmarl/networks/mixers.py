"""QMIX's monotonic mixing network."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jmarl.networks.layers import Dense
from jmarl.reductions import total


class MonotonicMixer(nn.Module):
    """ELU(q·|W1| + b1)·|w2| + b2, with the weights computed from the global state.

    With `skip`, the sum of the utilities is added, which keeps it monotonic. Without, negative
    returns can push every ELU into its flat part, where the agents get no gradient.
    """

    size: int = 32
    hyper_size: int = 64
    gain: ArrayLike = 1.0
    state_scale: tuple[float, ...] | None = None
    precision: str = "float32"
    skip: bool = False

    @nn.compact
    def __call__(self, utilities: Array, state: Array) -> Array:
        """utilities [..., agent] and state [..., feature] -> team value [..., 1]."""
        state = state / np.asarray(self.state_scale or 1, np.float32)

        def hyper(name: str, hidden: int, outputs: int) -> Array:
            x = nn.relu(Dense(hidden, self.precision, self.gain, name=f"{name}_in")(state))
            return Dense(outputs, self.precision, self.gain, name=name)(x)

        agents = utilities.shape[-1]
        w1 = jnp.abs(hyper("w1", self.hyper_size, agents * self.size))
        w1 = w1.reshape(*utilities.shape, self.size)
        b1 = Dense(self.size, self.precision, self.gain, name="b1")(state)
        hidden = nn.elu(total(utilities[..., None] * w1, -2) + b1)
        w2 = jnp.abs(hyper("w2", self.hyper_size, self.size))
        value = (hidden * w2).sum(-1, keepdims=True) + hyper("b2", self.size, 1)
        return value + utilities.sum(-1, keepdims=True) if self.skip else value
