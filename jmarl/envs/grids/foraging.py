"""Level-Based Foraging, with the rules and observations of the package `lbforaging`."""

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

NAME = re.compile(r"(?:(\d+)s-)?(\d+)x\2-(\d+)p-(\d+)f(-coop)?")
TASKS = (
    *("8x8-2p-2f-coop", "2s-8x8-2p-2f-coop", "10x10-3p-3f", "2s-10x10-3p-3f"),
    *("15x15-3p-5f", "15x15-4p-3f", "15x15-4p-5f"),
)
WAIT, NORTH, SOUTH, WEST, EAST, LOAD = range(6)
MOST_UNITS = 32  # of each kind


class Units(NamedTuple):
    """int32 [unit, env] each."""

    row: Array
    column: Array
    level: Array  # 0 for food that is gone


class ForagingState(NamedTuple):
    players: Units
    food: Units  # in row-major order
    spawned: Array  # [env]: the sum of the foods' levels at the start
    step: Array


class Foraging(DenseEnv):
    """`task` is as "2s-8x8-2p-2f-coop": the sight if it is limited, the side, players and foods.

    With `older_levels` a food is below the three weakest players' total, as before version 2.
    """

    def __init__(self, task: str, /, max_steps: int = 50, older_levels: bool = False) -> None:
        parts = NAME.fullmatch(task)
        assert parts
        self.side, self.players, self.foods = (int(x) for x in parts.groups()[1:4])
        self.sight, self.coop = min(int(parts[1] or self.side), self.side), bool(parts[5])
        require(max_steps >= 1, f"max_steps must be at least 1, not {max_steps}.")
        require(
            3 <= self.side <= cells.MOST_COLUMNS, f"The side must be 3 to {cells.MOST_COLUMNS}."
        )
        most = min(MOST_UNITS, (self.side - 2) ** 2 - 1)  # so that a food always finds a cell
        require(1 <= self.players <= most, f"lbf/{task} takes 1 to {most} players.")
        require(1 <= self.foods <= MOST_UNITS, f"lbf/{task} takes 1 to {MOST_UNITS} foods.")
        require(not (older_levels and self.coop), "older_levels has no effect on a coop task.")
        self.older_levels = older_levels
        self.spec = EnvSpec(
            agents=tuple(f"player_{i}" for i in range(self.players)),
            obs_size=3 * (self.foods + self.players),
            actions=Discrete((6,) * self.players),
            max_steps=max_steps,
            obs_bounds=(-1, max(self.side, 6)),
            family="lbf/near_sighted" if self.sight < self.side else "lbf",
        )

    def initial_batch(self, key: Array, num_envs: int) -> ForagingState:
        side, draws = self.side, uniform(key, (2, self.players + self.foods, num_envs))
        places, levels = draws[:, : self.players]
        row, column = cells.draw_cells(
            jnp.asarray(cells.as_words(np.ones((side, side), bool))), places
        )
        players = Units(row, column, 1 + (2 * levels).astype(jnp.int32))
        weakest = min(3, self.players)
        highest = 2 * weakest - jnp.minimum(total(2 - players.level), weakest)

        def place(free: Array, draw: Array) -> tuple[Array, tuple[Array, ...]]:
            """Clear of other food: its eight neighbours, and two cells along its row or column."""
            row, column, found = cells.draw_cell(free, draw)
            gap = jnp.abs(jnp.arange(side)[:, None] - row)
            shape = jnp.select([gap == 0, gap == 1, gap == 2], [0b11111, 0b01110, 0b00100])
            near = jnp.where(column >= 2, shape << (column - 2), shape >> (2 - column))
            return free & ~near, (row, column, found)

        inner = cells.as_words(np.pad(np.ones((side - 2, side - 2), bool), 1))
        free = ~cells.marked(side, row, column) & inner
        places, levels = draws[:, self.players :]
        row, column, found = jax.lax.scan(place, free, places)[1]
        top = jnp.maximum(highest - self.older_levels, 1)
        level = found * (highest if self.coop else 1 + (levels * top).astype(jnp.int32))
        order = (row * side + column) * self.foods + jnp.arange(self.foods)[:, None]
        rank = total(jnp.int32(order[:, None] < order))
        slots = rank[:, None] == jnp.arange(self.foods)[:, None]
        food = Units(*(total(jnp.where(slots, x[:, None], 0)) for x in (row, column, level)))
        return ForagingState(players, food, total(level), jnp.zeros(num_envs, jnp.int32))

    def advance_batch(
        self, key: Array, states: ForagingState, actions: Array
    ) -> tuple[ForagingState, Outcome]:
        players, food, action = states.players, states.food, actions.T
        row = players.row + (action == SOUTH) - (action == NORTH)
        column = players.column + (action == EAST) - (action == WEST)
        on_food = (food.level[:, None] > 0) & (_distance(food, row, column) == 0)
        inside = (jnp.minimum(row, column) >= 0) & (jnp.maximum(row, column) < self.side)
        claim = _moved(players, inside & (total(jnp.int32(on_food)) == 0), row, column)
        alone = total(jnp.int32(_distance(claim, claim.row, claim.column) == 0)) == 1

        # [food, player, env]. Foods lie so far apart that a player is beside one at most.
        loads = (_distance(food, players.row, players.column) == 1) & (action == LOAD)
        effort = jnp.where(loads, players.level, 0)
        strength = total(effort, 1)
        eaten = jnp.where(strength >= food.level, food.level, 0)
        each = eaten / (jnp.maximum(strength, 1) * states.spawned)
        reward = total(effort * each[:, None])

        players = _moved(players, alone, claim.row, claim.column)
        food, step = food._replace(level=food.level - eaten), states.step + 1
        cleared = total(food.level) == 0
        late = (step >= self.spec.max_steps) & ~cleared
        outcome = Outcome(reward.T, cleared, late, jnp.zeros_like(cleared))
        return ForagingState(players, food, states.spawned, step), outcome

    def observe_batch(self, states: ForagingState) -> Observation:
        """(row, column, level) of the foods in sight, the observer, and the players in sight."""
        players, food, sight = states.players, states.food, self.sight
        corner = [jnp.maximum(x - sight, 0) for x in players[:2]]

        def words(units: Units) -> tuple[Array, list[Array]]:
            """[unit, observer, env], counted from the corner of the observer's window."""
            row, column = (x[:, None] - edge for x, edge in zip(units[:2], corner, strict=True))
            return (row + 1) | (column + 1) << 8 | units.level[:, None] << 16, [row, column]

        gaps = (jnp.abs(a[:, None] - b) for a, b in zip(food[:2], players[:2], strict=True))
        food_seen = (food.level[:, None] > 0) & (jnp.maximum(*gaps) <= sight)
        everyone, place = words(players)
        itself = np.eye(self.players, dtype=bool)[..., None]
        seen = (jnp.minimum(*place) >= 0) & (jnp.maximum(*place) <= 2 * sight) & ~itself
        listed = [
            _in_turn(words(food)[0], food_seen),
            total(jnp.where(itself, everyone, 0))[:, None],
            _in_turn(everyone, seen)[:, :-1],
        ]
        obs = cells.unpacked(jnp.concatenate(listed, 1), [0, 8, 16], 255)
        obs -= np.tile(np.float32([1, 1, 0]), self.foods + self.players)
        return Observation(obs, jnp.ones((*obs.shape[:2], 6), bool), jnp.ones(obs.shape[:2], bool))

    def draw(self, axes: Any, state: ForagingState) -> None:
        cells.draw_grid(axes, self.side, self.side)
        for units, colour in (state.food, "firebrick"), (state.players, "steelblue"):
            for row, column, level in zip(*units, strict=True):
                if level:
                    cells.draw_token(
                        axes, row, column, colour, level, square=units is state.players
                    )


def _distance(units: Units, row: Array, column: Array) -> Array:
    """[unit, place, env]: steps along rows and columns."""
    return jnp.abs(units.row[:, None] - row) + jnp.abs(units.column[:, None] - column)


def _moved(units: Units, where: Array, row: Array, column: Array) -> Units:
    return Units(
        jnp.where(where, row, units.row), jnp.where(where, column, units.column), units.level
    )


def _in_turn(words: Array, seen: Array) -> Array:
    """[unit, observer, env] -> [observer, slot, env]: those that are `seen`, and then zeros."""
    earlier = np.triu(np.ones((len(seen),) * 2, bool), 1)[..., None, None]
    rank = total(jnp.int32(seen[:, None] & earlier))
    slots = seen[:, :, None] & (rank[:, :, None] == jnp.arange(len(seen))[:, None])
    return total(jnp.where(slots, words[:, :, None], 0))
