"""Workers that run one program at a time each."""

import contextlib
import json
import queue
import subprocess
import sys
import weakref
from typing import Any, NamedTuple

from jmarl.errors import UsageError, require
from jmarl.host.machine import cores
from jmarl.llm.sandbox.image import HERE, REMEDY, bare_environment, ensure_image, image_path

MOST_WORKERS = 16


class Outcome(NamedTuple):
    error: str  # empty if the program ran to its end
    output: str
    timed_out: bool = False


class Sandbox:
    """A program has its own memory and nothing else: no files, network, clock or processes."""

    def __init__(self, timeout_s: float = 10.0, memory_mib: int = 256) -> None:
        require(
            0 < timeout_s <= 3600, f"timeout_s must be above 0 and at most 3600, not {timeout_s}."
        )
        require(64 <= memory_mib <= 4096, f"memory_mib must be from 64 to 4096, not {memory_mib}.")
        self.limits, self.image = (timeout_s, memory_mib * 2**20), image_path()
        self.workers = min(cores(), MOST_WORKERS)  # threads that may usefully call `run`
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        weakref.finalize(self, _close_all, self._idle)

    def run(self, code: str) -> Outcome:
        return self._ask(code)

    def test(self, code: str, function: str, setup: str, test: str) -> Outcome:
        """Run `setup` and `test` in their own interpreter, which calls `function` of `code`."""
        return self._ask(code, setup, function, test)

    def _ask(self, *texts: str) -> Outcome:
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = self._start()
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps([texts, *self.limits]), file=worker.stdin, flush=True)
        if not (answer := worker.stdout.readline()):  # A broken sandbox is not a failed test.
            raise UsageError(f"{REMEDY}`. Its worker died: {worker.communicate()[1][-300:]}")
        self._idle.put(worker)
        return Outcome(*json.loads(answer))

    def _start(self) -> Any:
        ensure_image(self.image)
        command = [sys.executable, "-P", str(HERE / "worker.py"), str(self.image)]
        pipes: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(command, env=bare_environment(), text=True, **pipes)


def _close_all(idle: Any) -> None:
    while not idle.empty():
        idle.get().communicate()
