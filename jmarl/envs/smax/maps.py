"""The named maps, and custom scenarios derived from them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

from jmarl.envs.smax.units import UNIT_TYPES
from jmarl.errors import require, unknown

RANDOM = "random"  # stands for a unit whose type is drawn anew in each episode


@dataclass(frozen=True)
class Scenario:
    """The unit types on each side, and how they are placed."""

    allies: tuple[str, ...]
    enemies: tuple[str, ...]
    random_positions: bool = False  # SMACv2's layouts, instead of two facing clusters

    @property
    def random_types(self) -> bool:
        return RANDOM in self.allies + self.enemies


def _team(**counts: int) -> tuple[str, ...]:
    return tuple(name for name, count in counts.items() for _ in range(count))


def _mirror(**counts: int) -> Scenario:
    return Scenario(_team(**counts), _team(**counts), random_positions=RANDOM in counts)


MAPS = {
    "3m": _mirror(marine=3),
    "8m": _mirror(marine=8),
    "25m": _mirror(marine=25),
    "2s3z": _mirror(stalker=2, zealot=3),
    "3s5z": _mirror(stalker=3, zealot=5),
    "5m_vs_6m": Scenario(_team(marine=5), _team(marine=6)),
    "10m_vs_11m": Scenario(_team(marine=10), _team(marine=11)),
    "27m_vs_30m": Scenario(_team(marine=27), _team(marine=30)),
    "3s5z_vs_3s6z": Scenario(_team(stalker=3, zealot=5), _team(stalker=3, zealot=6)),
    "3s_vs_5z": Scenario(_team(stalker=3), _team(zealot=5)),
    "6h_vs_8z": Scenario(_team(hydralisk=6), _team(zealot=8)),
    "smacv2_5_units": _mirror(random=5),
    "smacv2_10_units": _mirror(random=10),
    "smacv2_20_units": _mirror(random=20),
}

LETTERS = {"m": "marine", "s": "stalker", "z": "zealot", "h": "hydralisk"}
TEAM_NAME = rf"(?:[1-9]\d?[{''.join(LETTERS)}]){{1,4}}"


def scenario_named(map_name: object) -> Scenario | None:
    """A listed map, or one whose name spells out its units, such as 2s4z or 9m_vs_10m."""
    if not isinstance(map_name, str):
        return None
    if map_name in MAPS or not re.fullmatch(f"{TEAM_NAME}(_vs_{TEAM_NAME})?", map_name):
        return MAPS.get(map_name)
    teams = [
        tuple(
            LETTERS[unit]
            for count, unit in re.findall(r"(\d+)(.)", side)
            for _ in range(int(count))
        )
        for side in map_name.split("_vs_")
    ]
    return Scenario(teams[0], teams[-1])


def build_scenario(
    map_name: str,
    allies: Sequence[str] | None,
    enemies: Sequence[str] | None,
    num_allies: int | None,
    num_enemies: int | None,
) -> Scenario:
    """The named map, with either team replaced by a list of units or resized."""
    if (named := scenario_named(map_name)) is None:
        raise unknown("SMAX map", map_name, MAPS)
    require(
        not named.random_types or (allies is None) == (enemies is None),
        f"{map_name} draws both teams' unit types together: list allies and enemies, or neither.",
    )
    return replace(
        named,
        allies=_custom_team("allies", named.allies, allies, num_allies),
        enemies=_custom_team("enemies", named.enemies, enemies, num_enemies),
    )


def _custom_team(
    side: str, default: tuple[str, ...], listed: Sequence[str] | None, size: int | None
) -> tuple[str, ...]:
    if size is not None:
        require(listed is None, f"Give {side} or num_{side}, not both.")
        require(size > 0, f"num_{side} must be positive, not {size}.")
        return tuple(islice(cycle(default), size))
    if listed is None:
        return default
    require(
        isinstance(listed, Sequence) and not isinstance(listed, str) and len(listed) > 0,
        f"{side} must be a list of unit types, such as [marine, zealot], not {listed!r}.",
    )
    for name in listed:
        if not isinstance(name, str) or name not in UNIT_TYPES:
            raise unknown("unit type", name, UNIT_TYPES)
    return tuple(listed)
