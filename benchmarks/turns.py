"""Lets processes compile at the same time and be timed one at a time. See `measure.Side`."""

import sys
import time
from collections.abc import Callable
from typing import Any

READY = "ready"


def await_turn() -> None:
    print(READY, flush=True)
    sys.stdin.read()


def seconds(run: Callable[[], Any], repeats: int = 1) -> float:
    began = time.perf_counter()
    for _ in range(repeats):
        run()
    return (time.perf_counter() - began) / repeats


def warm_seconds(run: Callable[[], Any], repeats: int = 1) -> float:
    """When its turn has come, and after a first call, in which a GPU loads the kernels."""
    await_turn()
    run()
    return seconds(run, repeats)
