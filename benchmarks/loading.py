"""Time and memory to write and to load a dataset, at one size and at ten times that.

python benchmarks/loading.py
"""

import tempfile
from pathlib import Path

from measure import print_header, print_row, run_process

TIMED = """
import json, sys, time
from jmarl import collect, load_dataset
began = time.perf_counter()
{call}
print(json.dumps({{"s": time.perf_counter() - began}}))
"""
CALLS = (
    "collect(env='mpe/spread', quality='random', out=sys.argv[1], episodes=int(sys.argv[2]))",
    "load_dataset(sys.argv[1]).returns",
)

if __name__ == "__main__":
    print_header("Format", "Episodes", "Collect s", "Peak MiB", "Load s", "Peak MiB")
    for name in ("data.h5", "data.vlt"):
        for episodes in (4_000, 40_000):
            with tempfile.TemporaryDirectory() as folder:
                arguments = [str(Path(folder, name)), str(episodes)]
                runs = [run_process(["-c", TIMED.format(call=c), *arguments]) for c in CALLS]
            cells = (
                cell for run in runs for cell in (f"{run['s']:.2f}", f"{run['peak_mib']:,.0f}")
            )
            print_row([Path(name).suffix, f"{episodes:,}", *cells])
