"""Each language-model trainer's seconds per iteration, by stage, without compilation.

    python benchmarks/llm_stages.py [--only magrpo ...] [--set algo.model=NAME ...]

The work is small and alike: one item, four samples of up to 32 tokens, and two iterations, which
make one round for the preference trainers. A stage that runs once is averaged over both.
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

from measure import print_header, print_row, run_jmarl

SHARED = "steps=2 log_points=1 evaluations=0 eval_episodes=0 algo.prompts=1 algo.max_new_tokens=32"
GROUP = "algo.group_size=4"
PAIRS = "algo.pair_prompts=1 algo.candidates=4 algo.pairs=4"
TRAINERS = {
    **dict.fromkeys(("magrpo", "mareinforce", "marloo", "maremax", "iac", "maac"), GROUP),
    **dict.fromkeys(("madpo", "madpo_iter"), PAIRS),
    **dict.fromkeys(("marlhf", "marlhf_iter"), f"{GROUP} {PAIRS} algo.reward_epochs=1"),
    "memory_grpo": f"{GROUP} algo.warm_steps=1 env=text/memory env.chunks=2",
}
STAGES = ("sample", "reward", "reference", "critic", "comparator", "reward_model")
STAGES += ("warm_start", "reader", "update")  # type: ignore[assignment]
# Without ties, so that no trainer can skip its update.
TASK = """
import random, jmarl
def reward(attempts):
    return [random.Random(repr(attempt.completions)).random() for attempt in attempts]
posts = jmarl.make_task("text/tldr")
task = jmarl.TextTask(items=posts.items, formatters=posts.formatters, reward=reward)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TRAINERS, default=list(TRAINERS))
    parser.add_argument("--set", nargs="+", default=[], help="more overrides")
    args = parser.parse_args()

    print_header("Trainer", "Whole", *(stage.replace("_", " ").capitalize() for stage in STAGES))
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "task.py").write_text(TASK)
        for name in args.only:
            words = f"algo={name}", f"env={scratch}/task.py", *f"{SHARED} {TRAINERS[name]}".split()
            summary = run_jmarl(*words, *args.set, cache=scratch, out=Path(scratch, name))
            row = Counter(json.loads(Path(scratch, name, "metrics.jsonl").read_text()))
            cells = (row[f"seconds/{stage}"] for stage in STAGES)
            print_row(
                [name, f"{summary['train_s'] / 2:.1f}", *(f"{x:.2f}" if x else "" for x in cells)]
            )


if __name__ == "__main__":
    main()
