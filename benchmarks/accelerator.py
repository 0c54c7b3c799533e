"""Everything that should be measured on a GPU or TPU, in parts of at most eight minutes each.

    python benchmarks/accelerator.py JAXMARL/baselines runs/gpu [--parts main ...] [--rehearse]

The folder keeps each part's rows, so parts may run in separate calls; every call prints the tables
of all that it holds. A row that fails or runs out of time says so, and the others go on. Nothing
is downloaded. `sampling` needs PyTorch and `transformers`, here or in `--python`. `--rehearse`
scales everything down to try this script on a CPU; its figures mean nothing.
"""

import argparse
import contextlib
import json
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import speed
from llm_workloads import QWEN_3B, WORDS
from measure import Failed, cpu_name, print_header, print_row, run_jmarl, run_peer, run_process
from time_to_score import GOALS, PEER_STEPS

from jmarl.llm.models.config import decoder_config
from jmarl.llm.models.scratch import scratch_folder
from jmarl.llm.models.weights import write_weights

PART_S = 470
WORK = {  # steps in an iteration, and as many iterations as its launches give the peer some seconds
    "spread": {"vdn_spread": (208, 800), "qmix_spread": (208, 800), "ippo_spread": (2048, 400)},
    "mappo": {"mappo_2s3z": (16384, 8), "mappo_10m_vs_11m": (16384, 6)},
    "q": {"pqn_2s3z": (16384, 4), "qmix_2s3z": (2048, 16)},
}
CHECKS: dict[
    str, list[tuple[str, str, float]]
] = {  # a command, and a score far from that of random play
    "online": [
        (f"algo={algo} env=mpe/spread profile=wide seeds=2", "return", -35)
        for algo in ("qmix", "pqn_vdn", "matd3", "mappo")
    ],
    "others": [
        ("algo=vdn env=toy/memory algo.torso=gru profile=narrow steps=1e5", "return", 0.95),
        ("algo=vdn env=toy/memory algo.torso=mingru profile=narrow steps=1e5", "return", 0.95),
        ("algo=vdn env=toy/memory algo.torso=starformer algo.window=5 steps=3e4", "return", 0.95),
        ("algo=qmix_cql dataset={data}", "return", -60),
        ("algo=magrpo env=text/game steps=50 evaluations=1", "return", 0.9),
    ],
    "main": [("algo=qmix env=smax/2s3z seeds=16", "win_rate", 0.95)],
}
TABLES = {
    "speed": speed.COLUMNS,
    "score": ("Workload", "Goal", "jmarl's score", "jmarl s", "JaxMARL's 10M steps, projected s"),
    "sampling": ("Workload", "jmarl s", "transformers s", "Ratio", "Compile s"),
    "learning": ("Command", "Resumed", "Lowest score", "Needed", "Learns", "Steps/s", "Compile s"),
}
Rows = Iterator[tuple[str, Callable[[], list[Any]]]]  # a row's name, and how to measure it


