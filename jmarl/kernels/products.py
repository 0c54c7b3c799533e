"""Matrix products in float32, or with bfloat16 inputs and float32 sums."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.kernels.bits import from_bits, to_bits

CHEAP_TRANSPOSE = 2**14  # elements
FEW_ROWS = 64


def project(x: Array, matrix: Array, precision: str) -> Array:
    """[..., in] through a large `matrix` [out, in] -> float32 [..., out]."""
    rows = x.reshape(-1, x.shape[-1])
    exact: Any = partial(jnp.inner, precision="highest")  # a GPU would otherwise round to TF32
    product = partial(bfloat16_matmul, axis=1) if precision == "bfloat16" else exact
    if len(rows) <= FEW_ROWS:
        # A CPU repacks the right operand in every call, so that should be the small one.
        # One float32 row would get a kernel that is three times slower than two rows'.
        padded = jnp.pad(rows, ((0, int(len(rows) == 1 and precision == "float32")), (0, 0)))
        y = jax.lax.optimization_barrier(product(matrix, padded)).T[: len(rows)]
    else:
        y = product(rows, matrix)
    return y.reshape(*x.shape[:-1], -1)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def bfloat16_matmul(x: Array, kernel: Array, axis: int = 0) -> Array:
    """[row, in] with a kernel that has `in` on `axis` -> float32 [row, out].

    Plain autodiff would multiply the float32 cotangent at float32 speed and then round the
    gradient; this rounds the cotangent and keeps the gradient.
    """
    return _contract(x, kernel, 1, axis)


def _matmul_forward(x: Array, kernel: Array, axis: int) -> tuple[Array, Any]:
    # JAX 0.10 has a quick CPU kernel for the gradient only if its left side is transposed.
    rounded = x.astype(jnp.bfloat16)
    saved = (None, rounded.T) if x.size <= CHEAP_TRANSPOSE else (rounded, None)
    # The kernel is saved as it came: a scan would stack a rounded copy for every step.
    return _contract(x, kernel, 1, axis), (to_bits(saved), kernel, jnp.zeros((), x.dtype))


def _matmul_backward(axis: int, saved: Any, grad: Array) -> tuple[Array, Array]:
    (x, transposed), kernel, like_x = from_bits(saved)
    inputs, rows = (transposed, 1) if x is None else (x, 0)
    d_kernel = _contract(grad, inputs, 0, rows) if axis else _contract(inputs, grad, rows, 0)
    d_x = _contract(grad, kernel, 1, 1 - axis)
    return d_x.astype(like_x.dtype), d_kernel.astype(kernel.dtype)


bfloat16_matmul.defvjp(_matmul_forward, _matmul_backward)


def _contract(a: Array, b: Array, a_axis: int, b_axis: int) -> Array:
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    axes = (((a_axis,), (b_axis,)), ((), ()))
    return jax.lax.dot_general(a, b, axes, preferred_element_type=jnp.float32)
