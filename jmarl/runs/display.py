"""The progress bar, on standard error. Without a terminal it prints a line now and then."""

import contextlib
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

LINE_INTERVAL_S = 10.0


@contextlib.contextmanager
def progress_bar(title: str, total: int, quiet: bool) -> Iterator[Callable[[int, str], None]]:
    """Yields `show(done, status)`."""
    console = Console(stderr=True, quiet=quiet, markup=False, highlight=False)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        auto_refresh=False,  # a drawing thread would take time from training
        disable=not console.is_terminal,
    )
    task, printed = bar.add_task(title, total=total, status=""), time.monotonic()

    def show(done: int, status: str) -> None:
        nonlocal printed
        bar.update(task, completed=done, status=status, refresh=True)
        if bar.disable and (done == total or time.monotonic() - printed > LINE_INTERVAL_S):
            console.print(f"{title} {done / total:4.0%} {status}", soft_wrap=True)
            printed = time.monotonic()

    with contextlib.nullcontext() if bar.disable else bar:
        yield show
