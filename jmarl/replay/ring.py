"""A ring of whole items, sampled uniformly.

An item is a complete sequence, so no sample can join the newest steps to the oldest. Items go in
and come out time first, [time, item, ...], and lie in the ring item first.

The caller counts the writes. That count is the same for every seed, so it stays outside the
state: under `vmap` a write is then one in-place block copy instead of a scatter.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jmarl.kernels.bits import from_bits, to_bits


@dataclass(frozen=True)
class Ring:
    blocks: int  # writes before it wraps
    block_size: int  # items per write

    @property
    def capacity(self) -> int:
        return self.blocks * self.block_size

    def init(self, items: Any) -> Any:
        """Empty storage for items shaped like these."""
        return jax.tree.map(
            lambda x: jnp.zeros((self.capacity, x.shape[0], *x.shape[2:]), x.dtype),
            jax.eval_shape(to_bits, items),
        )

    def start(self, writes: ArrayLike) -> Array:
        """The first slot of the write that follows `writes` earlier ones."""
        return jnp.asarray(writes) % self.blocks * self.block_size

    def write(self, storage: Any, items: Any, writes: ArrayLike) -> Any:
        def put(stored: Array, new: Array) -> Array:
            old, new = _flat(stored), _flat(new.swapaxes(0, 1))
            written = jax.lax.dynamic_update_slice_in_dim(old, new, self.start(writes), 0)
            return written.reshape(stored.shape)

        return jax.tree.map(put, storage, to_bits(items))

    def read(self, storage: Any, slots: Array) -> Any:
        def get(stored: Array) -> Array:
            items = _flat(stored).at[slots].get(mode="promise_in_bounds")
            return items.reshape(len(slots), *stored.shape[1:]).swapaxes(0, 1)

        return from_bits(jax.tree.map(get, storage))

    def uniform_slots(self, key: Array, writes: ArrayLike, count: int) -> Array:
        """int32 [count], drawn with replacement from the slots written so far."""
        filled = jnp.minimum(writes, self.blocks) * self.block_size
        # A third of the kernels of `randint`; the remainder's bias is at most filled / 2**32.
        return (jax.random.bits(key, (count,)) % filled.astype(jnp.uint32)).astype(jnp.int32)


def _flat(items: Array) -> Array:
    """Given more axes, a GPU's compiler reorders them, in a second copy of the whole ring."""
    return items.reshape(len(items), -1)
