"""Grouped-query attention under any mask, in blocks of queries and with its own gradient.

No block's scores are kept for the gradient, and none is ever transposed, which on a CPU would take
longer than the products do.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from jmarl.kernels.backend import on_cpu, stored_on_cpu
from jmarl.kernels.products import rounded

SMALLEST_BLOCK, LARGEST_BLOCK = 128, 512  # queries, on a CPU
MOST_SCORES = 2**29  # of one block, on an accelerator
HIDDEN = -1e30


def attend(
    q: Array, keys: Array, values: Array, visible: Array, precision: str = "float32"
) -> Array:
    """[row, token, head, size] over [row, kv head, slot, size] -> [row, token, head × size].

    `visible` is bool [row, token, slot]. If there are as many slots as tokens it must be causal,
    and a block then skips the slots after it.
    """
    (rows, tokens, heads, size), groups = q.shape, keys.shape[1]
    q = q.reshape(rows, tokens, groups, -1, size).transpose(0, 2, 3, 1, 4)
    block, parts = min(LARGEST_BLOCK, max(SMALLEST_BLOCK, tokens // 4)), []
    if not on_cpu():
        block = max(SMALLEST_BLOCK, MOST_SCORES // (rows * heads * keys.shape[2]) // 64 * 64)
    for start in range(0, tokens, block):
        mine = slice(start, start + block)
        seen = slice(start + block if keys.shape[2] == tokens else None)
        own = q[:, :, :, mine], keys[:, :, seen], values[:, :, seen], visible[:, mine, seen]
        parts.append(_block(*own, precision))
    return jnp.concatenate(parts, 3).transpose(0, 3, 1, 2, 4).reshape(rows, tokens, -1)


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def _block(q: Array, keys: Array, values: Array, visible: Array, precision: str) -> Array:
    """`q` and the result are [row, kv head, head in group, token, size]."""
    if on_cpu():
        return _forward(q, keys, values, visible, precision)[0]
    weights = jax.nn.softmax(_scores(q, keys, visible, precision))  # one kernel
    return _product("rkms,rksd->rkmd", weights, values, precision).reshape(q.shape)


def _forward(
    q: Array, keys: Array, values: Array, visible: Array, precision: str
) -> tuple[Array, Any]:
    scores = _scores(q, keys, visible, precision)
    peak = scores.max(-1, keepdims=True)
    # Neither `where` changes a value. They stop XLA's CPU backend from joining the whole softmax
    # and the next products in one slow kernel.
    weights = jnp.where(scores < HIDDEN / 2, 0, jnp.exp(scores - peak))
    total = weights.sum(-1, keepdims=True)
    mixed = jnp.where(
        total == 0, 0, _product("rkms,rksd->rkmd", weights, values, precision) / total
    )
    mixed, log_total = (checkpoint_name(x, "product") for x in (mixed, peak + jnp.log(total)))
    return mixed.reshape(q.shape), (q, keys, values, visible, mixed, log_total)


def _backward(precision: str, saved: Any, grad: Array) -> tuple[Array, Array, Array, None]:
    q, keys, values, visible, mixed, log_total = saved
    weights, grad = (
        jnp.exp(_scores(q, keys, visible, precision) - log_total),
        grad.reshape(mixed.shape),
    )
    d_weights = _product("rkmd,rksd->rkms", grad, values, precision)
    d_scores = weights * (d_weights - (grad * mixed).sum(-1, keepdims=True))

    def per_slot(small: Array, large: Array) -> Array:
        found = _product(
            "rkdm,rkms->rkds", small.swapaxes(2, 3), large.astype(keys.dtype), precision
        )
        return stored_on_cpu(found).swapaxes(2, 3).astype(keys.dtype)

    d_q = _product("rkms,rksd->rkmd", d_scores, keys, precision).reshape(q.shape)
    return d_q, per_slot(q.reshape(grad.shape), d_scores), per_slot(grad, weights), None


_block.defvjp(_forward, _backward)


def _scores(q: Array, keys: Array, visible: Array, precision: str) -> Array:
    """[row, kv head, head in group × token, slot]."""
    scores = _product("rkmd,rksd->rkms", q.reshape(*q.shape[:2], -1, q.shape[-1]), keys, precision)
    bias = jnp.tile(jnp.where(visible, 0, HIDDEN), (1, q.shape[2], 1))
    return scores + bias[:, None]


def _product(axes: str, left: Array, right: Array, precision: str) -> Array:
    inputs, how = rounded((left, right), precision)
    return jnp.einsum(axes, *inputs, precision=how, preferred_element_type=jnp.float32)
