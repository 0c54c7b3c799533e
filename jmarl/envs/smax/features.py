"""Observations, legal actions and the global state."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import optimization_barrier as materialise

from jmarl.envs.smax.state import FIRST_ATTACK, MAP_SIZE, STOP, Battle, heading
from jmarl.envs.smax.units import NUM_KINDS, Units

OTHER_FEATURES = 7 + NUM_KINDS
OWN_FEATURES = 4 + NUM_KINDS
X, Y = 1, 2  # where both kinds of row keep the position
COOLDOWN_SCALE = 8.0  # an idle weapon's cooldown keeps falling, by this much in 16 steps


def obs_size(num_units: int) -> int:
    return (num_units - 1) * OTHER_FEATURES + OWN_FEATURES


def state_scale(num_units: int) -> tuple[float, ...]:
    """The magnitude of each feature of `global_state`."""
    row = (1.0, MAP_SIZE, MAP_SIZE, COOLDOWN_SCALE) + (1.0,) * NUM_KINDS
    return row * num_units + (1.0,) * num_units + (NUM_KINDS - 1.0,) * num_units


def observations(battle: Battle, units: Units, see_enemy_actions: bool) -> Array:
    """[env, ally, feature]: a row for each other unit, zero if out of sight, then the ally's own."""
    num_units, num_envs = battle.health.shape
    x, y = battle.position
    alive = battle.health > 0
    health = battle.health / units.max_health
    cooldown = jnp.clip(battle.cooldown / units.reload, 0, 1)
    is_ally = np.arange(num_units)[:, None] < units.num_allies
    action = battle.action if see_enemy_actions else jnp.where(is_ally, battle.action, STOP)
    last_action = STOP + np.where(is_ally, units.num_enemies, units.num_allies)
    attack = jnp.where(action > STOP, action, 0) / last_action.astype(np.float32)
    rows = _rows([health, x, y, *heading(action), attack, cooldown], units.kind, alive)
    own = _rows([health, x / MAP_SIZE, y / MAP_SIZE, cooldown], units.kind, alive)

    def of_observer(values: Array) -> Array:
        return values[units.allies].T[..., None]

    def repeated(values: Array) -> Array:
        return jnp.broadcast_to(values.T[..., None], rows.shape)

    # Every column has its unit's position beside it, so a whole observation is one vector loop.
    x, y = materialise((jnp.where(alive, x, jnp.nan), y))
    rows, own, x_table, y_table, own_x, own_y = materialise(
        (rows, own[:, units.allies], repeated(x), repeated(y), of_observer(x), of_observer(y))
    )
    column = np.arange((num_units - 1) * OTHER_FEATURES)
    before_self = column < OTHER_FEATURES * np.arange(units.num_allies)[:, None]

    def skip_self(table: Array) -> Array:
        flat = table.reshape(num_envs, 1, -1)
        return jnp.where(before_self, flat[..., :-OTHER_FEATURES], flat[..., OTHER_FEATURES:])

    dx, dy = skip_self(x_table) - own_x, skip_self(y_table) - own_y
    sight = of_observer(units.sight)
    feature = column % OTHER_FEATURES
    offset = jnp.where(feature == X, dx, dy) * (1 / sight)
    seen = jnp.where((feature == X) | (feature == Y), offset, skip_self(rows))
    others = materialise(jnp.where(dx**2 + dy**2 < sight**2, seen, 0))
    return jnp.concatenate([others, own], axis=-1)


def legal_actions(battle: Battle, units: Units) -> Array:
    """[env, ally, action]. The dead can only stop."""
    dx, dy = battle.position[:, units.allies, None] - battle.position[:, None, units.enemies]
    alive = battle.health > 0
    attacks = alive[units.enemies] & (dx**2 + dy**2 < units.reach[units.allies, None] ** 2)
    legal = jnp.pad(materialise(attacks), ((0, 0), (FIRST_ATTACK, 0), (0, 0)), constant_values=True)
    is_stop = np.arange(legal.shape[1])[:, None] == STOP
    return materialise((legal & alive[units.allies, None]) | is_stop).transpose(2, 0, 1)


def global_state(battle: Battle, units: Units) -> Array:
    """[env, feature]: a row for each unit, then every unit's team, then every unit's type."""
    num_units, num_envs = battle.health.shape
    columns = [battle.health / units.max_health, *battle.position, battle.cooldown]
    rows = _rows(columns, units.kind, battle.health > 0).reshape(num_envs, -1)
    team = np.arange(num_units) >= units.num_allies
    labels = [jnp.broadcast_to(label, (num_envs, num_units)) for label in (team, units.kind.T)]
    return jnp.concatenate([rows, *labels], axis=1, dtype=jnp.float32)


def _rows(columns: list[Array], kind: Array, alive: Array) -> Array:
    """[env, unit, feature]: the [unit, env] columns, then the one-hot type; zero for the dead."""
    columns = [*columns, *(kind == k for k in range(NUM_KINDS))]
    return materialise(jnp.stack([jnp.where(alive, c, 0.0) for c in columns], axis=1)).transpose(
        2, 0, 1
    )
