"""A picture of one battle."""

from typing import Any

import numpy as np
from matplotlib.patches import Circle

from jmarl.envs.smax.state import MAP_SIZE, Battle, target_of
from jmarl.envs.smax.units import UNIT_TYPES, Units

ALLY_COLOUR, ENEMY_COLOUR = "#2166ac", "#b2182b"


def draw_battle(axes: Any, battle: Battle, units: Units) -> None:
    """Living units as lettered discs under health bars, with a line for each attack in reach."""
    position = np.asarray(battle.position).T
    health = np.asarray(battle.health) / units.max_health[:, 0]
    target = np.asarray(target_of(battle.action[:, None], units))[:, 0]
    unit_types = list(UNIT_TYPES.values())
    for unit in np.flatnonzero(health > 0):
        unit_type = unit_types[units.kind[unit, 0]]
        colour = ALLY_COLOUR if unit < units.num_allies else ENEMY_COLOUR
        x, y = position[unit]
        axes.add_patch(Circle((x, y), unit_type.radius, color=colour, linewidth=0, zorder=2))
        axes.text(x, y, unit_type.symbol, color="white", size=5, ha="center", va="center_baseline")
        top = y + unit_type.radius + 0.2
        axes.hlines(
            [top, top], x - 0.5, [x + 0.5, x - 0.5 + health[unit]], ["#cccccc", "#1a9850"], zorder=3
        )
        aim = position[target[unit]]
        if (
            target[unit] >= 0
            and health[target[unit]] > 0
            and np.hypot(*(aim - (x, y))) < unit_type.reach
        ):
            axes.plot([x, aim[0]], [y, aim[1]], color=colour, linewidth=0.7, alpha=0.6, zorder=1)
    axes.set(xlim=(0, MAP_SIZE), ylim=(0, MAP_SIZE), aspect="equal", xticks=[], yticks=[])
