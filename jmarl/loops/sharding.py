"""Dividing one seed's environments and batches among several devices."""

from typing import Any

import jax
from jax.sharding import PartitionSpec

DATA_AXIS = "data"


def divided(tree: Any, axis: int) -> Any:
    """`tree`, split along `axis` if the mesh in use has a data axis. The compiler does the rest."""
    parts = jax.sharding.get_abstract_mesh().shape.get(DATA_AXIS, 1)

    def one(x: jax.Array) -> jax.Array:
        if x.ndim <= max(axis, 0) or x.shape[axis] % parts:
            return x
        spec = PartitionSpec(*[None] * (axis % x.ndim), DATA_AXIS)
        return jax.lax.with_sharding_constraint(x, spec)

    return jax.tree.map(one, tree) if parts > 1 else tree
