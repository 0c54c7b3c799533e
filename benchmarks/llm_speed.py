"""Time sampling beside `transformers.generate`, and whole iterations beside CoMLRL.

    python benchmarks/llm_speed.py PYTHON_WITH_COMLRL [--only magrpo ...] [--precision float32]

Both sides train every weight of two agents, and generate the same number of tokens. Memory is the
device's peak on an accelerator, and otherwise the process's.
"""

import argparse
from pathlib import Path

from llm_workloads import MODEL, WORKLOADS
from measure import print_header, print_row, run_process


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has comlrl installed")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--precision", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--repeats", default="1", help="timed calls, of which the mean counts")
    args = parser.parse_args()

    print_header(
        *(
            "Workload",
            "Prompts × samples × (prompt + new tokens)",
            "Precision",
            "jmarl s",
            "Peer s",
        ),
        *("Ratio", "Compile s", "Peak MiB, jmarl / peer"),
    )
    own_file, peer_file = (str(Path(__file__).with_name(f"time_{x}.py")) for x in ("llm", "comlrl"))
    for name in args.only:
        for precision in args.precision:
            words = name, precision, f"--model={args.model}", f"--repeats={args.repeats}"
            own, peer = (
                run_process([own_file, *words]),
                run_process([peer_file, *words], None, args.python),
            )
            print_row(
                [
                    *(name, "{} × {} × ({} + {})".format(*WORKLOADS[name][1:]), precision),
                    *(f"{own['seconds']:.2f}", f"{peer['seconds']:.2f}"),
                    *(f"{peer['seconds'] / own['seconds']:.2f}", f"{own['compile_s']:.1f}"),
                    " / ".join(f"{x['device_mib'] or x['peak_mib']:,.0f}" for x in (own, peer)),
                ]
            )


if __name__ == "__main__":
    main()
