"""Writes a run's tables and chart into the manual: `python -m benchmarks.report results.json`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from benchmarks.runner import ROOT
from benchmarks.tables import Table, build_tables

START, END = "<!-- figures -->", "<!-- /figures -->"
CHARTED_SUITES = ("fused", "awkward", "matmul", "programs", "training", "models")


def figures(run: dict[str, Any], chart_name: str | None) -> str:
    """Return the Markdown that goes between the markers."""
    versions = ", ".join(
        f"{name} {version}"
        for name, version in run["versions"].items()
        if version and name != "torch.compile"
    )
    parts = [
        f"Measured on {run['hardware']}, with {versions}.",
        "A ratio is the best peer's figure over fusile's, so above 1 fusile is ahead.",
    ]
    if chart_name:
        parts.append(f"![The best peer's time over fusile's, for each case]({chart_name})")
    parts += [table.as_markdown() for suite in run["suites"] for table in build_tables(run, suite)]
    return "\n\n".join(parts)


def draw_chart(tables: list[Table], path: Path) -> None:
    """Draw each case's ratio as a bar from 1 on a logarithmic axis, with losses in orange."""
    import matplotlib
    from matplotlib.figure import Figure

    heights = [len(table.ratios) + 1 for table in tables]
    figure = Figure(figsize=(8, 0.2 * sum(heights) + 0.4 * len(tables) + 0.6), layout="constrained")
    panels = figure.subplots(len(tables), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for panel, table in zip(panels, tables):
        ratios = list(table.ratios.values())
        colours = ["#2b6cb0" if ratio >= 1 else "#dd6b20" for ratio in ratios]
        bars = panel.barh(list(table.ratios), [r - 1 for r in ratios], left=1, color=colours)
        panel.bar_label(bars, [f"{ratio:.2f}x" for ratio in ratios], padding=3, fontsize=8)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_title(table.title, loc="left", fontsize=10, fontweight="bold")
        panel.set_xscale("log", base=2)
        panel.set_ylim(len(ratios) - 0.4, -0.6)
        panel.xaxis.set_major_formatter("{x:g}x")
        panel.tick_params(labelsize=8)
        panel.spines[["top", "right"]].set_visible(False)
    everything = [1, *(ratio for table in tables for ratio in table.ratios.values())]
    panels[-1].set_xlim(min(everything) / 1.5, max(everything) * 1.5)
    panels[-1].set_xlabel("best peer's time over fusile's")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fusile"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    """Replace the text between the markers of the page, and draw the chart beside it."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=main.__doc__)
    parser.add_argument("results", type=Path, help="a file written by python -m benchmarks --json")
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "performance.md")
    options = parser.parse_args()
    try:
        run = json.loads(options.results.read_text())
        page = options.page.read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    before, _, rest = page.partition(START)
    _, found, after = rest.partition(END)
    if not found:
        parser.error(f"{options.page} needs a line {START} and, below it, a line {END}")

    suites = [suite for suite in CHARTED_SUITES if suite in run["suites"]]
    charted = [table for suite in suites for table in build_tables(run, suite)[:1] if table.ratios]
    chart = options.page.with_suffix(".svg")
    if charted:
        draw_chart(charted, chart)
    text = figures(run, chart.name if charted else None)
    options.page.write_text(f"{before}{START}\n\n{text}\n\n{END}{after}", encoding="utf-8")


if __name__ == "__main__":
    main()
