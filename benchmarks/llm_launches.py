"""Count an H100's launches and memory for language models at their default settings.

    python benchmarks/llm_launches.py [--only qwen2.5-3b] [--loops] [--operations]

No GPU or weights are needed; see h100.py. Sampling is one batch of an iteration: of 4 prompts, or
for `…-full` and the memory agent the largest that a run would form.
An update is of 32 samples, each a prompt and a whole completion.
"""

import argparse
import time
from typing import Any, NamedTuple

import h100
import jax
import numpy as np
from launches import show
from llm_workloads import QWEN_3B, QWEN_4B
from measure import print_header, print_row

from jmarl.kernels.backend import tracing_for
from jmarl.kernels.bits import to_bits
from jmarl.llm import answering
from jmarl.llm.models.config import decoder_config
from jmarl.llm.models.decoder import Decoder
from jmarl.llm.models.lora import new_adapter
from jmarl.llm.models.sampler import generate
from jmarl.llm.packing import Sample, pack
from jmarl.settings.language import GroupSettings
from jmarl.settings.memory import MemorySettings
from jmarl.updates import text
from jmarl.updates.learner import Learner

SAMPLES = 32


class Case(NamedTuple):
    config: dict[str, Any]
    s: Any
    agents: int
    prompt_tokens: int


CASES = {
    "qwen2.5-3b": Case(QWEN_3B, GroupSettings(), 2, 256),
    "qwen2.5-3b-top-p": Case(QWEN_3B, GroupSettings(top_p=0.9), 2, 256),
    "qwen2.5-3b-full": Case(QWEN_3B, GroupSettings(prompts=32), 2, 256),
    "qwen3-4b-memory": Case(QWEN_4B, MemorySettings(prompts=32), 1, MemorySettings.prompt_tokens),
}


def compiled(function: Any, static: int, *arguments: Any, donated: Any = ()) -> Any:
    jitted = jax.jit(function, static_argnums=range(static), donate_argnums=donated)
    return jitted.lower(*arguments[:static], *h100.placed(arguments[static:])).compile()


def count(name: str, loops: bool, operations: bool) -> None:
    fields, s, agents, width = CASES[name]
    config, shaped = decoder_config(fields, name), jax.ShapeDtypeStruct
    module = Decoder(
        config, s.chosen_precision, s.remat, s.lora_alpha / s.lora_rank, h100.USABLE_BYTES
    )
    large = {"embedding", *config.matrices}
    weights = {
        key: shaped(shape, module.precision if key in large else "float32")
        for key, shape in config.shapes.items()
    }
    base = {"params": jax.eval_shape(to_bits, weights)}
    adapter = {"lora": new_adapter(config, s.lora_rank, np.random.default_rng(0))}
    sampling, group, began = answering.sampling_of(s), s.group_size, time.perf_counter()

    many = [(0, 0)] * s.prompts
    rows = agents * len(next(answering.batches(many, [width], s.batch_limit // agents, group))[0])
    sampler = compiled(
        *(generate, 1, module, base | jax.tree.map(lambda x: x.repeat(agents, 1), adapter)),
        *(shaped((rows, width), np.int32), shaped((rows, width), bool)),
        *(shaped((rows, group, s.max_new_tokens, 2), np.float32), shaped((rows, group), np.int32)),
        *(np.zeros(2, np.int32), sampling),
    )

    samples = [Sample((i // group,) * width, (1,) * s.max_new_tokens) for i in range(SAMPLES)]
    passes = [microbatch.rows for microbatch in pack(samples, s.pass_tokens)]
    gradient = compiled(
        *(text.add_gradient, 2, module, text.negative_log_likelihood, (np.float32(0), adapter)),
        *(adapter, base, passes[0], sampling, np.zeros(len(passes[0].owner), np.float32), {}),
        donated=2,
    )
    learner = Learner(adapter, jax.eval_shape(text.new_moments, adapter))
    step = compiled(text.apply_gradient, 0, learner, adapter, 0.0, 0.0, 1.0, donated=0)

    stretch = max(h100.blocks(sampler).inner, key=lambda loop: loop.passes is None)
    tokens = stretch.main_loop.passes or 1
    one_pass, applied = h100.blocks(gradient), h100.blocks(step)
    # Beside each program lie every agent's adapter and its two moments.
    held = 3 * agents * sum(x.nbytes for x in jax.tree.leaves(adapter)) / 2**20
    peaks = [(h100.memory_mib(program) + held) / 2**10 for program in (sampler, gradient)]
    print_row(
        [
            *(
                name,
                f"{rows * group} of {width} + {s.max_new_tokens}",
                f"{stretch.launches / tokens:,.0f}",
            ),
            f"{len(passes) * one_pass.launches + applied.launches:,} in {len(passes)} passes",
            f"{stretch.waits / tokens:.3g} / {len(passes) * one_pass.waits + applied.waits}",
            *(" / ".join(f"{peak:.1f}" for peak in peaks), f"{time.perf_counter() - began:.0f}"),
        ]
    )
    for block in (stretch, one_pass) if loops or operations else ():
        show(block, operations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--loops", action="store_true", help="break the counts down by loop")
    parser.add_argument("--operations", action="store_true", help="and by operation")
    args = parser.parse_args()
    print_header(
        *("Model", "Completions at once", "Launches per token", "Launches per update"),
        *("Host waits, token / update", "GiB, sampling / update", "Compile s"),
    )
    with tracing_for("gpu"):
        for name in args.only:
            count(name, args.loops, args.operations)
    print(f"\nJAX uses {h100.USABLE_BYTES / 2**30:.0f} GiB of an H100 by default.")


if __name__ == "__main__":
    main()
