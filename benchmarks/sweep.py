"""A 12-point sweep of a short run, beside the same points as separate commands.

    python benchmarks/sweep.py [--set algo=mappo steps=1e6 ...]

Every command starts with an empty compilation cache.
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

from measure import print_header, print_row, run_jmarl, run_process

SHORT = "algo=qmix env=mpe/spread seeds=1 steps=2e4"
GRID = {"algo.lr": ("1e-4", "3e-4", "1e-3", "3e-3"), "algo.gamma": ("0.8", "0.9", "0.99")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", nargs="+", default=[], help="more overrides")
    words = [*SHORT.split(), *parser.parse_args().set]

    with tempfile.TemporaryDirectory() as out:
        swept = [f"{key}={','.join(values)}" for key, values in GRID.items()]
        code = "import sys; from jmarl.cli import main; assert not main(); print({})"
        together = run_process(["-c", code, "sweep", *words, *swept, f"out={out}"])["wall_s"]
        apart, gap = 0.0, 0.0
        for number, point in enumerate(itertools.product(*GRID.values())):
            alone = run_jmarl(*words, *map("{}={}".format, GRID, point))
            summary = json.loads(Path(out, str(number), "summary.json").read_text())
            apart += alone["wall_s"]
            gap = max(gap, abs(alone["eval"]["return"][0] - summary["eval"]["return"][0]))
    print_header("Sweep s", "Separate runs s", "Ratio", "Largest gap in the final return")
    print_row([f"{together:.1f}", f"{apart:.1f}", f"{apart / together:.1f}", f"{gap:.2g}"])


if __name__ == "__main__":
    main()
