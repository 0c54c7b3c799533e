"""A run's learning curve."""

from pathlib import Path
from typing import Any

import numpy as np


def draw_curve(rows: list[dict[str, Any]], title: str, step_name: str, path: Path) -> None:
    """One panel per score: the mean over seeds and their range, in training and greedy play."""
    from matplotlib.figure import Figure  # slow to import, so not at start-up

    logged = dict.fromkeys(key.removeprefix("eval/") for row in rows for key in row)
    scores = ("return", "win_rate", "accuracy", "held_out_loss", "action_")
    names = [name for name in logged if name.startswith(scores)] or ["loss"]
    figure = Figure(figsize=(5.5 * len(names), 3.8), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for key, label, marker in ((name, "training", ""), (f"eval/{name}", "greedy", "o")):
            points: dict[int, list[tuple[float, float]]] = {}
            for row in rows:
                if row.get(key) is not None:
                    points.setdefault(row["iteration"], []).append((row["steps"], row[key]))
            if points:
                seeds = [np.array(point) for point in points.values()]
                steps, mean = np.array([point.mean(0) for point in seeds]).T
                low, high = np.array([(p[:, 1].min(), p[:, 1].max()) for p in seeds]).T
                axes.plot(steps, mean, marker=marker, markersize=4, label=label)
                axes.fill_between(steps, low, high, alpha=0.2)
                axes.legend()
        axes.set_xlabel(f"{step_name} per seed")
        axes.set_ylabel({"return": "team return"}.get(name, name), parse_math=False)
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110)
