"""Advantages, value normalisation and the clipped loss of PPO."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jmarl.updates.batch import Batch, align, masked_mean
from jmarl.updates.learner import Metrics
from jmarl.updates.policies import Categorical, Gaussian
from jmarl.updates.returns import lambda_returns
from jmarl.updates.shapes import require_same, require_scalars, require_shape


class Samples(NamedTuple):
    """A rollout, ready for PPO. A column is one agent's value, or the whole team's."""

    batch: Batch  # without its last row
    critic_memory: Any  # [1, batch, ...]
    advantage: Array  # [T, batch, column]
    goal: Array  # [T, batch, column], in the critic's normalised units
    team: Array | None = None  # int [T, batch, agent], where teams oppose each other
    value: Any = None  # like `goal`: the critic's at the rollout, where a loss clips values

    @property
    def for_critic(self) -> Batch:
        return self.batch._replace(memory=self.critic_memory)

    @property
    def teams(self) -> Array | None:
        """int [agent], where teams oppose each other."""
        return None if self.team is None else self.team[0, 0]


class ValueScale(NamedTuple):
    """Running moments of the returns, one per value column. Critics predict in these units."""

    mean: Array
    variance: Array
    weight: Array  # of the moving average so far; dividing by it removes the pull of the start

    @classmethod
    def identity(cls, columns: int) -> "ValueScale":
        return cls(jnp.zeros(columns), jnp.ones(columns), jnp.zeros(()))

    def updated(self, returns: Array, valid: Array, rate: ArrayLike = 0.1) -> "ValueScale":
        """Take in returns [T, batch, column] where valid [T, batch]."""
        require_shape("T, batch, column", (None, None, len(self.mean)), returns=returns)
        require_shape("T, batch", returns.shape[:2], valid=valid)
        require_scalars(rate=rate)
        mask, count = align(valid, returns), jnp.maximum(valid.sum(), 1)
        mean = jnp.where(mask, returns, 0).sum((0, 1)) / count
        variance = jnp.where(mask, jnp.square(returns - mean), 0).sum((0, 1)) / count
        weight = self.weight + rate * (1 - self.weight)
        share, shift = jnp.divide(rate, weight), mean - self.mean
        kept = (1 - share) * (self.variance + share * jnp.square(shift))
        return ValueScale(self.mean + share * shift, kept + share * variance, weight)

    @property
    def std(self) -> Array:
        return jnp.sqrt(jnp.maximum(self.variance, 1e-4))

    def normalise(self, value: Array) -> Array:
        require_shape("..., column", (..., len(self.mean)), value=value)
        return (value - self.mean) / self.std

    def restore(self, normalised: Array) -> Array:
        require_shape("..., column", (..., len(self.mean)), normalised=normalised)
        return normalised * self.std + self.mean


def advantages(
    values: Array, batch: Batch, gamma: ArrayLike, gae_lambda: ArrayLike
) -> tuple[Array, Array]:
    """GAE and the critic's goals, each [T, batch, column], from values [T + 1, batch, column]."""
    steps, size, agents = batch.check()
    require_shape("T + 1, batch, column", (steps + 1, size, {1, agents}), values=values)
    goal = lambda_returns(
        batch.reward, values[1:], batch.terminated, batch.truncated, gamma, gae_lambda
    )
    return goal - values[:-1], goal


def standardised_advantage(advantage: Array, acting: Array, team: Array | None = None) -> Array:
    """[T, batch, agent or 1] -> [T, batch, agent], with mean 0 and variance 1 where `acting`.

    That is within each `team` [agent], if given, since opponents' rewards have other scales.
    """
    require_shape("T, batch, agent", (None, None, None), acting=acting)
    steps, size, agents = acting.shape
    require_shape("T, batch, agent", (steps, size, {1, agents}), advantage=advantage)
    require_shape("agent", (agents,), team=team)

    def mean(x: Array) -> Array:
        if team is None:
            return masked_mean(x, acting)
        mates = team[:, None] == team
        total, count = ((mates * y.sum((0, 1))).sum(1) for y in (jnp.where(acting, x, 0), acting))
        return total / jnp.maximum(count, 1)

    advantage = jnp.broadcast_to(advantage, acting.shape)
    advantage = advantage - mean(advantage)
    return advantage / (jnp.sqrt(mean(jnp.square(advantage))) + 1e-8)


def clipped_policy_loss(
    log_prob: Array,
    old_log_prob: Array,
    advantage: Array,
    acting: Array,
    clip: ArrayLike,
    team: Array | None = None,
) -> tuple[Array, Metrics]:
    """PPO's surrogate over the entries where `acting`; all arrays are [T, batch, agent].

    A team's advantage may be [T, batch, 1]. It goes through `standardised_advantage`.
    """
    require_shape("T, batch, agent", (None, None, None), log_prob=log_prob)
    require_same(log_prob=log_prob, old_log_prob=old_log_prob, acting=acting)
    require_scalars(clip=clip)
    advantage = standardised_advantage(advantage, acting, team)
    log_ratio = jnp.where(acting, log_prob - old_log_prob, 0)
    ratio = jnp.exp(log_ratio)
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)
    return -masked_mean(gain, acting), {"kl": masked_mean(ratio - 1 - log_ratio, acting)}


def ppo_loss(
    policy: Categorical | Gaussian,
    outputs: Array,
    values: Array,
    samples: Samples,
    *,
    clip: ArrayLike,
    value_weight: ArrayLike,
    entropy_weight: ArrayLike,
) -> tuple[Array, Metrics]:
    """The whole loss, from policy outputs [T, batch, agent, output] and one value per column.

    Dead agents add no policy loss. Their values still learn, so that later team reward credits
    their earlier actions.
    """
    batch = samples.batch
    assert batch.log_prob is not None, "PPO needs the log-probabilities of the played actions"
    steps, size, agents = batch.check()
    require_shape("T, batch, column", (steps, size, {1, agents}), goal=samples.goal)
    columns = math.prod(values.shape[2:])  # a network gives them as [agent, 1] or [1, column]
    require_shape("T, batch, column", (steps, size, ...), values=values)
    require_shape("T, batch, column of `values`", (steps, size, columns), goal=samples.goal)
    require_scalars(value_weight=value_weight, entropy_weight=entropy_weight)
    legal = batch.legal_for(policy.width)
    log_prob = policy.log_prob(outputs, legal, batch.action)
    policy_loss, metrics = clipped_policy_loss(
        log_prob, batch.log_prob, samples.advantage, batch.acting, clip, samples.teams
    )
    errors = values.reshape(samples.goal.shape) - samples.goal
    value_loss = 0.5 * masked_mean(jnp.square(errors), batch.valid)
    entropy = masked_mean(policy.entropy(outputs, legal), batch.acting)
    total = policy_loss + value_weight * value_loss - entropy_weight * entropy
    return total, metrics | {"value_loss": value_loss, "entropy": entropy}
