"""Collect data of every quality, train the offline defaults on it, and print their scores.

    python benchmarks/offline_scores.py runs/offline [--tasks smax/3m] [--only bc ...]

Runs and datasets that the folder already holds are read, not repeated.
"""

import argparse
import statistics
from pathlib import Path

from measure import dataset_from, print_header, print_row, trained

from jmarl.datasets.files import load_dataset

SOURCES = {"smax/3m": "qmix", "mpe/spread": "vdn"}
QUALITIES = ["random", "medium_replay", "medium", "expert"]
ALGORITHMS = ["bc", "vdn_cql", "qmix_cql", "itd3_bc", "matd3_bc", "maicq"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="*", choices=ALGORITHMS, default=ALGORITHMS)
    parser.add_argument("--tasks", nargs="+", choices=SOURCES, default=list(SOURCES))
    args = parser.parse_args()

    print_header("Task", "Quality", "Episodes", "Data", *args.only)
    for task in args.tasks:
        folder = args.folder / task
        trained(folder / "source", f"algo={SOURCES[task]}", f"env={task}")
        for quality in QUALITIES:
            path = dataset_from(folder / "source", quality, folder / f"{quality}.h5")
            returns = load_dataset(path).returns
            cells = [task, quality, f"{len(returns):,}", f"{returns.mean():.2f}"]
            for algo in args.only:
                # Seeds from 100, because the defaults were tuned on seeds 0 and 1.
                words = f"algo={algo} seed=100 seeds=3 eval_episodes=2048 evaluations=0".split()
                scores = trained(folder / quality / algo, *words, f"dataset={path}")["eval"]
                mean, spread = statistics.mean(scores["return"]), statistics.stdev(scores["return"])
                cells.append(f"{mean:.2f} ± {spread:.2f}")
                if "win_rate" in scores:
                    cells[-1] += f" ({statistics.mean(scores['win_rate']):.0%})"
            print_row(cells)


if __name__ == "__main__":
    main()
