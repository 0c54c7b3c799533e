"""Safetensors files in the layout of `transformers`, to and from the decoder's parameters."""

import contextlib
import dataclasses
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from jmarl.errors import UsageError, require
from jmarl.kernels.bits import Bits
from jmarl.kernels.products import storage
from jmarl.llm.models.config import DecoderConfig

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
OUTER = {"embedding": "model.embed_tokens", "head": "lm_head", "final_norm": "model.norm"}
# Old checkpoints store RoPE's frequencies, and some store a tied head a second time.
REDUNDANT = ("rotary_emb.inv_freq", "lm_head.weight")


class Weights:
    """A folder's tensors. Names and shapes are checked at once, and values are read on demand."""

    def __init__(self, folder: Path, config: DecoderConfig) -> None:
        self.folder = folder
        names = [SINGLE]
        if not (folder / SINGLE).exists() and (folder / INDEX).exists():
            names = sorted(set(read_json(folder / INDEX).get("weight_map", {}).values()))
        self.files = [folder / name for name in names]
        with self._opened() as holders:
            untied = config.tied and _has_own_head(holders)
            self.config = dataclasses.replace(config, tied=False) if untied else config
            for _, _, tensor, shape in _tensors(self.config):
                require(tensor in holders, f"{folder} has no weight {tensor}.")
                found = holders.pop(tensor).get_slice(tensor)
                require(
                    tuple(found.get_shape()) == shape,
                    f"{tensor} in {folder} has shape {tuple(found.get_shape())}, and config.json "
                    f"asks for {shape}.",
                )
                kind = found.get_dtype()
                require(
                    kind in ("F32", "BF16", "F16"), f"{tensor} in {folder} is stored as {kind}."
                )
        for tensor in holders:
            require(tensor.endswith(REDUNDANT), f"{folder} has the unknown weight {tensor}.")

    def read(self, precision: str = "float32") -> dict[str, Any]:
        """NumPy parameters. With bfloat16, the matrices come as `Bits`."""
        params: dict[str, Any] = {}
        with self._opened() as holders:
            for name, where, tensor, shape in _tensors(self.config):
                if name not in params:
                    dtype = jnp.dtype(storage(precision) if len(shape) == 2 else "float32")
                    params[name] = np.empty(self.config.shapes[name], dtype)
                params[name][where] = holders[tensor].get_tensor(tensor)
        return {
            name: x if x.dtype == np.float32 else Bits(x.view(np.uint16))
            for name, x in params.items()
        }

    def fingerprint(self) -> str:
        """Of 256 blocks spread over each file, which is quick whatever its size."""
        checksum = 0
        for path in self.files:
            with path.open("rb") as file:
                for block in range(256):
                    file.seek(path.stat().st_size * block // 256)
                    checksum = zlib.crc32(file.read(1024), checksum)
        return f"{checksum:08x}"

    @contextlib.contextmanager
    def _opened(self) -> Iterator[dict[str, Any]]:
        """The open file of each tensor."""
        holders: dict[str, Any] = {}
        with contextlib.ExitStack() as stack:
            for path in self.files:
                require(path.is_file(), f"{self.folder} has no weights: {path.name} is missing.")
                try:
                    file = stack.enter_context(safe_open(path, "numpy"))
                except SafetensorError as error:
                    raise UsageError(f"Cannot read the weights in {path}: {error}") from None
                holders |= dict.fromkeys(file.keys(), file)
            yield holders


def write_weights(params: dict[str, np.ndarray], config: DecoderConfig, folder: Path) -> None:
    tensors = {tensor: params[name][where] for name, where, tensor, _ in _tensors(config)}
    save_file(tensors, folder / SINGLE, metadata={"format": "pt"})


def read_json(path: Path) -> dict[str, Any]:
    """Empty where there is no such file."""
    try:
        fields = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from None
    require(isinstance(fields, dict), f"{path} must hold a JSON object.")
    return fields


def _has_own_head(holders: dict[str, Any]) -> bool:
    """A merged fine-tune may store a trained head while its config still says "tied"."""
    names = [f"{OUTER[name]}.weight" for name in ("embedding", "head")]
    both = set(names) <= holders.keys()
    return both and not np.array_equal(*(holders[name].get_tensor(name) for name in names))


def _tensors(c: DecoderConfig) -> Iterator[tuple[str, Any, str, tuple[int, ...]]]:
    """For each stored tensor: its parameter, its place in that, its name and its shape."""
    queries, keys = c.heads * c.head_size, c.kv_heads * c.head_size
    parts = {  # with the rows that each contributes
        "qkv": {"self_attn.q_proj": queries, "self_attn.k_proj": keys, "self_attn.v_proj": keys},
        "out": {"self_attn.o_proj": c.width},
        "gate_up": {"mlp.gate_proj": c.mlp_width, "mlp.up_proj": c.mlp_width},
        "down": {"mlp.down_proj": c.width},
        "attention_norm": {"input_layernorm": c.width},
        "mlp_norm": {"post_attention_layernorm": c.width},
        "q_norm": {"self_attn.q_norm": c.head_size},
        "k_norm": {"self_attn.k_norm": c.head_size},
    }
    for name, shape in c.shapes.items():
        if name in OUTER:
            yield name, ..., f"{OUTER[name]}.weight", shape
            continue
        kind, start = "bias" if name.endswith("_bias") else "weight", 0
        for part, rows in parts[name.removesuffix("_bias")].items():
            for layer in range(c.layers):
                where = layer, slice(start, start + rows)
                yield name, where, f"model.layers.{layer}.{part}.{kind}", (rows, *shape[2:])
            start += rows
