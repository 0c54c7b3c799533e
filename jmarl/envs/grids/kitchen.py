"""Overcooked's five classic kitchens, with the rules and observations of JaxMARL's."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.base import DenseEnv, Observation, Outcome
from jmarl.envs.grids import cells
from jmarl.envs.noise import uniform
from jmarl.envs.spec import Discrete, EnvSpec
from jmarl.errors import require
from jmarl.kernels.reductions import total

# A counter, a pot for cooking, onions, plates, the serving hatch, and where the cooks start.
LAYOUTS = {
    "cramped_room": ("##C##", "O0 1O", "#   #", "#P#S#"),
    "asymm_advantages": ("#########", "O #S#O# S", "#   C   #", "# 0 C1  #", "###P#P###"),
    "coord_ring": ("###C#", "# 0 C", "P1# #", "O   #", "#OS##"),
    "forced_coord": ("###C#", "O #1C", "O0# #", "P # #", "###S#"),
    "counter_circuit": ("###CC###", "# 0    #", "P #### S", "#     1#", "###OO###"),
}
UP, DOWN, RIGHT, LEFT, STAY, INTERACT = range(6)
NOTHING, ONION, PLATE, SOUP = range(4)
EMPTY, FULL, READY = 23, 20, 0  # a pot counts down: by onions, and then by steps
SERVED, ONION_IN_POT, USEFUL_PLATE, SOUP_TAKEN = 20, 3, 3, 5
URGENT_STEPS = 40

# Each of the 26 channels has so many bits of a cell's word. Those without any are for tomatoes.
WIDTHS = np.array([1] * 13 + [0, 1, 1, 2, 0, 2, 0, 5, 1, 1, 1, 0, 1])
SHIFTS = np.cumsum(WIDTHS) - WIDTHS
UNIT = [1 << int(shift) for shift in SHIFTS]
FIXED = {"C": UNIT[10], "#": UNIT[11], "O": UNIT[12], "P": UNIT[14], "S": UNIT[15]}


class KitchenState(NamedTuple):
    cell: Array  # int32 [cook, env], row-major
    facing: Array
    held: Array
    counters: Array  # [counter, env]: what lies on each that a cook can reach
    pots: Array  # [pot, env]
    step: Array  # [env]


class Overcooked(DenseEnv):
    """With `compact`, an observation has only the features that can change: `kept` of the grid."""

    def __init__(self, layout: str, /, max_steps: int = 400, compact: bool = False) -> None:
        require(max_steps >= 1, f"max_steps must be at least 1, not {max_steps}.")
        grid = np.array([list(row) for row in LAYOUTS[layout]])
        self.shape, self.plan = grid.shape, grid.ravel()
        self.steps = np.int32([-grid.shape[1], grid.shape[1], 1, -1])
        self.floor = np.isin(self.plan, list(" 01"))
        beside = np.unique(np.flatnonzero(self.floor)[:, None] + self.steps)
        self.counters = beside[self.plan[beside] == "#"]
        self.pots = np.flatnonzero(self.plan == "C")
        varies, items = np.zeros((grid.size, len(WIDTHS)), bool), [21, 22, 23]
        varies[np.ix_(self.floor, [*range(10), *items])] = True
        varies[np.ix_(self.counters, items)] = varies[np.ix_(self.pots, [16, 18, 20, 21])] = True
        varies[0, 25] = True  # urgency is the same in every cell
        self.kept = np.flatnonzero(varies) if compact else None
        self.spec = EnvSpec(
            agents=("agent_0", "agent_1"),
            obs_size=int(varies.sum()) if compact else varies.size,
            actions=Discrete((6, 6)),
            max_steps=max_steps,
            fixed_length=True,
            shared_reward=True,
            grid_shape=None if compact else (*grid.shape, len(WIDTHS)),  # type: ignore[arg-type]
            obs_bounds=(0, FULL - 1),
            family="overcooked",
        )

    def initial_batch(self, key: Array, num_envs: int) -> KitchenState:
        def filled(values: Any) -> Array:
            return jnp.broadcast_to(jnp.int32(values)[:, None], (len(values), num_envs))

        return KitchenState(
            cell=filled([self.plan.tolist().index(cook) for cook in "01"]),
            facing=(4 * uniform(key, (2, num_envs))).astype(jnp.int32),
            held=filled([NOTHING] * 2),
            counters=filled([NOTHING] * len(self.counters)),
            pots=filled([EMPTY] * len(self.pots)),
            step=jnp.zeros(num_envs, jnp.int32),
        )

    def advance_batch(
        self, key: Array, states: KitchenState, actions: Array
    ) -> tuple[KitchenState, Outcome]:
        action, was = actions.T, states.cell
        facing = jnp.where(action < STAY, action, states.facing)
        ahead = was + jnp.asarray(self.steps)[facing]
        cell = jnp.where((action < STAY) & jnp.asarray(self.floor)[ahead], ahead, was)
        collide = (cell[0] == cell[1]) | ((cell[0] == was[1]) & (cell[1] == was[0]))
        states = states._replace(cell=jnp.where(collide, was, cell), facing=facing)

        served, shaping = [], []
        for cook in range(2):  # the second finds things as the first has left them
            at = jnp.where(action[cook] == INTERACT, ahead[cook], -1)
            states, own_served, own_shaping = self._interact(states, cook, at)
            served.append(own_served)
            shaping.append(own_shaping)
        cooking = (states.pots > READY) & (states.pots <= FULL)
        states = states._replace(pots=states.pots - cooking, step=states.step + 1)
        reward = jnp.repeat(SERVED * (jnp.float32(served[0]) + served[1])[:, None], 2, 1)
        late = states.step >= self.spec.max_steps
        never = jnp.zeros_like(late)
        return states, Outcome(
            reward, never, late, never, shaping=jnp.float32(jnp.stack(shaping, 1))
        )

    def _interact(
        self, was: KitchenState, cook: int, at: Array
    ) -> tuple[KitchenState, Array, Array]:
        """With the cell `at` [env]. Returns whether a soup was served, and the shaping reward."""

        def is_a(kind: str) -> Array:
            return total(jnp.int32(np.flatnonzero(self.plan == kind)[:, None] == at)) > 0

        held, counter, pot = was.held[cook], self.counters[:, None] == at, self.pots[:, None] == at
        lying = jnp.where(counter, was.counters, 0).sum(0)
        swaps = counter.any(0) & ((lying == NOTHING) != (held == NOTHING))
        fills = pot & (was.pots > FULL) & (held == ONION)
        empties = pot & (was.pots == READY) & (held == PLATE)
        filled, emptied, served = fills.any(0), empties.any(0), is_a("S") & (held == SOUP)
        piles = [is_a(kind) & (held == NOTHING) for kind in "OP"]
        now = jnp.select(
            [swaps, filled | served, emptied, *piles], [lying, NOTHING, SOUP, ONION, PLATE], held
        )
        useful = total(jnp.int32(was.held == PLATE)) < total(jnp.int32(was.pots != EMPTY))
        useful &= piles[1] & ~(was.counters == PLATE).any(0)
        state = was._replace(
            held=jnp.where(np.arange(2)[:, None] == cook, now, was.held),
            counters=jnp.where(counter & swaps, held, was.counters),
            pots=jnp.where(empties, EMPTY, was.pots - fills),
        )
        return state, served, ONION_IN_POT * filled + USEFUL_PLATE * useful + SOUP_TAKEN * emptied

    def observe_batch(self, states: KitchenState) -> Observation:
        """[row, column, channel], flattened. The first ten channels have the observer first."""

        def showing(item: Array) -> Array:
            kinds = [item == ONION, item == PLATE, item == SOUP]
            return jnp.select(kinds, [UNIT[23], UNIT[22], 3 * UNIT[18] + UNIT[21]])

        def spread(places: np.ndarray, words: Array) -> Array:
            """[place, env] -> [cell, env]"""
            index = np.full(len(self.plan), len(places))
            index[places] = np.arange(len(places))
            return jnp.pad(words, ((0, 1), (0, 0)))[index]

        pots, items = states.pots, states.counters
        cooking = 3 * UNIT[18] + pots * UNIT[20] + (pots == READY) * UNIT[21]
        in_pots = jnp.where(pots >= FULL, (EMPTY - pots) * UNIT[16], cooking)
        on_counters = showing(items) - (items != NOTHING) * FIXED["#"]
        urgent = self.spec.max_steps - states.step < URGENT_STEPS
        words: Any = (
            np.int32([FIXED.get(kind, 0) for kind in self.plan])[:, None] + urgent * UNIT[25]
        )
        words += spread(
            np.append(self.pots, self.counters), jnp.concatenate([in_pots, on_counters])
        )

        here, carried = (
            states.cell[:, None] == np.arange(len(self.plan))[:, None],
            showing(states.held),
        )
        itself = here * (UNIT[0] + (UNIT[2] << states.facing) + carried)[:, None]
        partner = here * (UNIT[1] + (UNIT[6] << states.facing) + carried)[:, None]
        words, shifts, masks = words + itself + partner[::-1], SHIFTS, 2**WIDTHS - 1
        if self.kept is not None:
            cell, channel = np.divmod(self.kept, len(WIDTHS))
            words, shifts, masks = words[:, cell], shifts[channel, None], masks[channel, None]
        obs = cells.unpacked(words, shifts, masks)
        return Observation(obs, jnp.ones((*obs.shape[:2], 6), bool), jnp.ones(obs.shape[:2], bool))

    def draw(self, axes: Any, state: KitchenState) -> None:
        cells.draw_grid(axes, *self.shape)
        items = ["", "onion", "plate", "soup"]
        colours = {"#": "0.6", "C": "0.2", "O": "goldenrod", "P": "slategrey", "S": "seagreen"}
        labels = {"O": "onions", "P": "plates", "S": "serve"}
        texts = np.array([labels.get(kind, "") for kind in self.plan], object)
        texts[self.counters] = [items[x] for x in state.counters]
        texts[self.pots] = [
            f"{EMPTY - x}/3" if x >= FULL else str(x or "ready") for x in state.pots
        ]
        rows, columns = np.divmod(np.arange(len(self.plan)), self.shape[1])
        for at in np.flatnonzero(~self.floor):
            colour = colours[self.plan[at]]
            cells.draw_token(axes, rows[at], columns[at], colour, texts[at], square=True)
        for colour, cell, facing, held in zip(("firebrick", "steelblue"), *state[:3], strict=True):
            text = f"{'↑↓→←'[facing]}\n{items[held]}".strip()
            cells.draw_token(axes, rows[cell], columns[cell], colour, text)
