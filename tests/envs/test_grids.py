"""Foraging, the warehouse and Overcooked, step for step beside their originals."""

import warnings
from collections import Counter

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rware.warehouse
from lbforaging.foraging.environment import ForagingEnv
from matplotlib.figure import Figure

from jmarl import UsageError, check_env, make_env
from jmarl.envs.grids import cells, kitchen
from jmarl.envs.grids.foraging import ForagingState, Units
from jmarl.envs.grids.warehouse import FORWARD, WarehouseState

KEY = jax.random.key(0)
NAMES = ["lbf/2s-8x8-3p-3f", "rware/tiny-4ag", "overcooked/coord_ring"]


@pytest.mark.parametrize("name", NAMES)
def test_it_conforms_and_draws(name):
    env, axes = make_env(name, max_steps=6), Figure().subplots()
    check_env(env)
    env.draw(axes, jax.device_get(jax.jit(env.initial)(KEY)))
    assert len(axes.patches) >= 6


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lbf/40x40-2p-2f", "side"),
        ("lbf/8x9-2p-2f", "Unknown"),
        ("rware/tiny-1ag-hard", "request 0"),
    ],
)
def test_impossible_tasks_are_refused(name, cause):
    with pytest.raises(UsageError, match=cause):
        make_env(name)


def test_every_cell_of_a_set_is_drawn_equally_often():
    grid = np.random.default_rng(0).random((7, cells.MOST_COLUMNS)) < 0.4
    draws = (np.arange(3 * grid.sum()) + 0.5) / (3 * grid.sum())
    row, column, _ = jax.jit(cells.draw_cell)(np.tile(cells.as_words(grid), len(draws)), draws)
    assert Counter(zip(row.tolist(), column.tolist(), strict=True)) == dict.fromkeys(
        map(tuple, np.argwhere(grid)), 3
    )


def foraging_state(theirs):
    players = np.int32([(*player.position, player.level) for player in theirs.players])
    food = np.zeros((theirs.max_num_food, 3), np.int32)
    found = [(*place, theirs.field[tuple(place)]) for place in np.argwhere(theirs.field)]
    food[: len(found)] = found
    return ForagingState(Units(*players.T), Units(*food.T), np.int32(food[:, 2].sum()), np.int32(0))


@pytest.mark.parametrize("task", ["2s-7x7-4p-3f", "5x5-2p-1f-coop"])
def test_foraging_plays_and_starts_as_lbforaging(task):
    env, random = make_env(f"lbf/{task}"), np.random.default_rng(0)
    sizes = (env.side, env.side), env.foods, env.sight, 50, env.coop
    theirs, step, earned = ForagingEnv(env.players, 1, 2, 1, None, *sizes), jax.jit(env.step), 0
    for seed in range(40):
        theirs.reset(seed=seed)
        state, done = foraging_state(theirs), False
        while not done:
            action = random.choice(6, env.players, p=[0.12] * 5 + [0.4])
            obs, reward, done, _, _ = theirs.step(action)
            state, seen, outcome = step(KEY, state, action)
            np.testing.assert_array_equal(seen.obs, obs)
            np.testing.assert_allclose(outcome.reward, reward, rtol=1e-6)
            assert (outcome.terminated, outcome.terminated | outcome.truncated) == (
                not theirs.field.any(),
                done,
            )
            earned += sum(reward)
    assert earned > 1

    starts = [theirs.reset(seed=seed) and foraging_state(theirs) for seed in range(1500)]
    ours = jax.jit(env.initial_batch, static_argnums=1)(KEY, 20_000)
    for x, *wanted in zip(*map(jax.tree.leaves, (ours, *starts)), strict=True):
        np.testing.assert_allclose(x.mean(-1), np.mean(wanted, 0), atol=0.2)
        np.testing.assert_allclose(x.std(-1), np.std(wanted, 0), atol=0.2)


def test_older_food_levels_stay_below_the_weakest_players_total():
    state = jax.jit(make_env("lbf/8x8-4p-2f", older_levels=True).initial_batch, static_argnums=1)(
        KEY, 500
    )
    spare = np.sort(state.players.level, 0)[:3].sum(0) - state.food.level
    assert spare.min() == state.food.level.min() == 1


def warehouse_state(theirs):
    def words(shelves):
        grid = np.zeros(theirs.grid_size, bool)
        grid[[x.y for x in shelves], [x.x for x in shelves]] = True
        return cells.as_words(grid)[:, 0]

    robots = np.int32([(x.y, x.x, x.dir.value, bool(x.carrying_shelf)) for x in theirs.agents]).T
    marks = words(theirs.shelfs), words(theirs.request_queue)
    return WarehouseState(*robots[:3], robots[3] > 0, *marks, np.int32(0))


