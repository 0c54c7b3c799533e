"""A comparison as a figure, and as a table in Markdown, CSV or LaTeX."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from jmarl.compare.comparison import ALL, SECONDS, STEPS, Comparison
from jmarl.errors import UsageError, require
from jmarl.host.files import PathLike, replace_text
from jmarl.settings.schema import checked

Form = Literal["markdown", "csv", "latex"]
UNRANKED = "\nNot ranked: methods differ in their losses, and opposing teams in whom they faced."
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}


def plot(
    runs: Sequence[PathLike],
    out: PathLike = "comparison.png",
    metric: str = "return",
    table: Form = "markdown",
    marl_eval: PathLike | None = None,
    labels: Sequence[str] | None = None,
) -> str:
    """Draw the runs' learning curves to `out`, and return the table of their final scores.

    `labels` name the methods, one for each of `runs`.
    """
    if labels is not None:
        labels = [str(x) for x in (labels if isinstance(labels, list | tuple) else [labels])]
    form, figure = checked("table", table, Form), Path(out).expanduser()
    require(
        figure.suffix.lower() in (".png", ".pdf", ".svg"),
        f"out must end in .png, .pdf or .svg, not {figure.name!r}.",
    )
    export = Path(marl_eval).expanduser() if marl_eval else None
    require(
        not (export and export.exists()), f"{export} exists already. Choose another `marl_eval`."
    )
    comparison = Comparison(
        [runs] if isinstance(runs, str | os.PathLike) else runs,
        checked("metric", metric, str),
        labels,
    )
    try:
        draw(comparison, figure)
        if export:
            replace_text(export, json.dumps(comparison.as_marl_eval(), indent=1))
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename}: {error.strerror}.") from None
    return tabulated(comparison, form)


def tabulated(comparison: Comparison, form: str = "markdown") -> str:
    rows = comparison.rows()
    if form == "csv":
        text = io.StringIO()
        writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows({key: _csv_cell(value) for key, value in row.items()} for row in rows)
        return text.getvalue().rstrip("\n")
    lines = [
        ["Task", "Method", f"IQM of {comparison.metric}", "95% interval", "Seeds", "Steps", "Runs"]
    ]
    for row in rows:
        interval = "" if math.isnan(row["low"]) else f"{row['low']:.4g} to {row['high']:.4g}"
        seeds = f"{row['seeds']}" + f" ({row['diverged']} diverged)" * bool(row["diverged"])
        lines.append(
            [
                row["task"],
                row["method"],
                f"{row['iqm']:.4g}",
                interval,
                seeds,
                row["steps"],
                row["runs"],
            ]
        )
    lines = [[" ".join(cell.split()) for cell in line] for line in lines]
    if form == "latex":
        escape = r"[\\~^<>|\[\]&%$#_{}]"
        body = [
            " & ".join(re.sub(escape, lambda m: LATEX.get(m[0], f"\\{m[0]}"), x) for x in line[:-1])
            + r" \\"
            for line in lines
        ]
        return "\n".join(
            [r"\begin{tabular}{llrrrr}", body[0], r"\hline", *body[1:], r"\end{tabular}"]
        )
    escape = r"[\\|*`<>\[\]&$~]|(?<!\w)_|_(?!\w)"
    body = [
        f"| {' | '.join(re.sub(escape, lambda m: chr(92) + m[0], x) for x in line)} |"
        for line in lines
    ]
    unranked = not all(map(comparison.ranks, comparison.groups))
    return "\n".join([body[0], "|---" * len(lines[0]) + "|", *body[1:], *[UNRANKED] * unranked])


def draw(comparison: Comparison, path: Path) -> None:
    """A row for each task: by steps, and by wall-clock time."""
    import matplotlib
    from matplotlib.figure import Figure  # slow to import, so not at start-up

    panels, methods = comparison.panels, list(dict.fromkeys(t.method for t in comparison.trials))
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(10, 3.4 * len(panels) + 0.1 * len(methods)), layout="constrained")
        lines = {}
        for pair, (task, own) in zip(
            figure.subplots(len(panels), 2, squeeze=False, sharey="row"),
            panels.items(),
            strict=True,
        ):
            units = dict.fromkeys(t.unit for tasks in own.values() for each in tasks for t in each)
            labels = f"{' or '.join(units)} per seed", "seconds, with compilation"
            for axes, axis, label in zip(pair, (STEPS, SECONDS), labels, strict=True):
                for method, tasks in own.items():
                    if found := comparison.curve(tasks, axis):
                        number, (grid, (value, low, high)) = methods.index(method), found
                        style = {
                            "color": f"C{number}",
                            "linestyle": ("-", "--", ":", "-.")[number // 10 % 4],
                        }
                        (lines[method],) = axes.plot(
                            grid, value, marker="o" * (len(grid) == 1), **style
                        )
                        axes.fill_between(
                            grid, low, high, color=style["color"], alpha=0.2, linewidth=0
                        )
                axes.set(xlabel=label, title=task)
                axes.grid(alpha=0.3)
            pair[0].set_ylabel(f"{'normalised ' * (task == ALL)}{comparison.metric} (IQM)")
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=3, frameon=False)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=110)


def _csv_cell(value: Any) -> Any:
    """A spreadsheet must not take a name for a formula."""
    if isinstance(value, str):
        return f"'{value}" if value.startswith(("=", "+", "-", "@")) else value
    return "" if math.isnan(value) else value
