"""Loops over time.

On an accelerator each pass costs one launch for its counter and one for every array that it
stacks, however little it computes.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.kernels.backend import on_cpu

MOST_UNROLLED = 16  # steps in one pass; more would only lengthen compiling
SHORT_VECTOR = 2048  # elements
MOST_PACKED = 2**17  # elements of one step's array; beyond, copying costs more than a launch


def unrolled_scan(step: Callable[..., Any], carry: Any, xs: Any, reverse: bool = False) -> Any:
    """`jax.lax.scan` for a `step` of a few kernels.

    Under `vmap`, a scan transposes all its inputs and outputs to put time before seeds, and when
    unrolled it copies them to split off a remainder. This reads and writes them where they are.
    """
    if on_cpu():
        return jax.lax.scan(step, carry, xs, reverse=reverse)
    step, steps = jax.jit(step), len(jax.tree.leaves(xs)[0])  # traced once
    unroll = steps // math.ceil(steps / MOST_UNROLLED)
    passes, rest = divmod(steps, unroll)

    def row(t: Any) -> Any:
        take = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
        return jax.tree.map(lambda x: take(x, t), xs)

    def stretch(done: Any, length: int, carry: Any, ys: Any) -> tuple[Any, Any]:
        start, found = steps - done - length if reverse else done, [None] * length
        for t in reversed(range(length)) if reverse else range(length):
            carry, found[t] = step(carry, row(start + t))
        put = partial(jax.lax.dynamic_update_slice_in_dim, axis=0, allow_negative_indices=False)
        return carry, jax.tree.map(lambda y, *rows: put(y, jnp.stack(rows), start), ys, *found)

    like = step.eval_shape(carry, row(0))[1]  # type: ignore[attr-defined]
    both = carry, jax.tree.map(lambda y: jnp.empty((steps, *y.shape), y.dtype), like)
    if passes == 1:
        return stretch(0, steps, *both)
    both = jax.lax.fori_loop(0, passes, lambda n, both: stretch(n * unroll, unroll, *both), both)
    return stretch(steps - rest, rest, *both) if rest else both


def packed_scan(step: Callable[..., Any], carry: Any, xs: Any) -> Any:
    """`jax.lax.scan` for a `step` with many small outputs, which it stacks as one."""
    if not _worth_packing():
        return jax.lax.scan(step, carry, xs)
    layout: list[Any] = []

    def packing(carry: Any, x: Any) -> Any:
        carry, outputs = step(carry, x)
        leaves, structure = jax.tree.flatten(outputs)
        small = {i: y for i, y in enumerate(map(jnp.asarray, leaves)) if _packs(y)}
        layout[:] = structure, {i: (y.shape, y.dtype) for i, y in small.items()}
        words = jnp.concatenate([_as_words(y).ravel() for y in small.values()])
        return carry, (words, [None if i in small else y for i, y in enumerate(leaves)])

    carry, (words, leaves) = jax.lax.scan(packing, carry, xs)
    structure, small = layout
    ends = np.cumsum([math.prod(shape) for shape, _ in small.values()])
    for (i, (shape, dtype)), part in zip(
        small.items(), jnp.split(words, ends[:-1], 1), strict=True
    ):
        leaves[i] = _from_words(part, dtype).reshape(-1, *shape)
    return carry, jax.tree.unflatten(structure, leaves)


def joined_vectors(tree: Any, passes: int) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """To and from a form of `tree` in which its short vectors, such as biases, are one array.

    A loop that carries that form updates them all in one launch. Splitting it at the end takes
    as many launches as three passes save.
    """
    leaves, structure = jax.tree.flatten(tree)
    short = [i for i, x in enumerate(leaves) if _is_short_vector(x)]
    if not (short and passes > 3 and _worth_packing()):
        return (lambda tree: tree), (lambda tree: tree)
    ends = np.cumsum([leaves[i].size for i in short])

    def join(tree: Any) -> Any:
        others = dict(enumerate(jax.tree.leaves(tree)))
        return jnp.concatenate([others.pop(i) for i in short]), others

    def split(joined: Any) -> Any:
        found = dict(zip(short, jnp.split(joined[0], ends[:-1]), strict=True)) | joined[1]
        return jax.tree.unflatten(structure, [found[i] for i in range(len(leaves))])

    return join, split


def linear_recurrence(decay: Array, drive: Array, reverse: bool = False) -> Array:
    """h[t] = decay[t] h[t − 1] + drive[t] from h = 0, over the first axis. Shaped like `drive`."""
    decay = jnp.broadcast_to(decay, drive.shape)
    if len(drive) == 1:
        return drive

    def residual(h: Array) -> Array:
        return h - decay * _shifted(h, 1, reverse)

    def solve(_: Any, drive: Array) -> Array:
        return _accumulate(decay, drive, reverse)

    def solve_transposed(_: Any, grad: Array) -> Array:
        return _accumulate(_shifted(decay, 1, not reverse), grad, not reverse)

    # As a linear system its gradient is one more recurrence, and nothing in between is kept.
    return jax.lax.custom_linear_solve(residual, drive, solve, solve_transposed)


def _accumulate(decay: Array, drive: Array, reverse: bool) -> Array:
    if on_cpu():

        def step(h: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            return (now[0] * h + now[1],) * 2

        return jax.lax.scan(step, jnp.zeros_like(drive[0]), (decay, drive), reverse=reverse)[1]
    # Doubling takes half the rounds of `associative_scan`, and none of them interleaves.
    for distance in (2**n for n in range((len(drive) - 1).bit_length())):
        drive += decay * _shifted(drive, distance, reverse)
        decay *= _shifted(decay, distance, reverse)
    return drive


def _shifted(x: Array, distance: int, reverse: bool) -> Array:
    """Row t holds the row that came `distance` before it, or zeros."""
    edges = (-distance, distance, 0) if reverse else (distance, -distance, 0)
    return jax.lax.pad(x, jnp.zeros((), x.dtype), [edges] + [(0, 0, 0)] * (x.ndim - 1))


def _worth_packing() -> bool:
    # Where one seed spans devices, joining arrays would gather what is divided among them.
    return not on_cpu() and len(jax.sharding.get_abstract_mesh().auto_axes) <= 1


def _is_short_vector(x: Any) -> bool:
    return jnp.ndim(x) == 1 and x.size <= SHORT_VECTOR and x.dtype == jnp.float32


def _packs(x: Array) -> bool:
    return 0 < x.size <= MOST_PACKED and x.dtype in (jnp.bool, jnp.int32, jnp.float32)


def _as_words(x: Array) -> Array:
    return jax.lax.bitcast_convert_type(x, jnp.int32) if x.dtype == jnp.float32 else jnp.int32(x)


def _from_words(x: Array, dtype: Any) -> Array:
    return jax.lax.bitcast_convert_type(x, dtype) if dtype == jnp.float32 else x.astype(dtype)
