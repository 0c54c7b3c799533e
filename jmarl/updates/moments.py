"""Running statistics that bring a task's numbers to the size that networks expect."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.updates.shapes import require_shape

LIMIT = 5.0  # of a normalised feature


class Moments(NamedTuple):
    """Of every row so far. All are [feature], behind any leading axes of stacked copies."""

    seen: Array  # rows
    mean: Array
    variance: Array
    low: Array
    high: Array

    @classmethod
    def empty(cls, features: int) -> "Moments":
        return cls(*(jnp.zeros(features) for _ in cls._fields))

    def updated(self, x: Array) -> "Moments":
        """With the rows of `x` [..., feature] too."""
        require_shape("..., feature", (..., self.mean.shape[-1]), x=x)
        rows, started = x.reshape(-1, x.shape[-1]).astype(jnp.float32), self.seen > 0
        mean, low, high = rows.mean(0), rows.min(0), rows.max(0)
        count = self.seen + len(rows)
        share, shift = len(rows) / count, mean - self.mean
        kept = (1 - share) * (self.variance + share * jnp.square(shift))
        return Moments(
            count,
            self.mean + share * shift,
            kept + share * jnp.square(rows - mean).mean(0),
            jnp.where(started, jnp.minimum(self.low, low), low),
            jnp.where(started, jnp.maximum(self.high, high), high),
        )

    @property
    def largest(self) -> Array:
        """The largest magnitude, or 1 while all have been 0."""
        largest = jax.lax.stop_gradient(jnp.maximum(-self.low, self.high))
        return jnp.where(largest > 0, largest, 1)

    def normalise(self, x: Array) -> Array:
        """[..., feature], centred and scaled.

        The scale is at least a quarter of the range, or a rare flag would dwarf the other features.
        """
        require_shape("..., feature", (..., len(self.mean)), x=x)
        _, mean, variance, low, high = jax.lax.stop_gradient(self)
        rounding = 1e-4 * jnp.abs(mean) + 1e-12  # all that a constant's mean may be off by
        scale = jnp.maximum(jnp.maximum(jnp.sqrt(variance), (high - low) / 4), rounding)
        return jnp.clip((x - mean) * (1 / scale), -LIMIT, LIMIT)

    def scale_grid(self, x: Array, channels: int) -> Array:
        """A flattened grid over each channel's largest magnitude, so that all cells stay alike."""
        bounds = (bound.reshape(-1, channels) for bound in (-self.low, self.high))
        largest = jax.lax.stop_gradient(jnp.maximum(*bounds).max(0))
        scale = jnp.tile(1 / (largest + 1e-12), len(self.mean) // channels)
        return jnp.clip(x * scale, -1, 1)
