"""Proportional prioritised sampling (Schaul et al., 2016) over the slots of a ring.

Masses lie in a tree with wide nodes. A changed node's sum is recomputed from its children, never
adjusted, so rounding cannot build up and give an empty slot a chance.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jmarl.updates.batch import align

BRANCHES = 16


class Priorities(NamedTuple):
    sums: tuple[Array, ...]  # [node, BRANCHES] per level, leaves first; leaves hold priority^α
    minima: tuple[Array, ...]  # the smallest positive leaf below, for each level above the leaves
    highest: Array  # the largest mass seen, which new items get


def init(capacity: int) -> Priorities:
    nodes = [-(-capacity // BRANCHES)]
    while nodes[-1] > 1:
        nodes.append(-(-nodes[-1] // BRANCHES))
    sums = tuple(jnp.zeros((count, BRANCHES)) for count in nodes)
    return Priorities(sums, tuple(jnp.zeros_like(level) for level in sums[1:]), jnp.ones(()))


def assign(tree: Priorities, slots: Array, mass: Array) -> Priorities:
    """Give `slots` [count] the sampling `mass` [count]. Zero mass is never sampled."""
    node, branch = jnp.divmod(slots, BRANCHES)
    sums, minima = [tree.sums[0].at[node, branch].set(mass)], []
    below = sums[0]
    for level_sums, level_minima in zip(tree.sums[1:], tree.minima, strict=True):
        total, least = sums[-1][node].sum(-1), _least_positive(below[node])
        node, branch = jnp.divmod(node, BRANCHES)
        sums.append(level_sums.at[node, branch].set(total))
        below = level_minima.at[node, branch].set(least)
        minima.append(below)
    return Priorities(tuple(sums), tuple(minima), jnp.maximum(tree.highest, mass.max()))


def sample(tree: Priorities, key: Array, count: int, beta: ArrayLike) -> tuple[Array, Array]:
    """Stratified slots [count], and importance weights over the largest in the whole buffer."""
    point = (jnp.arange(count) + jax.random.uniform(key, (count,))) / count * tree.sums[-1].sum()
    slots = jnp.zeros(count, jnp.int32)
    earlier = np.triu(np.ones((BRANCHES, BRANCHES), np.float32), 1)
    for level in reversed(tree.sums):
        children = level[slots]
        starts = jnp.matmul(children, earlier, precision="highest")
        # The last child that has mass and starts by the point; rounding cannot reach an empty one.
        reached = (children > 0) & (starts <= point[:, None])
        branch = jnp.where(reached, jnp.arange(BRANCHES), 0).max(-1)
        point -= jnp.take_along_axis(starts, branch[:, None], -1)[:, 0]
        slots = slots * BRANCHES + branch
    least = _least_positive((tree.minima or tree.sums)[-1][0])
    return slots, (least / tree.sums[0].reshape(-1)[slots]) ** beta


def from_errors(errors: Array, valid: Array) -> Array:
    """Each item's priority [item], from its TD errors [time, item, ...] and valid [time, item].

    It is 0.9 max + 0.1 mean of the real steps' absolute errors, and 0 without a real step.
    """
    size = jnp.where(align(valid, errors), jnp.abs(errors), 0).reshape(*valid.shape, -1).mean(-1)
    steps = valid.sum(0)
    priority = 0.9 * size.max(0) + 0.1 * size.sum(0) / jnp.maximum(steps, 1) + 1e-6
    return jnp.where(steps > 0, priority, 0)


def _least_positive(mass: Array) -> Array:
    """Over the last axis; 0 where nothing is positive."""
    least = jnp.where(mass > 0, mass, jnp.inf).min(-1)
    return jnp.where(jnp.isinf(least), 0, least)
