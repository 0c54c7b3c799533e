"""Ctrl-C and SIGTERM: raised at once, or put off until a run can save."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any


class Interrupted(KeyboardInterrupt):
    """A signal stopped the command."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number

    def __reduce__(self) -> Any:
        return Interrupted, (str(self), self.signal_number)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields the list of signals received so far. Only the main thread receives any."""
    received: list[int] = []

    with _handled_by(lambda number, frame: received.append(number)):
        yield received


@contextlib.contextmanager
def raised_signals() -> Iterator[None]:
    """SIGTERM unwinds as Ctrl-C does, so that partial files are removed."""

    def stop(number: int, frame: FrameType | None) -> None:
        raise Interrupted("Stopped.", number)

    def send_again(lost: Any) -> None:
        """Python drops an exception that arises in a finaliser, and h5py runs many of those."""
        if not isinstance(lost.exc_value, Interrupted):
            return report(lost)
        threading.Timer(0.01, signal.raise_signal, [lost.exc_value.signal_number]).start()

    report, sys.unraisablehook = sys.unraisablehook, send_again
    try:
        with _handled_by(stop):
            yield
    finally:
        sys.unraisablehook = report


@contextlib.contextmanager
def _handled_by(handler: Any) -> Iterator[None]:
    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
