"""Time one of OffPyMARL's own learners, at its shipped settings, on an HDF5 file.

    time_offpymarl.py OFFPYMARL/src ALGO FILE.h5 STEPS

It needs torch, h5py and pyyaml, and no StarCraft. One JSON line comes out. The peer gets its best
case: no logging, no evaluation, and the faster of one thread and PyTorch's default.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import h5py
import torch
import yaml

PEER_NAMES = {"maicq": "icq"}


def settings(source: Path, algo: str, data: Path) -> SimpleNamespace:
    values: dict[str, Any] = {}
    for name in ("default", f"algs/{PEER_NAMES.get(algo, algo)}"):
        values |= yaml.safe_load((source / "config" / f"{name}.yaml").read_text())
    if algo == "vdn_cql":
        values["cql_type"] = "individual"  # its configuration names a penalty that does not exist
    with h5py.File(data) as file:
        values["n_agents"], values["obs_shape"] = file["obs"].shape[2:]
        values["state_shape"] = file["state"].shape[2]
        values["n_actions"] = file["avail_actions"].shape[3]
    cuda = torch.cuda.is_available()
    values |= {"use_cuda": cuda, "device": "cuda" if cuda else "cpu", "run_file": "offline"}
    return SimpleNamespace(**values | {"offline_data_folder": "", "learner_log_interval": 10**9})


def main(source: Path, algo: str, data: Path, steps: int) -> None:
    sys.path.insert(0, str(source))
    import controllers
    import learners
    from components.offline_buffer import OfflineBufferH5

    args = settings(source, algo, data)
    sizes = {"state": args.state_shape, "obs": args.obs_shape, "actions_onehot": (args.n_actions,)}
    scheme = {name: {"vshape": size} for name, size in sizes.items()}
    agents = controllers.REGISTRY[args.mac](scheme, {"agents": args.n_agents}, args)
    silent = SimpleNamespace(
        log_stat=lambda *_: None, console_logger=SimpleNamespace(info=lambda *_: None)
    )
    learner = learners.REGISTRY[args.learner](agents, scheme, silent, args)
    if args.use_cuda:
        learner.cuda()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "part_0.h5").symlink_to(data.resolve())
        buffer = OfflineBufferH5(args, "", "", folder, max_buffer_size=0, device=args.device)

    def speed(threads: int, steps: int) -> float:
        torch.set_num_threads(threads)
        began = time.perf_counter()
        for step in range(steps):
            learner.train(buffer.sample(args.offline_batch_size), step, step)
        if args.use_cuda:
            torch.cuda.synchronize()
        return steps / (time.perf_counter() - began)

    default = torch.get_num_threads()
    speed(default, 4)  # warm-up
    print(json.dumps({"steps_per_s": max(speed(threads, steps) for threads in (1, default))}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))
