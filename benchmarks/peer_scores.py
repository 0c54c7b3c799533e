"""What jmarl and JaxMARL learn from the same work on SMAX, in runs of equal length.

    python benchmarks/peer_scores.py JAXMARL/baselines [--only pqn_2s3z ...] [--scale 1]

The lengths suit a CPU, where 10M steps would take the peer up to ten hours. Both sides fit their
schedules to the length. A score is the mean over training episodes in the run's last tenth.
"""

import argparse
import json
import tempfile
from pathlib import Path

from measure import last_tenth, print_header, print_row, run_jmarl, run_peer

STEPS = {"mappo_10m_vs_11m": 16384 * 50, "pqn_2s3z": 16384 * 16, "qmix_2s3z": 2048 * 40}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baselines", help="the `baselines` folder of a JaxMARL checkout")
    parser.add_argument("--only", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--scale", type=float, default=1.0)
    args = parser.parse_args()

    print_header("Workload", "Steps", "Return, jmarl / JaxMARL", "Win rate, jmarl / JaxMARL")
    for name in args.only:
        steps = int(STEPS[name] * args.scale)
        peer = run_peer(args.baselines, name, f"--steps={steps}", "--learn")
        with tempfile.TemporaryDirectory() as out:
            words = f"experiment=peer_{name}", f"steps={steps}", "evaluations=0", "eval_episodes=0"
            run_jmarl(*words, out=Path(out))
            lines = Path(out, "metrics.jsonl").read_text().splitlines()
        own = last_tenth([json.loads(line) for line in lines])
        print_row([name, f"{steps:,}", *(f"{own[key]:.3f} / {peer[key]:.3f}" for key in own)])


if __name__ == "__main__":
    main()
