"""Matrix products whose `precision` means the same on every backend.

It names the format that the inputs are rounded to: float32 (23 bits of mantissa), tf32 (10) or
bfloat16 (7). Sums and results are always float32. Left to itself, JAX would round float32 inputs
to tf32 on a GPU and to bfloat16 on a TPU.
"""

import re
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.host.machine import cpu_features
from jmarl.kernels import backend
from jmarl.kernels.backend import stored_on_cpu
from jmarl.kernels.bits import from_bits, to_bits

EXACT = jax.lax.Precision.HIGHEST
CHEAP_TRANSPOSE = 2**14  # elements
FEW_ROWS = 64
MOST_IN_BLOCK = 512  # rows
NARROW = 16  # outputs
SMALL_KERNEL = 2**16  # elements

exact_matmul: Any = partial(jnp.matmul, precision=EXACT)
exact_einsum: Any = partial(jnp.einsum, precision=EXACT)


def resolved(precision: str) -> str:
    """With "auto" as what JAX itself would use on this backend."""
    if precision != "auto":
        return precision
    if backend.on_cpu() or not has_quick_bfloat16():  # tf32 came with it
        return "float32"
    return "tf32" if backend.platform() == "gpu" else "bfloat16"


def default_products(precision: str) -> AbstractContextManager[Any]:
    """Inside, a user's own products and an environment's are exact too if `precision` is."""
    return jax.default_matmul_precision("highest" if precision == "float32" else None)


def has_quick_bfloat16() -> bool:
    """Whether this hardware multiplies bfloat16 itself. Converting is slower than float32."""
    if backend.on_cpu():
        return not cpu_features().isdisjoint({"avx512_bf16", "amx_bf16"})
    # NVIDIA's cards do from Ampere on. Other devices state no such number.
    capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
    return not re.fullmatch(r"[1-7]\.\d", capability)


def storage(precision: str) -> Any:
    """The smallest dtype that holds such inputs."""
    return jnp.bfloat16 if resolved(precision) == "bfloat16" else jnp.float32


def matmul(x: Array, kernel: Array, precision: str, axis: int = 0) -> Array:
    """[..., in] with a kernel that has `in` on `axis` -> float32 [..., out]."""
    precision, rows = resolved(precision), x.reshape(-1, x.shape[-1])
    if precision == "float32" and backend.on_cpu() and axis == 0 and len(rows) > MOST_IN_BLOCK:
        y = _tall_matmul(rows, kernel)
    elif precision == "float32" or (precision == "tf32" and backend.platform() == "gpu"):
        y = contract(rows, kernel, 1, axis, precision)
    else:
        y = _rounded_matmul(rows, kernel, axis, precision)
    return y.reshape(*x.shape[:-1], -1)


def project(x: Array, matrix: Array, precision: str) -> Array:
    """[..., in] through a large `matrix` [out, in] -> float32 [..., out]."""
    rows = x.reshape(-1, x.shape[-1])
    if len(rows) > FEW_ROWS or not backend.on_cpu():
        return matmul(x, matrix, precision, axis=1)
    # A CPU repacks the right operand in every call, so that should be the small one.
    # One float32 row would get a kernel that is three times slower than two rows'.
    padded = jnp.pad(rows, ((0, int(len(rows) == 1 and storage(precision) == jnp.float32)), (0, 0)))
    y = jax.lax.optimization_barrier(matmul(matrix, padded, precision, axis=1)).T[: len(rows)]
    return y.reshape(*x.shape[:-1], -1)


def contract(a: Array, b: Array, a_axis: int, b_axis: int, precision: str) -> Array:
    """The sum over one axis of each. To differentiate it, use `matmul`."""
    (a, b), how = rounded((a, b), precision)
    axes = (((a_axis,), (b_axis,)), ((), ()))
    return jax.lax.dot_general(a, b, axes, how, preferred_element_type=jnp.float32)


def rounded(inputs: Any, precision: str) -> tuple[Any, jax.lax.Precision | None]:
    """A product's inputs, and the `precision` argument with which JAX rounds them no further."""
    precision = resolved(precision)
    inputs = jax.tree.map(lambda x: x.astype(storage(precision)), inputs)
    if precision == "tf32":
        if backend.platform() == "gpu":
            return inputs, jax.lax.Precision.HIGH  # its tensor cores round them
        inputs = jax.tree.map(lambda x: jax.lax.reduce_precision(x, 8, 10), inputs)
    return inputs, None if precision == "bfloat16" else EXACT


@jax.custom_jvp
def _tall_matmul(x: Array, kernel: Array) -> Array:
    """On a CPU, the plain gradient of a small kernel over many rows is up to five times slower."""
    return contract(x, kernel, 1, 0, "float32")


@_tall_matmul.defjvp
def _tall_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    # Reverse mode transposes what is written here.
    (x, kernel), (d_x, d_kernel) = primals, tangents
    block = next(rows for rows in range(MOST_IN_BLOCK, 0, -1) if len(x) % rows == 0)
    if kernel.shape[1] < min(NARROW, len(kernel)):
        moved = contract(stored_on_cpu(d_kernel.T), x, 1, 1, "float32").T
    elif kernel.size <= SMALL_KERNEL and block >= FEW_ROWS:
        copies = stored_on_cpu(jnp.broadcast_to(d_kernel, (len(x) // block, *kernel.shape)))
        moved = exact_matmul(x.reshape(len(copies), block, -1), copies).reshape(len(x), -1)
    else:
        moved = exact_matmul(x, d_kernel)
    return _tall_matmul(x, kernel), exact_matmul(d_x, kernel) + moved


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _rounded_matmul(x: Array, kernel: Array, axis: int, precision: str) -> Array:
    """Plain autodiff would multiply the float32 cotangent at float32 speed and then round the
    gradient; this rounds the cotangent and keeps the gradient."""
    return contract(x, kernel, 1, axis, precision)


def _forward(x: Array, kernel: Array, axis: int, precision: str) -> tuple[Array, Any]:
    # JAX 0.10 has a quick CPU kernel for the gradient only if its left side is transposed.
    narrow, transpose = x.astype(storage(precision)), x.size <= CHEAP_TRANSPOSE and backend.on_cpu()
    saved = (None, narrow.T) if transpose else (narrow, None)
    # The kernel is saved as it came: a scan would stack a rounded copy for every step.
    return contract(x, kernel, 1, axis, precision), (to_bits(saved), kernel, jnp.zeros((), x.dtype))


def _backward(axis: int, precision: str, saved: Any, grad: Array) -> tuple[Array, Array]:
    (x, transposed), kernel, like_x = from_bits(saved)
    inputs, rows = (transposed, 1) if x is None else (x, 0)
    if axis:
        d_kernel = contract(grad, inputs, 0, rows, precision)
    else:
        d_kernel = contract(inputs, grad, rows, 0, precision)
    d_x = contract(grad, kernel, 1, 1 - axis, precision)
    return d_x.astype(like_x.dtype), d_kernel.astype(kernel.dtype)


_rounded_matmul.defvjp(_forward, _backward)
