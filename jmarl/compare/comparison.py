"""Methods against each other, on each task and over all of them."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from jmarl.compare.results import Trial, load_trials
from jmarl.compare.statistics import Estimate, estimate

ALL = "all tasks, normalised"
STEPS, SECONDS, SCORE = range(3)  # the columns of a curve
GRID = 100


class Comparison:
    """A diverged seed is not dropped: it gets the worst score that its task has seen."""

    def __init__(
        self,
        paths: Sequence[str | os.PathLike[str]],
        metric: str = "return",
        labels: Sequence[str] | None = None,
    ) -> None:
        self.metric, self.trials = metric, load_trials(paths, metric, labels)
        self.lower_is_better = metric.endswith(("loss", "error"))
        self.groups: dict[str, dict[str, list[Trial]]] = {}  # by task, then method
        for trial in self.trials:
            self.groups.setdefault(trial.task, {}).setdefault(trial.method, []).append(trial)
        self.ranges = {}
        for task, methods in self.groups.items():
            seen = np.hstack(
                [np.append(t.curve[:, SCORE], t.final) for own in methods.values() for t in own]
            )
            known = seen[~np.isnan(seen)]
            self.ranges[task] = (known.min(), known.max()) if known.size else (np.nan, np.nan)

    @property
    def panels(self) -> dict[str, dict[str, list[list[Trial]]]]:
        """For each task and method, its trials by task. `ALL` has the methods that ran on all."""
        panels = {
            task: {m: [own] for m, own in methods.items()} for task, methods in self.groups.items()
        }
        every = list(self.groups.values())
        common = {
            m: [methods[m] for methods in every] for m in every[0] if all(m in x for x in every)
        }
        return panels | ({ALL: common} if len(every) > 1 and common else {})

    def final(self, tasks: list[list[Trial]]) -> Estimate:
        return estimate(
            [self._scaled(np.array([t.final for t in own]), own[0].task, tasks) for own in tasks]
        )

    def curve(self, tasks: list[list[Trial]], axis: int) -> tuple[np.ndarray, Estimate] | None:
        """Over the span of `STEPS` or `SECONDS` that every trial of a task covers.

        A task that is done before another keeps its last score.
        """
        curves = [trial.curve for own in tasks for trial in own]
        if not all(map(len, curves)):
            return None
        start, stop = (
            max(c[0, axis] for c in curves),
            max(min(t.curve[-1, axis] for t in own) for own in tasks),
        )
        stop = max(start, stop)
        grid = np.unique(np.concatenate([c[:, axis] for c in curves]))
        grid = np.linspace(start, stop, GRID) if len(grid) > GRID else grid
        grid = grid[(start <= grid) & (grid <= stop)]
        scores = [
            np.stack(
                [
                    np.interp(
                        grid, t.curve[:, axis], self._scaled(t.curve[:, SCORE], t.task, tasks)
                    )
                    for t in own
                ],
                -1,
            )
            for own in tasks
        ]
        return grid, estimate(scores)

    def rows(self) -> list[dict[str, Any]]:
        """Within each task, best first, where the metric can say which that is."""
        rows = []
        for task, methods in self.panels.items():
            own: list[dict[str, Any]] = []
            for method, tasks in methods.items():
                trials, (value, low, high) = [t for each in tasks for t in each], self.final(tasks)
                runs = sorted({trial.folder.name for trial in trials}) if task != ALL else []
                own.append(
                    {
                        "task": task,
                        "method": method,
                        "iqm": float(value),
                        "low": float(low),
                        "high": float(high),
                    }
                    | {
                        "seeds": len(trials),
                        "diverged": sum(bool(np.isnan(t.final)) for t in trials),
                        "runs": " ".join(runs),
                        "steps": "+".join(str(each[0].budget) for each in tasks),
                    }
                )
            sign = 1 if self.lower_is_better else -1
            if self.ranks(task):
                own.sort(key=lambda x: (np.nan_to_num(sign * x["iqm"], nan=np.inf), x["diverged"]))
            rows += own
        return rows

    def ranks(self, task: str) -> bool:
        """Each method has its own loss, and among opponents also its own adversary."""
        trials = (trial for trial in self.trials if task in (trial.task, ALL))
        return not self.metric.endswith("loss") and not any(trial.opposed for trial in trials)

    def as_marl_eval(self) -> dict[str, Any]:
        """In marl-eval's layout. Each list holds one number, the mean over the episodes."""
        data: dict[str, Any] = {}
        for task, methods in self.groups.items():
            family, _, name = task.partition("/")
            for method, trials in methods.items():
                runs = data.setdefault(family, {}).setdefault(name or family, {})[method] = {}
                for number, trial in enumerate(trials, 1):
                    *scores, final = self._scaled(
                        np.append(trial.curve[:, SCORE], trial.final), task, [trials]
                    ).tolist()
                    runs[f"run_{number}"] = {
                        f"step_{index + 1}": {
                            "step_count": int(trial.curve[index, STEPS]),
                            self.metric: [score],
                        }
                        for index, score in enumerate(scores)
                    } | {"absolute_metrics": {self.metric: [final]}}
        return data

    def _scaled(self, scores: np.ndarray, task: str, together: Sequence[Any]) -> np.ndarray:
        """Where several tasks are `together`, from 0 to 1 over all that this one has seen."""
        low, high = self.ranges[task]
        scores = np.where(np.isnan(scores), high if self.lower_is_better else low, scores)
        return scores if len(together) == 1 else (scores - low) / (high - low or 1)
