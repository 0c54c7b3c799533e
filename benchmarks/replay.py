"""jmarl's replay beside Flashbax's: microseconds to add a block, sample, and set priorities.

python benchmarks/replay.py
"""

import time
from collections.abc import Callable
from typing import Any

import flashbax
import jax
import jax.numpy as jnp
from jax import Array
from measure import print_header, print_row

from jmarl.replay import priorities
from jmarl.replay.ring import Ring

SEEDS, BLOCK, BATCH, ROUNDS = 4, 32, 32, 300
ITEMS = jnp.ones((2, BLOCK, 3, 18))  # transitions of three-agent spread, time first


def own(capacity: int, prioritised: bool) -> tuple[Any, Callable[..., Any]]:
    ring = Ring(capacity // BLOCK, BLOCK)

    def turn(state: Any, key: Array, count: Array) -> Any:
        storage, tree = ring.write(state[0], ITEMS, count), state[1]
        if prioritised:
            fresh = ring.start(count) + jnp.arange(BLOCK)
            tree = priorities.assign(tree, fresh, jnp.full(BLOCK, tree.highest))
            slots, weight = priorities.sample(tree, key, BATCH, 0.5)
            tree = priorities.assign(tree, slots, weight)
        else:
            slots = ring.uniform_slots(key, count + 1, BATCH)
        return (storage, tree), ring.read(storage, slots).sum()

    return (ring.init(ITEMS), priorities.init(capacity) if prioritised else None), turn


def theirs(capacity: int, prioritised: bool) -> tuple[Any, Callable[..., Any]]:
    make = flashbax.make_prioritised_item_buffer if prioritised else flashbax.make_item_buffer
    buffer = make(capacity, BLOCK, BATCH, add_batches=True)

    def turn(state: Any, key: Array, count: Array) -> Any:
        state = buffer.add(state, ITEMS.swapaxes(0, 1))
        sample = buffer.sample(state, key)
        if prioritised:
            state = buffer.set_priorities(state, sample.indices, sample.probabilities)
        return state, sample.experience.sum()

    return buffer.init(ITEMS[:, 0]), turn


def timed(state: Any, turn: Callable[..., Any]) -> str:
    def rounds(state: Any, key: Array) -> Any:
        drawn = jax.random.split(key, ROUNDS), jnp.arange(ROUNDS)
        return jax.lax.scan(lambda state, each: turn(state, *each), state, drawn)

    state = jax.tree.map(lambda x: jnp.stack([x] * SEEDS), state)
    keys, began = jax.random.split(jax.random.key(0), SEEDS), time.perf_counter()
    run = jax.jit(jax.vmap(rounds), donate_argnums=0).lower(state, keys).compile()
    compile_s = time.perf_counter() - began
    state, _ = jax.block_until_ready(run(state, keys))
    began = time.perf_counter()
    jax.block_until_ready(run(state, keys))
    return f"{(time.perf_counter() - began) / ROUNDS * 1e6:,.0f} ({compile_s:.1f} s)"


if __name__ == "__main__":
    print_header("Items", "Prioritised", "jmarl µs (compile)", "Flashbax µs (compile)")
    for capacity in (2**14, 2**17):
        for prioritised in (False, True):
            sides = (timed(*side(capacity, prioritised)) for side in (own, theirs))
            print_row([f"{capacity:,}", prioritised, *sides])
