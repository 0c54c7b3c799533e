"""Write references/ with PyTorch's `transformers`, which the tests themselves do not need.

    python tests/llm/make_references.py

Each tiny model is random, with every norm and bias moved off its initial value.
"""

import json
from pathlib import Path

import numpy as np
import torch
import transformers

FOLDER = Path(__file__).with_name("references")
REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["What is the capital of France?", "Add 127 and 35,\n\n  then explain the résumé 🙂"]
SIZES = {
    **{"vocab_size": 48, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64},
    **{"bos_token_id": None, "eos_token_id": None},
}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
TINY = {
    "qwen2": transformers.Qwen2Config(**SIZES, tie_word_embeddings=True),
    "qwen3": transformers.Qwen3Config(
        **SIZES,
        head_dim=8,
        rope_parameters={"rope_type": "linear", "factor": 2.0, "rope_theta": 50.0},
    ),
    "llama3": transformers.LlamaConfig(
        **SIZES,
        head_dim=8,
        attention_bias=True,
        mlp_bias=True,
        rope_parameters={"rope_type": "llama3", "rope_theta": 100.0, **LLAMA3}
        | {"original_max_position_embeddings": 32},
    ),
}


@torch.no_grad()
def main():
    torch.manual_seed(0)
    for name, config in TINY.items():
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
        model.save_pretrained(FOLDER / name, max_shard_size="16KB" if name == "qwen3" else "1MB")
        tokens = torch.randint(48, (2, 20))
        greedy = model.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=12)
        outputs = {"tokens": tokens, "logits": model(tokens).logits, "greedy": greedy[:, 20:]}
        np.savez(FOLDER / name / "outputs.npz", **{k: v.numpy() for k, v in outputs.items()})

    tokenizer = transformers.AutoTokenizer.from_pretrained(REAL)
    model = transformers.AutoModelForCausalLM.from_pretrained(REAL, dtype=torch.float32)
    cases = []
    for prompt in PROMPTS:
        inputs = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
        )
        tokens = inputs["input_ids"][0].tolist()
        greedy = model.generate(**inputs, max_new_tokens=24, do_sample=False)[0, len(tokens) :]
        logits = model(**inputs).logits[0, :, ::2048]  # a spread of the vocabulary
        text = tokenizer.decode(greedy, skip_special_tokens=True)
        cases.append({"prompt": prompt, "tokens": tokens, "greedy": greedy.tolist(), "text": text})
        cases[-1]["logits"] = logits.double().round(decimals=5).tolist()
    (FOLDER / "smollm2.json").write_text(json.dumps(cases) + "\n")


if __name__ == "__main__":
    main()
