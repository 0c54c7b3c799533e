"""Writing a checkpoint while training goes on."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jmarl.host.machine import host_memory
from jmarl.runs import checkpoints, hosts


class Saver:
    """One save at a time. A failed one raises from the next call."""

    def __init__(self, directory: Path) -> None:
        self.directory, self._pool = directory, ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def save(self, iteration: int, parts: dict[str, Any], final: bool) -> None:
        """It returns once the caller may overwrite the arrays in `parts`."""
        self.wait()
        size = sum(getattr(x, "nbytes", 0) for x in jax.tree.leaves(parts))
        # Several hosts must meet in one order, which a second thread would disturb.
        if final or hosts.are_several() or 3 * size > host_memory()[1]:
            return checkpoints.save(self.directory, iteration, parts, final)
        copies = jax.tree.map(lambda x: np.array(x) if hasattr(x, "nbytes") else x, parts)
        self._pending = self._pool.submit(
            checkpoints.save, self.directory, iteration, copies, False
        )

    def raise_failure(self) -> None:
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def close(self) -> None:
        with self._pool:
            self.wait()
