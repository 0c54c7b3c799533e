"""Window replay and hindsight returns, against episodes kept in plain Python lists."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
import pytest

from jmarl.replay.buffer import Buffer
from jmarl.replay.hindsight import backfill, hindsight_returns
from jmarl.replay.windows import WindowRing
from jmarl.updates.batch import Batch, split_sequences

ENVS, AGENTS, BLOCKS, GAMMA, REWARD_SCALE = 3, 2, 3, 0.9, 2.0
SHAPES = [(4, 1, 3), (4, 2, 6), (2, 2, 7), (1, 1, 4)]  # rollout steps, item length, window


@dataclasses.dataclass
class Episode:
    obs: list  # one more than `rewards`
    rewards: list
    ending: str = ""


class Step(NamedTuple):
    episode: Episode
    time: int
    valid: bool  # false for the row that a timeout spends on its final observation


class Player:
    """Random episodes of one step and up, laid out in rows as `Rollout` does it."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.episodes = [self.new_episode() for _ in range(ENVS)]

    def new_obs(self):
        return self.rng.uniform(1, 2, (AGENTS, 3)).astype(np.float32)

    def new_episode(self):
        return Episode([self.new_obs()], [])

    def play(self, env, steps):
        """The rows [steps + 1] of one environment's rollout."""
        episode, rows = self.episodes[env], []
        episode = self.new_episode() if episode.ending else episode
        for _ in range(steps):
            rows.append(Step(episode, len(episode.rewards), not episode.ending))
            if not episode.ending:
                episode.rewards.append(self.rng.normal())
                episode.obs.append(self.new_obs())
                episode.ending = self.rng.choice(["", "terminated", "truncated"], p=[0.8, 0.1, 0.1])
            if episode.ending == "terminated" or not rows[-1].valid:
                episode = self.new_episode()
        self.episodes[env] = episode
        return [*rows, Step(episode, len(episode.rewards), False)]


def as_batch(sequences):
    """Lists of rows, one list per column of the batch."""

    def rows(read, dtype, stop=None):
        return np.array([[read(x) for x in xs[:stop]] for xs in sequences], dtype).swapaxes(0, 1)

    def ends(how):
        return lambda x: x.episode.ending == how and x.time == len(x.episode.rewards) - 1

    obs = rows(lambda x: x.episode.obs[x.time], np.float32)
    reward = rows(lambda x: x.valid and x.episode.rewards[x.time], np.float32, -1)
    return Batch(
        obs=obs,
        legal=obs > 1.5,
        alive=obs[..., 0] > 1.2,
        first=rows(lambda x: x.time == 0, bool),
        action=(obs[:-1, ..., 1] * 1000).astype(np.int32),
        reward=REWARD_SCALE * reward[..., None],
        terminated=rows(ends("terminated"), bool, -1),
        truncated=rows(ends("truncated"), bool, -1),
        valid=rows(lambda x: x.valid, bool, -1),
    )


