"""A softmax that sees its rows a strip of columns at a time.

For each row it keeps the largest score so far and the sum of the weights. What was summed before is
rescaled whenever the first grows.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from fusile.backends.cpu.builder import Function
from fusile.backends.cpu.folds import fold_pieces
from fusile.backends.cpu.math.exponentials import decay
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.templates.packing import in_vectors
from fusile.backends.cpu.templates.tiles import Matrix
from fusile.backends.cpu.vectors import Vector, multiply_add, select
from fusile.ir import DType, dtypes

KEYS_PER_BLOCK, STRIP_ROWS = 256, 24
# What a row gives whose keys are all hidden.
EMPTY_ROWS = ("nan", "zero", "nan_to_zero")
# A strip's rows have room for padding, and are an odd number of cache lines apart.
STRIP_STRIDE = KEYS_PER_BLOCK + 48
# Room for a number for each row of the highest strip, in whole vectors.
_FACTORS = 48


def _negligible(dtype: DType) -> int:
    """So far under the largest score a weight is zero, or its products would be slow subnormals."""
    return -70 if dtype.itemsize == 4 else -650


def state_size(rows: int, lanes: int) -> int:
    """How many elements `OnlineSoftmax` keeps for so many rows."""
    return rows * (lanes + 1) + 2 * _FACTORS


class OnlineSoftmax:
    """Writes the code. The state holds a strip's factors, each row's vector of sums, and maxima."""

    def __init__(self, function: Function, strip: Pointer, state: Pointer, rows: Vector) -> None:
        self.function, self.strip, self.dtype = function, strip, strip.dtype
        self.lanes = function.target.lanes(strip.dtype)
        self.context = strip, state, rows
        self.shifts, self.scales, self.totals = (state + _FACTORS * part for part in range(3))
        self.largest = self.totals + rows * self.lanes
        self.lowest = function.constant(-math.inf, self.dtype, 2 * self.lanes)

    def _call(self, method: Callable[..., None], *arguments: Vector | Pointer) -> None:
        """Run a method as a function of its own, which is optimised although the driver is not."""
        module, name, operands = self.function.module, method.__name__, (*self.context, *arguments)
        if name not in module.functions:
            kinds = ([x.dtype] if isinstance(x, Pointer) else x.dtype for x in operands)
            function = module.function(name, *kinds)
            method(OnlineSoftmax(function, *function.arguments[:3]), *function.arguments[3:])
        self.function.call(name, *operands)

    def start(self, rows: Vector) -> None:
        """Forget all scores."""
        function = self.function
        with function.loop(0, rows) as row:
            (self.largest + row).store(function.constant(-math.inf, self.dtype))
            (self.totals + row * self.lanes).store(function.constant(0, self.dtype, self.lanes))

    def has_weight(self, top: Vector, rows: Vector, first: Vector, last: Vector) -> Vector:
        """Whether any score in these columns of the strip would count. A NaN does."""
        function, lanes = self.function, self.lanes
        row, found = function.variable(rows), function.variable(function.constant(0, dtypes.bool_))
        # Under a causal mask, the last row sees the most.
        with function.repeat() as again:
            row.value -= 1
            largest = (self.largest + top + row.value).load()
            with function.loop(first, last, lanes) as key:
                scores = (self.strip + row.value * STRIP_STRIDE + key).load(lanes)
                vanishes = (scores - largest < _negligible(self.dtype)) | (scores == -math.inf)
                found.value |= (~vanishes & function.first_lanes(last - key, lanes)).any()
            again.value = ~found.value & (row.value > 0)
        row.finish()
        return found.finish()

    def take_maxima(self, top: Vector, rows: Vector, count: Vector) -> None:
        """Raise each row's largest score to that of so many columns of the strip."""
        self._call(OnlineSoftmax._take_maxima, top, rows, count)

    def _take_maxima(self, top: Vector, rows: Vector, count: Vector) -> None:
        with self.function.loop(0, rows) as row:
            old = (self.largest + top + row).load()
            new = self._largest_in(row, count).larger(old)
            shift = select(new == -math.inf, 0, new)
            (self.largest + top + row).store(new)
            (self.shifts + row).store(shift)
            (self.scales + row).store(old - shift)

    def weigh(
        self, top: Vector, rows: Vector, count: Vector, sums: Matrix, columns: Vector
    ) -> None:
        """After `take_maxima`, turn scores into weights, and rescale these columns of the sums."""
        stride = self.function.integer(sums.stride)
        self._call(OnlineSoftmax._weigh, top, rows, count, sums.start, stride, columns)

    def _weigh(
        self,
        top: Vector,
        rows: Vector,
        count: Vector,
        sums: Pointer,
        stride: Vector,
        columns: Vector,
    ) -> None:
        function, lanes, negligible = self.function, self.lanes, _negligible(self.dtype)
        shifts, scales = self.shifts, self.scales
        with function.loop(0, rows, lanes) as row:
            differences = (scales + row).load(lanes, function.first_lanes(rows - row, lanes))
            (scales + row).store(decay(differences, negligible))
        with function.loop(0, rows) as row:
            scores, total = self.strip + row * STRIP_STRIDE, function.variable(self.lowest.like(0))
            shift, scale = (shifts + row).load(), (scales + row).load()
            with function.loop(0, count, 2 * lanes) as key:
                weights = decay((scores + key).load(2 * lanes) - shift, negligible)
                (scores + key).store(weights)
                total.value = total.value + weights
            running = self.totals + (top + row) * lanes
            added = fold_pieces(total.value, lanes, Vector.__add__)
            running.store(multiply_add(running.load(lanes), scale, added))
            start = sums + row * stride
            with function.when(scale != 1), function.loop(0, columns, lanes) as column:
                (start + column).store((start + column).load(lanes) * scale)

    def finish(
        self, result: Matrix, sums: Matrix, rows: Vector, columns: Vector, empty_rows: Vector
    ) -> None:
        """Divide each row's sums by the total of its weights. The last is one of `EMPTY_ROWS`."""
        walks = (x for m in (result, sums) for x in (m.start, self.function.integer(m.stride)))
        self._call(OnlineSoftmax._finish, *walks, rows, columns, empty_rows)

    def _finish(
        self,
        result: Pointer,
        result_stride: Vector,
        sums: Pointer,
        sums_stride: Vector,
        rows: Vector,
        columns: Vector,
        empty_rows: Vector,
    ) -> None:
        function, lanes = self.function, self.lanes
        with function.loop(0, rows) as row:
            total = fold_pieces((self.totals + row * lanes).load(lanes), 1, Vector.__add__)
            empty = (total == 0) & (empty_rows != EMPTY_ROWS.index("nan"))
            dropped = (total != total) & (empty_rows == EMPTY_ROWS.index("nan_to_zero"))
            scale = 1 / select(empty, 1, total)

            def divide(column: Vector, mask: Vector | None) -> None:
                # Adding zero hides the sign of a zero, which depends on what was skipped.
                value = (sums + row * sums_stride + column).load(lanes) + 0
                (result + row * result_stride + column).store(
                    select(dropped, 0, value * scale), mask
                )

            in_vectors(function, columns, lanes, divide)

    def _largest_in(self, row: Vector, count: Vector) -> Vector:
        function, span = self.function, 2 * self.lanes
        scores, largest = self.strip + row * STRIP_STRIDE, function.variable(self.lowest)
        (scores + count).store(self.lowest)
        with function.loop(0, count, span) as key:
            # A NaN is passed over here, and reaches the result through its weight.
            largest.value = (scores + key).load(span).larger(largest.value)
        return fold_pieces(largest.finish(), 1, Vector.larger)
