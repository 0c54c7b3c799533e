"""Several processes in one run, through `jax.distributed`. Alone, all of this does nothing."""

import os
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jmarl.errors import require
from jmarl.settings import Count, Size
from jmarl.settings.schema import checked


def join(hosts: Any = None, host: Any = None, coordinator: Any = None) -> None:
    """With hosts="auto", JAX finds the others through Slurm, Open MPI, Kubernetes or a TPU pod."""
    if hosts == "auto":
        jax.distributed.initialize()
        return _claim_the_hosts_gpus()
    require(
        None not in (hosts, host, coordinator),
        "Give hosts=auto, or all of hosts=COUNT host=INDEX coordinator=ADDRESS:PORT.",
    )
    hosts, host = checked("hosts", hosts, Size), checked("host", host, Count)
    require(host < hosts, f"host counts from 0, so it must be below {hosts}.")
    address = checked("coordinator", coordinator, str)
    # Its default is to listen on every interface.
    jax.distributed.initialize(address, hosts, host, coordinator_bind_address=address)
    _claim_the_hosts_gpus()


def _claim_the_hosts_gpus() -> None:
    """Under Slurm and Open MPI, JAX gives a process one GPU, even if it is alone on its host."""
    nodes, tasks = (os.environ.get(f"SLURM_STEP_NUM_{name}") for name in ("NODES", "TASKS"))
    neighbours = os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE")
    alone = neighbours == "1" if neighbours else nodes and nodes == tasks
    if alone and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        for maker in ("cuda", "rocm"):
            jax.config.update(f"jax_{maker}_visible_devices", "all")


def was_requeued() -> bool:
    """Whether Slurm is running this job's script again, as after a preemption."""
    return os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def are_several() -> bool:
    return jax.distributed.is_initialized() and jax.process_count() > 1


def is_first() -> bool:
    """The first process keeps the run's folder, and the others only read it."""
    return not are_several() or jax.process_index() == 0


def fetch(tree: Any) -> Any:
    """Arrays from all hosts' devices, as NumPy."""
    if are_several():
        return multihost_utils.process_allgather(tree, tiled=True)
    return jax.device_get(tree)


def wait() -> None:
    """Until every host has come this far."""
    highest(0)


def highest(*numbers: int) -> list[int]:
    """Over the hosts, which must all take the same decisions."""
    if are_several():
        return multihost_utils.process_allgather(np.array(numbers, np.int32)).max(0).tolist()
    return list(numbers)
