"""Advantages of completions that answer the same prompt. They take NumPy or JAX arrays."""

import numpy as np
from jax import Array

from jmarl.updates.shapes import require_same, require_shape

LEAST_SPREAD = 1e-6


def centred[A: (Array, np.ndarray)](returns: A) -> A:
    """[..., sample] less its mean. Equal returns give exact zeros."""
    relative = returns - returns[..., :1]
    return relative - relative.mean(-1, keepdims=True)


def standardised[A: (Array, np.ndarray)](returns: A, ddof: int = 0) -> A:
    """[..., sample] centred, over its standard deviation."""
    return centred(returns) / returns.std(-1, keepdims=True, ddof=ddof).clip(min=LEAST_SPREAD)


def leave_one_out[A: (Array, np.ndarray)](returns: A) -> A:
    """[..., sample] less the mean of the other samples."""
    samples = returns.shape[-1]
    return centred(returns) * samples / (samples - 1)


def per_completion[A: (Array, np.ndarray)](values: A, choice: np.ndarray) -> A:
    """[..., joint] -> [..., sample]: the mean over the joint actions that hold each completion.

    `choice` [joint] is the agent's completion in each joint action.
    """
    require_shape("joint", values.shape[-1:], choice=choice)
    holds = choice[:, None] == np.arange(choice.max() + 1)
    return values @ (holds / holds.sum(0))


def token_kl[A: (Array, np.ndarray)](log_prob: A, reference: A) -> A:
    """An estimate of KL(π ‖ reference) from a token drawn from π, which is never negative."""
    require_same(log_prob=log_prob, reference=reference)
    gap = reference - log_prob
    return gap.__array_namespace__().expm1(gap) - gap
