"""Packed sequences hold every step once, with the right neighbours."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import Tagged, random_steps

import jmarl
from jmarl.datasets.batches import Batches
from jmarl.datasets.contents import Contents
from jmarl.envs.history import History
from jmarl.settings import OfflineSettings


def batches_of(path, spec=None, **settings):
    dataset = jmarl.load_dataset(path)
    return Batches(dataset, spec or Contents.of(dataset, "").spec(), OfflineSettings(**settings))


@pytest.mark.parametrize("seed", range(6))
def test_every_step_lies_in_one_sequence_before_what_followed_it(seed, tmp_path):
    finals, length = seed % 2 == 0, [None, 3, 1][seed % 3]
    arrays = random_steps(episodes=40, finals=finals, seed=seed)
    count = len(arrays["obs"])
    arrays["reward"] = np.arange(count)  # names each step
    path = jmarl.write_dataset(tmp_path / "a.h5", **arrays)
    batches = batches_of(path, sequence_length=length, reward_scale=1.0, held_out=0.25)
    ended = arrays["terminated"] | arrays["truncated"]
    episode = np.cumsum(ended) - ended
    following = np.roll(arrays["obs"], -1, 0)
    following[ended] = arrays.get("final_obs", 0)

    found = []
    for sequences in (batches.training, batches.held_out):
        batch = batches.gather(sequences, slice(None))
        sequence, row = np.nonzero(batch.valid)
        step = batch.reward[sequence, row, 0].astype(int)
        found.append(step)
        assert_array_equal(batch.action[sequence, row], arrays["action"][step])
        assert_array_equal(batch.obs[sequence, row + 1], following[step])
        assert_array_equal(batch.terminated[sequence, row], arrays["terminated"][step])
        # Returns stop, and memory clears, exactly where a piece does.
        stops = (batch.terminated | batch.truncated)[sequence, row]
        assert_array_equal(stops, ~batch.valid[sequence, row + 1])
        assert_array_equal(batch.first[sequence, row], ~np.roll(batch.valid, 1, 1)[sequence, row])
        assert not batch.first[sequence, row + 1].any()
    # Without its final observation, a truncated step has nothing to bootstrap from.
    assert sorted(np.concatenate(found)) == list(np.flatnonzero(finals | ~arrays["truncated"]))
    assert not set(episode[found[0]]) & set(episode[found[1]])


def test_sequences_hold_little_padding(tmp_path):
    batches = batches_of(jmarl.write_dataset(tmp_path / "a.h5", **random_steps(episodes=500)))
    assert len(batches.dataset.rows.obs) / batches.training.rows.size > 0.9


def test_rewards_are_scaled_but_not_shifted(tmp_path):
    arrays = random_steps()
    arrays["reward"] += 5
    batches = batches_of(jmarl.write_dataset(tmp_path / "a.h5", **arrays))
    batch = batches.gather(batches.training, slice(None))
    expected = np.sort(arrays["reward"][:, 0]) / arrays["reward"].std()
    assert_allclose(np.sort(batch.reward[batch.valid][:, 0]), expected, rtol=1e-5)


@pytest.mark.parametrize("conditioning", ["reward", "return_to_go", "none"])
def test_history_from_data_is_what_the_agents_see_when_they_play(conditioning, tmp_path):
    env = Tagged(fixed_length=True)  # 4 steps of 3
    (path,) = jmarl.collect(env=env, quality="random", episodes=3, out=tmp_path / "a.h5")
    batches = batches_of(path, env.spec, torso="starformer", conditioning=conditioning)
    batch = batches.gather(batches.training, slice(None))
    wrapped = History(env, 12.0 if conditioning == "return_to_go" else None, conditioning != "none")
    key = jax.random.key(0)
    for obs, actions in zip(batch.obs, batch.action, strict=True):
        state = wrapped.initial(key)
        for seen, action in zip(obs, actions, strict=True):
            assert_allclose(seen[:, 1:], wrapped.observe(state).obs[:, 1:])
            state = wrapped.advance(key, state, action)[0]
