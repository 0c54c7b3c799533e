"""Train the memory agent, and compare its answers with no memory and with BM25 over raw chunks.

    python benchmarks/memory_agent.py [--out runs/memory] [--seeds 100 101] [--reader MODEL]

Every row has the same reader, and streams that no run trained on. Their length is 1 and 10 times
that of training. The time is that of the agent's reading, once compiled.
"""

import argparse
import dataclasses
import time
from pathlib import Path
from typing import Any

import numpy as np
from measure import print_header, print_row, trained

import jmarl
from jmarl.llm.memory.keeper import Keeper, fresh
from jmarl.llm.memory.store import KINDS, Memory
from jmarl.llm.model_cache import ModelCache
from jmarl.llm.step import compile_clock
from jmarl.llm.tasks.streams import fact_stream
from jmarl.llm.team import Team
from jmarl.runs.folder import RunFolder

CHUNKS, WARM_STEPS = 6, 200


def raw_memory(chunks: list[str]) -> Memory:
    memory = Memory()
    for chunk in chunks:
        memory.lists[KINDS[0]].insert(chunk)
    return memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/memory"))
    parser.add_argument("--seeds", nargs="+", type=int, default=[100])
    parser.add_argument("--reader", default="lookup")
    parser.add_argument("--streams", type=int, default=128)
    args, clock = parser.parse_args(), compile_clock()

    runs = {}
    for seed in args.seeds:
        for name, words in (("Warm start", [f"steps={WARM_STEPS}"]), ("GRPO", [])):
            out = runs[f"{name}, seed {seed}"] = args.out / f"{name[:4].lower()}-{seed}"
            trained(out, "experiment=memory_scratch", f"seed={seed}", "evaluations=0", *words)
    s = dataclasses.replace(RunFolder(out).read_job().settings, reader_model=args.reader)
    keeper = Keeper(s)
    readers = Team(keeper.reader.roles, ModelCache(s), 0)

    table: dict[str, list[Any]] = {}
    for chunks in (CHUNKS, 10 * CHUNKS):
        streams = [fact_stream(np.random.default_rng([1, i]), chunks) for i in range(args.streams)]
        raw = [raw_memory(stream["chunks"]) for stream in streams]
        rows: dict[str, Any] = {"No memory": (keeper, [Memory() for _ in streams], "")}
        for top in (2, 20):
            rows[f"BM25 over raw chunks, top {top}"] = (
                Keeper(dataclasses.replace(s, retrieved=top)),
                raw,
                "",
            )
        for name, run in runs.items():
            team, began = jmarl.load_team(run), time.perf_counter() - clock.seconds
            rollouts = keeper.roll_out(team, fresh(streams), keeper.sampling(team, None))
            took = (time.perf_counter() - clock.seconds - began) / (chunks * args.streams)
            rows[name] = keeper, [rollout.memory for rollout in rollouts], f"{1e3 * took:.2f}"
        for name, (own, memories, pace) in rows.items():
            accuracy = own.accuracies(readers, streams, memories).mean()
            table.setdefault(name, []).extend([f"{accuracy:.2f}", pace])
    lengths = (
        f"{what}, {n} chunks"
        for n in (CHUNKS, 10 * CHUNKS)
        for what in ("Accuracy", "ms per chunk")
    )
    print_header("Memory", *lengths)
    for name, cells in table.items():
        print_row([name, *cells])


if __name__ == "__main__":
    main()
