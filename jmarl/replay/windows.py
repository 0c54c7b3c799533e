"""A ring for windowed networks: it keeps each step once, and rebuilds windows when read.

`Buffer(WindowRing(...), prioritised)` samples anchors. An anchor is the first step of an item,
so with items of one step every step is one. The item's memory is the steps before its anchor,
exactly as the acting network held them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jmarl.kernels.bits import from_bits
from jmarl.replay.ring import Ring
from jmarl.updates.batch import Batch
from jmarl.updates.window import Window


class Streams(NamedTuple):
    rollouts: Batch  # [rollout × env, time, ...], without memory
    newest: Array  # int32 []; the number of the last write, as the caller gave it


@dataclass(frozen=True)
class WindowRing(Ring):
    """One write is one rollout of every environment, as `split_sequences` cut it into items."""

    envs: int
    length: int  # steps per item
    window: int  # steps that one output reads, its own included

    @property
    def steps(self) -> int:
        """Per rollout."""
        return self.block_size // self.envs * self.length

    @property
    def rollouts(self) -> Ring:
        """Outlasts the anchors by a window, so that the oldest anchor still has its history."""
        return Ring(self.blocks + math.ceil((self.window - 1) / self.steps), self.envs)

    def init(self, items: Batch) -> Streams:
        return Streams(self.rollouts.init(jax.eval_shape(self._joined, items)), jnp.int32(-1))

    def write(self, storage: Streams, items: Batch, writes: ArrayLike) -> Streams:
        rollouts = self.rollouts.write(storage.rollouts, self._joined(items), writes)
        return Streams(rollouts, jnp.asarray(writes, jnp.int32))

    def read(self, storage: Streams, slots: Array) -> Batch:
        block, place = jnp.divmod(slots, self.block_size)
        piece, env = jnp.divmod(place, self.envs)
        write, anchor = storage.newest - (storage.newest - block) % self.blocks, piece * self.length

        def item(x: Array) -> Array:  # with the row after the last step, where `x` has one
            rows = anchor + jnp.arange(self.length + x.shape[1] - self.steps)[:, None]
            return x.at[self.rollouts.start(write) + env, rows].get(mode="promise_in_bounds")

        # The window can reach into earlier rollouts. It skips their last rows, which either repeat
        # the next rollout's first or belong to an episode that is over.
        earlier, rows = jnp.divmod(anchor[:, None] + jnp.arange(1 - self.window, 1), self.steps)
        stream = self.rollouts.start(write[:, None] + earlier) + env[:, None]  # [item, window]
        episode = storage.rollouts.first[stream, rows].cumsum(1)
        before = jax.tree.map(lambda x: x[stream[:, :-1], rows[:, :-1]], storage.rollouts.obs)
        inputs = from_bits(before).swapaxes(1, 2)
        valid = (episode[:, :-1] == episode[:, -1:])[:, None]
        memory = Window.padded(inputs[None], jnp.broadcast_to(valid, inputs.shape[:-1])[None])
        return from_bits(jax.tree.map(item, storage.rollouts))._replace(memory=memory)

    def _joined(self, items: Batch) -> Batch:
        """Undo `split_sequences`: [length, piece × env, ...] -> [steps, env, ...]."""

        def join(x: Array) -> Array:
            x = x.reshape(len(x), -1, self.envs, *x.shape[2:])
            rows = x[: self.length].swapaxes(0, 1).reshape(self.steps, *x.shape[2:])
            return jnp.concatenate([rows, x[self.length :, -1]])

        return jax.tree.map(join, items._replace(memory=None))
