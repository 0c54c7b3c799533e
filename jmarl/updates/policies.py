"""Action distributions, as functions of a network's outputs.

`outputs` are [..., outputs] and `legal` is [..., width]. Sampling takes its `noise` as an argument,
so a rollout can draw all of it at once. Continuous actions run from -1 to 1, and are 0 in the
dimensions that an agent lacks. `encode` gives the [..., width] form that critics read.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jmarl.updates import choices
from jmarl.updates.choices import Components
from jmarl.updates.shapes import require_same, require_shape

HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


def _require_draws(outputs: Array, legal: Array, noise: Array) -> None:
    """`noise` may have more axes in front, for several draws."""
    require_same(outputs=outputs, legal=legal)
    require_shape("..., width", (..., *outputs.shape), noise=noise)


@dataclass(frozen=True)
class Categorical:
    """One softmax per component, over the legal actions."""

    width: int
    components: Components = None

    @property
    def outputs(self) -> int:
        return self.width

    def noise(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.gumbel(key, (*shape, self.width))

    def mode(self, outputs: Array, legal: Array) -> Array:
        return choices.best_legal(outputs, legal, self.components)

    def sample(self, outputs: Array, legal: Array, noise: Array) -> Array:
        _require_draws(outputs, legal, noise)
        return self.mode(outputs + noise, jnp.broadcast_to(legal, noise.shape))

    def encode(self, action: Array) -> Array:
        return choices.one_hot(action, self.width, self.components).astype(jnp.float32)

    def relaxed(self, outputs: Array, legal: Array, noise: Array) -> Array:
        """An encoded sample with the gradient of a Gumbel-softmax at temperature 1."""
        soft = jnp.exp(choices.log_softmax(outputs + noise, legal, self.components))
        hard = self.encode(self.sample(outputs, legal, noise))
        return hard + (soft - jax.lax.stop_gradient(soft))

    def log_prob(self, outputs: Array, legal: Array, action: Array) -> Array:
        log_probs = choices.log_softmax(outputs, legal, self.components)
        return choices.pick(log_probs, action, self.components)

    def entropy(self, outputs: Array, legal: Array, noise: Array | None = None) -> Array:
        return choices.entropy(choices.log_softmax(outputs, legal, self.components))

    def target_entropy(self, legal: Array, share: ArrayLike) -> Array:
        """`share` of the entropy of a uniform choice among the legal actions."""
        return self.entropy(jnp.zeros(legal.shape), legal) * share


@dataclass(frozen=True)
class Gaussian:
    """Outputs are a mean and a log standard deviation per dimension. Samples are unbounded."""

    width: int

    @property
    def outputs(self) -> int:
        return 2 * self.width

    def noise(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.normal(key, (*shape, self.width))

    def moments(self, outputs: Array) -> tuple[Array, Array]:
        """The mean, and the log standard deviation: smoothly within (-5, 1), and -0.5 at 0."""
        require_shape("..., 2 × width", (..., self.outputs), outputs=outputs)
        mean, spread = jnp.split(outputs, 2, -1)
        return mean, 6 * jax.nn.sigmoid(spread + math.log(3)) - 5

    def mode(self, outputs: Array, legal: Array) -> Array:
        return self.sample(outputs, legal, jnp.zeros(legal.shape))

    def sample(self, outputs: Array, legal: Array, noise: Array) -> Array:
        mean, log_std = self.moments(outputs)
        _require_draws(mean, legal, noise)
        return jnp.where(legal, mean + jnp.exp(log_std) * noise, 0)

    def log_prob(self, outputs: Array, legal: Array, action: Array) -> Array:
        mean, log_std = self.moments(outputs)
        require_same(mean=mean, legal=legal)
        require_shape("..., width", (..., *mean.shape), action=action)
        each = -0.5 * jnp.square((action - mean) * jnp.exp(-log_std)) - log_std - HALF_LOG_TAU
        return jnp.where(legal, each, 0).sum(-1)

    def entropy(self, outputs: Array, legal: Array) -> Array:
        log_std = self.moments(outputs)[1]
        require_same(log_std=log_std, legal=legal)
        return jnp.where(legal, log_std + 0.5 + HALF_LOG_TAU, 0).sum(-1)


@dataclass(frozen=True)
class SquashedGaussian:
    """The tanh of a Gaussian."""

    width: int

    @property
    def outputs(self) -> int:
        return 2 * self.width

    def noise(self, key: Array, shape: tuple[int, ...]) -> Array:
        return Gaussian(self.width).noise(key, shape)

    def mode(self, outputs: Array, legal: Array) -> Array:
        return jnp.tanh(Gaussian(self.width).mode(outputs, legal))

    def sample(self, outputs: Array, legal: Array, noise: Array) -> Array:
        return jnp.tanh(Gaussian(self.width).sample(outputs, legal, noise))

    relaxed = sample

    def encode(self, action: Array) -> Array:
        return action

    def entropy(self, outputs: Array, legal: Array, noise: Array) -> Array:
        """Minus the log-density of the sample that `noise` gives: an unbiased estimate."""
        base = Gaussian(self.width)
        raw = base.sample(outputs, legal, noise)
        log_slope = 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))  # log(1 - tanh²), stably
        return jnp.where(legal, log_slope, 0).sum(-1) - base.log_prob(outputs, legal, raw)

    def target_entropy(self, legal: Array, share: ArrayLike) -> Array:
        """Minus the number of dimensions, as in SAC; `share` applies to discrete actions only."""
        return -legal.sum(-1, dtype=jnp.float32)


@dataclass(frozen=True)
class Deterministic:
    """The tanh of the outputs. Samples add Gaussian noise and stay within the bounds."""

    width: int
    std: ArrayLike = 0.1
    noise_clip: ArrayLike = math.inf

    @property
    def outputs(self) -> int:
        return self.width

    def noise(self, key: Array, shape: tuple[int, ...]) -> Array:
        return Gaussian(self.width).noise(key, shape)

    def mode(self, outputs: Array, legal: Array) -> Array:
        require_same(outputs=outputs, legal=legal)
        return jnp.where(legal, jnp.tanh(outputs), 0)

    def sample(self, outputs: Array, legal: Array, noise: Array) -> Array:
        _require_draws(outputs, legal, noise)
        shift = jnp.clip(self.std * noise, jnp.negative(self.noise_clip), self.noise_clip)
        return jnp.where(legal, jnp.clip(jnp.tanh(outputs) + shift, -1, 1), 0)

    def encode(self, action: Array) -> Array:
        return action

    def relaxed(self, outputs: Array, legal: Array, noise: Array) -> Array:
        return self.mode(outputs, legal)
