"""Turns a run's results into tables, as text or Markdown."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field
from typing import Any

from benchmarks.definitions import Measurement, Section
from benchmarks.suites import SUITES

Row = dict[str, Measurement]


@dataclass
class Table:
    """Rows of text, header first, with the lines that go below and the summarised ratios."""

    title: str
    rows: list[list[str]] = field(default_factory=list)
    footer: list[str] = field(default_factory=list)
    ratios: dict[str, float] = field(default_factory=dict)

    def _columns(self) -> list[tuple[str, ...]]:
        return [column for column in zip(*self.rows) if any(column[1:])]

    def as_text(self) -> str:
        """Lay the table out for a terminal."""
        padded = []
        for column in self._columns():
            align = str.ljust if _holds_words(column) else str.rjust
            padded.append([align(cell, max(map(len, column))) for cell in column])
        lines = ["  ".join(row).rstrip() for row in zip(*padded)]
        return "\n".join([self.title, "=" * len(self.title), *lines, *self.footer])

    def as_markdown(self) -> str:
        """Lay the table out for the manual."""
        columns = [
            (column[0], "---" if _holds_words(column) else "---:", *column[1:])
            for column in self._columns()
        ]
        lines = [f"| {' | '.join(row)} |" for row in zip(*columns)]
        footer = [f"- {line}" for line in self.footer]
        return "\n".join([f"### {self.title}", "", *lines, "", *footer]).rstrip()


def build_tables(run: dict[str, Any], suite: str) -> list[Table]:
    """Return a table for each section of `suite` that has results in `run`."""
    results = run["suites"][suite]
    tables = []
    for section in SUITES[suite]:
        rows = {
            case.name: {
                engine: Measurement(**results[engine][case.name])
                for engine in section.engines
                if case.name in results.get(engine, {})
            }
            for case in section.cases
        }
        if any(rows.values()):
            table = _build_table(section, rows)
            table.footer += _caveats(section, run)
            tables.append(table)
    return tables


def _holds_words(column: tuple[str, ...]) -> bool:
    return column[0] in ("case", "target", "note")


def _format_cell(cell: Measurement | None, unit: str) -> str:
    if cell is None:
        return ""
    if cell.value is None:
        return cell.error.partition(":")[0] or "skipped"
    if unit == "factor":
        return f"{cell.value:.2f}x"
    if unit == "bytes":
        return f"{cell.value / 1e6:.0f} MB"
    for scale, suffix in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if cell.value >= 0.9995 * scale:
            return f"{cell.value / scale:.3g} {suffix}"
    return f"{cell.value * 1e9:.3g} ns"


def _ratio(section: Section, row: Row) -> float | None:
    rivals = section.rivals or [engine for engine in section.engines if engine != "fusile"]
    values = [value for engine in rivals if (value := row.get(engine, Measurement()).value)]
    own = row.get("fusile", Measurement()).value
    return min(values) / own if values and own else None


def _against(ratio: float, target: float | None) -> str:
    if target is None:
        return f"{ratio:.2f}x"
    return f"{ratio:.2f}x (target {target}x: {'met' if ratio >= target else 'missed'})"


def _build_table(section: Section, rows: dict[str, Row]) -> Table:
    table = Table(section.title, [["case", *section.engines, "ratio", "target", "note"]])

    def add_row(name: str, row: Row, target: str = "", remark: str = "") -> float | None:
        ratio = _ratio(section, row)
        cells = [_format_cell(row.get(engine), section.unit) for engine in section.engines]
        note = "; ".join(filter(None, (row.get("fusile", Measurement()).note, remark)))
        table.rows.append([name, *cells, f"{ratio:.2f}x" if ratio else "", target, note])
        return ratio

    for case in section.cases:
        if row := rows[case.name]:
            ratio = add_row(case.name, row, case.target, "" if case.in_summary else "not in mean")
            if ratio and case.in_summary and section.summary == "mean":
                table.ratios[case.name] = ratio

    if section.summary == "sum":
        totals = {}
        for engine in section.engines:
            values = [row.get(engine, Measurement()).value for row in rows.values()]
            if all(values):
                totals[engine] = Measurement(sum(values))
        if totals and (ratio := add_row("sum", totals)):
            table.footer.append(f"Summed: {_against(ratio, section.summary_target)}.")
    elif table.ratios:
        table.footer.append(_summarise(section, table.ratios))

    for name, row in rows.items():
        table.footer += [
            f"{name} failed on {engine}: {cell.error}" for engine, cell in row.items() if cell.error
        ]
    return table


def _summarise(section: Section, ratios: dict[str, float]) -> str:
    count = sum(case.in_summary for case in section.cases)
    scope = "" if len(ratios) == count else f" of only {len(ratios)} cases in {count}"
    mean = _against(statistics.geometric_mean(ratios.values()), section.summary_target)
    worst = min(ratios, key=ratios.__getitem__)
    return (
        f"Geometric mean{scope}: {mean}. "
        f"Worst case, {worst}: {_against(ratios[worst], section.worst_target)}."
    )


def _caveats(section: Section, run: dict[str, Any]) -> list[str]:
    missing = [name for name in section.engines if run["versions"].get(name, "") is None]
    caveats = [
        section.remark,
        section.rivals and f"Ratios are against {' and '.join(section.rivals)}.",
        missing and f"Not installed: {', '.join(missing)}.",
        run["quick"] and "A quick run: the times rest on few samples.",
        run["reused"]
        and len(section.engines) > 1
        and "The peers' results are from an earlier run.",
    ]
    return [caveat for caveat in caveats if caveat]
