"""Train on the native spread, and play the same policy there and in mpe2's simple_spread.

python benchmarks/mpe2_transfer.py [--run runs/transfer] [--episodes 2000]
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from measure import print_header, print_row, trained
from mpe2 import simple_spread_v4

import jmarl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, default=Path("runs/transfer"))
    parser.add_argument("--episodes", type=int, default=2000)
    args = parser.parse_args()
    trained(args.run, "algo=vdn", "env=mpe/spread", "steps=2e6", "seed=100")
    policy, native, outside = (
        jmarl.load_policy(args.run),
        jmarl.make_env("mpe/spread"),
        simple_spread_v4.parallel_env(),
    )
    reset, step = jax.jit(native.reset), jax.jit(native.step)

    def in_native(seed: int) -> float:
        (state, seen), total = reset(key := jax.random.key(seed)), 0.0
        for _ in range(native.spec.max_steps):
            state, seen, outcome = step(key, state, policy.act(seen.obs))
            total += np.asarray(outcome.reward).sum()
        return total

    def in_mpe2(seed: int) -> float:
        obs, total = outside.reset(seed=seed)[0], 0.0
        while outside.agents:
            obs, rewards, *_ = outside.step(policy.act(obs))
            total += sum(rewards.values())
        return total

    print_header("Environment", "Episodes", "Return", "Standard error")
    players: dict[str, Callable[[int], float]] = {"mpe/spread": in_native, "mpe2": in_mpe2}
    for name, play in players.items():
        returns = []
        for seed in range(args.episodes):
            policy.reset()
            returns.append(play(seed))
        print_row(
            [
                name,
                args.episodes,
                f"{np.mean(returns):.2f}",
                f"{np.std(returns) / args.episodes**0.5:.2f}",
            ]
        )


if __name__ == "__main__":
    main()
