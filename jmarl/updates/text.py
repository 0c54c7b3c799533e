"""A language model's reading of packed samples, the losses on it, and the update."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jmarl.kernels.bits import dithered
from jmarl.kernels.products import exact_einsum, storage
from jmarl.updates.learner import Learner, Params
from jmarl.updates.shapes import require_same, require_scalars, require_shape
from jmarl.updates.tokens import Sampling, token_log_probs

STALE_CLIP, STALE_DUAL = 0.2, 3.0


class Rows(NamedTuple):
    """Prompts and completions side by side. A prompt stands once for the completions in its row.

    A place is an index into the flattened rows. Unused targets and samples come last.
    """

    tokens: Array  # [row, token]
    positions: Array  # [row, token]
    segment: Array  # [row, token]: which prompt or completion
    parent: Array  # [row, token]: a completion's prompt's segment, and otherwise its own
    target: Array  # [target]: every token of every completion
    source: Array  # [target]: the place that predicts it
    owner: Array  # [target]: its sample, or -1
    ends: Array  # [sample, 2]: the places of the prompt's and the completion's last tokens


class Reading(NamedTuple):
    token_log_prob: Array  # [target]
    owner: Array  # [target]
    value: Array  # [sample, output], from the prompt
    action_value: Array  # [sample, output], from the prompt and the completion

    @property
    def log_prob(self) -> Array:
        return self.total(self.token_log_prob)

    def total(self, per_token: Array) -> Array:
        """[target] -> [sample]."""
        return jax.ops.segment_sum(per_token, self.owner, len(self.value))


# (reading, **data) -> [sample], or that and a dict of metrics, each [sample], to log
Loss = Callable[..., Any]


def read(module: Any, variables: Any, rows: Rows, sampling: Sampling) -> Reading:
    """`variables` are the module's, and for values {"value": {"head": [2, width + 1, output]}}."""
    order = jnp.arange(rows.tokens.shape[1])
    seen = rows.segment[:, None]
    related = (seen == rows.segment[..., None]) | (seen == rows.parent[..., None])
    visible = related & (order <= order[:, None])
    features = module.apply(variables, rows.tokens, rows.positions, visible)
    features = features.reshape(-1, features.shape[-1])
    unembedding = module.apply(variables, method="unembedding")
    precision = getattr(module, "precision", "float32")
    log_prob = token_log_probs(
        features[rows.source], unembedding, rows.target, rows.owner >= 0, sampling, precision
    )
    head = variables.get("value", {}).get("head", jnp.zeros((2, features.shape[1] + 1, 0)))
    values = exact_einsum("sew,ewo->eso", features[rows.ends], head[:, :-1]) + head[:, -1:]
    return Reading(log_prob, rows.owner, values[0], values[1])


def negative_log_likelihood(reading: Reading) -> Array:
    """Weighted by advantages, this is REINFORCE's loss."""
    return -reading.log_prob


def dual_clip_loss(log_ratio: Array, advantage: Array, clip: ArrayLike, dual: ArrayLike) -> Array:
    """PPO's loss for each token. Where the advantage is negative, ratios count up to `dual`."""
    require_same(log_ratio=log_ratio, advantage=advantage)
    require_scalars(clip=clip, dual=dual)
    ratio = jnp.exp(jnp.minimum(log_ratio, 20))
    clipped = jnp.clip(ratio, 1 - clip, 1 + clip)
    loss = -jnp.minimum(ratio * advantage, clipped * advantage)
    return jnp.where(advantage < 0, jnp.minimum(loss, -dual * advantage), loss)  # type: ignore[operator]


@functools.cache
def with_ratio(loss: Loss) -> Loss:
    """`loss` for samples of an earlier policy: each token's gradient gets PPO's clipped ratio.

    It also takes `sampled` [target], the tokens' log π then, and `sign` [sample], the advantage's.
    """

    def corrected(reading: Reading, sampled: Array, sign: Array, **data: Array) -> Array:
        log_prob, sign = reading.token_log_prob, sign[reading.owner]
        gain = -sign * dual_clip_loss(log_prob - sampled, sign, STALE_CLIP, STALE_DUAL)
        log_prob = gain + jax.lax.stop_gradient(log_prob - gain)
        return loss(reading._replace(token_log_prob=log_prob), **data)

    return corrected


def value_loss(value: Array, target: Array, old: Array, clip: ArrayLike | None = None) -> Array:
    """The squared error [sample] of [sample, output]. With `clip`, PPO's pessimistic one."""
    require_same(value=value, target=target, old=old)
    require_scalars(clip=clip)
    error = (value - target) ** 2
    if clip is not None:
        error = jnp.maximum(error, (old + jnp.clip(value - old, -clip, clip) - target) ** 2)  # type: ignore[operator]
    return error.mean(-1)


def add_gradient(
    module: Any,
    loss: Loss,
    total: tuple[Array, Params],
    params: Params,
    frozen: Params,
    rows: Rows,
    sampling: Sampling,
    weight: Array,
    data: dict[str, Array],
) -> tuple[tuple[Array, Params], dict[str, Array]]:
    """Add one microbatch's loss, summed with `weight` [sample], and its gradient to `total`.

    The module's variables are the collections of `frozen` and of `params` together. The loss's
    metrics are returned beside the new total.
    """

    def weighted(params: Params) -> tuple[Array, dict[str, Array]]:
        found = loss(read(module, frozen | params, rows, sampling), **data)
        each, metrics = found if isinstance(found, tuple) else (found, {})
        require_shape("sample", rows.owner.shape, **metrics | {"loss": each, "weight": weight})
        return (weight * each).sum(), metrics

    (value, metrics), grads = jax.value_and_grad(weighted, has_aux=True)(params)
    return jax.tree.map(jnp.add, total, (value, grads)), metrics


def adamw(
    lr: ArrayLike = 0.0, weight_decay: ArrayLike = 0.0, max_grad_norm: ArrayLike = 1.0
) -> optax.GradientTransformation:
    clip = optax.clip_by_global_norm(max_grad_norm)
    return optax.chain(clip, optax.adamw(lr, weight_decay=weight_decay))  # type: ignore[arg-type]


def new_moments(params: Params, precision: str = "float32") -> optax.OptState:
    return adamw().init(jax.tree.map(lambda x: x.astype(storage(precision)), params))


def apply_gradient(learner: Learner, grads: Params, *hyper: ArrayLike) -> tuple[Learner, Array]:
    """One step of `adamw(*hyper)`, and the gradient's norm. If that is not finite, no step."""
    params, stored, *_ = learner
    wide = jax.tree.map(lambda x: x.astype(jnp.float32) if x.dtype == jnp.bfloat16 else x, stored)
    change, moments = adamw(*hyper).update(grads, wide, params)
    count = optax.tree.get(moments, "count")
    moments = jax.tree.map(
        lambda new, old: dithered(new, count) if old.dtype == jnp.bfloat16 else new, moments, stored
    )
    moved, norm = Learner(optax.apply_updates(params, change), moments), optax.tree.norm(grads)
    return optax.tree.where(jnp.isfinite(norm), moved, learner), norm
