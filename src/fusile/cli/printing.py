"""Tables and JSON. Names come from models, so nothing printed is ever read as markup."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import click
import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fusile.ir import dtypes, make_spec
from fusile.ir.text import printable

_UNWRAPPED = 10_000


def line(text: str = "", err: bool = False) -> None:
    """Print one line of plain text."""
    click.echo(printable(text), err=err)


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table. A heading that starts with ``>`` has its column aligned to the right."""
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        is_number = heading.startswith(">")
        grid.add_column(
            heading.lstrip(">"), justify="right" if is_number else "left", overflow="fold"
        )
    for row in rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    if console.is_terminal:
        console.print(grid)
        return
    console.width = _UNWRAPPED
    with console.capture() as captured:
        console.print(grid)
    click.echo("\n".join(row.rstrip() for row in captured.get().splitlines()))


def type_of(array: np.ndarray) -> str:
    """An array's dtype and shape, as in ``float32[2, 3]``."""
    return str(make_spec(array.shape, dtypes.as_dtype(array.dtype)))


def json_text(data: Any) -> str:
    """Strict JSON, which has no numbers for NaN and the infinities, so they become strings."""
    return json.dumps(_plain(data), allow_nan=False)


def _plain(data: Any) -> Any:
    if isinstance(data, np.ndarray | np.generic):
        if data.dtype.kind in "biuf" and np.isfinite(data).all():
            return data.tolist()
        data = data.tolist()
    if isinstance(data, dict):
        return {key: _plain(item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_plain, data))
    if isinstance(data, complex):
        return _plain([data.real, data.imag])
    return json.dumps(data) if isinstance(data, float) and not math.isfinite(data) else data


def amount(count: float, unit: str) -> str:
    """A number with a decimal prefix, as in ``12.3 MB``."""
    power = min(int(math.log10(count)) // 3, 4) if count >= 1 else 0
    return f"{count / 1000**power:.{1 if power else 0}f} {' kMGT'[power].strip()}{unit}"
