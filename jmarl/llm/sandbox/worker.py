"""The process that hosts the sandbox: one JSON line in for each program, and one out.

worker.py IMAGE            serve
worker.py WASM IMAGE       compile
"""

import contextlib
import json
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import wasmtime
from wasmtime.component import Component, Linker

OUTPUT_LIMIT = 4096  # characters
STACK = 2 * 2**20  # bytes, and the most that Wasmtime takes; recursion through C code needs it
STOPPED = "Stopped: it ran out of memory, or used files, the network or the clock"


def run(engine: Any, image: Component, texts: list[str], seconds: float, memory: int) -> list[Any]:
    """The fields of an `Outcome`, from a program and perhaps a test: its setup, function and code.

    Each gets a new interpreter, so the program cannot reach its test.
    """
    late, trapped = threading.Event(), threading.Event()

    def stop() -> None:
        late.set()
        engine.increment_epoch()

    def interpreter(ask: Callable[[Any, str], str]) -> Callable[..., Any]:
        store, linker = stack.enter_context(wasmtime.Store(engine)), Linker(engine)
        store.set_limits(memory_size=memory)
        store.set_epoch_deadline(1)
        with linker.root() as root:
            root.add_func("ask", ask)
        instance = linker.instantiate(store, image)

        def call(name: str, *arguments: Any) -> Any:
            function: Any = instance.get_func(store, name)
            return function(store, *arguments)

        return call

    def pass_on(_: Any, request: str) -> str:
        try:
            return "" if trapped.is_set() else program("answer", request)
        except wasmtime.WasmtimeError:
            trapped.set()
            return ""

    timer, (code, *test) = threading.Timer(seconds, stop), texts
    with contextlib.ExitStack() as stack:
        program, tester = interpreter(lambda *_: ""), test and interpreter(pass_on)
        timer.start()
        try:
            found = program("run", code, OUTPUT_LIMIT)
            found = tester("test", *test, OUTPUT_LIMIT) if tester and not found[0] else found
        except wasmtime.WasmtimeError:
            trapped.set()
        finally:
            timer.cancel()
            timer.join()
    if not trapped.is_set():
        return [text[:OUTPUT_LIMIT] for text in found]
    if late.is_set():
        return [f"Timeout: still running after {seconds:g} s", "", True]
    return [STOPPED, ""]


def main(arguments: list[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C lets the trainer finish its iteration
    config = wasmtime.Config()
    config.epoch_interruption = True
    config.max_wasm_stack = STACK
    engine = wasmtime.Engine(config)
    if len(arguments) == 2:
        Path(arguments[1]).write_bytes(Component.from_file(engine, arguments[0]).serialize())
        return
    image = Component.deserialize_file(engine, arguments[0])
    for line in sys.stdin:
        print(json.dumps(run(engine, image, *json.loads(line))), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
