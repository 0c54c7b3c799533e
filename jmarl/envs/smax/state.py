"""The state of a battle, and what actions mean."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jmarl.envs.smax.units import Units

MAP_SIZE = 32.0
FAR = 1e6  # a coordinate out of every unit's sight and reach
NORTH, EAST, SOUTH, WEST, STOP, FIRST_ATTACK = range(6)


class Battle(NamedTuple):
    """Units are allies, then enemies. A single battle lacks the env axis."""

    position: Array  # float32 [2, unit, env]
    health: Array  # float32 [unit, env]; zero when dead
    cooldown: Array  # float32 [unit, env]; seconds until the next shot, negative when overdue
    action: Array  # int32 [unit, env]; the latest, which is also the enemy's memory of its target
    destination: Array  # float32 [2, enemy, env]; where an enemy heads while it sees nobody
    steps: Array  # int32 [env]
    kind: Array | None  # int32 [unit, env] where unit types are random


def heading(action: Array) -> tuple[Array, Array]:
    """The x and y of the unit vector that each action moves along; zero for the others."""

    def along(forward: int, backward: int) -> Array:
        return (action == forward).astype(jnp.float32) - (action == backward)

    return along(EAST, WEST), along(NORTH, SOUTH)


def target_of(action: Array, units: Units) -> Array:
    """[unit, env]: the unit that each action attacks, or -1. Enemies count allies backwards."""
    slot = action - FIRST_ATTACK
    is_ally = jnp.arange(len(action))[:, None] < units.num_allies
    opponents = jnp.where(is_ally, units.num_enemies, units.num_allies)
    target = jnp.where(is_ally, units.num_allies + slot, units.num_allies - 1 - slot)
    return jnp.where((slot >= 0) & (slot < opponents), target, -1)
