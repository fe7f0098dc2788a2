"""Loading short rows whole, once for all the loads that pick their columns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fusile.backends.cpu.accesses import Position, both
from fusile.backends.cpu.interleaving import columns_of
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.short_tables import pick_from_table
from fusile.backends.cpu.vectors import Vector
from fusile.dims.expression import terms_of
from fusile.fusion.expressions import Expr, Load
from fusile.fusion.lookups import Table, table_of, varying_indices
from fusile.fusion.loops import UNROLLABLE, Tuning

_LONGEST_GATHERED_ROW = 8
# Gathering rows beats picking their columns from a table with more permutations than this.
_MOST_PERMUTATIONS = 9


def _row_and_column(x: Expr) -> tuple[Any, int]:
    """What a load shares with those that differ from it by a constant, and that constant."""
    column = terms_of(x.sizes[0]).get((), 0)
    return (x.tag, x.sizes[0] - column, x.sizes[1:], x.operands), column


class Columns:
    """Knows which columns of each row a kernel loads."""

    def __init__(self, expressions: Iterable[Expr]) -> None:
        self._used: dict[Any, set[int]] = {}
        for row, column in (_row_and_column(x) for x in expressions if type(x) is Load):
            self._used.setdefault(row, set()).add(column)

    def load(self, x: Expr, position: Position, base: Pointer, loaded: dict[Any, Any]) -> Vector:
        """The value of a load. ``loaded`` keeps the columns of the rows that are there already."""
        (address, *guards), (row, column) = x.sizes, _row_and_column(x)
        stride, used = position.stride(address), self._used[row]
        if table := _table_in_registers(position, base, x, used):
            return pick_from_table(x, table, position, base)
        if _are_side_by_side(position, x, len(used)):
            assert isinstance(stride, int)
            first = _start_of_row(column, used, abs(stride))
            last = max(other for other in used if other - first < abs(stride))
            if (row, first) not in loaded:
                start, span = address - column + first, last - first + 1
                loaded[row, first] = position.load_columns(base, start, guards, stride, span)
        elif x.binds and stride is None and _are_worth_gathering(base, used):
            first, span = min(used), max(used) - min(used) + 1
            if (row, first) not in loaded:
                if not base.may_load_lanes(position.lanes):
                    return position.load(base, address, guards)
                offsets = position.each(address - column + first)
                mask = both(position.mask, both(*position.conditions(guards)))
                rows = base.gather_rows(offsets, mask, span)
                loaded[row, first] = columns_of(rows, rows.lanes // offsets.lanes)
        else:
            return position.load(base, address, guards)
        return loaded[row, first][column - first]


def _table_in_registers(position: Position, base: Pointer, x: Expr, used: set[int]) -> Table | None:
    """A gather's table, if it is best picked from registers."""
    varying = [symbol for symbol in x.binds if position.values[symbol].lanes > 1]
    # An index that an earlier pass saved comes back as a vector, though its lanes are equal.
    if varying != varying_indices(x, position.lane):
        return None
    table = table_of(x, position.lane, Tuning(base.function.target.vector_bytes, specialize=True))
    is_long = table and table.permutations * len(used) > _MOST_PERMUTATIONS
    return None if is_long and _are_worth_gathering(base, used) else table


def _start_of_row(column: int, used: set[int], width: int) -> int:
    """The first of the columns that are loaded with this one. Such rows do not overlap."""
    first = min(used)
    while column - first >= width:
        first = min(other for other in used if other - first >= width)
    return first


def _are_side_by_side(position: Position, x: Expr, columns: int) -> bool:
    """Whether the rows of neighbouring lanes are neighbours too, and can be loaded together."""
    stride = position.stride(x.sizes[0])
    return (
        isinstance(stride, int)
        # Of rows that are longer than a vector, a few columns are sooner picked one by one.
        and 2 <= abs(stride) <= min(UNROLLABLE, position.lanes * columns)
        and not x.binds
        and position.lanes_inside(x.sizes[1:]) is not None
    )


def _are_worth_gathering(base: Pointer, used: set[int]) -> bool:
    """Whether a load of each lane's row beats a gather for each column."""
    span, target = max(used) - min(used) + 1, base.function.target
    can_load = base.dtype.kind != "b" and (span.bit_count() == 1 or target.has_masks(base.stored))
    return can_load and 1 < span <= min(_LONGEST_GATHERED_ROW, 2 * len(used) - 1)
