"""Running NumPy's rules on every core, where their elements, rows or matrices are independent.

The pieces depend on the sizes alone, so results have the same bits for any number of threads.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusile.backends.cpu.fourier import single_precision_loop
from fusile.backends.cpu.short_threads import on_threads
from fusile.backends.numpy.register import is_built_in
from fusile.ir import Primitive
from fusile.ir import primitives as p
from fusile.locks import fork_safe_import
from fusile.runtime import buffers
from fusile.runtime.backend import Backend

# A piece has this many elements. With fewer, threads mostly wait for each other to pass the GIL.
_PIECE = 1 << 17
_FOURIER = (p.fft, p.rfft, p.irfft)
_ROW_BY_ROW = (p.sort, p.argsort, *_FOURIER)
_ELIMINATIONS = (p.solve, p.inv, p.cholesky, p.det, p.slogdet)
_MATRIX_BY_MATRIX = (p.eig, p.eigvals, p.eigh, p.eigvalsh, p.svd, p.svdvals, p.qr)
# NumPy keeps the GIL for up to 500 matrices. For larger ones, the BLAS starts threads of its own.
_MATRICES, _LARGEST_MATRIX = 1024, 16
_SHORTEST_PACKED_ROW = 32
# Fewer needles, systems of equations, or elements of a mask would not repay compiling a routine.
_MANY_NEEDLES, _MANY_SYSTEMS, _MANY_ENTRIES, _LONG_MASK = 1 << 13, 64, 1 << 12, 1 << 18


def run_quickly(
    function: Any, backend: Backend, primitive: Primitive, /, *inputs: np.ndarray, **params: Any
) -> Any:
    """What the function of a NumPy rule gives, from several threads if the operation is large."""
    compute: Callable[..., Any] = functools.partial(function, backend, primitive, **params)
    # A user's own rule may not be safe to run in pieces.
    if not is_built_in(function):
        return compute(*inputs)
    if primitive is p.searchsorted and _suits_quick_search(*inputs):
        return fork_safe_import("fusile.backends.cpu.searching").search(*inputs, **params)
    if primitive is p.nonzero and inputs[0].size >= _LONG_MASK:
        found = fork_safe_import("fusile.backends.cpu.positions").true_positions(*inputs, **params)
        return compute(*inputs) if found is None else found
    if primitive in _ELIMINATIONS and _are_small_systems(inputs):
        systems = fork_safe_import("fusile.backends.cpu.small_systems")
        return systems.run(primitive, compute, *inputs)
    if (rank := _whole_axes(primitive, inputs)) is None:
        return compute(*inputs)
    if primitive is p.argsort and _suits_quick_argsort(*inputs):
        compute = _quick_argsort
    elif primitive in _FOURIER:
        compute = single_precision_loop(primitive, inputs[0], params) or compute
    if not all(x.size and x.dtype.kind in "biufc" for x in inputs):
        return compute(*inputs)
    cut = inputs[0].ndim - rank
    outer, inner = inputs[0].shape[:cut], inputs[0].shape[cut:]
    step = _MATRICES if rank == 2 else max(_PIECE // math.prod(inner), 1)
    if math.prod(outer) < 2 * step:
        return compute(*inputs)
    rows = [x.reshape(-1, *inner) for x in inputs]
    return _in_pieces(function.ufunc or compute, rows, outer, step)


def _whole_axes(primitive: Primitive, inputs: Sequence[np.ndarray]) -> int | None:
    """How many last axes a piece must have whole, or None if the operation is not to be cut."""
    if primitive in _MATRIX_BY_MATRIX:
        return 2 if max(inputs[0].shape[-2:]) <= _LARGEST_MATRIX else None
    return 1 if primitive in _ROW_BY_ROW else 0 if primitive.family == "elementwise" else None


def _in_pieces(compute: Callable[..., Any], rows: list[np.ndarray], outer: Any, step: int) -> Any:
    sample = compute(*(x[:0] for x in rows))
    results = [buffers.allocate((*outer, *x.shape[1:]), x.dtype) for x in _each(sample)]
    targets = [x.reshape(len(rows[0]), *x.shape[len(outer) :]) for x in results]

    def take(start: int) -> None:
        pieces, places = ([x[start : start + step] for x in each] for each in (rows, targets))
        if isinstance(compute, np.ufunc):
            compute(*pieces, out=places[0])
        else:
            for place, part in zip(places, _each(compute(*pieces))):
                place[...] = part

    on_threads(take, range(0, len(rows[0]), step))
    return tuple(results) if isinstance(sample, tuple) else results[0]


def _each(result: Any) -> Sequence[np.ndarray]:
    return result if isinstance(result, tuple) else [result]


def _are_small_systems(inputs: Sequence[np.ndarray]) -> bool:
    is_small = all(0 < size <= _LARGEST_MATRIX for x in inputs for size in x.shape[-2:])
    is_many = math.prod(inputs[0].shape[:-2]) >= _MANY_SYSTEMS and inputs[0].size >= _MANY_ENTRIES
    return is_small and is_many and inputs[0].dtype.kind == "f"


def _suits_quick_search(haystack: np.ndarray, needles: np.ndarray) -> bool:
    is_number = needles.dtype.kind in "iu" or needles.dtype in (np.float32, np.float64)
    return is_number and needles.size >= _MANY_NEEDLES and 0 < len(haystack) < 1 << 31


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
