"""Train one set of weights on several SMAX maps, and print its scores there and on unseen ones.

    python benchmarks/multitask.py runs/multitask [--experiments marine_easy] [--only bc ...]

Runs and datasets that the folder already holds are read, not repeated.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from measure import dataset_from, print_header, print_row, trained

import jmarl
from jmarl.cli.overrides import compose

EXPERIMENTS, ALGORITHMS = ["marine_easy", "marine_hard"], ["bc", "qmix_cql", "matd3_bc"]


def random_return(env: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (path,) = jmarl.collect(env=env, quality="random", episodes=128, out=Path(folder, "a.h5"))
        return jmarl.load_dataset(path).returns.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--experiments", nargs="+", choices=EXPERIMENTS, default=EXPERIMENTS)
    parser.add_argument("--only", nargs="*", choices=ALGORITHMS, default=ALGORITHMS)
    args = parser.parse_args()

    print_header("Experiment", "Map", "Random play", "Data", *args.only)
    for experiment in args.experiments:
        (config,) = compose([f"experiment={experiment}"])
        paths = {}
        for name in (Path(path).stem for path in config["dataset"]):
            source, path = args.folder / "sources" / name, args.folder / f"{name}.h5"
            trained(source, "algo=mappo", f"env=smax/{name}", "steps=3e6")
            paths[f"smax/{name}"] = dataset_from(source, "expert", path, "episodes=2000")
        words = [f"experiment={experiment}", f"dataset=[{','.join(map(str, paths.values()))}]"]
        words += ["seed=100", "seeds=2", "evaluations=0"]
        runs = [trained(args.folder / experiment / a, *words, f"algo={a}") for a in args.only]
        for env in (*paths, *config["unseen"]):
            data = f"{jmarl.load_dataset(paths[env]).returns.mean():.2f}" if env in paths else ""
            cells = [experiment, env, f"{random_return(env):.2f}", data or "unseen"]
            for run in runs:
                mean, wins = (
                    statistics.mean(run["eval"][f"{env}/{k}"]) for k in ("return", "win_rate")
                )
                cells.append(f"{mean:.2f} ({wins:.0%})")
            print_row(cells)


if __name__ == "__main__":
    main()
