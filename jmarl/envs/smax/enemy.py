"""The scripted enemy."""

import jax.numpy as jnp
from jax import Array

from jmarl.envs.smax.state import EAST, FAR, FIRST_ATTACK, NORTH, SOUTH, WEST, Battle
from jmarl.envs.smax.units import Units, Values


def enemy_actions(
    battle: Battle, units: Units, draw: Array, shoots: bool, attack_closest: bool
) -> Array:
    """Each enemy's action, [enemy, env], given a uniform `draw` of that shape.

    It shoots an ally within reach, keeping to its last target while it can. Otherwise it walks
    towards a random ally in sight, or else towards its destination.
    """
    own = battle.position[:, units.enemies]
    # Reversed, so that an ally's index is its slot among the enemy's attack actions.
    allies = battle.position[:, units.allies][:, ::-1]
    alive = battle.health[units.allies][::-1] > 0
    dx, dy = allies[:, :, None] - own[:, None]
    distance2 = jnp.where(alive[:, None], dx**2 + dy**2, FAR)  # [ally, enemy, env]

    followed = _pick(distance2 < units.sight[units.enemies] ** 2, draw)
    goal = battle.destination
    for slot in range(units.num_allies):
        goal = jnp.where(followed == slot, allies[:, slot, None], goal)
    walk = _walk_along(*(goal - own))
    if not shoots:
        return walk

    reach2 = units.reach[units.enemies] ** 2
    # An enemy either walks or shoots, so one draw serves both choices.
    target = _closest(distance2, reach2) if attack_closest else _pick(distance2 < reach2, draw)
    last_target = battle.action[units.enemies] - FIRST_ATTACK
    for slot in range(units.num_allies):
        target = jnp.where((last_target == slot) & (distance2[slot] < reach2), slot, target)
    return jnp.where(target >= 0, FIRST_ATTACK + target, walk)


def _pick(candidates: Array, draw: Array) -> Array:
    """A uniform choice among the true entries on the first axis, or -1."""
    to_skip = (draw * sum(row.astype(jnp.int32) for row in candidates)).astype(jnp.int32)
    picked = jnp.full(draw.shape, -1)
    for slot, is_candidate in enumerate(candidates):
        picked = jnp.where(is_candidate & (to_skip == 0), slot, picked)
        to_skip -= is_candidate
    return picked


def _closest(distance2: Array, limit: Values) -> Array:
    """The first smallest entry on the first axis, or -1 if none is below `limit`."""
    closest = jnp.full(distance2.shape[1:], -1)
    for slot, candidate in enumerate(distance2):
        closest = jnp.where(candidate < limit, slot, closest)
        limit = jnp.minimum(candidate, limit)
    return closest


def _walk_along(dx: Array, dy: Array) -> Array:
    """The move that gains most along (dx, dy); the lowest action on a tie."""
    gain = jnp.maximum(jnp.abs(dx), jnp.abs(dy))
    south_or_west = jnp.where(-dy == gain, SOUTH, WEST)
    return jnp.where(dy == gain, NORTH, jnp.where(dx == gain, EAST, south_or_west))
