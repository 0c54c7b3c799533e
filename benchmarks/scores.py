"""Train the defaults, print their final greedy scores, and draw their curves.

    python benchmarks/scores.py runs/scores [--only qmix ...] [--plot docs/curves.png]

Runs that the folder already holds are read, not repeated.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from measure import print_header, print_row, trained

Q, DDPG, PPO = ["iql", "vdn", "qmix"], ["maddpg", "matd3", "masac"], ["ippo", "mappo"]
TASKS = {
    "mpe/spread env.max_steps=26": Q,
    "mpe/spread": ["pqn_vdn", *DDPG, *PPO],
    "mpe/spread env.actions=continuous": [*DDPG, "mappo"],
    "mpe/reference": ["vdn", "qmix", "maddpg", "mappo"],
    "mpe/speaker_listener": ["vdn", "qmix", "maddpg", "mappo"],
    "smax/3m": [*Q, "pqn_vdn", "mappo"],
    "smax/2s3z": ["qmix", "mappo"],
    "smax/3s5z": ["qmix"],
}
ALGORITHMS = [*Q, "pqn_vdn", *DDPG, *PPO]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=ALGORITHMS, default=ALGORITHMS)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--profile", choices=("narrow", "wide"), default="narrow")
    args = parser.parse_args()

    figure = Figure(figsize=(15, 6.5), layout="constrained")
    print_header("env=", "algo=", "Steps", "Mean", "Each seed")
    for axes, (task, algorithms) in zip(figure.subplots(2, 4).flat, TASKS.items(), strict=True):
        for algo in (name for name in algorithms if name in args.only and task in args.tasks):
            out = args.folder / task.replace(" ", "-") / f"{algo}-{args.profile}"
            # Seeds from 100, because the defaults were tuned on seeds 0 and 1.
            words = f"algo={algo} env={task} seed=100 seeds=3 eval_episodes=2048"
            summary = trained(out, *words.split(), f"profile={args.profile}")
            name, digits = ("win_rate", 3) if "win_rate" in summary["eval"] else ("return", 1)
            scores = np.array(summary["eval"][name], float)
            print_row(
                [
                    *(task, algo, f"{summary['steps'] / 1e6:.1f}M", f"{scores.mean():.{digits}f}"),
                    ", ".join(f"{score:.{digits}f}" for score in scores),
                ]
            )
            rows = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
            points = [(row["steps"], row[f"eval/{name}"]) for row in rows if f"eval/{name}" in row]
            steps, curves = np.array(points, float).reshape(-1, len(scores), 2).T
            colour = f"C{ALGORITHMS.index(algo)}"
            axes.plot(steps.mean(0), curves.mean(0), label=algo, color=colour)
            axes.fill_between(steps.mean(0), curves.min(0), curves.max(0), alpha=0.15, color=colour)
            axes.set(title=task, xlabel="environment steps", ylabel=f"greedy {name}")
            axes.legend(loc="lower right")
    if args.plot:
        figure.savefig(args.plot, dpi=80)


if __name__ == "__main__":
    main()
