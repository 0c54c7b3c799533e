"""The multi-robot warehouse, with the rules and observations of the package `rware`."""

import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.base import DenseEnv, Observation, Outcome
from jmarl.envs.grids import cells
from jmarl.envs.noise import uniform
from jmarl.envs.spec import Discrete, EnvSpec
from jmarl.errors import require
from jmarl.kernels.reductions import total

BLOCKS = {"tiny": (1, 3), "small": (2, 3), "medium": (2, 5), "large": (3, 5)}  # of shelves
NAME = re.compile(rf"({'|'.join(BLOCKS)})-(\d+)ag(?:-(easy|hard))?")
TASKS = ("tiny-2ag", "tiny-4ag", "small-4ag")
WAIT, FORWARD, TURN_LEFT, TURN_RIGHT, LIFT = range(5)
UP, DOWN, LEFT, RIGHT = range(4)
MOST_ROBOTS = 32


class WarehouseState(NamedTuple):
    row: Array  # int32 [robot, env]
    column: Array
    heading: Array
    loaded: Array  # bool [robot, env]
    shelves: Array  # a set of cells, carried shelves included
    requested: Array  # and those of them that are wanted
    step: Array  # [env]


class Warehouse(DenseEnv):
    """`task` is as "tiny-4ag-hard": the size, the robots, and half or twice as many requests."""

    def __init__(self, task: str, /, max_steps: int = 500) -> None:
        parts = NAME.fullmatch(task)
        assert parts
        (down, across), self.robots = BLOCKS[parts[1]], int(parts[2])
        self.rows, self.columns = 9 * down + 2, 3 * across + 1
        self.requests = int(self.robots * {"easy": 2, "hard": 0.5, None: 1}[parts[3]])
        self.goals = self.columns // 2 - 1, self.columns // 2  # columns, in the last row
        row, column = np.indices((self.rows, self.columns))
        queue = (row > self.rows - 11) & np.isin(column, self.goals)
        storage = ~((column % 3 == 0) | (row % 9 == 0) | (row == self.rows - 1) | queue)
        self.storage = cells.as_words(storage)
        require(max_steps >= 1, f"max_steps must be at least 1, not {max_steps}.")
        require(1 <= self.robots <= MOST_ROBOTS, f"rware/{task} takes 1 to {MOST_ROBOTS} robots.")
        require(
            1 <= self.requests < storage.sum(),
            f"rware/{task} would request {self.requests} of its {storage.sum()} shelves at once.",
        )
        self.spec = EnvSpec(
            agents=tuple(f"robot_{i}" for i in range(self.robots)),
            obs_size=71,
            actions=Discrete((5,) * self.robots),
            max_steps=max_steps,
            fixed_length=True,
            obs_bounds=(0, max(self.rows, self.columns) - 1),
            family="rware",
        )

    def initial_batch(self, key: Array, num_envs: int) -> WarehouseState:
        draws = uniform(key, (2 * self.robots + self.requests, num_envs))
        places, headings, wishes = jnp.split(draws, [self.robots, 2 * self.robots])
        floor = cells.as_words(np.ones((self.rows, self.columns), bool))
        shelves = jnp.broadcast_to(self.storage, (self.rows, num_envs))
        return WarehouseState(
            *cells.draw_cells(jnp.asarray(floor), places),
            heading=(4 * headings).astype(jnp.int32),
            loaded=jnp.zeros(places.shape, bool),
            shelves=shelves,
            requested=cells.marked(self.rows, *cells.draw_cells(shelves, wishes)),
            step=jnp.zeros(num_envs, jnp.int32),
        )

    def advance_batch(
        self, key: Array, states: WarehouseState, actions: Array
    ) -> tuple[WarehouseState, Outcome]:
        was, action = states, actions.T
        row, column = self._destinations(was, action == FORWARD)
        carried = was.loaded & ((row != was.row) | (column != was.column))
        wanted = cells.holds(was.requested, was.row, was.column)

        def shifted(marks: Array, moving: Array) -> Array:
            left = cells.marked(self.rows, was.row, was.column, moving)
            return marks ^ left ^ cells.marked(self.rows, row, column, moving)

        shelves, requested = shifted(was.shelves, carried), shifted(was.requested, carried & wanted)
        reward = jnp.zeros(row.shape)
        for goal, draw in zip(self.goals, uniform(key, (2, len(was.step))), strict=True):
            delivered = (requested[-1] >> goal) & 1 == 1
            reward += delivered & (row == self.rows - 1) & (column == goal)
            new_row, new_column, _ = cells.draw_cell(shelves & ~requested, draw)
            requested ^= cells.marked(self.rows, new_row[None], new_column[None], delivered[None])
            requested ^= (np.arange(self.rows)[:, None] == self.rows - 1) * delivered << goal

        can_drop = cells.holds(jnp.broadcast_to(self.storage, shelves.shape), row, column)
        after_lift = jnp.where(was.loaded, ~can_drop, cells.holds(shelves, row, column))
        loaded = jnp.where(action == LIFT, after_lift, was.loaded)
        leftwards = jnp.where(was.heading < LEFT, was.heading + 2, RIGHT - was.heading)
        turns = [action == TURN_LEFT, action == TURN_RIGHT]
        heading = jnp.select(turns, [leftwards, leftwards ^ 1], was.heading)
        now = WarehouseState(row, column, heading, loaded, shelves, requested, was.step + 1)
        late = now.step >= self.spec.max_steps
        return now, Outcome(reward.T, jnp.zeros_like(late), late, jnp.zeros_like(late))

    def _destinations(self, was: WarehouseState, forward: Array) -> tuple[Array, Array]:
        """Of robots that claim one cell, the one with the longest queue behind it gets it.

        A ring, and a robot that stays, count as endless queues. Two robots cannot swap.
        """
        down = forward * (jnp.int32(was.heading == DOWN) - (was.heading == UP))
        across = forward * (jnp.int32(was.heading == RIGHT) - (was.heading == LEFT))
        row = jnp.clip(was.row + down, 0, self.rows - 1)
        column = jnp.clip(was.column + across, 0, self.columns - 1)
        standing = was.shelves ^ cells.marked(self.rows, was.row, was.column, was.loaded)
        blocked = was.loaded & cells.holds(standing, row, column)
        here = was.row * self.columns + was.column
        target = jnp.where(blocked, here, row * self.columns + column)

        def settled(step: Any, start: Array) -> Array:
            return jax.lax.fori_loop(0, self.robots, lambda _, x: step(x), start)

        follows = target[:, None] == here  # [robot, the robot ahead, env]
        queue = settled(
            lambda x: 1 + jnp.where(follows, x[:, None], 0).max(0), jnp.zeros_like(here)
        )
        # Staying beats all, and among equal queues the first robot wins.
        claim = (queue + (target == here)) * self.robots - jnp.arange(self.robots)[:, None]
        beaten = ((target[:, None] == target) & (claim[:, None] > claim)).any(0)
        stuck = beaten | (follows & follows.swapaxes(0, 1)).any(1)
        stuck = settled(lambda x: x | (follows & x).any(1), stuck) | blocked
        return jnp.where(stuck, was.row, row), jnp.where(stuck, was.column, column)

    def observe_batch(self, states: WarehouseState) -> Observation:
        """The robot itself, and then the 3 × 3 cells around it."""
        row, column, heading = states.row, states.column, states.heading
        down, across = (x.reshape(9, 1) for x in np.indices((3, 3)))
        rows, columns = row[:, None] + down - 1, column[:, None] + across - 1  # [robot, cell, env]
        there = (row[:, None, None] == rows) & (column[:, None, None] == columns)
        robots = total(jnp.where(there, (1 | 2 << heading)[:, None, None], 0))

        def around(marks: Array) -> Array:
            words = jnp.stack([cells.word_at(marks, row + shift) for shift in (-1, 0, 1)], 1)
            return (jnp.repeat(words, 3, 1) << 1 >> (columns + 1)) & 1

        # An empty cell shows the first heading, as the original's does.
        words = jnp.where(robots == 0, 2, robots) | around(states.shelves) << 5
        sensed = cells.unpacked(words | around(states.requested) << 6, range(7))
        stored = cells.holds(jnp.broadcast_to(self.storage, states.shelves.shape), row, column)
        own = column | row << 5 | jnp.int32(states.loaded) << 10 | 1 << (11 + heading)
        own |= jnp.int32(~stored) << 15
        own = cells.unpacked(own[:, None], [0, 5, *range(10, 16)], [31, 31, *[1] * 6])
        obs = jnp.concatenate([own, sensed], -1)
        return Observation(obs, jnp.ones((*obs.shape[:2], 5), bool), jnp.ones(obs.shape[:2], bool))

    def draw(self, axes: Any, state: WarehouseState) -> None:
        cells.draw_grid(axes, self.rows, self.columns)
        for goal in self.goals:
            cells.draw_token(axes, self.rows - 1, goal, "0.3", square=True)
        for marks, colour in (state.shelves, "slateblue"), (state.requested, "teal"):
            for place in np.argwhere(np.asarray(marks)[:, None] >> np.arange(self.columns) & 1):
                cells.draw_token(axes, place[0], place[1], colour, square=True)
        for row, column, heading, loaded in zip(*state[:4], strict=True):
            cells.draw_token(
                axes, row, column, "firebrick" if loaded else "darkorange", "↑↓←→"[heading]
            )
