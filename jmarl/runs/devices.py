"""Where seeds run, and whether they fit there."""

import contextlib
import math
import os
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jmarl.errors import UsageError, require
from jmarl.host.machine import cache_folder, cores, device_memory
from jmarl.loops.sharding import DATA_AXIS

SEED_AXIS = "seed"


def enable_compilation_cache() -> None:
    """Keep compiled programs on disk, unless the user has set JAX's cache up already."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("jax")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def split_cpu(seeds: int, per_seed: int = 1) -> None:
    """Present the CPU as several devices, if JAX has not started and nobody chose a number.

    These networks' kernels are too small to spread over cores; whole seeds spread perfectly.
    """
    chosen = jax.config.jax_num_cpu_devices > 0  # type: ignore[attr-defined]
    chosen |= jax.distributed.is_initialized()
    if chosen or "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", ""):
        return
    # The fewest equal shares that keep every core busy.
    shares = (count for count in range(cores(), 8 * cores() + 1) if seeds % count == 0)
    with contextlib.suppress(RuntimeError):  # JAX has started
        count = next(shares, _largest_divisor(seeds, cores()))
        jax.config.update("jax_num_cpu_devices", count if per_seed == 1 else per_seed)


def seed_mesh(seeds: int, per_seed: int = 1) -> Mesh:
    """As many devices as share `seeds` evenly, with the same number from every host."""
    by_host = [jax.local_devices(process_index=host) for host in range(jax.process_count())]
    for each in range(min(map(len, by_host)), 0, -1):
        devices = np.array([own[:each] for own in by_host]).ravel()
        if devices.size % per_seed == 0 and seeds % (devices.size // per_seed) == 0:
            if per_seed == 1:
                return Mesh(devices, (SEED_AXIS,))
            return Mesh(devices.reshape(-1, per_seed), (SEED_AXIS, DATA_AXIS))
    raise UsageError(
        f"{seeds} seed(s) with devices_per_seed={per_seed} cannot be spread evenly over "
        f"{len(by_host)} host(s) of {len(by_host[0])} device(s). Change seeds or devices_per_seed."
    )


def compiler_options(mesh: Mesh) -> dict[str, Any]:
    on_cpu = mesh.devices.flat[0].platform == "cpu"
    # LLVM's higher levels add half to the compile time and nothing to these kernels' speed.
    options = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
    chosen = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if on_cpu and name not in chosen}


def size_in_bytes(shapes: Any) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(shapes))


def working_bytes(compiled: Any) -> int:
    """What a call needs on each device beside the run's state."""
    return compiled.memory_analysis().temp_size_in_bytes


def share_accelerator() -> None:
    """Take a GPU's memory as it is needed, if JAX has not started. A run may hold most of it."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def whole_memory(mesh: Mesh) -> int:
    """Of one device, in bytes."""
    return device_memory(mesh.local_devices[0])[0]


def require_memory(mesh: Mesh, needed: int, what: str, remedy: str) -> None:
    """Refuse `needed` bytes, summed over the mesh, if its devices have less free."""
    device = mesh.local_devices[0]
    pools = 1 if device.platform == "cpu" else mesh.shape.get(SEED_AXIS, mesh.size)
    free = device_memory(device)[1] * pools
    require(
        needed <= 0.9 * free,
        f"{what} would take {needed / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB are free. "
        f"Lower {remedy}.",
    )


def _largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, limit + 1) if number % divisor == 0)
