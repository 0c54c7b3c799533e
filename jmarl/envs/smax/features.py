"""Observations, legal actions and the global state.

Results have environments first, so small tables are transposed and the large arrays are built from
them in place. `stored_on_cpu` keeps a table from being recomputed for each element that reads it.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.smax.state import FAR, FIRST_ATTACK, MAP_SIZE, STOP, Battle, heading
from jmarl.envs.smax.units import NUM_KINDS, Units, Values
from jmarl.kernels.backend import stored_on_cpu

OTHER_FEATURES = 7 + NUM_KINDS
OWN_FEATURES = 4 + NUM_KINDS
X, Y, ATTACK = 1, 2, 5  # where a row keeps the position and the last attack
COOLDOWN_SCALE = 8.0  # an idle weapon's cooldown keeps falling, by this much in 16 steps


def obs_size(num_units: int) -> int:
    return (num_units - 1) * OTHER_FEATURES + OWN_FEATURES


def state_scale(num_units: int) -> tuple[float, ...]:
    """The magnitude of each feature of `global_state`."""
    row = (1.0, MAP_SIZE, MAP_SIZE, COOLDOWN_SCALE) + (1.0,) * NUM_KINDS
    return row * num_units + (1.0,) * num_units + (NUM_KINDS - 1.0,) * num_units


def observations(battle: Battle, units: Units, see_enemy_actions: bool) -> Array:
    """[env, ally, feature]: a row for each other unit, zero if unseen, then the ally's own."""
    x, y = battle.position
    alive = battle.health > 0
    health = battle.health / units.max_health
    cooldown = jnp.clip(battle.cooldown / units.reload, 0, 1)
    is_ally = np.arange(len(x))[:, None] < units.num_allies
    action = battle.action if see_enemy_actions else jnp.where(is_ally, battle.action, STOP)
    highest_action = STOP + np.where(is_ally, units.num_enemies, units.num_allies)
    attack = jnp.where(action > STOP, action, 0) / highest_action.astype(np.float32)
    rows = _rows([health, x, y, *heading(action), attack, cooldown], units.kind, alive)
    own = _rows([health, x / MAP_SIZE, y / MAP_SIZE, cooldown], units.kind, alive)
    seen = stored_on_cpu(_as_seen_by_allies(rows, battle, units))
    # An index array, because a slice update would absorb the loop above and run it unvectorised.
    own_columns = np.arange(seen.shape[-1])[-OWN_FEATURES:]
    return seen.at[..., own_columns].set(
        own[:, units.allies], mode="promise_in_bounds", unique_indices=True
    )


def legal_actions(battle: Battle, units: Units) -> Array:
    """[env, ally, action]. The dead can only stop."""
    own_x, own_y = _ally_positions(battle, units)
    targets = jnp.pad(
        _living_positions(battle)[:, units.enemies], ((0, 0), (FIRST_ATTACK, 0), (0, 0))
    )
    x, y = stored_on_cpu(stored_on_cpu(targets).transpose(0, 2, 1))[:, :, None]
    within_reach = (x - own_x) ** 2 + (y - own_y) ** 2 < _per_ally(units.reach, units) ** 2
    action = jnp.arange(x.shape[-1])
    return jnp.where(action < STOP, own_x > -FAR, (action == STOP) | within_reach)


def global_state(battle: Battle, units: Units) -> Array:
    """[env, feature]: a row for each unit, then every unit's team, then every unit's type."""
    num_units, num_envs = battle.health.shape
    columns = [battle.health / units.max_health, *battle.position, battle.cooldown]
    rows = _rows(columns, units.kind, battle.health > 0).reshape(num_envs, -1)
    team = np.arange(num_units) >= units.num_allies
    labels = [jnp.broadcast_to(label, (num_envs, num_units)) for label in (team, units.kind.T)]
    return jnp.concatenate([rows, *labels], axis=1, dtype=jnp.float32)


def _as_seen_by_allies(rows: Array, battle: Battle, units: Units) -> Array:
    """[env, unit, feature] -> [env, ally, obs_size], with zeros where an ally's own row belongs.

    Each column gets a copy of its unit's position, so that all are computed in one vector loop.
    """
    num_envs, num_units, _ = rows.shape
    width = obs_size(num_units)
    column = jnp.arange(width)
    before_self = column < OTHER_FEATURES * jnp.arange(units.num_allies)[:, None]

    def skip_self(table: Array) -> Array:
        flat = stored_on_cpu(table).reshape(num_envs, 1, -1)
        after_self = flat[..., OTHER_FEATURES : OTHER_FEATURES + width]
        return jnp.where(before_self, flat[..., :width], after_self)

    rows = jnp.pad(rows, ((0, 0), (0, 1), (0, 0)))
    positions = jnp.pad(_living_positions(battle), ((0, 0), (0, 1), (0, 0)), constant_values=FAR)
    dx, dy = (
        skip_self(jnp.broadcast_to(stored_on_cpu(other.T)[..., None], rows.shape)) - own
        for other, own in zip(positions, _ally_positions(battle, units), strict=True)
    )
    sight = _per_ally(units.sight, units)
    feature = stored_on_cpu(np.arange(width, dtype=np.int32) % OTHER_FEATURES)
    offset = jnp.where(feature == X, dx, dy) * (1 / sight)
    seen = jnp.where((feature == X) | (feature == Y), offset, skip_self(rows))
    return jnp.where(dx**2 + dy**2 < sight**2, seen, 0)


def _rows(columns: list[Array], kind: Values, alive: Array) -> Array:
    """[env, unit, feature]: the [unit, env] columns, then the one-hot type; zero for the dead."""
    one_hot = [(kind == k).astype(np.float32) for k in range(NUM_KINDS)]
    rows = jnp.stack([jnp.where(alive, column, 0) for column in columns + one_hot], axis=1)
    return stored_on_cpu(rows).transpose(2, 0, 1)


def _living_positions(battle: Battle) -> Array:
    """[2, unit, env], with the dead out of everyone's sight."""
    return jnp.where(battle.health > 0, battle.position, FAR)


def _ally_positions(battle: Battle, units: Units) -> list[Array]:
    """x and y as [env, ally, 1], with the dead where they see nobody, not even the dead."""
    position = jnp.where(battle.health > 0, battle.position, -FAR)
    return stored_on_cpu([_per_ally(coordinate, units) for coordinate in position])


def _per_ally(values: Values, units: Units) -> Array:
    """[unit, env] -> [env, ally, 1]."""
    return jnp.asarray(values[units.allies].T[..., None])
