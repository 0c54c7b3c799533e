"""Steps per second and compile time of every online algorithm's defaults, on small and large tasks.

python benchmarks/algorithms.py
"""

from measure import print_header, print_row, run_jmarl
from scores import ALGORITHMS

CASES = [(f"algo={name} env=mpe/spread", 400_000) for name in ALGORITHMS] + [
    ("algo=qmix env=mpe/spread algo.torso=gru", 100_000),
    ("algo=qmix env=mpe/spread algo.torso=mingru", 100_000),
    ("algo=qmix env=mpe/spread algo.torso=starformer", 15_000),
    ("algo=qmix env=mpe/spread algo.replay=prioritised", 400_000),
    ("algo=qmix env=mpe/spread seeds=10", 100_000),
    ("algo=qmix env=mpe/spread algo.num_envs=320 algo.batch_size=80", 400_000),
    ("algo=qmix env=mpe/spread algo.replay_steps=1e6", 400_000),
    ("algo=qmix env=mpe/spread env.num_agents=30", 30_000),
]

if __name__ == "__main__":
    print_header("Arguments", "Steps/s", "Compile s", "Peak host MiB")
    for words, steps in CASES:
        run = run_jmarl(*words.split(), f"steps={steps}", "evaluations=0", "eval_episodes=1")
        figures = (
            f"{run['env_steps_per_s']:,}",
            f"{run['compile_s']:.1f}",
            f"{run['peak_mib']:,.0f}",
        )
        print_row([f"`{words}`", *figures])
