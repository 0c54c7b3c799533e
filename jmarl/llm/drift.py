"""How the rewards of policy, comparator and chosen pairs move from round to round."""

from pathlib import Path
from typing import Any

import numpy as np

BINS = 16
PANELS = ("policy", "comparator", "chosen_policy", "chosen_comparator")


def draw_drift(rows: list[dict[str, Any]], path: Path) -> None:
    """For each round a histogram over all seeds, as a column of shades, and its mean."""
    from matplotlib.figure import Figure  # slow to import, so not at start-up

    rounds = np.arange(1 + max(row["round"] for row in rows))
    edges = np.histogram_bin_edges([x for r in rows for n in PANELS for x in r[n]["values"]], BINS)
    figure = Figure(figsize=(13, 3.4), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(PANELS), sharey=True), PANELS, strict=True):
        values: list[list[float]] = [[] for _ in rounds]
        for row in rows:
            values[row["round"]] += row[name]["values"]
        shares = np.array([np.histogram(own, edges)[0] / max(1, len(own)) for own in values])
        mesh = axes.pcolormesh(
            np.arange(len(rounds) + 1) - 0.5, edges, shares.T, cmap="Blues", vmin=0, vmax=1
        )
        axes.plot(rounds, [np.mean(own) if own else np.nan for own in values], "o-", color="C1")
        axes.set(title=name.replace("_", " "), xlabel="round")
        axes.xaxis.get_major_locator().set_params(integer=True)
    figure.axes[0].set_ylabel("reward, and its mean")
    figure.colorbar(mesh, label="share of responses")
    figure.savefig(path, dpi=110)