def test_the_warehouse_plays_as_rware():
    """From the original's state at each step, since requests and ties are drawn differently."""
    env, random = make_env("rware/tiny-12ag-easy"), np.random.default_rng(0)
    with warnings.catch_warnings(action="ignore"):
        theirs = gymnasium.make("rware-tiny-12ag-easy-v2", max_steps=None).unwrapped
    theirs.reset(seed=0)
    step, delivered, ties = jax.jit(env.step), 0, 0
    for _ in range(2500):
        before, action = warehouse_state(theirs), random.choice(5, 12, p=[0, 0.6, 0.15, 0.15, 0.1])
        obs, reward, *_ = theirs.step(action.tolist())
        state, seen, outcome = jax.device_get(step(KEY, before, action))
        after = warehouse_state(theirs)
        moved = [(x.row != before.row) | (x.column != before.column) for x in (state, after)]
        if (moved[0] != moved[1]).any():
            assert moved[0].sum() == moved[1].sum()
            ties += 1
            continue
        np.testing.assert_equal(state[:5], after[:5])
        np.testing.assert_array_equal(outcome.reward, reward)
        assert np.bitwise_count(state.requested & state.shelves).sum() == 24
        delivered += sum(reward)
        if not sum(reward):
            np.testing.assert_array_equal(seen.obs, obs)
            np.testing.assert_array_equal(state.requested, after.requested)
    assert delivered > 3 and ties < 250


@pytest.mark.parametrize(
    ("robots", "moves"),
    [
        ([(0, 3, "LEFT"), (0, 1, "RIGHT"), (0, 0, "RIGHT")], [0, 1, 1]),  # the longer queue
        ([(0, 0, "RIGHT"), (0, 1, "LEFT"), (0, 2, "LEFT")], [0, 0, 0]),  # no swap
        (
            [(0, 2, "LEFT"), (0, 0, "RIGHT"), (0, 1, "DOWN"), (1, 1, "LEFT"), (1, 0, "UP")],
            [0, 1, 1, 1, 1],
        ),
    ],
)
def test_robots_that_meet(robots, moves):
    env, (row, column, names) = make_env(f"rware/tiny-{len(robots)}ag"), zip(*robots, strict=True)
    heading = np.int32([rware.warehouse.Direction[name].value for name in names])
    before = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(env.initial, KEY))
    before = before._replace(row=np.int32(row), column=np.int32(column), heading=heading)
    state, _ = jax.jit(env.advance)(KEY, before, np.full(len(robots), FORWARD))
    assert ((state.row != before.row) | (state.column != before.column)).tolist() == moves


def test_overcooked_plays_as_jaxmarls():
    """The layouts share the rules, and the ring has two pots."""
    from jaxmarl.environments.overcooked.common import OBJECT_TO_INDEX

    env, theirs = (
        make_env("overcooked/coord_ring"),
        make_env("jaxmarl/overcooked", layout="coord_ring"),
    )

    def episode(key):
        def step(states, action):
            ours, seen, outcome = env.step(key, states[0], action)
            obs, inner, reward, _, info = theirs.inner.step_env(
                key, states[1], dict(zip(env.spec.agents, action, strict=True))
            )
            obs, reward, shaping = (
                jnp.stack([x[a] for a in env.spec.agents])
                for x in (obs, reward, info["shaped_reward"])
            )
            same = (seen.obs == obs.reshape(2, -1)).all() & (outcome.reward == reward).all()
            return (ours, inner), (same & (outcome.shaping == shaping).all(), reward, shaping)

        inner = theirs.inner.reset(key)[1]
        held = jnp.array([kitchen.SOUP, kitchen.NOTHING])  # random play would never cook one
        inner = inner.replace(agent_inv=inner.agent_inv.at[0].set(OBJECT_TO_INDEX["dish"]))
        edge = (len(inner.maze_map) - env.shape[0]) // 2
        inner = inner.replace(maze_map=inner.maze_map.at[edge, edge + 3, 2].set(kitchen.READY))
        pots = jnp.array([kitchen.READY, kitchen.EMPTY])
        start = env.initial(key)._replace(facing=inner.agent_dir_idx, held=held, pots=pots), inner
        actions = jnp.minimum(jax.random.randint(key, (400, 2), 0, 7), kitchen.INTERACT)
        return jax.lax.scan(step, start, actions)[1]

    same, reward, shaping = jax.jit(jax.vmap(episode))(jax.random.split(KEY, 48))
    assert same.all() and reward.any() and set(np.unique(shaping)) == {0, 3, 5}


@pytest.mark.parametrize("layout", kitchen.LAYOUTS)
def test_each_kitchen_is_jaxmarls(layout):
    from jmarl.envs.jaxmarl_options import environments

    plan, theirs = "".join(kitchen.LAYOUTS[layout]), environments.overcooked_layouts[layout]
    kinds = {"wall": "#COPS", "pot": "C", "onion_pile": "O", "plate_pile": "P", "goal": "S"}
    for name, letters in kinds.items():
        assert set(theirs[f"{name}_idx"].tolist()) == {
            i for i, x in enumerate(plan) if x in letters
        }
    assert theirs["agent_idx"].tolist() == [plan.index("0"), plan.index("1")]


def test_a_compact_observation_tells_apart_all_that_the_grid_does():
    grid, compact = (
        make_env("overcooked/coord_ring", compact=x, max_steps=90) for x in (False, True)
    )

    def step(states, action):
        both = grid.observe_batch(states).obs, compact.observe_batch(states).obs
        return grid.advance_batch(KEY, states, action)[0], both

    actions = jnp.minimum(jax.random.randint(KEY, (90, 32, 2), 0, 7), kitchen.INTERACT)
    whole, short = jax.jit(lambda: jax.lax.scan(step, grid.initial_batch(KEY, 32), actions)[1])()
    np.testing.assert_array_equal(short, whole[..., compact.kept])
    distinct = [len(np.unique(x.reshape(-1, x.shape[-1]), axis=0)) for x in (whole, short)]
    assert distinct[0] == distinct[1] > 1000
