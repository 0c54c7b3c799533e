"""A GRU cell with one matrix product for all gates."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jmarl.kernels.bits import from_bits, to_bits
from jmarl.networks.layers import Dense

Saved = tuple[Array, ...]


def _sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5  # fuses with its neighbours; exp and divide do not


def _forward(
    from_input: Array, from_hidden: Array, hidden: Array, precision: str
) -> tuple[Array, Saved]:
    input_reset, input_keep, input_new = jnp.split(from_input, 3, -1)
    hidden_reset, hidden_keep, hidden_new = jnp.split(from_hidden, 3, -1)
    reset, keep = _sigmoid(input_reset + hidden_reset), _sigmoid(input_keep + hidden_keep)
    new = jnp.tanh(input_new + reset * hidden_new)
    saved = tuple(x.astype(precision) for x in (reset, keep, new, hidden_new, hidden))
    return new + keep * (hidden - new), to_bits(saved)


def _backward(precision: str, saved: Saved, grad: Array) -> tuple[Array, Array, Array]:
    reset, keep, new, hidden_new, hidden = (x.astype(jnp.float32) for x in from_bits(saved))
    d_new = grad * (1 - keep) * (1 - new * new)
    d_keep = grad * (hidden - new) * keep * (1 - keep)
    d_reset = d_new * hidden_new * reset * (1 - reset)
    d_input = jnp.concatenate([d_reset, d_keep, d_new], -1)
    d_hidden = jnp.concatenate([d_reset, d_keep, d_new * reset], -1)
    return d_input, d_hidden, grad * keep


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def gru_gates(from_input: Array, from_hidden: Array, hidden: Array, precision: str) -> Array:
    """The next hidden state [..., size] from both projections [..., 3 × size].

    The written-out gradient saves half the arrays per step that autodiff would, in `precision`.
    """
    return _forward(from_input, from_hidden, hidden, precision)[0]


gru_gates.defvjp(_forward, _backward)


class GRUCell(nn.Module):
    precision: str = "float32"

    @nn.compact
    def __call__(self, hidden: Array, x: Array) -> Array:
        """hidden [..., size] and x [..., in] -> the next hidden state."""
        width = 3 * hidden.shape[-1]
        from_input = Dense(width, self.precision, name="input")(x)
        from_hidden = Dense(width, self.precision, use_bias=False, name="hidden")(hidden)
        return gru_gates(from_input, from_hidden, hidden, self.precision)
