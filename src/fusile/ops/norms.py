"""Norms, diagonals and products of vectors."""

from __future__ import annotations

import math
import operator
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from fusile import dims
from fusile import ops as xp
from fusile.ir import dtypes, primitives
from fusile.lazy.array import Array, bind, spec_of, view
from fusile.ops.arguments import finished
from fusile.ops.factorizations import svdvals
from fusile.ops.linear_algebra import permuted, promoted
from fusile.ops.operands import as_array, cast, same_size


def diagonal(x: Any, /, *, offset: int = 0) -> Array:
    """A diagonal of each matrix, as a view; a positive ``offset`` lies above the main one."""
    x, offset = as_array(x), operator.index(offset)
    if x.ndim < 2:
        raise ValueError(f"diagonal of {spec_of(x)}: it needs two axes or more")
    *batch, rows, columns = spec_of(x).shape
    row, column = max(-offset, 0), max(offset, 0)
    length = dims.maximum(dims.minimum(rows - row, columns - column), 0)
    if type(columns) is int:
        return view(
            view(x, primitives.reshape, shape=(*batch, rows * columns)),
            primitives.slice_,
            starts=(*[0] * len(batch), row * columns + column),
            sizes=(*batch, length),
            steps=(*[1] * len(batch), columns + 1),
        )
    # A view's step cannot be symbolic.
    positions = bind(primitives.iota, size=length)
    picked = bind(
        primitives.gather, x, positions + row, positions + column, axes=(x.ndim - 2, x.ndim - 1)
    )
    return permuted(picked, [*range(1, picked.ndim), 0])


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """The sum along a diagonal of each matrix."""
    return xp.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def outer(x1: Any, x2: Any, /) -> Array:
    """The matrix of all products of the elements of two vectors."""
    left, right = promoted("outer", x1, x2)
    if (left.ndim, right.ndim) != (1, 1):
        raise ValueError(f"outer of {spec_of(left)} and {spec_of(right)}: both must be 1-d")
    return left[:, None] * right


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """Cross products of the 3-vectors along an axis. The other axes broadcast."""
    components = []
    for x in promoted("cross", x1, x2):
        if not same_size(spec_of(x).shape[normalize_axis_index(axis, x.ndim, "cross")], 3):
            raise ValueError(f"cross of {spec_of(x)}: axis {axis} must have three elements")
        x = xp.moveaxis(x, axis, -1)
        components.append([x[..., i] for i in range(3)])
    a, b = components
    return xp.stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis=axis)


def _inexact(name: str, x: Any) -> Array:
    [x] = promoted(name, x)
    return x if dtypes.kind(x.dtype) in "fc" else cast(x, dtypes.float64)


def _largest(x: Array, axis: Any, keepdims: bool = False) -> Array:
    """The maximum of values that are not negative, which is zero if there are none."""
    if dims.decide(spec_of(x).size, "==") is True:
        return xp.sum(x, axis=axis, keepdims=keepdims)
    return xp.max(x, axis=axis, keepdims=keepdims)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    """The ``ord``-norm over some axes, or all. ``0`` counts the elements that are not zero.

    >>> vector_norm([3, 4]).item()
    5.0
    """
    if isinstance(ord, str):
        raise ValueError(f"vector_norm: ord must be a number, not {ord!r}; see matrix_norm")
    x = _inexact("vector_norm", x)
    dtype = dtypes.real_part(x.dtype)
    x = cast(x, dtypes.float32) if dtypes.is_half(dtype) else x

    def total(terms: Array) -> Array:
        return xp.sum(terms, axis=axis, keepdims=keepdims)

    if ord == 2:
        squares = xp.real(x) ** 2 + xp.imag(x) ** 2 if x.dtype.kind == "c" else x * x
        norm = xp.sqrt(total(squares))
    elif ord == math.inf:
        norm = _largest(abs(x), axis, keepdims)
    elif ord == -math.inf:
        norm = xp.min(abs(x), axis=axis, keepdims=keepdims)
    elif ord == 0:
        norm = total(x != 0)
    else:
        norm = total(abs(x)) if ord == 1 else total(abs(x) ** ord) ** (1 / ord)
    return finished(cast(norm, dtype))


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """A norm of each matrix: ``"fro"``, ``"nuc"``, or plus or minus 1, 2 or infinity."""
    x = _inexact("matrix_norm", x)
    if x.ndim < 2:
        raise ValueError(f"matrix_norm of {spec_of(x)}: it needs two axes or more")
    if ord in (None, "fro", "f"):
        norm = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        norm = xp.sum(svdvals(x), axis=-1)
    elif ord in (1, -1, 2, -2, math.inf, -math.inf):
        sizes = svdvals(x) if abs(ord) == 2 else xp.sum(abs(x), axis=-2 if abs(ord) == 1 else -1)
        norm = _largest(sizes, -1) if ord > 0 else xp.min(sizes, axis=-1)
    else:
        raise ValueError(
            f"matrix_norm: ord must be 'fro', 'nuc', 1, -1, 2, -2, inf or -inf, not {ord!r}"
        )
    return norm[..., None, None] if keepdims else norm
