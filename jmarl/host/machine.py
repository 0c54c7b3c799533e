"""What this machine offers a run."""

import ctypes
import os
import platform
from pathlib import Path
from typing import Any

import psutil

CGROUP_FILES = {  # for versions 2 and 1: where, the limit, the use, and the idle file cache
    "": ("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    "memory": (
        *("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
        *("memory.usage_in_bytes", "total_inactive_file"),
    ),
}


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return usable or 1


def cpu_features() -> set[str]:
    """As Linux names them; none on other systems."""
    return set(_words(Path("/proc/cpuinfo")))


def host_memory(root: Path = Path("/")) -> tuple[int, int]:
    """The host's whole and free bytes, within the limits of this process's cgroups.

    A container or a Slurm job sees all of the machine's memory, and is killed at its own limit.
    """
    found = psutil.virtual_memory()
    whole, free = found.total, found.available
    for line in _words(root / "proc/self/cgroup"):
        _, controllers, group = line.split(":", 2) if line.count(":") > 1 else ("", "?", "")
        if controllers not in CGROUP_FILES:
            continue
        mount, limit_file, use_file, cache_key = CGROUP_FILES[controllers]
        own = Path(group.lstrip("/"))
        for folder in (root / mount / part for part in (own, *own.parents)):
            limit, used = _words(folder / limit_file), _words(folder / use_file)
            if limit and used and limit[0] != "max":
                stat = _words(folder / "memory.stat")
                cache = dict(zip(stat[::2], stat[1::2], strict=True)).get(cache_key, 0)
                whole = min(whole, int(limit[0]))
                free = min(free, int(limit[0]) - int(used[0]) + int(cache))  # caches give way
    return whole, free


def device_memory(device: Any) -> tuple[int, int]:
    """Its whole and free bytes. A CPU's devices all have the host's."""
    stats = device.memory_stats() or {}
    if "bytes_limit" not in stats:
        return host_memory()
    return stats["bytes_limit"], stats["bytes_limit"] - stats["bytes_in_use"]


def release_freed_memory() -> None:
    """glibc keeps freed buffers for each thread, and a save uses many threads."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jmarl", name)


def _words(path: Path) -> list[str]:
    return path.read_text().split() if path.is_file() else []
