"""What `jmarl dataset` shows."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from jmarl.datasets.episodes import Dataset
from jmarl.errors import UsageError

MARK = "jmarl dataset"


def statistics(dataset: Dataset) -> dict[str, Any]:
    rows = dataset.rows

    def spread(x: np.ndarray) -> dict[str, float]:
        figures = {"mean": x.mean(), "std": x.std(), "min": x.min(), "median": np.median(x)}
        return {name: float(f"{value:.6g}") for name, value in (figures | {"max": x.max()}).items()}

    def per_episode(x: np.ndarray) -> dict[str, float | None]:
        if not dataset.info.in_pieces:
            return dict(spread(x))
        ends = rows.terminated.sum()  # pieces tell only the mean: their total for each true end
        return {"mean": float(f"{x.sum() / ends:.6g}") if ends else None}

    shapes = {name: getattr(rows, name) for name in ("obs", "state", "action", "legal", "reward")}
    return {
        **{name: value for name, value in dataclasses.asdict(dataset.info).items() if value},
        "episodes": len(dataset.lengths),
        "truncated_episodes": int(rows.truncated.sum()),
        "steps": int(dataset.lengths.sum()),
        "actions": dataset.action_kind,
        "shapes_per_step": {name: list(x.shape[1:]) for name, x in shapes.items() if x.size},
        "length": per_episode(dataset.lengths),
        "return": per_episode(dataset.returns),
    }


def may_replace(path: Path) -> bool:
    """Whether `path` is free, or holds a histogram that was drawn here."""
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        return MARK.encode() in file.read(1024)


def draw_returns(dataset: Dataset, title: str, path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import, so not at start-up

    figure = Figure(figsize=(5.5, 3.8), layout="constrained")
    axes, returns = figure.subplots(), dataset.returns.astype(np.float32).astype(float)
    axes.hist(returns, bins=40)
    axes.axvline(returns.mean(), color="black", linestyle="--", label=f"mean {returns.mean():.2f}")
    axes.set(
        xlabel="team return", ylabel="pieces of episodes" if dataset.info.in_pieces else "episodes"
    )
    axes.set_title(title, parse_math=False)
    axes.legend()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=110, metadata={"Software": MARK})
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot write {path}: {error}") from None
