"""The unit types and their statistics."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

Values = Array | np.ndarray  # numpy where they are known before tracing


class UnitType(NamedTuple):
    symbol: str
    speed: float  # distance per second
    damage: float
    reach: float
    sight: float
    radius: float
    max_health: float
    reload: float  # seconds between shots


UNIT_TYPES = {
    "marine": UnitType("m", 3.15, 9, 5, 9, 0.375, 45, 0.61),
    "marauder": UnitType("M", 2.25, 10, 6, 10, 0.5625, 125, 1.07),
    "stalker": UnitType("s", 4.13, 13, 6, 10, 0.625, 160, 1.87),
    "zealot": UnitType("Z", 3.15, 8, 2, 9, 0.5, 150, 0.86),
    "zergling": UnitType("z", 4.13, 5, 2, 8, 0.375, 35, 0.5),
    "hydralisk": UnitType("h", 3.15, 12, 5, 9, 0.625, 80, 0.59),
}
NUM_KINDS = len(UNIT_TYPES)


class Units(NamedTuple):
    """Who fights, allies first. Arrays are [unit, env], or [unit, 1] where types are fixed."""

    num_allies: int
    kind: Values  # int32; the place in UNIT_TYPES
    speed: Values
    damage: Values
    reach: Values
    sight: Values
    radius: Values
    max_health: Values
    reload: Values

    @property
    def num_enemies(self) -> int:
        return len(self.kind) - self.num_allies

    @property
    def allies(self) -> slice:
        return slice(None, self.num_allies)

    @property
    def enemies(self) -> slice:
        return slice(self.num_allies, None)


def units_of(kind: Values, num_allies: int) -> Units:
    """Look up the statistics of each `kind`. Numpy in gives numpy out."""
    _symbols, *columns = zip(*UNIT_TYPES.values(), strict=True)

    def look_up(column: tuple[float, ...]) -> Values:
        table = np.array(column, np.float32)
        if isinstance(kind, np.ndarray):
            return table[kind]
        return jnp.asarray(table).at[kind].get(mode="clip")

    return Units(num_allies, kind, *map(look_up, columns))
