"""Time jmarl beside JaxMARL on the same work, and print the ratios.

    python benchmarks/speed.py JAXMARL/baselines [--seeds 1 8] [--only qmix_spread ...]

Each side runs in a fresh process with an empty compilation cache, on whatever device JAX finds.
Both have that device's default precision, skip the replay warm-up and do not evaluate.
"""

import argparse
import statistics

from measure import cpu_name, print_header, print_row, run_jmarl, run_peer

STEPS = {  # per seed at --scale 1: a whole number of iterations, and 10 s or more of the peer
    "vdn_spread": 208 * 1500,
    "qmix_spread": 208 * 1500,
    "ippo_spread": 2048 * 600,
    "mappo_2s3z": 16384 * 6,
    "mappo_10m_vs_11m": 16384 * 3,
    "pqn_2s3z": 16384 * 2,
    "qmix_2s3z": 2048 * 3,
}
REPLAYING = ("vdn", "qmix")


COLUMNS = (
    *("Workload", "Seeds", "jmarl steps/s", "JaxMARL steps/s", "Ratio"),
    *("Compile s, jmarl / JaxMARL", "Peak host MiB, jmarl / JaxMARL"),
)


def words_for(name: str, seeds: int, steps: int) -> list[str]:
    """jmarl's side of a workload."""
    words = [f"experiment=peer_{name}", f"seeds={seeds}", f"steps={steps}"]
    words += ["algo.warmup_steps=0"] if name.startswith(REPLAYING) else []
    return [*words, "evaluations=0", "eval_episodes=0"]


def side_by_side(
    baselines: str, name: str, seeds: int, steps: int, *overrides: str
) -> tuple[float, list[object], str]:
    """The ratio, a row of the table, and the device's name."""
    peer = run_peer(baselines, name, f"--seeds={seeds}", f"--steps={steps}")
    own = run_jmarl(*words_for(name, seeds, steps), *overrides)
    speeds = own["env_steps_per_s"], peer["env_steps_per_s"]
    row = [
        *(name, seeds, f"{speeds[0]:,}", f"{speeds[1]:,}", f"{speeds[0] / speeds[1]:.2f}"),
        f"{own['compile_s']:.1f} / {peer['compile_s']:.1f}",
        f"{own['peak_mib']:,.0f} / {peer['peak_mib']:,.0f}",
    ]
    return speeds[0] / speeds[1], row, peer["device"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baselines", help="the `baselines` folder of a JaxMARL checkout")
    parser.add_argument("--only", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--scale", type=float, default=1.0, help="of the runs' lengths")
    parser.add_argument("--set", nargs="+", default=[], help="overrides for jmarl's side")
    args = parser.parse_args()

    print_header(*COLUMNS)
    for seeds in args.seeds:
        ratios = []
        for name in args.only:
            steps = int(STEPS[name] * args.scale)
            ratio, row, device = side_by_side(args.baselines, name, seeds, steps, *args.set)
            ratios.append(ratio)
            print_row(row)
        mean = statistics.geometric_mean(ratios)
        print_row(["geometric mean", seeds, "", "", f"{mean:.2f}", "", ""])
    print(f"\nDevice: {device}, with {cpu_name()}")


if __name__ == "__main__":
    main()
