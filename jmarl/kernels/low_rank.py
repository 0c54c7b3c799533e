"""A product through two thin factors, as LoRA adds it."""

from functools import reduce
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from jmarl.kernels.products import exact_einsum

# Term by term, every row reads both factors again. Beyond this that costs more than launches do.
MOST_TERMS = 64 * 16  # rows × rank


def low_rank(x: Array, down: Any, up: Any) -> Array:
    """[adapter, row, in] through [adapter, rank, in] and [adapter, out, rank], in float32.

    With factors from `as_terms`, the work joins the kernels that write `x` and read the result.
    """
    if not isinstance(down, tuple):
        low = checkpoint_name(exact_einsum("ani,ari->anr", x, down), "product")
        return exact_einsum("anr,aor->ano", low, up)
    products = tuple(x * term[:, None] for term in down)
    lows = jax.lax.reduce(products, (0.0,) * len(down), lambda a, b: tuple(map(jnp.add, a, b)), [2])
    return reduce(add, (low[..., None] * term[:, None] for low, term in zip(lows, up, strict=True)))


def as_terms(factors: tuple[Array, Array], rows: int) -> tuple[Any, Any]:
    """The factors as tuples over the rank, if that suits an accelerator's batch of `rows`."""
    down, up = factors
    if down.shape[1] > 16 or rows * down.shape[1] > MOST_TERMS:
        return down, up
    return jnp.unstack(down, axis=1), jnp.unstack(up, axis=2)
