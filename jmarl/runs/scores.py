"""Turn the sums that compiled code returns into the figures that users read."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jmarl.envs import EnvSpec
from jmarl.errors import require

Figures = dict[str, list[float | None]]  # one value per seed; None where there is none


def episode_figures(
    spec: EnvSpec, sums: Mapping[str, Any], failed: Collection[int] = ()
) -> Figures:
    """Means per finished episode. Seeds whose index is in `failed` get None."""
    overlong = np.delete(sums.get("overlong", np.zeros(len(sums["episodes"]))), list(failed))
    require_ended(spec, overlong.any())
    returns = np.asarray(sums["returns"])  # [seed, agent]
    totals: dict[str, Any] = {"return": spec.team_reward(returns)}  # type: ignore[arg-type]
    if not spec.cooperative:
        for team in dict.fromkeys(spec.teams or ()):
            members = returns[:, np.array(spec.teams) == team]
            totals[f"return/{team}"] = members.sum(-1)
    if spec.has_wins:
        totals["win_rate"] = sums["wins"]
    totals |= {name: total for name, total in sums.items() if name.startswith("info/")}
    return {name: means(total, sums["episodes"], failed) for name, total in totals.items()}


def require_ended(spec: EnvSpec, any_overlong: Any) -> None:
    require(
        not any_overlong,
        f"spec.max_steps is {spec.max_steps}, but an episode had not ended by then. "
        "The environment must set `truncated` there.",
    )


def update_figures(sums: Mapping[str, Any]) -> Figures:
    """Means per update, and an `Auxiliary`'s per rollout."""
    counts = {"mean": "updates", "rollout_mean": "rollouts"}
    parts = {name: name.partition("/") for name in sums}
    return {
        own: means(sums[name], sums[counts[kind]], ())
        for name, (kind, _, own) in parts.items()
        if kind in counts
    }


def known_mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def means(totals: Any, counts: Any, failed: Collection[int]) -> list[float | None]:
    return [
        float(f"{total / count:.7g}")
        if count and math.isfinite(total) and index not in failed
        else None
        for index, (total, count) in enumerate(zip(totals, counts, strict=True))
    ]
