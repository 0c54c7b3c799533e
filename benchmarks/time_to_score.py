"""Seconds from the command to JaxMARL's final score, with each library's shipped settings.

    python benchmarks/time_to_score.py JAXMARL/baselines [--only vdn_spread ...] [--share 0.03]

Both sides start with an empty compilation cache, and both evaluate as they train. jmarl's time is
that of a whole command whose final greedy score, over 2,048 episodes, is the one shown.
With --share the peer plays only that share of its run, and the whole run's time is projected.
"""

import argparse
import statistics

from measure import print_header, print_row, run_jmarl, run_peer

PEER_STEPS = 10_000_000
GOALS = {  # the peer's score after PEER_STEPS, and the command that jmarl's defaults reach it with
    "vdn_spread": (-25.3, "algo=vdn env=mpe/spread env.max_steps=26 steps=3e6"),
    "qmix_spread": (-26.5, "algo=qmix env=mpe/spread env.max_steps=26 steps=2e6"),
    "mappo_2s3z": (0.99, "algo=mappo env=smax/2s3z steps=2e6"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baselines", help="the `baselines` folder of a JaxMARL checkout")
    parser.add_argument("--only", nargs="+", choices=GOALS, default=list(GOALS))
    parser.add_argument("--share", type=float, default=1.0)
    args = parser.parse_args()

    print_header(
        *("Workload", "Goal", "jmarl's scores", "jmarl s", "JaxMARL's whole run, s", "Ratio"),
        *("JaxMARL first at the goal, s", "JaxMARL's last score"),
    )
    for name in args.only:
        goal, words = GOALS[name]
        # One run after another, from seed 100, because the defaults were tuned on seeds 0 and 1.
        runs = [
            run_jmarl(*words.split(), f"seed={s}", "eval_episodes=2048") for s in (100, 101, 102)
        ]
        scores = [run["eval"].get("win_rate", run["eval"]["return"])[0] for run in runs]
        seconds = statistics.mean(run["wall_s"] for run in runs)
        options = [f"--steps={PEER_STEPS}", f"--score={goal}", f"--share={args.share}"]
        peer = run_peer(args.baselines, name, *options)
        print_row(
            [
                *(name, goal, ", ".join(f"{score:.3g}" for score in scores), f"{seconds:.1f}"),
                f"{peer['whole_s']:,.0f}{' (projected)' * peer['projected']}",
                f"{peer['whole_s'] / seconds:.1f}",
                f"{peer['first_s']:,.0f}" if peer["first_s"] else "not reached",
                f"{peer['score']:.3g}",
            ]
        )


if __name__ == "__main__":
    main()
