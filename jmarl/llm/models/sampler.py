"""Compiled sampling of several completions for each prompt.

A group lives in one row of the cache: first the prompt, which is read once, and then one slot per
completion for every step. A mask keeps the completions from seeing each other.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jmarl.kernels.backend import on_cpu
from jmarl.kernels.products import project
from jmarl.llm.models.decoder import Decoder
from jmarl.updates.tokens import Sampling, draw_tokens

STRETCH = 8  # tokens that an accelerator draws before the host asks whether all have stopped


class Completions(NamedTuple):
    tokens: Array  # [prompt, sample, step]
    log_prob: Array  # [prompt, sample, step], under the distribution that was sampled
    length: Array  # [prompt, sample], with the stop token; later steps hold no meaning


def generate(
    module: nn.Module,
    variables: Any,
    prompts: Array,
    prompt_mask: Array,
    noise: Array,
    limit: Array,
    stops: Array,
    sampling: Sampling,
    cached: bool = True,
) -> Completions:
    """Sample until every completion has a token of `stops`, or is `limit` [prompt, sample] long.

    `prompts` and `prompt_mask` are [prompt, token], padded on the left. `noise` is uniform in
    [0, 1), as [prompt, sample, step, 2]. A module other than `Decoder` runs without a cache.
    """
    (rows, group, steps, _), width = noise.shape, prompts.shape[1]
    slots = width + group * steps
    if isinstance(module, Decoder):
        variables = variables | {"params": module.narrowed(variables["params"])}
    unembedding: Any = module.apply(variables, method="unembedding")
    precision = getattr(module, "precision", "float32")

    slot = jnp.arange(slots)
    sample_of = jnp.where(slot < width, -1, (slot - width) % group)
    real = jnp.pad(prompt_mask, ((0, 0), (0, slots - width)), constant_values=True)
    later = prompt_mask.sum(1, keepdims=True) + jnp.arange(steps).repeat(group)
    positions = jnp.concatenate([jnp.maximum(prompt_mask.cumsum(1) - 1, 0), later], 1)

    def visible(queries: Array, keys: int = slots) -> Array:
        related = (sample_of[:keys] < 0) | (sample_of[:keys] == sample_of[queries, None])
        earlier = real[:, None, :keys] & related & (slot[:keys] < queries[:, None])
        return earlier | (slot[:keys] == queries[:, None])  # padding too, so that no row is empty

    def read(memory: Any, tokens: Array, start: Any, keys: int = slots) -> tuple[Array, Any]:
        """The features of `tokens`, which go into the slots from `start` on."""
        queries = start + jnp.arange(tokens.shape[1])
        if with_cache:
            arguments = tokens, positions[:, queries], visible(queries, keys), memory, start
            return module.apply(variables, *arguments, method="extend")  # type: ignore[return-value]
        memory = jax.lax.dynamic_update_slice(memory, tokens, (0, start))
        features: Any = module.apply(variables, memory, positions, visible(slot))
        return features[:, queries], memory

    with_cache = cached and isinstance(module, Decoder)
    if with_cache:
        features, memory = read(module.empty_cache(rows, width), prompts, 0, width)
        if not on_cpu():
            variables, memory = module.unstacked(variables, memory, rows * group)
        room = ((0, 0),) * 3 + ((0, slots - width), (0, 0))
        memory = jax.tree.map(lambda x: jnp.pad(x, room), memory)
    else:
        features, memory = read(jnp.zeros((rows, slots), prompts.dtype), prompts, 0)

    def choose(step: Any, features: Array, done: Completions, live: Array) -> Any:
        logits = project(features, unembedding, precision)
        token, log_prob = draw_tokens(logits, noise[:, :, step], sampling)
        done = Completions(
            done.tokens.at[:, :, step].set(token),
            done.log_prob.at[:, :, step].set(log_prob),
            done.length + live,
        )
        return done, live & (token[..., None] != stops).all(-1) & (step + 1 < limit)

    def advance(_: Any, carry: Any) -> Any:
        step, features, memory, done, live = carry
        done, live = choose(step, features, done, live)
        features, memory = read(memory, done.tokens[:, :, step], width + step * group)
        return step + 1, features, memory, done, live

    nothing = jnp.zeros((rows, group, steps), jnp.int32)
    empty = Completions(nothing, nothing.astype(jnp.float32), nothing[..., 0])
    start = 0, features[:, -1:].repeat(group, 1), memory, empty, limit > 0
    stretch = partial(jax.lax.fori_loop, 0, 1 if on_cpu() else math.gcd(steps, STRETCH), advance)
    return jax.lax.while_loop(lambda carry: carry[-1].any(), stretch, start)[3]
