"""Everything that should be measured on a GPU or TPU, in parts of a few minutes each.

    python benchmarks/accelerator.py JAXMARL/baselines runs/gpu [--parts main ...] [--rehearse]

The folder keeps each part's rows, so parts may run in separate calls; every call prints the tables
of all that it holds. A part's programs compile at the same time, which needs about 16 cores, and
are then timed one at a time. A row that fails or runs out of time says so, and the others go on.
Nothing is downloaded. `sampling` needs PyTorch and `transformers`, here or in `--python`.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import speed
from llm_workloads import QWEN_3B, WORDS
from measure import Failed, Side, cpu_name, print_header, print_row, run_jmarl, run_process
from time_to_score import GOALS

from jmarl.llm.models.config import decoder_config
from jmarl.llm.models.scratch import scratch_folder
from jmarl.llm.models.weights import write_weights

HERE = Path(__file__).parent
WORK = {  # steps in an iteration, iterations that outweigh the start, and the most seeds
    "vdn_spread": (208, 300, 128),
    "qmix_spread": (208, 300, 128),
    "ippo_spread": (2048, 150, 128),
    "mappo_2s3z": (16384, 10, 16),
    "mappo_10m_vs_11m": (16384, 6, 16),
    "pqn_2s3z": (16384, 8, 16),
    "qmix_2s3z": (2048, 24, 16),  # last, as the peer needs nearly all of an H100's memory
}
CHECKS = [  # a command, and a score far from that of random play
    *(
        (f"algo={algo} env=mpe/spread profile=wide seeds=2", "return", -35)
        for algo in ("iql", "qmix", "pqn_vdn", "matd3", "masac", "mappo")
    ),
    *(
        (f"algo={algo} env=smax/3m profile=wide seeds=2", "win_rate", 0.8)
        for algo in ("vdn", "ippo")
    ),
    ("algo=vdn env=toy/memory algo.torso=gru profile=narrow steps=1e5", "return", 0.95),
    ("algo=vdn env=toy/memory algo.torso=mingru profile=narrow steps=1e5", "return", 0.95),
    ("algo=vdn env=toy/memory algo.torso=starformer algo.window=5 steps=3e4", "return", 0.95),
    ("algo=qmix_cql dataset={data}", "return", -60),
    ("algo=magrpo env=text/game steps=50 evaluations=1", "return", 0.9),
]
TABLES = {
    "speed": speed.COLUMNS[:5],
    "score": ("Command", "Mean score", "Lowest", "Compile s", "Training s", "Whole command s"),
    "sampling": ("Workload", "jmarl s", "transformers s", "Ratio", "GiB, jmarl / transformers"),
    "learning": ("Command", "Resumed", "Lowest score", "Needed", "Learns"),
}


class Row(NamedTuple):
    name: str
    cells: Callable[[], Sequence[Any]]  # those after the name; called with the device to itself
    waits: Sequence[Callable[[], Any]] = ()  # for its work that must not disturb any row's timing


def same_work(seeds: int, args: Any) -> Iterator[Row]:
    def cells(own: Side, peer: Side) -> list[Any]:
        speeds = [side.finish()["env_steps_per_s"] for side in (own, peer)]
        return [seeds, *(f"{each:,}" for each in speeds), f"{speeds[0] / speeds[1]:.2f}"]

    for name, (steps, iterations, most_seeds) in WORK.items():
        if seeds <= most_seeds and name in args.only:
            count, length = (2, steps) if args.rehearse else (seeds, steps * iterations)
            own = Side([str(HERE / "time_jmarl.py"), *speed.words_for(name, count, length)])
            options = f"--seeds={count}", f"--steps={length}", "--warm"
            peer = Side([str(HERE / "time_jaxmarl.py"), args.baselines, name, *options])
            yield Row(name, partial(cells, own, peer), (own.await_ready, peer.await_ready))


def whole_commands(commands: Sequence[str], args: Any) -> Iterator[Row]:
    def cells(command: str) -> list[str]:
        run = run_jmarl(*command.split(), "seed=100", *short(args))
        scores = run["eval"].get("win_rate", run["eval"]["return"])
        figures = statistics.mean(scores), min(scores), run["compile_s"], run["train_s"]
        return [f"{each:.3g}" for each in (*figures, run["wall_s"])]

    return (Row(f"`{command}`", partial(cells, command)) for command in commands)


def sampling(args: Any) -> Iterator[Row]:
    def cells(*sides: Side) -> list[str]:
        own, peer = (side.finish() for side in sides)
        times = own["seconds"], peer["seconds"], peer["seconds"] / own["seconds"]
        memory = (f"{(side['device_mib'] or 0) / 2**10:.1f}" for side in (own, peer))
        return [*(f"{each:.2f}" for each in times), " / ".join(memory)]

    small = {"num_hidden_layers": 2, "hidden_size": 256, "intermediate_size": 512}
    model = args.kept.enter_context(random_model(QWEN_3B | (small if args.rehearse else {})))
    for name in ("sample", "sample_groups"):
        words = name, "bfloat16", f"--model={model}", "--repeats=2"
        own = Side([str(HERE / "time_llm.py"), *words])
        peer = Side([str(HERE / "time_comlrl.py"), *words], python=args.python)
        yield Row(name, partial(cells, own, peer), (own.await_ready, peer.await_ready))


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


def learning(args: Any) -> Iterator[Row]:
    def cells(command: str, metric: str, needed: float) -> list[Any]:
        with tempfile.TemporaryDirectory() as scratch:
            data, out = Path(scratch, "random.h5"), Path(scratch, "run")
            jmarl = sys.executable, "-m", "jmarl"
            if "{data}" in command:
                collect = "collect", "env=mpe/spread", "quality=random", f"out={data}"
                subprocess.run([*jmarl, *collect], check=True, stdout=subprocess.DEVNULL)
            words = *command.format(data=data).split(), f"out={out}"
            words += short(args) if "mpe/" in command or "smax/" in command else ()
            first = Side(["-m", "jmarl", "train", *words], cache=scratch)
            log, child = out / "metrics.jsonl", psutil.Process(first.process.pid)
            while child.status() != psutil.STATUS_ZOMBIE and not (
                log.exists() and log.read_text().count("\n") > 2
            ):
                time.sleep(0.02)
            child.send_signal(signal.SIGINT)
            try:
                summary, stopped = first.finish(), False
            except Failed as failure:
                if "Stopped and saved" not in str(failure):
                    raise
                summary, stopped = run_process(["-m", "jmarl", "resume", str(out)], scratch), True
        score = min(-np.inf if each is None else each for each in summary["eval"][metric])
        verdicts = ["no", "yes"]
        return [verdicts[stopped], f"{score:.3g}", needed, verdicts[score >= needed]]

    pool = ThreadPoolExecutor(len(CHECKS))
    for check in CHECKS:
        if not args.rehearse or "gru" in check[0]:
            future = pool.submit(cells, *check)
            yield Row(f"`{check[0]}`", future.result, [future.exception])


def short(args: Any) -> tuple[str, ...]:
    return ("steps=2e5", "seeds=2", "eval_episodes=128") if args.rehearse else ()


TO_SCORE = [f"{words.rpartition(' steps=')[0]} eval_episodes=2048" for _, words in GOALS.values()]
PARTS: dict[str, tuple[str, Callable[[Any], Iterator[Row]]]] = {
    "main": ("score", partial(whole_commands, ["algo=qmix env=smax/2s3z seeds=16"])),
    "score": ("score", partial(whole_commands, TO_SCORE)),
    "learning": ("learning", learning),
    "sampling": ("sampling", sampling),
    **{f"speed-{seeds}": ("speed", partial(same_work, seeds)) for seeds in (1, 16, 128)},
}


def out_of_time(*_: Any) -> None:
    for child in psutil.Process().children(recursive=True):
        child.kill()
    raise TimeoutError("The time was up.")


def measure(parts: Sequence[str], args: Any) -> dict[str, list[list[Any]]]:
    def cells(row: Row, columns: int) -> Sequence[Any]:
        try:
            if time.monotonic() < deadline:
                return row.cells()
            cause = "out of time"
        except (Failed, TimeoutError, subprocess.CalledProcessError) as error:
            print(error, file=sys.stderr)
            no_room = any(word in str(error) for word in ("RESOURCE_EXHAUSTED", "GiB are free"))
            cause = "does not fit" if no_room else "failed"
            cause = "out of time" if isinstance(error, TimeoutError) else cause
        return [cause, *[""] * (columns - 2)]

    deadline = time.monotonic() + args.limit
    signal.signal(signal.SIGALRM, out_of_time)
    with contextlib.ExitStack() as args.kept:
        rows = {part: list(PARTS[part][1](args)) for part in parts}
        signal.alarm(max(1, round(deadline - time.monotonic())))
        args.kept.callback(signal.alarm, 0)
        with contextlib.suppress(TimeoutError):
            for wait in (wait for own in rows.values() for row in own for wait in row.waits):
                wait()
        return {
            part: [[row.name, *cells(row, len(TABLES[PARTS[part][0]]))] for row in own]
            for part, own in rows.items()
        }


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
                print_row([f"geometric mean of {len(ratios)}", seeds, "", "", mean])
            print()
    print(*{own["hardware"] for own in stored.values()}, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baselines", help="the `baselines` folder of a JaxMARL checkout")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS))
    parser.add_argument("--python", default=sys.executable, help="one that has `transformers`")
    parser.add_argument("--only", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--together", action="store_true", help="compile all parts at once")
    parser.add_argument("--limit", type=int, default=470, help="seconds for a part")
    parser.add_argument("--rehearse", action="store_true", help="scale down, to try on a CPU")
    args = parser.parse_args()
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XLA_CLIENT_MEM_FRACTION": "0.98"}

    # Asked in another process, so that this one never holds the device.
    ask = "import jax, json; print(json.dumps({'kind': jax.devices()[0].device_kind}))"
    hardware = (
        f"{run_process(['-c', ask])['kind']}, with {cpu_name()}" + " (rehearsal)" * args.rehearse
    )
    args.folder.mkdir(parents=True, exist_ok=True)
    for parts in [args.parts] if args.together else [[part] for part in args.parts]:
        for part, rows in measure(parts, args).items():
            stored = json.dumps({"hardware": hardware, "rows": rows})
            (args.folder / f"{part}.json").write_text(stored)
    print_tables(args.folder)


if __name__ == "__main__":
    main()
