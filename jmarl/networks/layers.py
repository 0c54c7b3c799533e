"""Dense and convolutional layers."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.typing import ArrayLike

from jmarl.kernels.backend import on_cpu
from jmarl.kernels.convolution import convolve
from jmarl.kernels.products import EXACT, exact_matmul, matmul

RELU_GAIN = math.sqrt(2)
SMALL_GRID = 8  # cells along the longer side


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
        y = matmul(x.reshape(-1, shape[0]).astype(jnp.float32), kernel, self.precision)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,))
        return y.reshape(*x.shape[:-1], self.features)


class Kernel(nn.Module):
    """The matrix of a `Dense` layer, for a caller that multiplies by it in its own loop."""

    shape: tuple[int, int]

    @nn.compact
    def __call__(self) -> Array:
        return self.param("kernel", _orthogonal, self.shape, 1.0)


def _orthogonal(key: Array, shape: tuple[int, int], gain: Any) -> Array:
    def draw(key: Array) -> Array:
        return nn.initializers.orthogonal()(key, shape)

    # On a CPU, batched QR factorisations can deadlock XLA's thread pool.
    return (sequential_vmap(draw) if on_cpu() else draw)(key) * gain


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
        y = exact_matmul(x.reshape(-1, x.shape[-1]), joined(kernel)) + joined(bias)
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
    strided: bool = False  # halve the grid with each layer, until it is small

    @nn.compact
    def __call__(self, x: Array) -> Array:
        cells = math.prod(self.grid_shape)
        grid = x[..., :cells].reshape(-1, *self.grid_shape).astype(jnp.float32)
        halvings = math.ceil(math.log2(max(self.grid_shape[:2]) / SMALL_GRID))
        strided = [(4, 2)] * halvings + [(3, 1)]
        for window, stride in strided if self.strided else [(1, 1), (3, 1), (3, 1)]:
            layer = nn.Conv(
                self.channels,
                (window, window),
                stride,
                precision=EXACT,
                conv_general_dilated=convolve,
            )
            grid = nn.relu(layer(grid))
        return jnp.concatenate([grid.reshape(*x.shape[:-1], -1), x[..., cells:]], -1)
