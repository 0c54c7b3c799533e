"""The decoder of Llama, Qwen2 and Qwen3, with optional LoRA.

It is told each token's position and what each token may see. Padding, packed rows and a prompt
shared by several completions are all just masks.
"""

import math
from functools import partial
from operator import itemgetter
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from jmarl.kernels.bits import Bits, from_bits, to_bits
from jmarl.kernels.low_rank import as_terms, low_rank
from jmarl.kernels.products import project, storage
from jmarl.llm.models.attention import attend
from jmarl.llm.models.config import DecoderConfig

Cache = Any  # keys and values, each [layer, row, kv head, slot, head size]


class Decoder(nn.Module):
    """Frozen bfloat16 matrices are best given as `Bits`.

    The collection "lora" may hold two factors for each of `config.matrices`, as [layer, adapter,
    rank, in] and [layer, adapter, out, rank]. The rows are then divided evenly among the adapters.
    """

    config: DecoderConfig
    precision: str = "float32"
    remat: str = "cheap"  # what the gradient recomputes: all but the products, "all" or "nothing"
    lora_scale: float = 1.0
    device_bytes: float = math.inf  # "cheap" becomes "all" where the products would fill a third

    def setup(self) -> None:
        self.weights = {
            name: self.param(name, _initializer(name), shape)
            for name, shape in self.config.shapes.items()
        }

    def __call__(self, tokens: Array, positions: Array, visible: Array) -> Array:
        """[row, token] twice and bool [row, token, token] -> features [row, token, width]."""
        return self.extend(tokens, positions, visible, None, 0)[0]

    def unembedding(self) -> Array:
        """[vocabulary, width]: its product with the features is the logits."""
        return from_bits(self.weights["embedding" if self.config.tied else "head"])

    def extend(
        self, tokens: Array, positions: Array, visible: Array, cache: Cache, slot: Any
    ) -> tuple[Array, Cache]:
        """Write the tokens to `cache` from `slot` on. `visible` is [row, token, slot]."""
        c = self.config
        x = from_bits(jax.tree.map(lambda table: table[tokens], self.weights["embedding"]))
        angles = positions[..., None, None] * np.array(c.frequencies, np.float32)
        layer = partial(self._layer, (jnp.cos(angles), jnp.sin(angles)), visible, slot)
        if cache is None and self.remat != "nothing":
            kept = jax.checkpoint_policies.save_only_these_names("product")
            outputs = sum(out for out, _ in c.matrices.values()) + c.heads * c.head_size
            fits = 4 * tokens.size * c.layers * outputs <= self.device_bytes / 3
            policy = kept if self.remat == "cheap" and fits else None
            layer = jax.checkpoint(layer, policy=policy, prevent_cse=False)  # type: ignore[assignment]
        adapters = max(
            (down.shape[1] for down, _ in self._stacks(self.variables)[1].values()), default=1
        )
        x = x.astype(jnp.float32).reshape(adapters, -1, c.width)  # kernels of one shape fuse best
        if separate := self.variables.get("unstacked"):
            cache = list(cache)
            for index in range(c.layers):
                (x, cache[index]), _ = layer((x, cache[index]), (0, *separate[str(index)]))
        else:
            layers = jnp.arange(c.layers), *self._stacks(self.variables)
            (x, cache), _ = jax.lax.scan(layer, (x, cache), layers)
        return self._norm(x.reshape(*tokens.shape, -1), self.weights["final_norm"]), cache

    @nn.nowrap
    def empty_cache(self, rows: int, slots: int) -> Cache:
        c = self.config
        empty = jnp.zeros((c.layers, rows, c.kv_heads, slots, c.head_size), storage(self.precision))
        return to_bits((empty, empty))

    @nn.nowrap
    def narrowed(self, params: Any) -> Any:
        """`params` with the matrices rounded, for many passes that need no gradient."""
        large = params.keys() & {"embedding", "head", *self.config.matrices}
        cast = {name: from_bits(params[name]).astype(storage(self.precision)) for name in large}
        return params | to_bits(cast)

    @nn.nowrap
    def unstacked(self, variables: Any, cache: Cache, tokens: int) -> tuple[Any, Cache]:
        """The variables and the cache for many calls of `extend` on so many `tokens` in all.

        On an accelerator, a loop over a stack would copy each layer's part out in every call.
        """
        stacks, layers = self._stacks(variables), {}
        for index in range(self.config.layers):
            w, lora = from_bits(jax.tree.map(itemgetter(index), stacks))
            layers[str(index)] = w, {name: as_terms(pair, tokens) for name, pair in lora.items()}
        caches = [jax.tree.map(itemgetter(slice(i, i + 1)), cache) for i in range(len(layers))]
        return variables | {"unstacked": jax.lax.optimization_barrier(layers)}, from_bits(caches)

    @nn.nowrap
    def _stacks(self, variables: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        stacked = {name: variables["params"][name] for name in self.config.layer_shapes}
        return stacked, dict(variables.get("lora", {}))

    @nn.nowrap
    def _layer(self, turn: Any, visible: Array, slot: Any, carry: Any, layer: Any) -> Any:
        c, (x, cache), (index, w, lora) = self.config, carry, from_bits(layer)

        def linear(name: str, x: Array, norm: Array | None = None) -> Array:
            # The norm's factor comes after the product, so one kernel can add, sum and round x.
            x, factor = (x, 1.0) if norm is None else (x * norm, self._inverse_rms(x))
            y = project(x, w[name], self.precision)
            if lora:
                y += self.lora_scale * low_rank(x, *lora[name])
            return checkpoint_name(y, "product") * factor + w.get(f"{name}_bias", 0)

        qkv = linear("qkv", x, w["attention_norm"])
        heads = qkv.reshape(*visible.shape[:2], -1, c.head_size)
        q, k, v = jnp.split(heads, (c.heads, c.heads + c.kv_heads), axis=2)
        if c.qk_norm:
            q, k = self._norm(q, w["q_norm"]), self._norm(k, w["k_norm"])
        q, k = _rotate(q, *turn) * c.head_size**-0.5, _rotate(k, *turn)
        memory = tuple(part.swapaxes(1, 2).astype(storage(self.precision)) for part in (k, v))
        if cache is not None:
            new = tuple(part[None] for part in memory)
            new = to_bits(new) if isinstance(cache[0], Bits) else new
            write = partial(jax.lax.dynamic_update_slice, start_indices=(index, 0, 0, slot, 0))
            cache = jax.tree.map(write, cache, new)
            memory = from_bits(jax.tree.map(lambda part: part[index], cache))
        mixed = attend(q, memory[0], memory[1], visible, self.precision)
        x += linear("out", mixed.reshape(*x.shape[:2], -1))
        gate, up = jnp.split(linear("gate_up", x, w["mlp_norm"]), 2, axis=-1)
        return (x + linear("down", nn.silu(gate) * up), cache), None

    @nn.nowrap
    def _norm(self, x: Array, scale: Array) -> Array:
        return x * self._inverse_rms(x) * scale

    @nn.nowrap
    def _inverse_rms(self, x: Array) -> Array:
        return jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + self.config.norm_eps)


def _rotate(x: Array, cos: Array, sin: Array) -> Array:
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def _initializer(name: str) -> Any:
    if name.endswith(("norm", "bias")):
        return nn.initializers.constant(name.endswith("norm"))
    return nn.initializers.normal(0.02)
