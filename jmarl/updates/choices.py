"""Discrete choices under legal-action masks.

Scores and masks are [..., action]. With several `components`, their choices lie side by side on
that axis and an action is [..., component]; otherwise an action is [...].
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jmarl.kernels.reductions import argmax, total
from jmarl.updates.shapes import require_same, require_scalars, require_shape

Components = tuple[int, ...] | None


def split_components(scores: Array, components: Components) -> list[Array]:
    require_shape("..., action", (..., sum(components) if components else None), scores=scores)
    return jnp.split(scores, np.cumsum(components)[:-1], -1) if components else [scores]


def best_legal(scores: Array, legal: Array, components: Components = None) -> Array:
    """The legal action with the highest score; the first one in a tie."""
    require_same(scores=scores, legal=legal)
    parts = split_components(jnp.where(legal, scores, -jnp.inf), components)
    best = [argmax(part) for part in parts]
    return jnp.stack(best, -1) if components else best[0]


def one_hot(action: Array, width: int, components: Components = None) -> Array:
    """bool [..., width], with one true entry per component."""
    if not components:
        return action[..., None] == jnp.arange(width)
    require_shape("..., component", (..., len(components)), action=action)
    parts = [one_hot(action[..., index], size) for index, size in enumerate(components)]
    return jnp.concatenate(parts, -1)


def pick(scores: Array, action: Array, components: Components = None) -> Array:
    """[...]: the score of `action`, summed over components."""
    last = (len(components),) if components else ()
    require_shape("like the scores, less their last axis", scores.shape[:-1] + last, action=action)
    return total(jnp.where(one_hot(action, scores.shape[-1], components), scores, 0), -1)


def epsilon_greedy(
    q: Array, legal: Array, uniform: Array, epsilon: ArrayLike, components: Components = None
) -> Array:
    """`uniform` is [..., action + 1] draws from U(0, 1), so callers can draw many steps at once."""
    require_shape("..., action + 1", (..., *q.shape[:-1], q.shape[-1] + 1), uniform=uniform)
    require_same(q=q, legal=legal)
    require_scalars(epsilon=epsilon)
    explore = uniform[..., :1] < epsilon
    scores = jnp.where(explore, uniform[..., 1:], q)
    return best_legal(scores, jnp.broadcast_to(legal, scores.shape), components)


def log_softmax(logits: Array, legal: Array, components: Components = None) -> Array:
    """Log-probabilities [..., action]. Illegal actions get a finite value whose exp is 0."""
    require_same(logits=logits, legal=legal)
    parts = split_components(jnp.where(legal, logits, -1e9), components)
    return jnp.concatenate([jax.nn.log_softmax(part) for part in parts], -1)


def entropy(log_probs: Array) -> Array:
    """[..., action] -> [...], summed over components."""
    return -(jnp.exp(log_probs) * log_probs).sum(-1)
