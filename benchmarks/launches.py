"""Count what an H100 would launch per iteration. No GPU is needed; see h100.py.

    python benchmarks/launches.py JAXMARL/baselines [--only vdn_spread ...] [--seeds 8]
    python benchmarks/launches.py algo=mine.py env=smax/2s3z seeds=16 [--operations]

The first form compares the `peer_…` experiments with JaxMARL's scripts. The second takes the
arguments of `jmarl train`, and breaks that run's programs down by loop. Both end with a JSON line.
Launches stand in for time only while kernels are small.
"""

import argparse
import json
import statistics
import time
from typing import Any

import h100
import jax
from measure import print_header, print_row
from time_jaxmarl import WORKLOADS, training_function

from jmarl.cli import overrides
from jmarl.kernels.backend import tracing_for
from jmarl.runs.devices import SEED_AXIS
from jmarl.runs.job import Job
from jmarl.runs.program import program_for
from jmarl.runs.resolve import make_job

PEER_STEPS = 100_000  # few, because it keeps every iteration's figures on the device


def job_of(words: list[str]) -> Job:
    config = overrides.compose(words)[0]
    config.pop("out", None)
    with tracing_for("gpu"):
        return make_job(config)


def compile_own(job: Job, name: str = "chunk") -> Any:
    with tracing_for("gpu"):
        program: Any = program_for(job)
        arguments = h100.placed(program.arguments(name), SEED_AXIS)
        program.mesh = jax.sharding.Mesh([h100.device()], SEED_AXIS)
        return program.function(name).lower(*arguments).compile()


def compile_peer(baselines: str, workload: str, seeds: int) -> Any:
    train, _ = training_function(baselines, workload, PEER_STEPS)
    keys = h100.placed(jax.random.split(jax.random.PRNGKey(0), seeds))
    return jax.jit(jax.vmap(train)).lower(keys).compile()


def compare(baselines: str, workloads: list[str], seeds: int) -> dict[str, Any]:
    print_header(
        *("Workload", "jmarl", "JaxMARL", "Share", "Host waits, jmarl / JaxMARL"),
        "Device MiB, jmarl / JaxMARL",
    )
    counts, shares = {}, []
    for name in workloads:
        job = job_of([f"experiment=peer_{name}", f"seeds={seeds}"])
        sides = compile_own(job), compile_peer(baselines, name, seeds)
        own, peer = (h100.blocks(side).main_loop for side in sides)
        counts[name] = {"own": own.launches, "peer": peer.launches, "waits": own.waits}
        shares.append(own.launches / peer.launches)
        print_row(
            [
                *(name, f"{own.launches:,}", f"{peer.launches:,}", f"{shares[-1]:.3f}"),
                f"{own.waits} / {peer.waits}",
                " / ".join(f"{h100.memory_mib(side):,.0f}" for side in sides),
            ]
        )
    print_row(["geometric mean", "", "", f"{statistics.geometric_mean(shares):.3f}", "", ""])
    return counts


def show(block: h100.Block, operations: bool, depth: int = 0) -> None:
    indent, passes = "  " * depth, f"{block.passes:,}" if block.passes else "?"
    own = f"{block.operations.total():,} its own"
    print(f"{indent}{block.name}: {passes} × {block.launches:,} launches ({own})")
    for name, count in sorted(block.operations.items()) if operations else ():
        print(f"{indent}    {count} {name}")
    for inner in block.inner:
        show(inner, operations, depth + 1)


def break_down(words: list[str], operations: bool) -> dict[str, Any]:
    job, began = job_of(words), time.perf_counter()
    chunk = compile_own(job)
    compile_s, iteration = time.perf_counter() - began, h100.blocks(chunk).main_loop
    iteration.name = "iteration"
    show(iteration, operations)
    if job.run.eval_episodes or job.run.evaluations:
        evaluation = h100.blocks(compile_own(job, "evaluate"))
        evaluation.name = "evaluation"
        show(evaluation, operations)
    return {
        "launches": iteration.launches,
        "waits": iteration.waits,
        "iterations": job.iterations,
        "run_launches": iteration.launches * job.iterations,
        "device_mib": round(h100.memory_mib(chunk)),
        "compile_s": round(compile_s, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="+", help="JaxMARL's `baselines` folder, or key=value …")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--operations", action="store_true", help="list each loop's launches")
    args = parser.parse_intermixed_args()
    if all("=" in word for word in args.words):
        print(json.dumps(break_down(args.words, args.operations)))
    else:
        print(json.dumps(compare(args.words[0], args.only, args.seeds)))


if __name__ == "__main__":
    main()