def fill(seed, steps, length, window, prioritised=False):
    """After each write, until well past wrapping: buffer, state, writes and {slot: its rows}."""
    ring = WindowRing(BLOCKS, ENVS * steps // length, ENVS, length, window)
    buffer, player, state, live = Buffer(ring, prioritised), Player(seed), None, {}
    add = jax.jit(lambda state, batch, n: buffer.add(state, split_sequences(batch, length), n))
    for write in range(2 * ring.rollouts.blocks + 2):
        sequences = [player.play(env, steps) for env in range(ENVS)]
        batch = as_batch(sequences)
        state = state or jax.jit(lambda batch: buffer.init(split_sequences(batch, length)))(batch)
        state = add(state, batch, write)
        pieces = [xs[at : at + length + 1] for at in range(0, steps, length) for xs in sequences]
        live |= dict(enumerate(pieces, write % BLOCKS * ring.block_size))
        yield buffer, state, write + 1, live


def read_all(ring, storage, live):
    batch = jax.jit(WindowRing.read, static_argnums=0)(ring, storage, np.arange(ring.capacity))
    return jax.tree.map(lambda x: np.asarray(x)[:, : len(live)], batch)


@pytest.mark.parametrize(("steps", "length", "window"), SHAPES)
def test_every_item_comes_back_with_the_window_of_its_own_episode(steps, length, window):
    history_sizes = set()
    for buffer, state, _, live in fill(steps + window, steps, length, window):
        got = read_all(buffer.ring, state.storage, live)
        expected = as_batch(live.values())
        jax.tree.map(np.testing.assert_array_equal, got._replace(memory=None), expected)
        for slot, (anchor, *_) in live.items():
            before = anchor.episode.obs[: anchor.time][-(window - 1) :]
            padding = window - 1 - len(before)
            inputs = np.stack([np.zeros((AGENTS, 3))] * padding + before, 1)
            np.testing.assert_array_equal(got.memory.inputs[0, slot], inputs)
            assert (got.memory.valid[0, slot] == (np.arange(window - 1) >= padding)).all()
            history_sizes.add(len(before))
    assert {0, 1, window - 1} <= history_sizes


def test_a_step_is_stored_once_however_long_the_window():
    _, state, _, _ = next(fill(0, steps=8, length=1, window=9))
    # One spare rollout for the oldest windows, and one final row in each rollout.
    assert state.storage.rollouts.obs.shape[:2] == ((BLOCKS + 1) * ENVS, 8 + 1)


@pytest.mark.parametrize("prioritised", [False, True])
def test_every_live_step_is_an_anchor_and_nothing_else(prioritised):
    sample = jax.jit(Buffer.sample, static_argnums=(0, 4))
    for buffer, state, writes, live in fill(1, 4, 1, 3, prioritised):
        drawn = sample(buffer, state, jax.random.key(writes), writes, 1024)
        wanted = {slot for slot, rows in live.items() if rows[0].valid or not prioritised}
        assert set(drawn.slots.tolist()) == wanted


def test_anchors_are_drawn_in_proportion_to_their_errors():
    *_, (buffer, state, writes, live) = fill(2, 4, 1, 3, prioritised=True)

    @jax.jit
    def redrawn(key):
        sample = buffer.sample(state, key, writes, 4096)
        errors = (1.0 + sample.slots % 4)[None]
        return buffer.sample(buffer.reprioritise(state, sample, errors, 1.0), key, writes, 4096)

    drawn = jax.device_get(redrawn(jax.random.key(0)))
    mass = np.array([rows[0].valid * (1 + slot % 4) for slot, rows in live.items()])
    counts = np.bincount(drawn.slots, minlength=len(mass))
    np.testing.assert_allclose(counts, 4096 * mass / mass.sum(), atol=2)
    np.testing.assert_allclose(drawn.weight, 1 / mass[drawn.slots], rtol=1e-4)


@pytest.mark.parametrize(("steps", "length", "window"), SHAPES[1:3])
def test_backfill_matches_whole_episodes_and_flags_unfinished_ones(steps, length, window):
    def hindsight(episode, time):
        return sum(GAMMA**k * reward for k, reward in enumerate(episode.rewards[time:]))

    cases, filled = set(), jax.jit(backfill, static_argnums=0)
    for buffer, state, _, live in fill(3, steps, length, window):
        got = read_all(buffer.ring, filled(buffer.ring, state.storage, GAMMA, REWARD_SCALE), live)
        starts = {id(x.episode) for rows in live.values() for x in rows if x.time == 0}
        for slot, rows in live.items():
            for row, (episode, time, valid) in enumerate(rows[:-1]):
                known, obs = valid and bool(episode.ending), episode.obs[time].copy()
                if known:
                    obs[:, -1] = hindsight(episode, time)
                assert got.valid[row, slot] == known
                np.testing.assert_allclose(got.obs[row, slot], obs, atol=1e-5)
                cases.add((str(episode.ending), "whole" if id(episode) in starts else "cut"))
            episode, time, _ = rows[0]
            for lag in range(1, min(time + 1, window)) if episode.ending else ():
                signal = got.memory.inputs[0, slot, :, -lag, -1]
                np.testing.assert_allclose(signal, hindsight(episode, time - lag), atol=1e-5)
    assert {("", "whole"), ("terminated", "cut"), ("truncated", "whole")} <= cases


def test_an_unfinished_episode_has_no_return():
    reward, ended = np.float32([[1], [2], [4], [8]]), np.array([[0], [1], [0], [0]], bool)
    returns, known = hindsight_returns(reward, ended, gamma=0.5)
    np.testing.assert_array_equal(returns[:, 0], [2, 2, np.nan, np.nan])
    assert known[:, 0].tolist() == [True, True, False, False]
