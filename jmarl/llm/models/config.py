"""A checkpoint's config.json, checked for anything that the decoder would get wrong."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jmarl.errors import require
from jmarl.settings.schema import Positive, Size, checked

# What `transformers` assumes for a family where config.json is silent.
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "qwen2": {"max_position_embeddings": 32768, "num_key_value_heads": 32},
    "qwen3": {"max_position_embeddings": 32768, "num_key_value_heads": 32, "head_dim": 128},
}
ONLY_VALUES = {
    "hidden_act": "silu",
    "use_sliding_window": False,
    "rope_interleaved": False,
    "partial_rotary_factor": 1.0,
    "quantization_config": None,
    "auto_map": None,  # the checkpoint brings its own code
}
ROPE_FIELDS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


@dataclasses.dataclass(frozen=True)
class DecoderConfig:
    vocabulary: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    context: int
    norm_eps: float
    frequencies: tuple[float, ...]  # of RoPE, in radians per position
    biased: tuple[str, ...]  # names of `matrices`
    qk_norm: bool
    tied: bool

    @property
    def matrices(self) -> dict[str, tuple[int, int]]:
        """A layer's linear maps, as [out, in]. Those that share an input are joined."""
        return {
            "qkv": ((self.heads + 2 * self.kv_heads) * self.head_size, self.width),
            "out": (self.width, self.heads * self.head_size),
            "gate_up": (2 * self.mlp_width, self.width),
            "down": (self.width, self.mlp_width),
        }

    @property
    def layer_shapes(self) -> dict[str, tuple[int, ...]]:
        norms = {"attention_norm": (self.width,), "mlp_norm": (self.width,)}
        norms |= dict.fromkeys(("q_norm", "k_norm") if self.qk_norm else (), (self.head_size,))
        biases = {f"{name}_bias": self.matrices[name][:1] for name in self.biased}
        return {**self.matrices, **norms, **biases}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of every parameter. The layers' are stacked along a first axis."""
        tables = ("embedding",) if self.tied else ("embedding", "head")
        stacked = {name: (self.layers, *shape) for name, shape in self.layer_shapes.items()}
        tabled = dict.fromkeys(tables, (self.vocabulary, self.width))
        return {**tabled, "final_norm": (self.width,), **stacked}


def decoder_config(fields: Mapping[str, Any], source: str) -> DecoderConfig:
    family = fields.get("model_type")
    require(
        isinstance(family, str) and family in FAMILIES,
        f"{source} has model_type {family!r}. jmarl's decoder covers {', '.join(FAMILIES)}.",
    )
    for name in fields.get("architectures") or ():
        require(name.endswith("ForCausalLM"), f"{source} is a {name}, not a causal language model.")
    for name, only in ONLY_VALUES.items():
        value = fields.get(name)
        require(value in (None, only), f"{source} has {name}={value!r}, which is not supported.")
    for kind in fields.get("layer_types") or ():
        require(kind == "full_attention", f"{source} has a {kind} layer, which is not supported.")
    given = {"rms_norm_eps": 1e-6} | FAMILIES[str(family)] | dict(fields)

    def size(name: str, default: int | None = None) -> int:
        value = default if given.get(name) is None else given[name]
        return checked(f"{name} of {source}", value, Size)

    width, heads = size("hidden_size"), size("num_attention_heads")
    kv_heads, head_size = size("num_key_value_heads", heads), size("head_dim", width // heads)
    require(heads % kv_heads == 0, f"{source} cannot share {kv_heads} keys among {heads} heads.")
    biased = ["qkv"] if family == "qwen2" else ["qkv", "out"] * bool(given.get("attention_bias"))
    biased += ["gate_up", "down"] * bool(family == "llama" and given.get("mlp_bias"))
    return DecoderConfig(
        *(size("vocab_size"), width, size("intermediate_size"), size("num_hidden_layers")),
        *(heads, kv_heads, head_size, size("max_position_embeddings")),
        norm_eps=checked(f"rms_norm_eps of {source}", given["rms_norm_eps"], Positive),
        frequencies=tuple(_frequencies(given, head_size, source).tolist()),
        biased=tuple(biased),
        qk_norm=family == "qwen3",
        tied=bool(given.get("tie_word_embeddings")),
    )


def _frequencies(fields: Mapping[str, Any], head_size: int, source: str) -> np.ndarray:
    rope = dict(fields.get("rope_scaling") or fields.get("rope_parameters") or {})
    theta = rope.pop("rope_theta", fields.get("rope_theta", 10_000.0))
    kind = rope.pop("rope_type", rope.pop("type", "default"))
    require(
        kind in ROPE_FIELDS,
        f"{source} has the RoPE scaling {kind!r}. Supported: {', '.join(ROPE_FIELDS)}.",
    )
    require(
        rope.keys() == set(ROPE_FIELDS[kind]),
        f"{source} gives {kind} RoPE the fields {sorted(rope)}, not {sorted(ROPE_FIELDS[kind])}.",
    )
    theta = checked(f"rope_theta of {source}", theta, Positive)
    plain = theta ** -(np.arange(0, head_size, 2) / head_size)
    unscaled: Any = 0.0  # the share of each frequency that escapes the scaling
    if kind == "llama3":
        turns = plain * rope["original_max_position_embeddings"] / (2 * math.pi)
        unscaled = np.interp(turns, (rope["low_freq_factor"], rope["high_freq_factor"]), (0, 1))
    return plain * (unscaled + (1 - unscaled) / rope.get("factor", 1.0))