def same_work(group: str, seeds: int, args: Any) -> Rows:
    seeds = min(seeds, 2) if args.rehearse else seeds
    for name, (steps, iterations) in WORK[group].items():
        length = steps * max(1, iterations // (100 if args.rehearse else 1 + seeds // 64))
        measure = partial(speed.side_by_side, args.baselines, name, seeds, length)
        yield f"{name}, {seeds} seeds", lambda measure=measure: measure()[1]  # type: ignore[misc]


def time_to_score(args: Any) -> Rows:
    def row(name: str) -> list[Any]:
        goal, words = GOALS[name]
        own = [word for word in words.split() if not word.startswith("steps=")]
        run = run_jmarl(*own, "profile=wide", "seed=100", "eval_episodes=2048", *short(args))
        steps, iterations = (WORK["spread"] | WORK["mappo"])[name]
        peer = run_peer(
            args.baselines, name, f"--steps={steps * (1 if args.rehearse else iterations)}"
        )
        score = run["eval"].get("win_rate", run["eval"]["return"])[0]
        whole_s = peer["compile_s"] + PEER_STEPS / peer["env_steps_per_s"]
        return [name, goal, f"{score:.3g}", f"{run['wall_s']:.0f}", f"{whole_s:,.0f}"]

    return ((name, partial(row, name)) for name in GOALS)


def sampling(args: Any) -> Rows:
    def row(name: str, model: Path) -> list[Any]:
        words = name, "bfloat16", f"--model={model}", "--repeats=3"
        here = Path(__file__).parent
        own = run_process([str(here / "time_llm.py"), *words], cache=str(model / "cache"))
        peer = run_process([str(here / "time_comlrl.py"), *words], python=args.python)
        times = own["seconds"], peer["seconds"], peer["seconds"] / own["seconds"], own["compile_s"]
        return [name, *(f"{each:.2f}" for each in times)]

    small = {"num_hidden_layers": 2, "hidden_size": 256, "intermediate_size": 512}
    with random_model(QWEN_3B | (small if args.rehearse else {})) as model:
        yield from ((name, partial(row, name, model)) for name in ("sample", "sample_groups"))


@contextlib.contextmanager
def random_model(fields: dict[str, Any]) -> Iterator[Path]:
    """Stored as a Llama, whose tokenizer `transformers` takes as it finds it."""
    with tempfile.TemporaryDirectory() as scratch:
        words = (*WORDS.split(), *map(str, range(fields["vocab_size"] - len(WORDS.split()) - 2)))
        folder = Path(shutil.copytree(scratch_folder("scratch/16x1", words), f"{scratch}/model"))
        stored = json.loads((folder / "config.json").read_text()) | fields | {"model_type": "llama"}
        (folder / "config.json").write_text(json.dumps(stored))
        config, noise = (
            decoder_config(stored, "random"),
            np.random.default_rng(0).normal(0, 0.02, 99_991),
        )
        shapes = config.shapes.items()
        write_weights(
            {k: np.resize(noise.astype(np.float32), x) for k, x in shapes}, config, folder
        )
        yield folder


def learning(group: str, args: Any) -> Rows:
    def row(command: str, metric: str, needed: float) -> list[Any]:
        with tempfile.TemporaryDirectory() as scratch:
            data, out = Path(scratch, "random.h5"), Path(scratch, "run")
            jmarl = sys.executable, "-m", "jmarl"
            if "{data}" in command:
                collect = "collect", "env=mpe/spread", "quality=random", f"out={data}"
                subprocess.run([*jmarl, *collect], check=True, stdout=subprocess.DEVNULL)
            words = *command.format(data=data).split(), f"out={out}"
            words += short(args) if "mpe/" in command or "smax/" in command else ()
            run = subprocess.Popen([*jmarl, "train", *words], stdout=subprocess.DEVNULL)
            log = out / "metrics.jsonl"
            while run.poll() is None and not (log.exists() and log.read_text().count("\n") > 2):
                time.sleep(0.02)
            run.send_signal(signal.SIGINT)
            stopped = run.wait() == 128 + signal.SIGINT
            summary = run_process(
                ["-m", "jmarl", "resume", str(out)], cache=str(Path.home() / ".cache")
            )
        score = min(-np.inf if each is None else each for each in summary["eval"][metric])
        verdicts = ["no", "yes"]
        return [
            *(f"`{command}`", verdicts[stopped], f"{score:.3g}", needed, verdicts[score >= needed]),
            *(f"{summary['env_steps_per_s']:,}", f"{summary['compile_s']:.0f}"),
        ]

    return ((f"`{check[0]}`", partial(row, *check)) for check in CHECKS[group])


def short(args: Any) -> tuple[str, ...]:
    return ("steps=2e5", "seeds=2", "eval_episodes=128") if args.rehearse else ()


PARTS: dict[str, tuple[str, Callable[[Any], Rows]]] = {
    **{name: ("learning", partial(learning, name)) for name in ("main", "online", "others")},
    **{
        f"{group}-{seeds}": ("speed", partial(same_work, group, seeds))
        for seeds in (16, 1, 128)
        for group in WORK
    },
    "score": ("score", time_to_score),
    "sampling": ("sampling", sampling),
}


def out_of_time(*_: Any) -> None:
    for child in psutil.Process().children(recursive=True):
        child.kill()
    raise TimeoutError("The part's time was up.")


def measure(part: str, args: Any) -> list[list[Any]]:
    rows, (table, plan) = [], PARTS[part]
    signal.signal(signal.SIGALRM, out_of_time)
    deadline = time.monotonic() + PART_S
    for name, row in plan(args):
        signal.alarm(max(1, int(deadline - time.monotonic())))
        try:
            rows.append(row())
        except (Failed, TimeoutError, subprocess.CalledProcessError) as error:
            print(error, file=sys.stderr)
            no_room = any(word in str(error) for word in ("RESOURCE_EXHAUSTED", "GiB are free"))
            cause = "out of time" if isinstance(error, TimeoutError) else "failed"
            rows.append(
                [name, "does not fit" if no_room else cause, *[""] * (len(TABLES[table]) - 2)]
            )
        signal.alarm(0)
    return rows


def print_tables(folder: Path) -> None:
    found = {part: folder / f"{part}.json" for part in PARTS}
    stored = {part: json.loads(file.read_text()) for part, file in found.items() if file.exists()}
    for table, columns in TABLES.items():
        rows = [
            row for part, own in stored.items() if PARTS[part][0] == table for row in own["rows"]
        ]
        if rows:
            print_header(*columns)
            for row in rows:
                print_row(row)
            for seeds in sorted({row[1] for row in rows if table == "speed" and row[4]}):
                ratios = [float(row[4]) for row in rows if row[1] == seeds]
                mean = f"{statistics.geometric_mean(ratios):.2f}"
                print_row([f"geometric mean of {len(ratios)}", seeds, "", "", mean, "", ""])
            print()
    print(*{own["hardware"] for own in stored.values()}, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baselines", help="the `baselines` folder of a JaxMARL checkout")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS))
    parser.add_argument("--python", default=sys.executable, help="one that has `transformers`")
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()

    # Asked in another process, so that this one never holds the device.
    ask = "import jax, json; print(json.dumps({'kind': jax.devices()[0].device_kind}))"
    hardware = (
        f"{run_process(['-c', ask])['kind']}, with {cpu_name()}" + " (rehearsal)" * args.rehearse
    )
    args.folder.mkdir(parents=True, exist_ok=True)
    for part in args.parts:
        began, rows = time.monotonic(), measure(part, args)
        (args.folder / f"{part}.json").write_text(json.dumps({"hardware": hardware, "rows": rows}))
        print(f"{part}: {time.monotonic() - began:.0f} s", file=sys.stderr)
    print_tables(args.folder)


if __name__ == "__main__":
    main()
