"""Losses on pairs in which one joint response is preferred. Margins are winner minus loser."""

import jax
from jax import Array
from jax.typing import ArrayLike

from jmarl.updates.shapes import require_same, require_scalars, require_shape


def bradley_terry_loss(margin: Array) -> Array:
    """The mean of −log σ over [pair]."""
    require_shape("pair", (None,), margin=margin)
    return jax.nn.softplus(-margin).mean()


def joint_dpo_loss(margin: Array, reference: Array, beta: ArrayLike) -> Array:
    """From margins of log π [pair, agent]. The team's log π is the sum of its agents'."""
    require_shape("pair, agent", (None, None), margin=margin)
    require_same(margin=margin, reference=reference)
    require_scalars(beta=beta)
    return bradley_terry_loss((margin - reference).sum(-1) * beta)
