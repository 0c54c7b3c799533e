"""Low-rank adapters (Hu et al., 2021) on every linear map of a decoder's layers."""

from typing import Any

import numpy as np

from jmarl.llm.models.config import DecoderConfig


def new_adapter(config: DecoderConfig, rank: int, rng: np.random.Generator) -> dict[str, Any]:
    """The decoder's "lora" collection for one adapter, which changes nothing yet."""
    adapter = {}
    for name, (outputs, inputs) in config.matrices.items():
        down = rng.uniform(-1, 1, (config.layers, 1, rank, inputs)) * inputs**-0.5
        up = np.zeros((config.layers, 1, outputs, rank))
        adapter[name] = down.astype(np.float32), up.astype(np.float32)
    return adapter


def merged(params: dict[str, Any], adapter: dict[str, Any], scale: float) -> dict[str, Any]:
    """Plain float32 parameters that compute what `params` do with `adapter`."""
    return params | {
        name: params[name] + scale * (up[:, 0] @ down[:, 0]) for name, (down, up) in adapter.items()
    }
