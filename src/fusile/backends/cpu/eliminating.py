"""The routines that solve, invert and factor many small matrices, with one matrix in each lane.

They do what NumPy has LAPACK do: eliminate in float64, with the largest pivot first. A matrix that
is nearly singular or not finite is only marked as *doubtful*.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.vectors import Vector, multiply_add, select
from fusile.ir import DType, dtypes

# Beside the sum of a matrix's entries, a smaller pivot could be zero with LAPACK's rounding.
_LEAST_SHARE = 1e-12
# Cholesky's method cannot choose its pivots, so a small one magnifies the rounding in the next.
_LEAST_SHARE_OF_DIAGONAL = 1e-5
# LAPACK treats pivots near the end of the range in a way of its own.
_LEAST_PIVOT = 1e-280
_word = dtypes.int64


def lanes_for(target: Target) -> int:
    """How many matrices a routine takes at a time."""
    return 2 * target.lanes(dtypes.float64)


class _Routine:
    """``routine(matrices, sides, side stride, results, doubts, room, size, columns, count)``.

    The room holds each lane's matrix, with so many columns of its right-hand side beside it.
    """

    def __init__(self, module: Module, dtype: DType) -> None:
        kinds = ([dtype], [dtype], _word, [dtype], [dtypes.uint8], [dtypes.float64], *[_word] * 3)
        self.function = module.function("routine", *kinds)
        self.matrices, self.sides, self.side_stride, self.results = self.function.arguments[:4]
        self.doubts, self.room, self.size, self.columns, self.count = self.function.arguments[4:]
        self.lanes, self.width = lanes_for(module.target), self.size + self.columns

    @contextmanager
    def each_vector(self) -> Iterator[None]:
        """Run the block for each vector of matrices, and note which of them stay sound."""
        function = self.function
        with function.loop(0, self.count, self.lanes) as first:
            # The last vector moves back to end on the last matrix, and so redoes a few.
            self.first = first.smaller(self.count - self.lanes)
            self.scale = function.variable(function.constant(0, dtypes.float64, self.lanes))
            self.is_sound = function.variable(self.scale.value == 0)
            yield
            (self.doubts + self.first).store((~self.is_sound.value).to(dtypes.uint8))

    def __getitem__(self, place: tuple[Any, Any]) -> Vector:
        return self._entry(*place).load(self.lanes)

    def __setitem__(self, place: tuple[Any, Any], value: Vector) -> None:
        self._entry(*place).store(value)

    def _entry(self, row: Vector, column: Vector) -> Pointer:
        return self.room + (row * self.width + column) * self.lanes

    def _offsets(self, stride: Vector) -> Vector:
        return self.function.constants(range(self.lanes), dtypes.int32) * stride.to(dtypes.int32)

    def _read(self, array: Pointer, stride: Vector, element: Vector) -> Vector:
        corner = array + (self.first * stride + element)
        return corner.gather(self._offsets(stride)).to(dtypes.float64)

    def write(self, stride: Vector, element: Vector, value: Vector) -> None:
        """Store one element of each lane's result."""
        self.is_sound.value &= value * 0 == 0
        corner = self.results + (self.first * stride + element)
        corner.scatter(self._offsets(stride), value.to(corner.dtype))

    def load(self, only_lower: bool = False) -> None:
        """Fill the room."""
        function, size = self.function, self.size
        with function.loop(0, size) as row:
            with function.loop(0, row + 1 if only_lower else size) as column:
                entry = self._read(self.matrices, size * size, row * size + column)
                self[row, column] = entry
                self.scale.value += abs(entry)
            with function.loop(0, self.columns) as column:
                element = row * self.columns + column
                self[row, size + column] = self._read(self.sides, self.side_stride, element)

    def require_large(self, pivot: Vector) -> None:
        """A NaN or an infinity anywhere in the matrix fails this too."""
        self.is_sound.value &= pivot > self.scale.value * _LEAST_SHARE + _LEAST_PIVOT

    def subtract(self, row: Vector, factor: Vector, other: Vector, start: Vector) -> None:
        """Take a multiple of another row from a row, from a column on."""
        with self.function.loop(start, self.width) as column:
            self[row, column] = multiply_add(-factor, self[other, column], self[row, column])

    def eliminate(self, top: Vector) -> Vector:
        """Clear a column under the diagonal. Returns the pivot, negated for each swap of rows."""
        function = self.function
        sign = function.variable(function.constant(1, dtypes.float64, self.lanes))
        with function.loop(top + 1, self.size) as row:
            swaps = abs(self[top, top]) < abs(self[row, top])
            sign.value = select(swaps, -sign.value, sign.value)
            with function.loop(top, self.width) as column:
                x, y = self[top, column], self[row, column]
                self[top, column], self[row, column] = select(swaps, y, x), select(swaps, x, y)
        pivot = self[top, top]
        self.require_large(abs(pivot))
        with function.loop(top + 1, self.size) as row:
            self.subtract(row, self[row, top] / pivot, top, top + 1)
        return sign.finish() * pivot


def solve_module(target: Target, dtype: DType) -> Module:
    """The routine whose results are the solutions."""
    module = Module(target)
    a = _Routine(module, dtype)
    function, size = a.function, a.size
    with a.each_vector():
        a.load()
        with function.loop(0, size) as top:
            a.eliminate(top)
        with function.loop(0, size) as done:
            last = size - 1 - done
            with function.loop(0, a.columns) as column:
                a[last, size + column] = solution = a[last, size + column] / a[last, last]
                a.write(size * a.columns, last * a.columns + column, solution)
            with function.loop(0, last) as row:
                a.subtract(row, a[row, last], last, size)
    return module


def pivots_module(target: Target, dtype: DType) -> Module:
    """The routine whose results are float64 factors of the determinants, one for each row."""
    module = Module(target)
    a = _Routine(module, dtype)
    a.results = a.results.to(dtypes.float64)
    with a.each_vector():
        a.load()
        with a.function.loop(0, a.size) as top:
            a.write(a.size, top, a.eliminate(top))
    return module


def cholesky_module(target: Target, dtype: DType) -> Module:
    """The routine whose results are the lower triangular factors."""
    module = Module(target)
    a = _Routine(module, dtype)
    function, size = a.function, a.size
    with a.each_vector():
        a.load(only_lower=True)
        with function.loop(0, size) as row, function.loop(0, size) as column:
            entry = function.variable(a.scale.value.like(0))
            with function.when(column <= row):
                entry.value = a[row, column]
                with function.loop(0, column) as left:
                    entry.value = multiply_add(-a[row, left], a[column, left], entry.value)
                with function.when(column < row):
                    entry.value = entry.value / a[column, column]
                with function.when(column == row):
                    a.require_large(entry.value)
                    a.is_sound.value &= entry.value > a[row, row] * _LEAST_SHARE_OF_DIAGONAL
                    entry.value = entry.value.intrinsic("sqrt")
                a[row, column] = entry.value
            a.write(size * size, row * size + column, entry.value)
    return module
