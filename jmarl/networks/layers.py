"""Dense and convolutional layers, in float32 or with bfloat16 products."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.typing import ArrayLike

from jmarl.bits import from_bits, to_bits

RELU_GAIN = math.sqrt(2)
CHEAP_TRANSPOSE = 2**14  # elements


def _contract(a: Array, b: Array, a_axis: int, b_axis: int) -> Array:
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    axes = (((a_axis,), (b_axis,)), ((), ()))
    return jax.lax.dot_general(a, b, axes, preferred_element_type=jnp.float32)


@jax.custom_vjp
def bfloat16_matmul(x: Array, kernel: Array) -> Array:
    """float32 [row, in] @ [in, out], with the inputs rounded to bfloat16 and float32 sums.

    Plain autodiff would multiply the float32 cotangent at float32 speed and then round the
    gradient; this rounds the cotangent and keeps the gradient.
    """
    return _contract(x, kernel, 1, 0)


def _matmul_forward(x: Array, kernel: Array) -> tuple[Array, Any]:
    # JAX 0.10 has a quick CPU kernel for the gradient only if its left side is transposed.
    rounded = x.astype(jnp.bfloat16)
    saved = (None, rounded.T) if x.size <= CHEAP_TRANSPOSE else (rounded, None)
    # The kernel is saved as it came: a scan would stack a rounded copy for every step.
    return _contract(x, kernel, 1, 0), (to_bits(saved), kernel)


def _matmul_backward(saved: Any, grad: Array) -> tuple[Array, Array]:
    (x, transposed), kernel = from_bits(saved)
    d_kernel = _contract(transposed, grad, 1, 0) if x is None else _contract(x, grad, 0, 0)
    return _contract(grad, kernel, 1, 1), d_kernel


bfloat16_matmul.defvjp(_matmul_forward, _matmul_backward)


class Dense(nn.Module):
    """[..., in] -> float32 [..., features], orthogonally initialised."""

    features: int
    precision: str = "float32"
    gain: ArrayLike = 1.0
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (x.shape[-1], self.features)
        kernel = self.param("kernel", _orthogonal, shape, self.gain)
        matmul = bfloat16_matmul if self.precision == "bfloat16" else jnp.matmul
        y = matmul(x.reshape(-1, shape[0]).astype(jnp.float32), kernel)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,))
        return y.reshape(*x.shape[:-1], self.features)


def _orthogonal(key: Array, shape: tuple[int, int], gain: Any) -> Array:
    # One matrix at a time: on a CPU, batched QR factorisations can deadlock XLA's thread pool.
    return sequential_vmap(lambda key: nn.initializers.orthogonal()(key, shape))(key) * gain


class DuelingHead(nn.Module):
    """A value plus an advantage per action (Wang et al., 2016): [..., in] -> [..., actions].

    A rarely taken action then keeps up with the state's value. Both parts are linear, so they are
    joined in the kernel and cost one product.
    """

    actions: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def joined(parts: Array) -> Array:
            value, advantage = parts[..., :1], parts[..., 1:]
            return value + advantage - advantage.mean(-1, keepdims=True)

        kernel = self.param("kernel", _orthogonal, (x.shape[-1], 1 + self.actions), 0.01)
        bias = self.param("bias", nn.initializers.zeros, (1 + self.actions,))
        y = x.reshape(-1, x.shape[-1]) @ joined(kernel) + joined(bias)
        return y.reshape(*x.shape[:-1], self.actions)


class Stack(nn.Module):
    """`layers` times dense, optional layer norm, activation: [..., in] -> [..., size]."""

    size: int
    layers: int
    activation: str = "relu"
    layer_norm: bool = False
    precision: str = "float32"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for _ in range(self.layers):
            x = Dense(self.size, self.precision, RELU_GAIN)(x)
            x = getattr(nn, self.activation)(nn.LayerNorm()(x) if self.layer_norm else x)
        return x


class GridEncoder(nn.Module):
    """A small CNN over the features that form a grid; any after them pass through."""

    grid_shape: tuple[int, int, int]  # height, width, channel
    channels: int = 16

    @nn.compact
    def __call__(self, x: Array) -> Array:
        cells = math.prod(self.grid_shape)
        grid = x[..., :cells].reshape(-1, *self.grid_shape).astype(jnp.float32)
        for window in (1, 3, 3):
            grid = nn.relu(nn.Conv(self.channels, (window, window))(grid))
        return jnp.concatenate([grid.reshape(*x.shape[:-1], -1), x[..., cells:]], -1)
