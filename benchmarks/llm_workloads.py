"""The work that both sides of the language-model benchmarks do. It needs only NumPy."""

import argparse
from typing import Any, NamedTuple

import numpy as np

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLING = {"temperature": 0.6, "top_k": 50, "top_p": 0.6}  # CoMLRL's defaults
WORDS = "the of and to in is that for it with as was on be at by this had not are but from or have"


class Workload(NamedTuple):
    kind: str
    prompts: int
    samples: int  # for each prompt
    prompt_tokens: int
    new_tokens: int  # always this many: stop tokens are off


WORKLOADS = {
    "sample": Workload("sample", 16, 1, 128, 64),
    "sample_groups": Workload("sample", 4, 8, 200, 48),
    "sample_one": Workload("sample", 1, 1, 30, 64),
    "magrpo": Workload("magrpo", 2, 4, 128, 64),
    "madpo": Workload("madpo", 1, 16, 128, 32),
}
PAIRS = 8  # that MADPO keeps for each prompt


def arguments() -> Any:
    parser = argparse.ArgumentParser()
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("precision", choices=("float32", "bfloat16"))
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--repeats", type=int, default=1)
    return parser.parse_args()


def prompts(work: Workload) -> list[str]:
    """Each word is one token."""
    shape = work.prompts, work.prompt_tokens
    return [" ".join(row) for row in np.random.default_rng(0).choice(WORDS.split(), shape)]


def rewards(count: int) -> list[float]:
    """Without ties, so that neither side can skip a sample."""
    return np.random.default_rng(count).random(count).tolist()


# The shapes of Qwen2.5-3B and Qwen3-4B, as their config.json files state them.
_QWEN = {"vocab_size": 151_936, "num_hidden_layers": 36, "tie_word_embeddings": True}
QWEN_3B = _QWEN | {
    "model_type": "qwen2",
    "hidden_size": 2048,
    "intermediate_size": 11_008,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
}
QWEN_4B = _QWEN | {
    "model_type": "qwen3",
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
