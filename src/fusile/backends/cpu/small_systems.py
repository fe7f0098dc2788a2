"""Solving, inverting and factoring many small matrices, without a call to LAPACK for each.

NumPy still gets each doubtful matrix, and raises the error or gives the special values.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.backends.cpu import eliminating
from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.remembering import loaded
from fusile.backends.cpu.short_threads import on_threads
from fusile.backends.cpu.target import host_target
from fusile.ir import Primitive, dtypes
from fusile.ir import primitives as p
from fusile.runtime import buffers

# A thread takes so many elements at a time.
_PIECE = 1 << 17


def run(primitive: Primitive, reference: Callable[..., Any], *operands: np.ndarray) -> Any:
    """What NumPy's rule ``reference`` gives, within rounding, for 16 or more real matrices."""
    results, doubts = _compute(primitive, *map(buffers.dense, operands))
    if doubts.any():
        found = reference(*(x[doubts] for x in operands))
        for result, part in zip(results, found if len(results) > 1 else [found]):
            result[doubts] = part
    return tuple(results) if len(results) > 1 else results[0]


def _compute(
    primitive: Primitive, matrices: np.ndarray, sides: np.ndarray | None = None
) -> tuple[list[np.ndarray], np.ndarray]:
    """The results, and for which matrices they are not to be trusted."""
    dtype, no_sides = matrices.dtype, matrices[..., :0]
    if primitive in (p.det, p.slogdet):
        pivots = buffers.allocate(matrices.shape[:-1], dtypes.float64)
        doubts = _call(eliminating.pivots_module, matrices, no_sides, pivots)
        with np.errstate(all="ignore"):
            # NumPy is slow to reduce short rows.
            sign = functools.reduce(np.multiply, np.moveaxis(np.sign(pivots), -1, 0))
            logarithm = functools.reduce(np.add, np.moveaxis(np.log(abs(pivots)), -1, 0))
            results = [sign, logarithm] if primitive is p.slogdet else [sign * np.exp(logarithm)]
            return [x.astype(dtype) for x in results], doubts
    result = buffers.allocate((matrices if sides is None else sides).shape, dtype)
    if primitive is p.cholesky:
        return [result], _call(eliminating.cholesky_module, matrices, no_sides, result)
    if sides is None:
        sides = np.broadcast_to(np.eye(matrices.shape[-1], dtype=dtype), matrices.shape)
    return [result], _call(eliminating.solve_module, matrices, sides, result)


def _call(
    write: Callable[..., Module], matrices: np.ndarray, sides: np.ndarray, results: np.ndarray
) -> np.ndarray:
    """Fill the results, and return which are doubtful."""
    (*batch, size, columns), lanes = sides.shape, eliminating.lanes_for(host_target())
    routine, doubts = loaded(write, matrices.dtype).function("routine", 9), np.empty(batch, bool)
    count, elements = doubts.size, size * (size + columns)
    arrays = [x.reshape(count, x.size // count) for x in (matrices, sides, results, doubts)]
    stride = arrays[1].strides[0] // sides.itemsize
    pieces = max(count * elements // _PIECE, 1)

    def take(piece: int) -> None:
        start, stop = count * piece // pieces, count * (piece + 1) // pieces
        assert stop - start >= lanes, "the routine would start before the arrays"
        a, b, x, marks = (y[start:].ctypes.data for y in arrays)
        # So large an array is aligned.
        room = buffers.allocate((max(elements * lanes, buffers.SMALLEST_POOLED),), dtypes.float64)
        routine(a, b, stride, x, marks, room.ctypes.data, size, columns, stop - start)

    on_threads(take, range(pieces))
    return doubts
