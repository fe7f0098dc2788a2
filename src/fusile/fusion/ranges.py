"""Doing integer arithmetic in fewer bits, where the range of its values is known.

Code for images widens bytes to int32 or int64 so that nothing overflows. Mostly 16 bits hold every
value exactly, and a vector then takes two or four times as many.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable

import numpy as np

from fusile.dims import nonnegative, product
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr
from fusile.fusion.loops import Tuning
from fusile.fusion.steps import Nest
from fusile.ir import DType, Primitive, dtypes
from fusile.ir import primitives as p

# The least and the greatest value.
Range = tuple[int, int]
_NARROW = (dtypes.int16, dtypes.uint16, dtypes.int32)
_COMPARISONS = (p.equal, p.not_equal, p.less, p.less_equal)
# These are monotonic in each operand, so their extremes lie at the corners.
_MONOTONIC: dict[Primitive, Callable[..., int]] = {
    p.add: operator.add,
    p.subtract: operator.sub,
    p.multiply: operator.mul,
    p.negative: operator.neg,
    p.minimum: min,
    p.maximum: max,
    p.floor_divide: operator.floordiv,
    p.left_shift: operator.lshift,
    p.right_shift: operator.rshift,
}


def _limits(dtype: DType) -> Range:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _holds(dtype: DType, ranges: list[Range]) -> bool:
    low, high = _limits(dtype)
    return all(low <= least and greatest <= high for least, greatest in ranges)


def _exact_range(primitive: Primitive, ranges: list[Range]) -> Range | None:
    """The range of a result that never wraps, if it is known."""
    lows, highs = zip(*ranges)
    if primitive in (p.floor_divide, p.remainder) and lows[1] < 1:
        return None
    if primitive in (p.left_shift, p.right_shift) and not 0 <= lows[1] <= highs[1] < 64:
        return None
    if primitive in _MONOTONIC:
        corners = list(itertools.starmap(_MONOTONIC[primitive], itertools.product(*ranges)))
        return min(corners), max(corners)
    if primitive in (p.select, p.convert, *_COMPARISONS):
        return min(lows), max(highs)
    if primitive is p.absolute:
        return 0, max(-lows[0], highs[0])
    if primitive is p.remainder:
        return 0, highs[1] - 1
    if primitive is p.bitwise_and and max(lows) >= 0:
        return 0, min(high for low, high in ranges if low >= 0)
    if primitive in (p.bitwise_or, p.bitwise_xor) and min(lows) >= 0:
        return 0, (1 << max(highs).bit_length()) - 1
    return None


class _Narrower:
    def __init__(self, tuning: Tuning) -> None:
        self.tuning = tuning
        self.ranges: dict[Expr, Range] = {}
        # For a cast that changes no value, what was cast.
        self.sources: dict[Expr, Expr] = {}

    def replace(self, x: Expr, operands: list[Expr]) -> Expr | None:
        if type(x) is e.Checked:  # A narrow index is quicker to check.
            return e.rebuilt(x, [self.sources.get(operands[0], operands[0])], x.sizes)
        if type(x) is e.Reduce and x.tag[0] == "add" and operands[0] in self.ranges:
            return self._sum(x, operands[0])
        if type(x) is not e.Apply or x.tag[2] is not None:
            return None
        primitive = x.tag[0]
        conditions, numbers = operands[: primitive is p.select], operands[primitive is p.select :]
        if any(y.dtype.kind not in ("biu" if primitive is p.convert else "iu") for y in numbers):
            return None
        ranges = list(map(self._range_of, numbers))
        if (result := _exact_range(primitive, ranges)) is None:
            return None
        if primitive is p.convert:
            return self._cast(numbers[0], x.dtype) if x.dtype.kind in "iu" else None
        dtype = numbers[0].dtype
        if not _holds(dtype, [result]):
            return None
        smaller = (other for other in _NARROW if other.itemsize < dtype.itemsize)
        # Without an operand that is narrow already, the casts would cost more than is saved.
        if any(self.sources.get(y, y).dtype.itemsize < dtype.itemsize for y in numbers):
            dtype = next((other for other in smaller if _holds(other, [*ranges, result])), dtype)
        narrow = [*conditions, *(self._cast(y, dtype) for y in numbers)]
        if primitive in _COMPARISONS:
            return e.apply(primitive, *narrow, dtype=x.dtype)
        value = e.apply(primitive, *narrow)
        self.ranges[value] = result
        return self._cast(value, x.dtype)

    def _sum(self, x: Expr, term: Expr) -> Expr | None:
        """A sum of small numbers, such as a count, over so few that no total can overflow."""
        count = product(map(e.extent, x.binds))
        if isinstance(count, int) and self.tuning.known(count) is None:
            return None
        low, high = self.ranges[term]
        for dtype in (dtypes.int16, dtypes.int32):
            most = _limits(dtype)[1] // max(-low, high, 1)
            if dtype.itemsize < x.dtype.itemsize and nonnegative(most - count):
                total = e.Reduce(dtype, (self._cast(term, dtype),), (), x.binds, x.tag)
                return e.convert(total, x.dtype)
        return None

    def _range_of(self, x: Expr) -> Range:
        if type(x) is e.Constant:
            return int(x.tag.array), int(x.tag.array)
        return self.ranges.get(x) or _limits(x.dtype)

    def _cast(self, x: Expr, dtype: DType) -> Expr:
        values, source = self._range_of(x), self.sources.get(x, x)
        if x.dtype == dtype:
            return x
        if not _holds(dtype, [values]):
            return e.convert(source, dtype)
        if type(x) is e.Constant:
            return e.constant(values[0], dtype)
        result = e.convert(source, dtype)
        self.ranges[result], self.sources[result] = values, source
        return result


def narrow_integers(nest: Nest, tuning: Tuning) -> Nest:
    """The nest with the same results, and each integer operation in as few bits as it needs."""
    return nest._replace(stores=tuple(e.transform(nest.stores, _Narrower(tuning).replace)))
