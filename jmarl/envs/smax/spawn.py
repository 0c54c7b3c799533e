"""Where units start, and which types they have on the random maps."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.smax.state import MAP_SIZE
from jmarl.envs.smax.units import NUM_KINDS

SPREAD = 4.0  # the side of the square that a cluster starts in
CENTRE = MAP_SIZE / 2
LAYOUT_DRAWS = 6


def facing_clusters(draw: Array, num_allies: int) -> Array:
    """Allies in the west, enemies in the east. Uniform `draw` and result are [2, unit, env]."""
    centre = np.full((*draw.shape[:2], 1), CENTRE, np.float32)
    centre[0, :num_allies] -= MAP_SIZE / 4
    centre[0, num_allies:] += MAP_SIZE / 4
    return _cluster(centre, draw)


def smacv2_positions(draw: Array, group_draw: Array, layout_draw: Array, num_allies: int) -> Array:
    """Mirrored teams in half the battles; in the others, either team surrounds the other.

    The uniform draws are [2, unit, env], [unit, env] and [LAYOUT_DRAWS, env].
    """
    is_ally = np.arange(len(group_draw))[:, None] < num_allies
    mirrored, allies_inside = layout_draw[:2] < 0.5
    surrounded = _surrounded(draw, group_draw, layout_draw[2:], inside=is_ally == allies_inside)
    return jnp.where(mirrored, _mirrored(draw, num_allies), surrounded)


def smacv2_kinds(draw: Array, num_allies: int) -> Array:
    """[unit, env]. Enemies copy the allies' types; as in JaxMARL, any surplus are marines."""
    twin = _twins(len(draw), num_allies)
    return jnp.where((twin < num_allies)[:, None], (draw[twin] * NUM_KINDS).astype(jnp.int32), 0)


def _mirrored(draw: Array, num_allies: int) -> Array:
    num_units = draw.shape[1]
    x, y = draw[:, _twins(num_units, num_allies)]
    is_ally = np.arange(num_units)[:, None] < num_allies
    return jnp.stack([jnp.where(is_ally, x * CENTRE, MAP_SIZE - x * CENTRE), y * MAP_SIZE])


def _surrounded(draw: Array, group_draw: Array, distance_draw: Array, inside: Array) -> Array:
    """One team in the centre; the other in four groups, each somewhere on its own diagonal."""
    group = (group_draw * len(distance_draw)).astype(jnp.int32)
    distance = jnp.select([group == i for i in range(len(distance_draw))], list(distance_draw))
    corner = jnp.stack([group // 2, group % 2]) * 2 - 1
    return _cluster(CENTRE + jnp.where(inside, 0, corner * distance * CENTRE), draw)


def _cluster(centre: Array | np.ndarray, draw: Array) -> Array:
    return (draw - 0.5) * SPREAD + centre


def _twins(num_units: int, num_allies: int) -> np.ndarray:
    """[unit]: the ally that each enemy copies, if there is one; otherwise the unit itself."""
    unit = np.arange(num_units)
    return np.where(unit < 2 * num_allies, unit % num_allies, unit)
