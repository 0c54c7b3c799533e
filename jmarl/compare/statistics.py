"""Interquartile means and stratified bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000


class Estimate(NamedTuple):
    """With a 95% interval, which is NaN where no task has a second seed."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Over the last axis, without the lowest and the highest quarter (rounded down)."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def estimate(tasks: Sequence[np.ndarray]) -> Estimate:
    """From each task's scores [..., seed]. Seeds are resampled within their task."""
    rng, value = np.random.default_rng(0), interquartile_mean(np.concatenate(tasks, -1))
    if all(own.shape[-1] == 1 for own in tasks):
        return Estimate(value, value * np.nan, value * np.nan)
    means = []
    for _ in range(RESAMPLES // 100):  # in blocks, which bounds the memory
        drawn = [own[..., rng.integers(own.shape[-1], size=(100, own.shape[-1]))] for own in tasks]
        means.append(interquartile_mean(np.concatenate(drawn, -1)))
    return Estimate(value, *np.quantile(np.concatenate(means, -1), (0.025, 0.975), axis=-1))
