"""Every online algorithm's defaults, on games that nobody tuned them for.

    python benchmarks/untuned.py [--only vdn ...]

A score is 0 for the tempting or the random policy, and 1 for the best. One is shown for each seed.
"""

import argparse
import tempfile
from typing import Any

from measure import print_header, print_row
from strange_tasks import Camera, Savings, Thermostat

import jmarl

ALGORITHMS = ("iql", "vdn", "qmix", "pqn_vdn", "maddpg", "matd3", "masac", "ippo", "mappo")
TASKS: dict[str, tuple[Any, int]] = {
    "Savings": (Savings(120, gain=2.5, pay=100.0), 600_000),
    "Thermostat": (Thermostat(unit=0.01, offset=20.0, pay=0.001), 200_000),
    "Camera": (Camera(24), 10_000),
}


def scores(algo: str, env: Any, steps: int) -> str:
    with tempfile.TemporaryDirectory() as out:
        run: Any = {"seed": 100, "seeds": 2, "evaluations": 0, "eval_episodes": 128, "quiet": True}
        found = jmarl.train(algo, env, steps=steps, out=out, **run).summary["eval"]["return"]
    span = env.best - env.worst
    return ", ".join("diverged" if x is None else f"{(x - env.worst) / span:.2f}" for x in found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=ALGORITHMS)
    print_header("`algo=`", *TASKS)
    for algo in parser.parse_args().only:
        print_row([algo, *(scores(algo, *task) for task in TASKS.values())])


if __name__ == "__main__":
    main()
