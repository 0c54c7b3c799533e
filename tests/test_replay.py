"""Seeded property tests of the ring and of prioritised sampling."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import batch_of

from jmarl.replay import priorities
from jmarl.replay.buffer import Buffer
from jmarl.replay.ring import Ring
from jmarl.updates.batch import split_sequences

KEY = jax.random.key(0)


def items(write, count=3, steps=2):
    """Rewards say which item of which write they belong to, and which step they are."""
    reward = 10 * (write * count + np.arange(count)) + np.arange(steps)[:, None]
    return batch_of(np.zeros((steps, count, 1), int), reward[..., None], 2)


@pytest.mark.parametrize("prioritised", [False, True])
def test_samples_are_whole_items_from_exactly_the_latest_writes(prioritised):
    buffer = Buffer(Ring(blocks=4, block_size=3), prioritised)
    add, sample = jax.jit(buffer.add), jax.jit(buffer.sample, static_argnums=3)
    state = buffer.init(items(0))
    for write in range(1, 11):
        state = add(state, items(write), write - 1)
        reward = sample(state, jax.random.key(write), write, 300).batch.reward[..., 0]
        assert_array_equal(reward[1], reward[0] + 1)
        assert set(np.asarray(reward[0]) // 10) == set(range(max(1, write - 3) * 3, write * 3 + 3))


def test_every_new_item_gets_the_highest_priority_unless_it_has_no_real_step():
    buffer = Buffer(Ring(2, 3), prioritised=True)
    state = buffer.add(buffer.init(items(0)), items(0), 0)
    sample = buffer.sample(state, KEY, 1, 3)
    state = buffer.reprioritise(state, sample, jnp.array([[16.0, -4.0, 1.0]] * 2), alpha=0.5)
    state = buffer.add(state, items(1)._replace(valid=jnp.array([[True, False, True]] * 2)), 1)
    assert_allclose(state.priorities.sums[0][0, :6], [4, 2, 1, 4, 0, 4], rtol=1e-5)


@pytest.mark.parametrize("capacity", [7, 16, 300, 5000])
def test_sampling_is_proportional_and_weights_use_the_whole_buffer(capacity):
    rng = np.random.default_rng(capacity)
    slots, mass = rng.choice(capacity, 6, replace=False), np.array([1, 2, 3, 4, 10, 1e-3])
    tree = jax.jit(priorities.assign)(priorities.init(capacity), slots, mass)
    drawn, weight = jax.jit(priorities.sample, static_argnums=2)(tree, KEY, 2000, 0.5)
    assert_allclose(np.bincount(drawn, minlength=capacity)[slots] / 2000, mass / 20, atol=2e-3)
    by_slot = dict(zip(slots, (1e-3 / mass) ** 0.5, strict=True))
    assert_allclose(weight, [by_slot[slot] for slot in np.asarray(drawn)], rtol=1e-4)


def test_long_updating_never_samples_an_unwritten_slot():
    written = jnp.arange(0, 700, 3)

    def churn(tree, key):
        slots, _ = priorities.sample(tree, key, 64, 1.0)
        mass = 10 ** jax.random.uniform(key, (64,), minval=-6, maxval=6)
        return priorities.assign(tree, slots, mass), slots

    tree = priorities.assign(priorities.init(1000), written, jnp.ones(len(written)))
    tree, drawn = jax.lax.scan(churn, tree, jax.random.split(KEY, 5000))
    assert np.isin(drawn, written).all()
    assert_allclose(tree.sums[-1].sum(), tree.sums[0].sum(), rtol=1e-5)


def test_priority_of_a_sequence_leaves_out_padding():
    errors = jnp.array([[2.0, 5.0], [-4.0, 5.0], [99.0, 5.0]])
    valid = jnp.array([[True, False], [True, False], [False, False]])
    assert_allclose(priorities.from_errors(errors, valid), [0.9 * 4 + 0.1 * 3, 0], rtol=1e-5)


@pytest.mark.parametrize("length", [1, 2, 6])
def test_split_sequences_keeps_rows_steps_and_memory_together(length):
    tag = np.arange(7.0)[:, None] + 100 * np.arange(3)  # [row, env]
    batch = batch_of(np.zeros((6, 3, 1), int), tag[:6, :, None], 2, obs=tag[..., None, None])
    pieces = split_sequences(batch._replace(memory=jnp.asarray(tag[:6:length])), length)
    rows = pieces.obs[..., 0, 0]
    assert_array_equal(rows, rows[0] + np.arange(length + 1)[:, None])
    assert_array_equal(pieces.reward[..., 0], rows[:-1])
    assert_array_equal(pieces.memory[0], rows[0])
    assert_array_equal(np.sort(pieces.reward.ravel()), np.sort(tag[:6].ravel()))


def test_bfloat16_items_come_back_unchanged():
    ring, new = Ring(2, 3), jax.random.normal(KEY, (2, 3, 4), jnp.bfloat16)
    back = ring.read(ring.write(ring.init(new), new, 1), jnp.arange(3, 6))
    assert back.dtype == jnp.bfloat16 and (back == new).all()
