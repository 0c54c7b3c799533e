"""Movement, shooting and collisions."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import optimization_barrier as materialise

from jmarl.envs.smax.state import MAP_SIZE, Battle, heading, target_of
from jmarl.envs.smax.units import Units, Values

TICKS_PER_STEP = 8
TICK = 1 / 16  # seconds


def fight(
    battle: Battle, units: Units, action: Array, reload_draw: Array, walls_cause_death: bool
) -> Battle:
    """Play every unit's `action` [unit, env] for one step.

    No weapon reloads within a step, so one uniform `reload_draw` [unit, env] covers all its ticks.
    """
    stride = jnp.stack(heading(action)) * units.speed * TICK
    target = target_of(action, units)
    reload = units.reload + (3 * reload_draw - 1) * TICK

    def tick(_: int, now: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        position, health, cooldown = now
        fires = (cooldown <= 0) & _can_hit(position, health, target, units)
        victim = materialise(jnp.where(fires, target, -1))
        cooldown = jnp.where(victim >= 0, reload, cooldown - TICK)
        position = jnp.where(health > 0, jnp.clip(position + stride, 0, MAP_SIZE), position)
        health = jnp.maximum(health - _damage_taken(victim, units), 0)
        if walls_cause_death:
            x, y = position
            health = jnp.where(
                (jnp.minimum(x, y) <= 0) | (jnp.maximum(x, y) >= MAP_SIZE), 0, health
            )
        health = materialise(health)
        return separate(position, health > 0, units.radius), health, cooldown

    position, health, cooldown = jax.lax.fori_loop(
        0, TICKS_PER_STEP, tick, (battle.position, battle.health, battle.cooldown)
    )
    return battle._replace(
        position=position, health=health, cooldown=cooldown, action=action, steps=battle.steps + 1
    )


def separate(position: Array, alive: Array, radius: Values) -> Array:
    """Move each living unit out of each other one by half their overlap. [2, unit, env]."""
    x, y = position = materialise(position)
    radius = materialise(jnp.where(alive, radius, -MAP_SIZE))  # so the dead overlap nobody
    nearness = jax.lax.rsqrt((x - x[:, None]) ** 2 + (y - y[:, None]) ** 2 + 1e-12)
    overlap = materialise(jnp.maximum((radius + radius[:, None]) * nearness - 1, 0))
    push = sum((position - position[:, j, None]) * overlap[j] for j in range(len(x)))
    return position + push / 2


def _can_hit(position: Array, health: Array, target: Array, units: Units) -> Array:
    """[unit, env]: whether a unit and its target are alive and within reach."""

    def of_target(values: Array) -> Array:
        found = values
        for unit, value in enumerate(values):
            found = jnp.where(target == unit, value, found)
        return found

    x, y = position
    within_reach = (x - of_target(x)) ** 2 + (y - of_target(y)) ** 2 < units.reach**2
    return (target >= 0) & (health > 0) & (of_target(health) > 0) & within_reach


def _damage_taken(victim: Array, units: Units) -> Array:
    """[unit, env], given the unit that each unit hits, or -1."""
    unit = jnp.arange(len(victim))[:, None]
    return sum(jnp.where(victim[j] == unit, units.damage[j], 0) for j in range(len(victim)))
