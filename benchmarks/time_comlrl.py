"""Time `transformers.generate` or a CoMLRL trainer, after a short warm-up. One JSON line comes out.

time_comlrl.py WORKLOAD PRECISION [--model NAME] [--repeats N]
"""

import json
from typing import Any

import torch
import transformers
from llm_workloads import PAIRS, SAMPLING, WORKLOADS, Workload, arguments, prompts, rewards
from turns import await_turn, seconds

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def load(name: str, precision: str) -> Any:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=precision)
    return model.to(DEVICE)


def sampler(work: Workload, name: str, precision: str, tokenizer: Any) -> Any:
    model, inputs = load(name, precision), tokenizer(prompts(work), return_tensors="pt").to(DEVICE)
    assert inputs["input_ids"].shape[1] == work.prompt_tokens

    def run(tokens: int = work.new_tokens) -> None:
        options = {"min_new_tokens": tokens, "max_new_tokens": tokens, "do_sample": True}
        model.generate(**inputs, **options, **SAMPLING, num_return_sequences=work.samples).cpu()

    run(2)
    return run


def trainer(work: Workload, name: str, precision: str, tokenizer: Any) -> Any:
    from comlrl.trainers import preference, reinforce
    from datasets import Dataset

    shared: dict[str, Any] = {"num_train_epochs": 1, "num_turns": 1, "eval_interval": 0, **SAMPLING}
    shared |= {"max_new_tokens": 2, "agent_devices": DEVICE}
    if work.kind == "magrpo":
        make, config = reinforce.MAGRPOTrainer, reinforce.MAGRPOConfig
        own = {"num_generations": work.samples, "rollout_buffer_size": work.prompts}
    else:
        make, config = preference.MADPOTrainer, preference.MADPOConfig
        own = {"preference_num_candidates": work.samples, "preference_pairs_per_sample": PAIRS}
        own |= {"train_batch_size": PAIRS * work.prompts}
    draws = iter(rewards(10_000))
    agents = [load(name, precision) for _ in range(2)]
    made = make(
        agents=agents,
        tokenizer=tokenizer,
        train_dataset=Dataset.from_dict({"prompt": prompts(work)}),
        reward_func=lambda first, second: [next(draws) for _ in first],
        formatters=lambda item: item["prompt"],
        args=config(**shared, **own),
    )
    made.verbose = False
    made.train()  # also allocates the optimisers' moments
    made.args.max_new_tokens = work.new_tokens
    for agent in agents:
        agent.generation_config.min_new_tokens = work.new_tokens
    return made.train


if __name__ == "__main__":
    args = arguments()
    work, tokenizer = (
        WORKLOADS[args.workload],
        transformers.AutoTokenizer.from_pretrained(args.model),
    )
    prepare = sampler if work.kind == "sample" else trainer
    run = prepare(work, args.model, args.precision, tokenizer)
    await_turn()
    took = seconds(run, args.repeats)
    device_mib = torch.cuda.max_memory_allocated() / 2**20 if DEVICE == "cuda" else None
    print(json.dumps({"seconds": took, "device_mib": device_mib}))
