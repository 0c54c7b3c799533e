"""Losses on pairs in which one joint response is preferred. Margins are winner minus loser."""

import jax
from jax import Array
from jax.typing import ArrayLike


def bradley_terry_loss(margin: Array) -> Array:
    """The mean of −log σ over [pair]."""
    return jax.nn.softplus(-margin).mean()


def joint_dpo_loss(margin: Array, reference: Array, beta: ArrayLike) -> Array:
    """From margins of log π [pair, agent]. The team's log π is the sum of its agents'."""
    return bradley_terry_loss((margin - reference).sum(-1) * beta)
