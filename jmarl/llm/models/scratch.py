"""Small Llama models with random weights, for games that need no knowledge of language."""

import atexit
import functools
import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from jmarl.errors import require
from jmarl.llm.models.config import decoder_config
from jmarl.llm.models.weights import write_weights

END, UNKNOWN = "<|end|>", "<unknown>"
HEAD_SIZE = 16


def is_scratch(name: str) -> bool:
    return name.partition("/")[0] == "scratch"


@functools.cache
def scratch_folder(name: str, words: tuple[str, ...]) -> Path:
    """A checkpoint that lasts as long as this process. Its tokens are `words`, or else bytes."""
    size = re.fullmatch(r"scratch(?:/([1-9]\d{0,3})x([1-9]\d?))?", name)
    require(size, f"Give {name} a width and a number of layers, as in scratch/64x2.")
    assert size
    width, layers = int(size[1] or 32), int(size[2] or 2)
    require(width % HEAD_SIZE == 0, f"The width of {name} must be a multiple of {HEAD_SIZE}.")
    folder = Path(tempfile.mkdtemp(prefix="jmarl-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    tokenizer = _tokenizer(words)
    vocab = tokenizer["model"]["vocab"]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    fields = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": len(vocab),
        "eos_token_id": vocab[END],
        "bos_token_id": None,
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // HEAD_SIZE,
        "max_position_embeddings": 8192,
    }
    (folder / "config.json").write_text(json.dumps(fields))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END}))
    config, rng = decoder_config(fields, name), np.random.default_rng(0)
    spreads = {"embedding": 1.0, "head": 0.02}  # so that it begins by guessing evenly
    params = {
        key: np.ones(shape)
        if key.endswith("norm")
        else rng.normal(0, spreads.get(key, shape[-1] ** -0.5), shape)
        for key, shape in config.shapes.items()
    }
    write_weights({key: x.astype(np.float32) for key, x in params.items()}, config, folder)
    return folder


def _tokenizer(words: tuple[str, ...]) -> dict[str, Any]:
    """A tokenizer.json, whose last token is `END`."""
    tokens = dict.fromkeys((UNKNOWN, *words) if words else (f"<0x{n:02X}>" for n in range(256)))
    vocab = {token: index for index, token in enumerate((*tokens, END))}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = {"added_tokens": [{"id": vocab[END], "content": END, "special": True, **flags}]}
    if words:
        model: Any = {"type": "WordLevel", "vocab": vocab, "unk_token": UNKNOWN}
        return {"version": "1.0", **added, "model": model, "pre_tokenizer": {"type": "Whitespace"}}
    model = {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": True}
    return {"version": "1.0", **added, "model": model, "decoder": {"type": "ByteFallback"}}
