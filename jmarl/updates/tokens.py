"""The distribution over a vocabulary: one definition, for sampling and for log-probabilities."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.typing import ArrayLike

from jmarl.kernels.backend import on_cpu
from jmarl.kernels.products import project
from jmarl.kernels.scans import unrolled_scan
from jmarl.updates.shapes import require_shape

BLOCK = 256  # of the vocabulary; a draw picks a block, and then a token in it
CHUNK, WIDE_CHUNK = 128, 2048  # tokens whose logits exist at one time: on a CPU, and elsewhere


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sampling:
    temperature: ArrayLike = 1.0  # 0: the likeliest token
    top_p: ArrayLike | None = None
    top_k: int | None = dataclasses.field(default=None, metadata={"static": True})


def shaped_logits(logits: Array, sampling: Sampling, keep: Array | None = None) -> Array:
    """[..., vocabulary], tempered, and then −inf outside the top k and outside their top p.

    The tokens `keep` [...] always stay, as rounding or an update can move one over the edge.
    """
    logits = logits / jnp.where(sampling.temperature > 0, sampling.temperature, 1)  # type: ignore[operator]
    if sampling.top_k is None and sampling.top_p is None:
        return logits
    kept = logits >= _lowest_kept(jax.lax.stop_gradient(logits), sampling)
    if keep is not None:
        kept |= jnp.arange(logits.shape[-1]) == keep[..., None]
    return jnp.where(kept, logits, -jnp.inf)


def draw_tokens(logits: Array, noise: Array, sampling: Sampling) -> tuple[Array, Array]:
    """Tokens [...] and their log-probabilities, from uniform `noise` [..., 2].

    Inverting the distribution takes two random numbers; Gumbel noise would take one per word.
    """
    require_shape("..., 2", (*logits.shape[:-1], 2), noise=noise)
    logits = shaped_logits(logits, sampling)
    logits -= logits.max(-1, keepdims=True)
    weight = jnp.where(sampling.temperature > 0, jnp.exp(logits), logits == 0)  # type: ignore[operator]
    padding = [(0, 0)] * (logits.ndim - 1) + [(0, -logits.shape[-1] % BLOCK)]
    blocks = jnp.pad(weight, padding).reshape(*logits.shape[:-1], -1, BLOCK)
    noise = jnp.where(sampling.temperature > 0, noise, 0)  # type: ignore[operator]
    totals = blocks.sum(-1)
    block = _invert(totals, noise[..., 0])
    inside = jnp.take_along_axis(blocks, block[..., None, None], -2)[..., 0, :]
    token = block * BLOCK + _invert(inside, noise[..., 1])
    return token, _pick(logits, token) - jnp.log(totals.sum(-1))


def token_log_probs(
    features: Array,
    unembedding: Array,
    tokens: Array,
    valid: Array,
    sampling: Sampling,
    precision: str = "float32",
) -> Array:
    """log π [token] from features [token, width], and 0 where not `valid`.

    Only a chunk of the logits exists at once, in the gradient too. A CPU skips a chunk without a
    valid token; an accelerator's host would have to wait to learn that.
    """
    require_shape("token", features.shape[:1], tokens=tokens, valid=valid)

    def score(features: Array, tokens: Array) -> Array:
        logits = shaped_logits(project(features, unembedding, precision), sampling, tokens)
        return _log_softmax_at(logits, tokens)

    @partial(jax.checkpoint, policy=jax.checkpoint_policies.save_only_these_names("log_total"))
    def chunk(part: list[Array]) -> Array:
        features, tokens, valid = part
        if not on_cpu():
            return score(features, tokens)
        return jax.lax.cond(valid.any(), score, lambda *_: jnp.zeros(size), features, tokens)

    def chunked(x: Array) -> Array:
        padding = [(0, -len(x) % size)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding).reshape(-1, size, *x.shape[1:])

    size = min(CHUNK if on_cpu() else WIDE_CHUNK, len(tokens))
    log_prob = jax.lax.map(chunk, [chunked(x) for x in (features, tokens, valid)])
    return jnp.where(valid, log_prob.ravel()[: len(tokens)], 0)


@jax.custom_vjp
def _log_softmax_at(logits: Array, tokens: Array) -> Array:
    """Its gradient is one pass over the logits; plain autodiff's repeats both reductions."""
    return _log_softmax_forward(logits, tokens)[0]


def _log_softmax_forward(logits: Array, tokens: Array) -> tuple[Array, Any]:
    log_total = checkpoint_name(jax.nn.logsumexp(logits, -1), "log_total")
    return _pick(logits, tokens) - log_total, (logits, tokens, log_total)


def _log_softmax_backward(saved: Any, grad: Array) -> tuple[Array, None]:
    logits, tokens, log_total = saved
    chosen = jnp.arange(logits.shape[-1]) == tokens[:, None]
    probability = jnp.exp(logits - log_total[:, None])
    return grad[:, None] * jnp.where(chosen, 1 - probability, -probability), None


_log_softmax_at.defvjp(_log_softmax_forward, _log_softmax_backward)


def _lowest_kept(logits: Array, sampling: Sampling) -> Array:
    """The least logit [..., 1] that survives. Ties with it survive too."""
    if sampling.top_k is not None:
        flat = logits.reshape(-1, logits.shape[-1])
        best = jax.lax.top_k(flat, min(sampling.top_k, flat.shape[1]))[0]
        logits = best.reshape(*logits.shape[:-1], -1)
    if (top_p := sampling.top_p) is None:
        return logits.min(-1, keepdims=True)
    probability = jax.nn.softmax(logits)

    # A sort of the vocabulary would be far slower than this search for the threshold, which goes
    # through its bits. Positive floats are ordered as their bits are.
    def refine(bits: Array, shift: Array) -> tuple[Array, None]:
        found = bits
        for higher in (bits | (digit << shift) for digit in range(1, 2**at_once)):
            above = probability >= jax.lax.bitcast_convert_type(higher, jnp.float32)
            mass = jnp.where(above, probability, 0).sum(-1, keepdims=True)
            found = jnp.where(mass >= top_p, higher, found)
        return found, None

    at_once = 1 if on_cpu() else 3  # bits; an accelerator is bound by reading, not by adding
    nothing = jnp.zeros((*logits.shape[:-1], 1), jnp.int32)
    bits = unrolled_scan(refine, nothing, jnp.arange(0, 30, at_once), reverse=True)[0]
    kept = probability >= jax.lax.bitcast_convert_type(bits, jnp.float32)
    return jnp.where(kept, logits, jnp.inf).min(-1, keepdims=True)


def _invert(weight: Array, uniform: Array) -> Array:
    """An index drawn in proportion to `weight` [..., n]. Rounding never picks a zero."""
    running = jnp.where(weight > 0, weight.cumsum(-1), -1)
    return jnp.argmax(running >= uniform[..., None] * running.max(-1, keepdims=True), -1)


def _pick(logits: Array, tokens: Array) -> Array:
    return jnp.take_along_axis(logits, tokens[..., None], -1)[..., 0]
