"""Losses for learning from a dataset: imitation, CQL's penalties, TD3+BC and MAICQ.

Network outputs are [T, batch, agent, action], for the rows in which an action was taken.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jmarl.kernels.reductions import total
from jmarl.updates.batch import Batch, align, masked_mean
from jmarl.updates.choices import Components, best_legal, log_softmax, pick
from jmarl.updates.policies import Categorical, Deterministic
from jmarl.updates.q_learning import Mix
from jmarl.updates.returns import lambda_returns
from jmarl.updates.shapes import require_leading, require_same, require_scalars, require_shape


def imitation_errors(policy: Categorical | Deterministic, outputs: Array, batch: Batch) -> Array:
    """[T, batch, agent]: −log π of the data's action, or its mean squared distance."""
    require_shape("T, batch, agent, action", (*batch.check(), None), outputs=outputs)
    legal = batch.legal_for(policy.width)[: len(outputs)]
    if isinstance(policy, Categorical):
        return -policy.log_prob(outputs, legal, batch.action)
    require_same(outputs=outputs, action=batch.action)
    gaps = jnp.where(legal, policy.mode(outputs, legal) - batch.action, 0)
    return jnp.square(gaps).sum(-1) / jnp.maximum(legal.sum(-1), 1)


def bc_loss(policy: Categorical | Deterministic, outputs: Array, batch: Batch) -> Array:
    """The mean imitation error over living agents' real steps."""
    return masked_mean(imitation_errors(policy, outputs, batch), batch.acting)


def individual_penalty(q: Array, batch: Batch, components: Components = None) -> Array:
    """CQL for each agent: logsumexp over its legal actions minus the data's, summed over agents."""
    errors = imitation_errors(Categorical(q.shape[-1], components), q, batch)
    return masked_mean(total(errors, -1), batch.valid)


def joint_penalty(
    q: Array, batch: Batch, mix: Mix, rivals: Array, components: Components = None
) -> Array:
    """CQL for the team: logsumexp of the values of joint actions `rivals`, minus the data's.

    `rivals` is [rival, T, batch, agent]. With the greedy action alone, this is its lead.
    """
    steps, size, agents = batch.check()
    require_shape(
        "T, batch, agent, action",
        (steps, size, agents, batch.legal_for(q.shape[-1]).shape[-1]),
        q=q,
    )
    require_shape("rival, T, batch, agent", (None, *batch.action.shape), rivals=rivals)
    actions = jnp.concatenate([batch.action[None], rivals])
    utilities = jax.vmap(lambda action: pick(q, action, components))(actions)
    values = mix(utilities, batch.global_state[: len(q)])
    require_shape("rival, T, batch, 1", (len(actions), steps, size, 1), mix=values)
    values = values[..., 0]
    return masked_mean(jax.nn.logsumexp(values[1:], 0) - values[0], batch.valid)


def cql_penalty(
    kind: str,
    q: Array,
    batch: Batch,
    mix: Mix,
    key: Array,
    samples: int = 32,
    components: Components = None,
) -> Array:
    """The penalty called "individual", "global_simplified" or "global_raw"."""
    if kind == "individual":
        return individual_penalty(q, batch, components)
    # The best of uniform scores is a uniform choice among the legal actions.
    scores = jax.random.uniform(key, (samples, *q.shape)) if kind == "global_raw" else q[None]
    rivals = jax.vmap(
        lambda own: best_legal(own, batch.legal_for(q.shape[-1])[: len(q)], components)
    )(scores)
    return joint_penalty(q, batch, mix, rivals, components)


def td3_bc_loss(value: Array, imitation: Array, batch: Batch, value_weight: ArrayLike) -> Array:
    """Imitation minus the critic's value in units of its mean magnitude; both [T, batch, agent]."""
    require_shape("T, batch, agent", batch.check(), value=value, imitation=imitation)
    require_scalars(value_weight=value_weight)
    magnitude = jax.lax.stop_gradient(masked_mean(jnp.abs(value), batch.acting))
    return masked_mean(imitation - value_weight * value / (magnitude + 1e-8), batch.acting)


def batch_weights(scores: Array, mask: Array) -> Array:
    """A softmax across the batch at each time, over the real entries, scaled to a mean of 1.

    `scores` is [T, batch, ...], and `mask` covers its leading axes.
    """
    require_leading(scores, mask=mask)
    mask = jnp.broadcast_to(align(mask, scores), scores.shape)
    weights = jax.nn.softmax(jnp.where(mask, scores, jnp.finfo(scores.dtype).min), 1)
    return jax.lax.stop_gradient(jnp.where(mask, weights * mask.sum(1, keepdims=True), 0))


def expected_utility(q: Array, logits: Array, legal: Array, components: Components = None) -> Array:
    """[..., agent]: the mean of `q` under the policy, over the legal actions."""
    require_same(q=q, logits=logits)
    return (jnp.exp(log_softmax(logits, legal, components)) * q).sum(-1)


def icq_goal(
    q: Array,
    logits: Array,
    shares: Array,
    batch: Batch,
    *,
    gamma: ArrayLike,
    td_lambda: ArrayLike,
    temperature: ArrayLike,
    components: Components = None,
) -> Array:
    """[T, batch]: λ-returns over the team values of the data's own next actions, reweighted.

    The target's `q` and `shares`, and the policy's `logits`, have all T + 1 rows. Where the data
    has no next action, the policy's expected value stands in.
    """
    steps, size, agents = batch.check()
    require_shape("T + 1, batch, agent, action", (steps + 1, size, agents, None), q=q)
    require_shape("T + 1, batch, agent", (steps + 1, size, agents), shares=shares)
    require_shape("T, batch, 1", (steps, size, 1), reward=batch.reward)
    require_scalars(temperature=temperature)
    never = jnp.zeros_like(batch.valid[:1])
    goes_on = jnp.concatenate([batch.valid[1:], never]) & ~(batch.terminated | batch.truncated)
    played = pick(q[1:], jnp.roll(batch.action, -1, 0), components)
    expected = expected_utility(q[1:], logits[1:], batch.legal_for(q.shape[-1])[1:], components)
    later = total(shares[1:] * jnp.where(goes_on[..., None], played, expected), -1)
    later *= batch_weights(later / temperature, batch.valid & ~batch.terminated)
    reward = batch.reward[..., 0]
    goal = lambda_returns(reward, later, batch.terminated, batch.truncated, gamma, td_lambda)
    return jax.lax.stop_gradient(goal)


def icq_actor_loss(
    policy: Categorical,
    logits: Array,
    q: Array,
    shares: Array,
    batch: Batch,
    temperature: ArrayLike,
) -> Array:
    """Imitation, weighted by each agent's share [T, batch, agent] and its action's advantage."""
    require_shape("T, batch, agent", batch.check(), shares=shares)
    require_scalars(temperature=temperature)
    baseline = expected_utility(
        q, logits, batch.legal_for(policy.width)[: len(q)], policy.components
    )
    advantage = pick(q, batch.action, policy.components) - baseline
    weights = jax.lax.stop_gradient(shares) * batch_weights(advantage / temperature, batch.acting)
    return masked_mean(weights * imitation_errors(policy, logits, batch), batch.acting)
