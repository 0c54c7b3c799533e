"""Draw docs/speed.png from the first table of docs/performance.md, which speed.py prints.

python benchmarks/plot_speed.py
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
ROW = r"^\| (\w+) \| (\d+) \| [\d,]+ \| [\d,]+ \| ([\d.]+) \| [\d.]+ / "

if __name__ == "__main__":
    rows = re.findall(ROW, (DOCS / "performance.md").read_text("utf-8"), re.M)
    labels = [name if seeds == "1" else f"{name}, {seeds} seeds" for name, seeds, _ in rows]
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(labels, [float(row[2]) for row in rows]), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linestyle="--")
    axes.set(xlabel="steps per second, as a multiple of JaxMARL's", xmargin=0.1)
    axes.invert_yaxis()
    figure.savefig(DOCS / "speed.png", dpi=90)
