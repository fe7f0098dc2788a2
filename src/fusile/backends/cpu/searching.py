"""Binary searches in an array of any length: vectors of needles, halving it without a branch."""

from __future__ import annotations

import numpy as np

from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.remembering import loaded
from fusile.backends.cpu.short_threads import on_threads
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.vectors import Vector, select
from fusile.ir import DType, dtypes
from fusile.runtime import buffers

# So many searches go on at once, which hides the wait for each element.
_LANES = 32
_PIECE = 1 << 15


def _precedes(x: Vector, y: Vector) -> Vector:
    """NaN sorts after all numbers."""
    return ~(y <= x) & (x == x) if x.dtype.kind == "f" else x < y


def search_module(target: Target, dtype: DType, side: str) -> Module:
    """``search(haystack, length, needles, places, start, stop)``, for at least a vector's worth."""
    module, word = Module(target), dtypes.int64
    function = module.function("search", [dtype], word, [dtype], [word], word, word)
    haystack, length, all_needles, places, start, stop = function.arguments
    with function.loop(start, stop, _LANES) as index:
        # The last vector moves back to end on the last needle, and so redoes a few.
        index = index.smaller(stop - _LANES)
        needles = (all_needles + index).load(_LANES)

        def is_passed(place: Vector) -> Vector:
            found = haystack.gather(place)
            return ~_precedes(needles, found) if side == "right" else _precedes(found, needles)

        first = function.variable(function.constant(0, dtypes.int32, _LANES))
        left = function.variable(length.to(dtypes.int32))
        with function.repeat() as again:
            half = left.value >> 1
            middle = first.value + half
            first.value = select(is_passed(middle), middle, first.value)
            left.value = left.value - half
            again.value = left.value > 1
        (places + index).store(first.value.to(word) + is_passed(first.value).to(word))
    return module


def search(haystack: np.ndarray, needles: np.ndarray, side: str) -> np.ndarray:
    """``np.searchsorted`` of many real needles, in 1 to 2**31 - 1 elements of their dtype."""
    haystack, needles = buffers.dense(haystack), buffers.dense(needles)
    places = buffers.allocate(needles.shape, dtypes.int64)
    routine = loaded(search_module, needles.dtype, side).function("search", 6)
    arguments = (haystack.ctypes.data, len(haystack), needles.ctypes.data, places.ctypes.data)
    count = max(needles.size // _PIECE, 1)
    bounds = [needles.size * piece // count for piece in range(count + 1)]
    on_threads(lambda piece: routine(*arguments, *bounds[piece : piece + 2]), range(count))
    return places
