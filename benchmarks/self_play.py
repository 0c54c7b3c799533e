"""Self-play on mpe/tag against its own earlier checkpoints, by cross-play.

python benchmarks/self_play.py runs/tag
"""

import argparse
import time
from pathlib import Path

import numpy as np
from measure import cpu_name, print_header, print_row

import jmarl

SEEDS, EARLY, LATE = 4, 300_000, 3_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run
    if not run.exists():
        settings = {"share_parameters": False}
        jmarl.train("ippo", "mpe/tag", settings=settings, seeds=SEEDS, steps=EARLY, out=run)
    jmarl.resume(run, steps=LATE)
    began = time.perf_counter()
    found = jmarl.crossplay([run / f"steps-{EARLY}", run])
    took = time.perf_counter() - began
    matrices = found["matrix"], found["other_metrics"]["return/agents"]
    chasers, prey = (np.reshape(x, (2, SEEDS, 2, SEEDS)).mean((1, 3)) for x in matrices)
    print_header("Chasers", "Prey", "Chasers' return", "Prey's return")
    for pair in np.ndindex(2, 2):
        print_row(
            [*(("earlier", "later")[i] for i in pair), f"{chasers[pair]:.1f}", f"{prey[pair]:.1f}"]
        )
    print(f"\nCross-play took {took:.0f} s, with compiling, on {cpu_name()}.")


if __name__ == "__main__":
    main()
