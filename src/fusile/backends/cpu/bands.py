"""Walking down columns a few rows at a time.

Vectors along the columns would run down all the rows for each few cache lines, which memory serves
at half its speed. So a *strip* of columns takes one *band* of rows after another, and its folds
wait on the stack between bands. Each column sees its rows in the same order, so no bit changes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fusile.backends.cpu.accesses import Position
from fusile.backends.cpu.builder import Variable
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.vectors import Vector, select
from fusile.backends.cpu.widths import MOST_LANES
from fusile.dims import product
from fusile.fusion import expressions as e
from fusile.fusion.expressions import extent
from fusile.fusion.kernels import Kernel
from fusile.fusion.loops import UNROLLABLE, stride_of
from fusile.fusion.schedule import Loop
from fusile.ir import dtypes

STRIP_COLUMNS = 2048
# A band has so many rows, or as many as make this many elements if its rows are short.
_ROWS, _ELEMENTS = 8, 2048
_MOST_FOLDS = 8
# Rows in this range are worth a band each, and leave their folds room in the first-level cache.
_LEAST_ROW_BYTES, _MOST_ROW_BYTES = 4096, 8192
_FLOATS = (dtypes.float32, dtypes.float64)


def _nested(loop: Loop) -> list[Loop]:
    """The loop and those inside it, for as long as there is just one."""
    inner = [statement for statement in loop.body if isinstance(statement, Loop)]
    return [loop, *_nested(inner[0])] if len(inner) == 1 else [loop]


def rows_under(loop: Loop, kernel: Kernel) -> Loop | None:
    """The one loop inside a loop along columns, if it folds rows that may come from memory."""
    shared, inner = kernel.nest.variables[: kernel.parallel], _nested(loop)[1:]
    if not kernel.streams or not inner or loop.variable not in shared:
        return None
    rows, count = inner[0], product(extent(each.variable) for each in inner)
    if (
        not inner[-1].is_leaf
        or not 0 < len(rows.folds) <= _MOST_FOLDS
        or any(each.folds for each in inner[1:])
        or not set(e.variables_of(count)).issubset(set(shared) - {loop.variable})
        or (isinstance(count, int) and count <= UNROLLABLE)
        # What comes before the rows is repeated for each band.
        or any(type(x) is e.Store for x in loop.body[: loop.body.index(rows)])
    ):
        return None
    streams = (x for x in inner[-1].body if type(x) is e.Load and x.free.issuperset(shared))
    strides = ([stride_of(x.sizes[0], y.variable) for y in (loop, inner[-1])] for x in streams)
    is_far = any(across == 1 and not isinstance(down, int | None) for across, down in strides)
    return rows if is_far else None


class Band:
    """The rows and the columns that are being done."""

    def __init__(self, columns: Loop, rows: Loop) -> None:
        self.columns, self.rows = columns, rows
        self._rooms: dict[int, Pointer] = {}

    @contextmanager
    def each(self, position: Position, start: Vector, stop: Vector) -> Iterator[None]:
        """Write the body of the loops over strips and bands."""
        function, count = position.function, position.first(extent(self.rows.variable))
        height = (function.integer(_ELEMENTS) // (stop - start).larger(1)).larger(_ROWS)
        # A fold over several axes has so many rows for each step along the first.
        each = position.first(product(extent(loop.variable) for loop in _nested(self.rows)[1:]))
        height = (height // each.larger(1)).larger(1)
        if function.target.is_late_zen:
            height = select(self._is_one_stream(position, stop - start), 1, height)
        with (
            function.loop(start, stop, STRIP_COLUMNS) as self.first,
            function.loop(0, count.larger(1), height) as self.top,
        ):
            self.last = (self.first + STRIP_COLUMNS).smaller(stop)
            self.bottom = (self.top + height).smaller(count)
            self.is_last = self.bottom == count
            # After a strip's last band comes the next strip, or else the next chunk of rows.
            turns = self.is_last & (self.last < stop)
            down = select(turns, -self.top, self.bottom - self.top)
            across = select(turns, STRIP_COLUMNS, select(self.is_last, start - self.first, 0))
            self._to_next = {self.rows.variable: down, self.columns.variable: across}
            yield

    def _is_one_stream(self, position: Position, width: Vector) -> Vector:
        """Whether floats are only folded, from long rows that follow each other.

        Taking those one by one reads memory in order, which a Zen 5 serves faster than a band.
        """
        [fold, *others], never = self.rows.folds, width < 0
        load = fold.operands[0]
        is_plain = type(fold) is e.Reduce and type(load) is e.Load and self.rows.is_leaf
        if others or not is_plain or load.binds or load.dtype not in _FLOATS:
            return never
        stride = stride_of(load.sizes[0], self.rows.variable)
        if stride is None or e.variables_of(stride):
            return never
        size = width * load.dtype.itemsize
        is_whole = position.first(stride) == width
        return is_whole & (size >= _LEAST_ROW_BYTES) & (size <= _MOST_ROW_BYTES)

    def in_next(self, position: Position) -> Position:
        """The same place in the band that follows."""
        return position.at({v: position.values[v] + step for v, step in self._to_next.items()})

    @contextmanager
    def carrying(self, state: Sequence[Variable[Any]], position: Position) -> Iterator[None]:
        """Let variables go on from the band above, and keep them for the band below."""
        function, column = position.function, position.values[self.columns.variable] - self.first
        for number, variable in enumerate(state):
            if number not in self._rooms:
                size = STRIP_COLUMNS + MOST_LANES
                self._rooms[number] = function.stack(variable.value.dtype, size)
        pairs = [(variable, self._rooms[number] + column) for number, variable in enumerate(state)]
        with function.when(self.top != 0):
            for variable, place in pairs:
                variable.value = place.load(variable.value.lanes)
        yield
        for variable, place in pairs:
            place.store(variable.value)
