"""What a trainer is given for one iteration, and where it leaves its figures."""

import contextlib
import dataclasses
import functools
import threading
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jmarl.llm.tasks.base import Attempt, Item

Judge = Callable[[Sequence[Attempt]], np.ndarray]


class CompileClock:
    """Seconds that JAX has spent tracing and compiling, with nested spans counted once."""

    def __init__(self) -> None:
        self.seconds, self._spans, self._lock = 0.0, [(0.0, 0.0)], threading.Lock()
        jax.monitoring.register_event_time_span_listener(self._note)

    def _note(self, event: str, start_time: float, end_time: float, **details: Any) -> None:
        with self._lock:
            if event.startswith("/jax/core/compile/"):
                while self._spans[-1][1] > start_time:
                    inner = self._spans.pop()
                    start_time = min(start_time, inner[0])
                    self.seconds -= inner[1] - inner[0]
                self._spans.append((start_time, end_time))
                self.seconds += end_time - start_time


compile_clock = functools.cache(CompileClock)


class Tally:
    """Sums from which the log takes means, and rows for the run's other files."""

    def __init__(self) -> None:
        self.sums: Counter[str] = Counter()
        self.records: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._lock = threading.Lock()

    def add(self, name: str, values: Any) -> None:
        with self._lock:
            self.sums.update({f"sum/{name}": float(np.sum(values))})
            self.sums.update({f"count/{name}": int(np.size(values))})

    def updated(self, network: str, loss: float, grad_norm: float) -> None:
        self.add(f"{network}/loss", loss)
        self.add(f"{network}/grad_norm", grad_norm)
        with self._lock:
            self.sums["updates"] += 1

    def transcribe(self, last: Attempt, **labels: str) -> None:
        """Record the episode that ends with this scored attempt."""
        turns, each = list[Any](), last
        while each and each.score:
            reward = np.asarray(each.score.reward, float).tolist()
            turns.insert(
                0, {"prompts": each.prompts, "completions": each.completions, "reward": reward}
            )
            each = each.earlier  # type: ignore[assignment]
        self.records["transcripts"].append({**labels, "turns": turns})

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Count the time inside, less compilation, towards the figure `seconds/name`."""
        began = time.perf_counter() - compile_clock().seconds
        yield
        self.sums.update({f"seconds/{name}": time.perf_counter() - compile_clock().seconds - began})


@dataclasses.dataclass
class Step:
    seed: int
    count: int  # of the iterations before this one
    total: int
    tally: Tally
    # Rewards to learn from in place of the task's, such as a reward model's.
    judge: Judge | None = None
    lr_scale: float = 1.0
    _drawn: Counter[str] = dataclasses.field(default_factory=Counter)

    @property
    def progress(self) -> float:
        return self.count / self.total

    def rng(self, purpose: str) -> np.random.Generator:
        """A new stream each time, which depends on no other purpose's, nor on restarts."""
        self._drawn[purpose] += 1
        return stream(self.seed, purpose, self.count, self._drawn[purpose])

    def items(self, items: Sequence[Item], size: int, batch: int | None = None) -> list[Item]:
        """Batch number `batch`, or this iteration's, of shuffled passes over `items`."""
        start = size * (self.count if batch is None else batch)
        places = [divmod(place, len(items)) for place in range(start, start + size)]
        epochs = {epoch for epoch, _ in places}
        orders = {e: stream(self.seed, "order", e).permutation(len(items)).tolist() for e in epochs}
        return [items[orders[epoch][at]] for epoch, at in places]


def stream(seed: int, purpose: str, *counts: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), *counts])
