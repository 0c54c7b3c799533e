"""Time one of JaxMARL's own baseline scripts at its shipped hyperparameters.

    time_jaxmarl.py BASELINES_DIR WORKLOAD [--seeds N] [--steps N] [--score X [--stop] | --learn]

BASELINES_DIR is the `baselines` folder of a JaxMARL checkout kept outside the project. One JSON
line comes out. The peer gets its best case: no logging callback and no evaluation inside the timed
run. With --score both stay on, and the line says when the peer first logged that score. With
--stop the run ends there, and the time of the whole run is projected from its speed so far.
With --learn the line holds the scores of the last training episodes on SMAX.
"""

import argparse
import importlib.util
import json
import os
import sys
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.experimental
import psutil
from measure import last_tenth
from omegaconf import OmegaConf
from turns import seconds, warm_seconds

QL_MPE = "QLearning/config/alg/ql_rnn_mpe.yaml"
QL_SMAX = "QLearning/config/alg/ql_rnn_smax.yaml"
PQN_SMAX = "QLearning/config/alg/pqn_vdn_rnn_smax.yaml"
MAPPO_SMAX = "MAPPO/config/mappo_homogenous_rnn_smax.yaml"
WORKLOADS = {  # name: (script, its shipped config, SMAX map)
    "qmix_spread": ("QLearning/qmix_rnn.py", QL_MPE, None),
    "vdn_spread": ("QLearning/vdn_rnn.py", QL_MPE, None),
    "ippo_spread": ("IPPO/ippo_ff_mpe.py", "IPPO/config/ippo_ff_mpe.yaml", None),
    "qmix_2s3z": ("QLearning/qmix_rnn.py", QL_SMAX, "2s3z"),
    "pqn_2s3z": ("QLearning/pqn_vdn_rnn.py", PQN_SMAX, "2s3z"),
    "mappo_2s3z": ("MAPPO/mappo_rnn_smax.py", MAPPO_SMAX, "2s3z"),
    "mappo_10m_vs_11m": ("MAPPO/mappo_rnn_smax.py", MAPPO_SMAX, "10m_vs_11m"),
}


def training_function(
    baselines: str,
    workload: str,
    steps: int,
    log: Callable[..., None] | None = None,
    evaluate: bool = False,
) -> tuple[Callable[..., Any], int]:
    """The workload as a function of a key, and its steps per seed."""
    script, config_file, smax_map = WORKLOADS[workload]
    sys.modules["wandb"] = types.SimpleNamespace(log=log)  # type: ignore[assignment]
    if not log:
        jax.experimental.io_callback = lambda *args, **kwargs: None  # type: ignore[assignment]
    spec = importlib.util.spec_from_file_location("peer", Path(baselines, script))
    assert spec and spec.loader
    peer: Any = importlib.util.module_from_spec(spec)
    sys.modules["peer"] = peer
    spec.loader.exec_module(peer)

    config: Any = OmegaConf.to_container(OmegaConf.load(Path(baselines, config_file)))
    config.update(WANDB_MODE="online" if log else "disabled", TEST_DURING_TRAINING=evaluate)
    config.update(MAP_NAME=smax_map, TOTAL_TIMESTEPS=steps)
    if not log and hasattr(peer, "fbx"):  # time the steady state: no warm-up
        config["LEARNING_STARTS"] = 0
        make_buffer = peer.fbx.make_trajectory_buffer
        peer.fbx = types.SimpleNamespace(
            make_trajectory_buffer=lambda **kw: make_buffer(**{**kw, "min_length_time_axis": 1})
        )
    if script.startswith("QLearning"):
        train = peer.make_train(config, peer.env_from_config(config)[0])
    else:
        train = peer.make_train(config)
    return train, int(config["NUM_UPDATES"]) * config["NUM_ENVS"] * config["NUM_STEPS"]


def prepare(
    baselines: str, workload: str, seeds: int, steps: int, log: Any, evaluate: bool = False
) -> tuple[Callable[[], Any], float, int]:
    """Compile the workload. Returns its run, the seconds that took, and its steps per seed."""
    train, env_steps = training_function(baselines, workload, steps, log, evaluate)
    keys = jax.random.split(jax.random.PRNGKey(0), seeds)
    start = time.perf_counter()
    compiled = jax.jit(jax.vmap(train)).lower(keys).compile()
    return lambda: jax.block_until_ready(compiled(keys)), time.perf_counter() - start, env_steps


def throughput(baselines: str, workload: str, seeds: int, steps: int, warm: bool) -> None:
    run, compile_s, env_steps = prepare(baselines, workload, seeds, steps, None)
    speed = round(seeds * env_steps / (warm_seconds if warm else seconds)(run))
    device = jax.devices()[0].device_kind
    print(json.dumps({"device": device, "compile_s": compile_s, "env_steps_per_s": speed}))


def time_to_score(baselines: str, workload: str, steps: int, score: float, share: float) -> None:
    """Times are from the start of the process."""
    report: dict[str, Any] = {"first_s": None, "projected": False}

    def age() -> float:
        return time.time() - psutil.Process().create_time()

    def log(row: dict[str, Any]) -> None:
        name = "win_rate" if "win_rate" in row else "test_returned_episode_returns"
        report["score"] = float(row[name])
        if report["first_s"] is None and report["score"] >= score and row["env_step"] > 0:
            report["first_s"] = age()
        if row["env_step"] >= share * steps and share < 1:
            whole = started + (age() - started) * env_steps / float(row["env_step"])
            print(json.dumps(report | {"whole_s": whole, "projected": True}), flush=True)
            os._exit(0)  # nothing else ends a compiled loop

    run, _, env_steps = prepare(baselines, workload, 1, steps, log, evaluate=True)
    started = age()
    run()
    jax.effects_barrier()
    print(json.dumps(report | {"whole_s": age()}))


def learn(baselines: str, workload: str, steps: int) -> None:
    rows = []

    def log(row: dict[str, Any], step: Any = None) -> None:
        names = ("returned_episode_returns", "returned_won_episode")
        total, won = (
            row[name] for name in (("returns", "win_rate") if "returns" in row else names)
        )
        rows.append({"return": float(total), "win_rate": float(won)})

    prepare(baselines, workload, 1, steps, log)[0]()
    jax.effects_barrier()
    print(json.dumps(last_tenth(rows)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baselines")
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--steps", type=int, default=500_000)
    parser.add_argument("--score", type=float)
    parser.add_argument("--share", type=float, default=1.0)
    parser.add_argument("--learn", action="store_true")
    parser.add_argument("--warm", action="store_true", help="time a second run; see turns.py")
    args = parser.parse_args()
    if args.learn:
        learn(args.baselines, args.workload, args.steps)
    elif args.score is None:
        throughput(args.baselines, args.workload, args.seeds, args.steps, args.warm)
    else:
        time_to_score(args.baselines, args.workload, args.steps, args.score, args.share)
