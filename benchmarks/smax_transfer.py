"""Does a policy trained in one SMAX win as often in the other?

    python benchmarks/smax_transfer.py [MAP ...]

Training is short, because a win rate well below 1 shows a difference best.
"""

import math
import sys
import tempfile
from functools import partial

import jax
from measure import print_header, print_row

import jmarl
from jmarl.loops.evaluation import evaluate
from jmarl.runs.folder import RunFolder

EPISODES, STEPS = 4096, 200_000


def compare(map_name: str) -> None:
    sides = {
        "native": (f"smax/{map_name}", {}),
        "JaxMARL": ("jaxmarl/HeuristicEnemySMAX", {"map_name": map_name}),
    }
    envs = [jmarl.make_env(name, **options) for name, options in sides.values()]
    for home, (name, options) in sides.items():
        with tempfile.TemporaryDirectory() as out:
            jmarl.train("mappo", name, env_options=options, steps=STEPS, out=out, quiet=True)
            actor = RunFolder(out).read_job().trainer.actor
            params = jax.tree.map(lambda x: x[0], jmarl.load_params(out))
        plays = (jax.jit(partial(evaluate, env, actor)) for env in envs)
        rates = [
            float(play(params, jax.random.key(1), EPISODES)["wins"]) / EPISODES for play in plays
        ]
        error = math.sqrt(sum(rate * (1 - rate) for rate in rates) / EPISODES)
        print_row([map_name, home, *(f"{figure:.3f}" for figure in (*rates, error))])


if __name__ == "__main__":
    print_header("Map", "Trained in", "Wins, native", "Wins, JaxMARL", "Standard error of the gap")
    for map_name in sys.argv[1:] or ["3m", "2s3z"]:
        compare(map_name)
