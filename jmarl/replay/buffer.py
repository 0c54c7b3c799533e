"""The replay buffer that the off-policy loop uses: a ring, with or without priorities."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jmarl.replay import priorities
from jmarl.replay.priorities import Priorities
from jmarl.replay.ring import Ring
from jmarl.updates.batch import Batch


class BufferState(NamedTuple):
    storage: Any
    priorities: Priorities | None


class Sample(NamedTuple):
    batch: Batch
    slots: Array  # int32 [batch]
    weight: Array | None  # [batch] importance weights; None when sampling is uniform


@dataclass(frozen=True)
class Buffer:
    ring: Ring
    prioritised: bool = False

    def init(self, items: Batch) -> BufferState:
        tree = priorities.init(self.ring.capacity) if self.prioritised else None
        return BufferState(self.ring.init(items), tree)

    def add(self, state: BufferState, items: Batch, writes: ArrayLike) -> BufferState:
        """Store one block of items, after `writes` earlier blocks."""
        tree = state.priorities
        if tree is not None:
            slots = self.ring.start(writes) + jnp.arange(self.ring.block_size)
            tree = priorities.assign(tree, slots, jnp.where(items.valid.any(0), tree.highest, 0))
        return BufferState(self.ring.write(state.storage, items, writes), tree)

    def sample(
        self, state: BufferState, key: Array, writes: ArrayLike, count: int, beta: ArrayLike = 1.0
    ) -> Sample:
        if state.priorities is None:
            slots, weight = self.ring.uniform_slots(key, writes, count), None
        else:
            slots, weight = priorities.sample(state.priorities, key, count, beta)
        return Sample(self.ring.read(state.storage, slots), slots, weight)

    def reprioritise(
        self, state: BufferState, sample: Sample, errors: Array, alpha: ArrayLike
    ) -> BufferState:
        """Set the sampled items' priorities from their TD errors [time, batch, ...]."""
        if state.priorities is None:
            return state
        priority = priorities.from_errors(errors, sample.batch.valid)
        mass = jnp.where(priority > 0, priority**alpha, 0)
        return state._replace(priorities=priorities.assign(state.priorities, sample.slots, mass))
