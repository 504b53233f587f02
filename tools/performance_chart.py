"""Draws docs/performance.svg from the ratios in docs/performance.md: `python tools/performance_chart.py`."""

from __future__ import annotations

import statistics
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
AHEAD, BEHIND = "#2a6fb0", "#c8402f"


def ratios(page: str) -> dict[str, dict[str, float]]:
    """For each heading, the rows of the tables under it that have a column of ratios."""
    found: dict[str, dict[str, float]] = {}
    heading, column = "", None
    for line in page.splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if line.startswith("#"):
            heading = line.lstrip("# ")
        elif not line.startswith("|"):
            column = None
        elif "ratio" in cells:
            column = cells.index("ratio")
        elif column is not None and not cells[0].startswith("-"):
            found.setdefault(heading, {})[cells[0]] = float(cells[column])
    return found


def draw(groups: dict[str, dict[str, float]], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "assay", "font.size": 10}
    figure, axes = plt.subplots(figsize=(9, 0.36 * len(groups) + 1.1), layout="constrained")
    for level, rows in enumerate(groups.values()):
        values = list(rows.values())
        colours = [BEHIND if value < 1 else AHEAD for value in values]
        axes.scatter(values, [level] * len(values), 36, colours, alpha=0.6, linewidths=0)
        axes.scatter(statistics.geometric_mean(values), level, 220, "black", marker="|")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.8, 1, 1.5, 2, 3, 5, 10, 20], [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_yticks(range(len(groups)), list(groups))
    axes.invert_yaxis()
    axes.set_xlabel("times as fast as the fastest peer (a dot for each row, a bar for the geometric mean)")
    axes.grid(color="#e4e4e4")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    draw(ratios(PAGE.read_text()), PAGE.with_suffix(".svg"))
