"""Gradient steps per second beside OffPyMARL's own learners, at its default sizes, in float32.

    python benchmarks/offline_speed.py OFFPYMARL/src FILE.h5 ... [--python PYTHON_WITH_TORCH]

The last column is jmarl with its own default sizes.
"""

import argparse
import sys
from pathlib import Path

from measure import print_header, print_row, run_jmarl, run_process

AGENT = "torso=gru layers=1 hidden_size=64 batch_size=32"
RECALLING = f"{AGENT} previous_action=true"
TD3 = f"{AGENT} critic_size=128 critic_layers=1"
ICQ_CRITIC = "critic_size=256 critic_layers=2 stepwise_critic=true"
PEER_SIZES = {
    "bc": RECALLING,
    "vdn_cql": RECALLING,
    "qmix_cql": f"{RECALLING} mixer_size=32 hyper_size=64",
    "itd3_bc": f"{TD3} critic_torso=gru",
    "matd3_bc": f"{TD3} critic_torso=mlp",
    "maicq": f"{RECALLING} {ICQ_CRITIC} mixer_size=32 optimizer=rmsprop",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="the `src` folder of an OffPyMARL checkout")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--only", nargs="+", choices=PEER_SIZES, default=list(PEER_SIZES))
    parser.add_argument("--steps", type=int, default=60, help="the peer's; jmarl takes ten times")
    args = parser.parse_args()

    print_header(
        *("Data", "Algorithm", "jmarl steps/s", "OffPyMARL steps/s", "Ratio", "Compile s"),
        *("Peak host MiB, jmarl / OffPyMARL", "jmarl's defaults, steps/s"),
    )
    script = str(Path(__file__).with_name("time_offpymarl.py"))
    for file in args.files:
        for algo in args.only:
            arguments = [script, args.source, algo, str(file), str(args.steps)]
            peer = run_process(arguments, python=args.python)
            words = [f"algo={algo}", f"dataset={file}", f"steps={10 * args.steps}"]
            words += ["evaluations=0", "eval_episodes=1", "log_points=5"]
            own = run_jmarl(*words, *(f"algo.{word}" for word in PEER_SIZES[algo].split()))
            speeds = own["steps"] / own["train_s"], peer["steps_per_s"]
            print_row(
                [
                    *(file.stem, algo, f"{speeds[0]:,.0f}", f"{speeds[1]:,.1f}"),
                    *(f"{speeds[0] / speeds[1]:.1f}", f"{own['compile_s']:.1f}"),
                    f"{own['peak_mib']:,.0f} / {peer['peak_mib']:,.0f}",
                    f"{run_jmarl(*words)['env_steps_per_s']:,}",
                ]
            )


if __name__ == "__main__":
    main()
