"""Checks that stop a wrong shape from broadcasting into a plausible loss.

They run while tracing, so a compiled program pays nothing for them.
"""

from typing import Any

import chex
import jax.numpy as jnp

from jmarl.errors import UsageError


def require_shape(axes: str, sizes: tuple[Any, ...], /, **arrays: Any) -> None:
    """Each array that is not None has `sizes`: numbers, sets of them, None for any, or `...`."""
    for name, x in arrays.items():
        try:
            if x is not None:
                chex.assert_shape(x if hasattr(x, "shape") else jnp.asarray(x), sizes)
        except AssertionError:
            wanted = ", ".join(map(_described, sizes))
            raise UsageError(
                f"`{name}` must be [{axes}], here [{wanted}], not {list(jnp.shape(x))}."
            ) from None


def require_scalars(**values: Any) -> None:
    require_shape("", (), **values)


def require_same(**arrays: Any) -> None:
    """All have the shape of the first."""
    name, like = next(iter(arrays.items()))
    require_shape(f"like `{name}`", jnp.shape(like), **arrays)


def require_leading(like: Any, /, **arrays: Any) -> None:
    """Each array has the first axes of `like`, and no others."""
    for name, x in arrays.items():
        require_shape("the values' first axes", jnp.shape(like)[: jnp.ndim(x)], **{name: x})


def _described(size: Any) -> str:
    if isinstance(size, set):
        return " or ".join(map(str, sorted(size)))
    return {None: "any", ...: "..."}.get(size, str(size))
