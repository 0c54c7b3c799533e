"""Movement, shooting and collisions.

Sums and look-ups over units are written out, which the CPU backend runs far faster than reductions
and gathers. `stored_on_cpu` stops it from recomputing a shared value inside each of its consumers.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.smax.state import FAR, MAP_SIZE, Battle, heading, target_of
from jmarl.envs.smax.units import Units, Values
from jmarl.kernels.backend import on_cpu, stored_on_cpu

TICKS_PER_STEP = 8
TICK = 1 / 16  # seconds


def fight(
    battle: Battle, units: Units, action: Array, reload_draw: Array, walls_cause_death: bool
) -> Battle:
    """Play every unit's `action` [unit, env] for one step.

    No weapon fires twice in a step, so one uniform `reload_draw` [unit, env] covers all its ticks.
    """
    stride = jnp.stack(heading(action)) * units.speed * TICK
    target = target_of(action, units)
    reload = units.reload + (3 * reload_draw - 1) * TICK

    def tick(now: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], None]:
        position, health, cooldown = now
        victim = _victims(position, health > 0, cooldown <= 0, target, units)
        cooldown = jnp.where(victim >= 0, reload, cooldown - TICK)
        moved = jnp.where(health > 0, jnp.clip(position + stride, 0, MAP_SIZE), position)
        x, y = moved = stored_on_cpu(moved)
        health = jnp.maximum(health - _damage_taken(victim, units), 0)
        if walls_cause_death:
            inside = (x > 0) & (x < MAP_SIZE) & (y > 0) & (y < MAP_SIZE)
            health = jnp.where(inside, health, 0)
        health = stored_on_cpu(health)
        return (separate(moved, health > 0, units.radius), health, cooldown), None

    start = battle.position, battle.health, battle.cooldown
    with jax.named_scope("ticks"):
        ticks = jax.lax.scan(tick, start, length=TICKS_PER_STEP, unroll=not on_cpu())
    position, health, cooldown = ticks[0]
    return battle._replace(
        position=position, health=health, cooldown=cooldown, action=action, steps=battle.steps + 1
    )


def separate(position: Array, alive: Array, radius: Values) -> Array:
    """Move each living unit out of each other one by half their overlap. [2, unit, env]."""
    position, size = stored_on_cpu((position, jnp.where(alive, radius, -FAR)))
    x, y = position
    distance = jnp.sqrt((x - x[:, None]) ** 2 + (y - y[:, None]) ** 2) + 1e-6
    overlap = (size + size[:, None]) / distance - 1  # [other, unit, env], relative to the distance
    overlap = stored_on_cpu(jnp.where(overlap > 0, overlap, 0))
    push = sum((position - position[:, other, None]) * overlap[other] for other in range(len(x)))
    return position + push / 2


def _victims(position: Array, alive: Array, loaded: Array, target: Array, units: Units) -> Array:
    """[unit, env]: each unit's target if it can hit it now, or else -1."""
    x, y = position
    living_x = stored_on_cpu(jnp.where(alive, x, FAR))

    def of_team(team: slice, opponents: slice) -> Array:
        aim_x = aim_y = jnp.float32(FAR)
        for other in range(len(x))[opponents]:
            aim_x = jnp.where(target[team] == other, living_x[other], aim_x)
            aim_y = jnp.where(target[team] == other, y[other], aim_y)
        within_reach = (x[team] - aim_x) ** 2 + (y[team] - aim_y) ** 2 < units.reach[team] ** 2
        return jnp.where(alive[team] & loaded[team] & within_reach, target[team], -1)

    return _for_both_teams(of_team, units)


def _damage_taken(victim: Array, units: Units) -> Array:
    """[unit, env], given the unit that each unit hits, or -1."""
    unit = np.arange(len(victim), dtype=np.int32)

    def of_team(team: slice, opponents: slice) -> Array:
        total = jnp.float32(0)
        for other in range(len(victim))[opponents]:
            total += jnp.where(victim[other] == unit[team, None], units.damage[other], 0)
        return total

    return _for_both_teams(of_team, units)


def _for_both_teams(of_team: Callable[[slice, slice], Array], units: Units) -> Array:
    halves = [of_team(units.allies, units.enemies), of_team(units.enemies, units.allies)]
    return stored_on_cpu(jnp.concatenate(stored_on_cpu(halves)))
