"""Running NumPy's rules on every core, where their elements or rows are independent.

The pieces depend on the sizes alone, so results have the same bits for any number of threads.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.backends.cpu.fourier import single_precision_loop
from fusile.backends.cpu.short_threads import on_threads
from fusile.backends.numpy.register import is_built_in
from fusile.ir import Primitive
from fusile.ir import primitives as p
from fusile.runtime import buffers
from fusile.runtime.backend import Backend

# A piece has this many elements. With fewer, threads mostly wait for each other to pass the GIL.
_PIECE = 1 << 17
_FOURIER = (p.fft, p.rfft, p.irfft)
_ROW_BY_ROW = (p.sort, p.argsort, *_FOURIER)
_SHORTEST_PACKED_ROW = 32


def run_quickly(
    function: Any, backend: Backend, primitive: Primitive, /, *inputs: np.ndarray, **params: Any
) -> Any:
    """What the function of a NumPy rule gives, from several threads if the operation is large."""
    compute: Callable[..., Any] = functools.partial(function, backend, primitive, **params)
    by_rows = primitive in _ROW_BY_ROW
    # A user's own rule may not be safe to run in pieces.
    if not is_built_in(function) or not (by_rows or primitive.family == "elementwise"):
        return compute(*inputs)
    if primitive is p.argsort and _suits_quick_argsort(*inputs):
        compute = _quick_argsort
    elif primitive in _FOURIER:
        compute = single_precision_loop(primitive, inputs[0], params) or compute
    if not all(x.size >= 2 * _PIECE and x.dtype.kind in "biufc" for x in inputs):
        return compute(*inputs)
    outer = inputs[0].shape[:-1] if by_rows else inputs[0].shape
    rows = [x.reshape(-1, *x.shape[len(outer) :]) for x in inputs]
    if len(rows[0]) == 1:
        return compute(*inputs)
    return _in_pieces(function.ufunc or compute, rows, outer)


def _in_pieces(compute: Callable[..., Any], rows: list[np.ndarray], outer: Any) -> np.ndarray:
    sample = compute(*(x[:0] for x in rows))
    result = buffers.allocate((*outer, *sample.shape[1:]), sample.dtype)
    target, step = result.reshape(-1, *sample.shape[1:]), max(_PIECE // rows[0][0].size, 1)

    def take(start: int) -> None:
        pieces, place = [x[start : start + step] for x in rows], target[start : start + step]
        if isinstance(compute, np.ufunc):
            compute(*pieces, out=place)
        else:
            place[...] = compute(*pieces)

    on_threads(take, range(0, len(target), step))
    return result


def _suits_quick_argsort(x: np.ndarray) -> bool:
    """Whether `_quick_argsort` beats NumPy's stable sort, which has a radix sort for small keys."""
    is_number = x.dtype.kind in "iuf" and x.dtype.itemsize in (4, 8)
    return is_number and x.size > 0 and _SHORTEST_PACKED_ROW <= x.shape[-1] < 1 << 31


def _quick_argsort(x: np.ndarray) -> np.ndarray:
    """A stable argsort from NumPy's vectorised sorts, with a key and a position in one number."""
    if x.dtype.itemsize == 4:
        keys, positions = _ordered_bits(x), np.arange(x.shape[-1])
    else:
        positions = np.argsort(x)
        ordered = np.take_along_axis(x, positions, -1)
        rises = (ordered[..., 1:] != ordered[..., :-1]) & (ordered[..., :-1] == ordered[..., :-1])
        if rises.all():
            return positions
        keys = np.zeros(x.shape, np.int64)
        np.cumsum(rises, -1, out=keys[..., 1:])
    packed = keys.astype(np.int64, copy=False) << 32
    packed |= positions
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed


def _ordered_bits(x: np.ndarray) -> np.ndarray:
    """Int32 in the order of these 32-bit numbers. Both zeros are equal, and all NaNs are last."""
    if x.dtype.kind != "f":
        return x.view(np.int32) ^ np.int32(-(1 << 31) if x.dtype.kind == "u" else 0)
    sizes = x.view(np.int32) & 0x7FFFFFFF
    return np.where(x < 0, -sizes, np.minimum(sizes, 0x7F800001))
