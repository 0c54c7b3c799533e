"""Time one of JaxMARL's own baseline scripts at its shipped hyperparameters.

    time_jaxmarl.py BASELINES_DIR WORKLOAD [--seeds N] [--steps N] [--score]

BASELINES_DIR is the `baselines` folder of a JaxMARL checkout kept outside the
project. One JSON line comes out. The peer gets its best case: no logging
callback and no evaluation inside the timed run. With --score both stay on, and
the line carries the final scores instead of a fair throughput.
"""

import argparse
import importlib.util
import json
import sys
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.experimental
import numpy as np
from omegaconf import OmegaConf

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


def prepare(
    baselines: str, workload: str, seeds: int, steps: int, score: bool
) -> Callable[[], dict[str, Any]]:
    """Compile the workload; return a function that runs it and reports."""
    script, config_file, smax_map = WORKLOADS[workload]
    logged: list[dict[str, Any]] = []
    sys.modules["wandb"] = types.SimpleNamespace(log=logged.append)  # type: ignore[assignment]
    if not score:
        jax.experimental.io_callback = lambda *args, **kwargs: None  # type: ignore[assignment]
    spec = importlib.util.spec_from_file_location("peer", Path(baselines, script))
    assert spec and spec.loader
    peer: Any = importlib.util.module_from_spec(spec)
    sys.modules["peer"] = peer
    spec.loader.exec_module(peer)

    config: Any = OmegaConf.to_container(OmegaConf.load(Path(baselines, config_file)))
    config.update(WANDB_MODE="disabled", TEST_DURING_TRAINING=score, MAP_NAME=smax_map)
    config["TOTAL_TIMESTEPS"] = steps
    q_learning = script.startswith("QLearning")
    if not score and hasattr(peer, "fbx"):  # time the steady state: no warm-up
        config["LEARNING_STARTS"] = 0
        make_buffer = peer.fbx.make_trajectory_buffer
        peer.fbx = types.SimpleNamespace(
            make_trajectory_buffer=lambda **kw: make_buffer(**{**kw, "min_length_time_axis": 1})
        )
    if q_learning:
        train = peer.make_train(config, peer.env_from_config(config)[0])
    else:
        train = peer.make_train(config)
    keys = jax.random.split(jax.random.PRNGKey(0), seeds)
    start = time.perf_counter()
    compiled = jax.jit(jax.vmap(train)).lower(keys).compile()
    compile_s = time.perf_counter() - start
    env_steps = int(config["NUM_UPDATES"]) * config["NUM_ENVS"] * config["NUM_STEPS"]

    def run() -> dict[str, Any]:
        start = time.perf_counter()
        out = jax.block_until_ready(compiled(keys))
        run_s = time.perf_counter() - start
        report = dict(
            workload=workload, seeds=seeds, device=jax.devices()[0].device_kind,
            compile_s=round(compile_s, 1), run_s=round(run_s, 2),
            env_steps_per_s=round(seeds * env_steps / run_s),
        )  # fmt: skip
        if score and q_learning:  # greedy evaluation, one figure per seed
            last = out["runner_state"][-2]
            report["score"] = {k: np.asarray(v).tolist() for k, v in last.items()}
        elif score:  # training episodes of the last ten updates, all seeds
            jax.effects_barrier()
            tail = logged[-10 * seeds :]
            names = {"win_rate", "returns", "returned_episode_returns"} & set(tail[0])
            report["score"] = {k: float(np.mean([m[k] for m in tail])) for k in names}
        return report

    return run


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baselines")
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--steps", type=int, default=500_000)
    parser.add_argument("--score", action="store_true")
    print(json.dumps(prepare(**vars(parser.parse_args()))()))
