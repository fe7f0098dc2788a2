"""The running state of reductions and scans inside a kernel."""

from __future__ import annotations

from collections.abc import Callable
from operator import and_, or_

import numpy as np

from fusile.backends.cpu.builder import Function
from fusile.backends.cpu.vectors import Vector, multiply_add, select
from fusile.fusion.expressions import ArgReduce, Expr, Scan, extent
from fusile.fusion.loops import SHORT_ROW
from fusile.ir import dtypes
from fusile.ir.primitives.reductions import identity

Combine = Callable[[Vector, Vector], Vector]
# A value and its place.
_Rival = tuple[Vector, Vector]
# Half as many as NumPy's pairwise sum adds up one after another.
_NARROW_STEPS = 8


def fold_pieces(value: Vector, lanes: int, combine: Combine) -> Vector:
    """A vector folded in halves until it has so many lanes."""
    while value.lanes > lanes:
        value = combine(*value.split(value.lanes // 2))
    return value


class Accumulator:
    """A fold in progress.

    With ``along``, the lanes hold different elements of one fold and are combined at the end.
    Otherwise each lane is a fold of its own.
    """

    def __init__(
        self, function: Function, x: Expr, lanes: int, along: bool, combine: Combine
    ) -> None:
        self.operator, is_long = x.tag
        self.dtype, self.lanes, self.along, self.combine = (
            x.operands[0].dtype,
            lanes,
            along,
            combine,
        )
        # A long float32 sum would stall or drift, so its running total is a double.
        self.wide = (
            dtypes.float64
            if is_long and (self.operator, self.dtype.kind) == ("add", "f")
            else self.dtype
        )
        self.start = identity(self.operator, self.dtype)
        are_masks = self.dtype.kind == "b" and type(x) is not ArgReduce and lanes > 1 and not along
        if are_masks and function.target.splits_long_masks:
            self.wide, self.combine = dtypes.uint8, and_ if self.start else or_
        if type(x) is Scan and self.wide.kind == "f" and self.operator == "add":
            self.start = -0.0
        self.total = function.variable(function.constant(self.start, self.wide, lanes))
        self.state = [self.total]

    def add(self, value: Vector, mask: Vector | None, index: Vector) -> None:
        """Take in the elements at ``index`` and after."""
        if self.along:
            value = fold_pieces(self._masked(value, mask), self.lanes, self.combine)
        self.total.value = self.combine(self.total.value, value.splat(self.lanes).to(self.wide))

    def add_product(self, left: Vector, right: Vector) -> None:
        """Add a product to each lane's own sum."""
        assert not self.along
        self.total.value = multiply_add(left, right, self.total.value)

    def _masked(self, value: Vector, mask: Vector | None) -> Vector:
        """The elements, with the identity in the lanes that are past the end of the fold."""
        return select(mask, value, self.start) if self.along and mask is not None else value

    def finish(self) -> Vector:
        """The result."""
        total = self.total.finish()
        return (fold_pieces(total, 1, self.combine) if self.along else total).to(self.dtype)


class LongSum(Accumulator):
    """A long sum of float32. A few steps run in float32, and then go into the double.

    Widening at each step would keep a core from reading at the speed of memory.
    """

    def __init__(
        self, function: Function, x: Expr, lanes: int, along: bool, combine: Combine
    ) -> None:
        super().__init__(function, x, lanes, along, combine)
        self.recent = function.variable(function.constant(0, self.dtype, lanes))
        self.steps = function.variable(0)
        self.state += [self.recent, self.steps]

    def add(self, value: Vector, mask: Vector | None, index: Vector) -> None:
        if self.along:
            value = fold_pieces(self._masked(value, mask), self.lanes, self.combine)
        self.recent.value = self.combine(self.recent.value, value.splat(self.lanes))
        self.steps.value += 1
        with value.function.when(self.steps.value & (_NARROW_STEPS - 1) == 0, rarely=True):
            self._widen()

    def _widen(self) -> None:
        self.total.value = self.combine(self.total.value, self.recent.value.to(self.wide))
        self.recent.value = self.recent.value.like(0)

    def finish(self) -> Vector:
        self._widen()
        self.recent.finish()
        self.steps.finish()
        return super().finish()


class Running(Accumulator):
    """A scan in progress."""

    def step(self, value: Vector) -> Vector:
        """Take in elements, and give the fold up to each."""
        value = value.splat(self.lanes).to(self.wide)
        shift = 1
        while self.along and shift < self.lanes:
            moved = [lane - shift if lane >= shift else self.lanes for lane in range(self.lanes)]
            value = self.combine(value.shuffle(moved, value.like(self.start)), value)
            shift *= 2
        result = self.combine(self.total.value, value)
        if self.along:
            last = value.shuffle([self.lanes - 1] * self.lanes)
            self.total.value = self.combine(self.total.value, last)
        else:
            self.total.value = result
        return result.to(self.dtype)


class Best(Accumulator):
    """The search for the first extreme, or the first NaN."""

    def __init__(
        self, function: Function, x: Expr, lanes: int, along: bool, combine: Combine
    ) -> None:
        super().__init__(function, x, lanes, along, combine)
        self.count = count = extent(x.binds[-1])
        self.found: Vector | None = None
        is_short = isinstance(count, int) and count <= SHORT_ROW and self.dtype.itemsize <= 4
        # Places as wide as the values are chosen by the same masks.
        self.narrow = np.dtype(f"i{max(self.dtype.itemsize, 2)}")
        place_dtype = self.narrow if is_short else dtypes.int64
        self.place = function.variable(function.constant(0, place_dtype, lanes))
        self.state.append(self.place)

    def add(self, value: Vector, mask: Vector | None, index: Vector) -> None:
        value = self._masked(value, mask)
        is_whole = index.literal == 0 and isinstance(self.count, int) and value.lanes >= self.count
        if self.along and is_whole:
            self.found = self._first_extreme(value)
            return
        pieces = value.split(self.lanes) if self.along else [value.splat(self.lanes)]
        # The pieces first compete among themselves, which need not wait for the steps before.
        rivals = [
            (piece, value.function.constant(number * self.lanes, self.narrow))
            for number, piece in enumerate(pieces)
        ]
        while len(rivals) > 1:
            rivals = list(map(self._winner, rivals[::2], rivals[1::2]))
        [(piece, offset)] = rivals
        place_dtype = self.place.value.dtype
        place = index.to(place_dtype) + offset.to(place_dtype)
        self.total.value, self.place.value = self._winner(
            (self.total.value, self.place.value), (piece, place)
        )

    def _first_extreme(self, row: Vector) -> Vector:
        """In a row that is one vector, no places need to be carried along."""
        if self.dtype.kind != "f":
            return (row == fold_pieces(row, 1, self.combine)).first_true()
        choose = Vector.larger if self.operator == "maximum" else Vector.smaller
        extreme, nan = (row == fold_pieces(row, 1, choose)).first_true(), (row != row).first_true()
        return select(nan < row.lanes, nan, extreme)

    def _winner(self, early: _Rival, late: _Rival) -> _Rival:
        wins = ~(late[0] <= early[0] if self.operator == "maximum" else late[0] >= early[0])
        if self.dtype.kind == "f":
            wins &= early[0] == early[0]
        return select(wins, late[0], early[0]), select(wins, late[1], early[1])

    def finish(self) -> Vector:
        best, place = self.total.finish(), self.place.finish()
        if self.found is not None:
            return self.found
        if not self.along:
            return place.to(dtypes.int64)
        wins = best == fold_pieces(best, 1, self.combine)
        if self.dtype.kind == "f":
            wins |= best != best
        place = place + place.function.constants(range(self.lanes), place.dtype)
        first = fold_pieces(select(wins, place, np.iinfo(place.dtype).max), 1, Vector.smaller)
        return first.to(dtypes.int64)


class Extreme(Accumulator):
    """A minimum or maximum of floats. NaN is noted on the side, which keeps each step short."""

    def __init__(
        self, function: Function, x: Expr, lanes: int, along: bool, combine: Combine
    ) -> None:
        super().__init__(
            function, x, lanes, along, Vector.larger if x.tag[0] == "maximum" else Vector.smaller
        )
        bits = dtypes.int32 if self.dtype.itemsize == 4 else dtypes.int64
        self.met_nan = function.variable(function.constant(0, bits, lanes))
        self.state.append(self.met_nan)

    def add(self, value: Vector, mask: Vector | None, index: Vector) -> None:
        value = self._masked(value, mask)
        pieces = value.split(self.lanes) if self.along else [value.splat(self.lanes)]
        for first, second in zip(pieces[::2], pieces[1::2] or pieces):
            self.met_nan.value |= select(first.unordered(second), self.met_nan.value.like(-1), 0)
        super().add(value, None, index)

    def finish(self) -> Vector:
        met_nan = self.met_nan.finish() != 0
        return select(met_nan.any() if self.along else met_nan, np.nan, super().finish())


def kind_for(x: Expr) -> type[Accumulator]:
    """The accumulator for a reduction or a scan."""
    if type(x) in (Scan, ArgReduce):
        return Running if type(x) is Scan else Best
    if x.tag == ("add", True) and x.dtype == dtypes.float32:
        return LongSum
    return Extreme if x.dtype.kind == "f" and x.tag[0] in ("minimum", "maximum") else Accumulator
