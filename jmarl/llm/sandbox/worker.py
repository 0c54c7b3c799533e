"""The process that hosts the sandbox: one JSON line in for each program, and one out.

worker.py IMAGE            serve
worker.py WASM IMAGE       compile
"""

import json
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import wasmtime
from wasmtime.component import Component, Linker

OUTPUT_LIMIT = 4096  # characters


def run(engine: Any, image: Component, code: str, seconds: float, memory: int) -> list[Any]:
    """The fields of an `Outcome`. Every program gets a new interpreter."""
    late = threading.Event()

    def stop() -> None:
        late.set()
        engine.increment_epoch()

    timer = threading.Timer(seconds, stop)
    with wasmtime.Store(engine) as store:
        store.set_limits(memory_size=memory)
        store.set_epoch_deadline(1)
        function = Linker(engine).instantiate(store, image).get_func(store, "run")
        assert function
        timer.start()
        try:
            return [text[:OUTPUT_LIMIT] for text in function(store, code, OUTPUT_LIMIT)]
        except wasmtime.WasmtimeError:
            if late.is_set():
                return [f"Timeout: still running after {seconds:g} s", "", True]
            return ["Stopped: it ran out of memory, or used files, the network or the clock", ""]
        finally:
            timer.cancel()
            timer.join()


def main(arguments: list[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C lets the trainer finish its iteration
    config = wasmtime.Config()
    config.epoch_interruption = True
    engine = wasmtime.Engine(config)
    if len(arguments) == 2:
        Path(arguments[1]).write_bytes(Component.from_file(engine, arguments[0]).serialize())
        return
    image = Component.deserialize_file(engine, arguments[0])
    for line in sys.stdin:
        print(json.dumps(run(engine, image, *json.loads(line))), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
