"""Matrix products and contractions."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fusile.dims import Size, product
from fusile.ir import dtypes, primitives
from fusile.lazy.array import Array, bind, spec_of, view
from fusile.lazy.methods import IMPLEMENTATIONS
from fusile.ops.arguments import finished
from fusile.ops.masks import for_fold
from fusile.ops.operands import (
    as_array,
    broadcast,
    cast,
    common_shape,
    conform,
    merge_shapes,
    promote_types,
    same_size,
)

__all__ = ["matmul", "matrix_transpose", "tensordot", "vecdot"]


def matmul(x1: Any, x2: Any, /) -> Array:
    """The matrix product, ``x1 @ x2``.

    Leading axes broadcast. A 1-d operand is a row on the left and a column on the right.

    >>> matmul([[1, 2], [3, 4]], [1, 1]).tolist()
    [3, 7]
    """
    left, right = promoted("matmul", x1, x2)
    operands = f"{spec_of(left)} and {spec_of(right)}"
    if not (left.ndim and right.ndim):
        raise ValueError(f"matmul of {operands}: each needs an axis; use * to scale by a number")
    *left_batch, inner = spec_of(left).shape
    rows = (left_batch.pop(),) if left_batch else ()
    right_batch = list(spec_of(right).shape)
    columns = (right_batch.pop(),) if right.ndim > 1 else ()
    other_inner = right_batch.pop()
    if not same_size(inner, other_inner):
        raise ValueError(
            f"matmul of {operands}: the contracted sizes {inner} and {other_inner} differ; "
            "transpose or reshape an operand"
        )
    batch = merge_shapes(tuple(left_batch), tuple(right_batch))
    if batch is None:
        raise ValueError(f"matmul of {operands}: the leading axes cannot be broadcast together")
    right = conform(right, (*right_batch, inner, *columns))
    if not (rows or columns):
        return finished(sum_of_products(left, right, (0,)))
    right = reshaped(right, (*right_batch, inner, product(columns)))
    if right_batch:
        left = reshaped(left, (*left_batch, product(rows), inner))
        left = broadcast(left, (*batch, product(rows), inner))
        right = broadcast(right, (*batch, inner, product(columns)))
    else:
        # One tall product reuses the right operand, where a batch would read it again and again.
        left = reshaped(left, (product((*left_batch, *rows)), inner))
    return reshaped(bind(primitives.matmul, left, right), (*batch, *rows, *columns))


def matrix_transpose(x: Any, /) -> Array:
    """A view with the last two axes swapped."""
    x = as_array(x)
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose of {spec_of(x)}: it needs two axes or more")
    return view(x, primitives.transpose, axes=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Array:
    """Sum products over pairs of axes. The result has the other axes of ``x1``, then of ``x2``.

    ``axes`` is the axes of each operand, or a count of the last of ``x1`` and the first of ``x2``.
    """
    left, right = promoted("tensordot", x1, x2)
    if not isinstance(axes, Iterable) or getattr(axes, "ndim", 1) == 0:
        count = operator.index(axes)
        if not 0 <= count <= min(left.ndim, right.ndim):
            raise ValueError(
                f"tensordot of {spec_of(left)} and {spec_of(right)}: cannot contract {count} axes"
            )
        axes = (range(left.ndim - count, left.ndim), range(count))
    left_axes, right_axes = (
        normalize_axis_tuple(chosen, x.ndim) for chosen, x in zip(axes, (left, right), strict=True)
    )
    left_shape, right_shape = spec_of(left).shape, list(spec_of(right).shape)
    if len(left_axes) != len(right_axes) or not all(
        same_size(left_shape[a], right_shape[b]) for a, b in zip(left_axes, right_axes)
    ):
        raise ValueError(
            f"tensordot of {spec_of(left)} and {spec_of(right)}: the axes {left_axes} and "
            f"{right_axes} must have the same sizes"
        )
    for a, b in zip(left_axes, right_axes):
        right_shape[b] = left_shape[a]
    return contract(left, conform(right, tuple(right_shape)), (left_axes, right_axes))


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """Dot products along an axis, with ``x1`` conjugated. The other axes broadcast."""
    vectors = []
    for x in promoted("vecdot", x1, x2):
        chosen = normalize_axis_index(axis, x.ndim, "vecdot")
        vectors.append(permuted(x, [*(a for a in range(x.ndim) if a != chosen), chosen]))
    left, right = vectors
    if not same_size(spec_of(left).shape[-1], spec_of(right).shape[-1]):
        raise ValueError(
            f"vecdot: the vectors have {left.shape[-1]} and {right.shape[-1]} elements; "
            "they must be equally long"
        )
    if left.dtype.kind == "c":
        left = bind(primitives.conjugate, left)
    shape = common_shape("vecdot", vectors)
    return finished(
        sum_of_products(broadcast(left, shape), broadcast(right, shape), (len(shape) - 1,))
    )


def dot(a: Any, b: Any) -> Array:
    """NumPy's ``dot``: contract the last axis of ``a`` with the second-to-last of ``b``."""
    left, right = promoted("dot", a, b)
    if not (left.ndim and right.ndim):
        return finished(contract(left, right, ((), ())))
    return matmul(left, right) if right.ndim <= 2 else tensordot(left, right, (-1, -2))


def contract(
    left: Array,
    right: Array,
    summed: Sequence[Sequence[int]],
    shared: Sequence[Sequence[int]] = ((), ()),
) -> Array:
    """The general product of two arrays of one dtype, whose paired axes have the same sizes.

    ``summed`` and ``shared`` each hold axes of the left and of the right operand. The result has
    the shared axes, then the rest of the left operand's, then the rest of the right's.
    """
    left_free, right_free = (
        [axis for axis in range(x.ndim) if axis not in (*summed[side], *shared[side])]
        for side, x in enumerate((left, right))
    )
    batch, rows, inner, columns = (
        tuple(spec_of(x).shape[axis] for axis in axes)
        for x, axes in (
            (left, shared[0]),
            (left, left_free),
            (left, summed[0]),
            (right, right_free),
        )
    )
    shape = (*batch, *rows, *columns)
    left = permuted(left, [*shared[0], *left_free, *summed[0]])
    right = permuted(right, [*shared[1], *summed[1], *right_free])
    if not inner:
        left = broadcast(reshaped(left, (*batch, *rows, *[1] * len(columns))), shape)
        right = broadcast(reshaped(right, (*batch, *[1] * len(rows), *columns)), shape)
        return bind(primitives.multiply, left, right)
    if not (rows or columns):
        return sum_of_products(left, right, tuple(range(len(batch), left.ndim)))
    left = reshaped(left, (*batch, product(rows), product(inner)))
    right = reshaped(right, (*batch, product(inner), product(columns)))
    return reshaped(bind(primitives.matmul, left, right), shape)


def sum_of_products(left: Array, right: Array, axes: tuple[int, ...]) -> Array:
    """Dot products of arrays of one type. Nothing is reused, so a fused sum beats a matmul."""
    wide = dtypes.float32 if dtypes.is_half(left.dtype) else left.dtype
    terms = bind(primitives.multiply, cast(left, wide), cast(right, wide))
    terms = for_fold(terms, axes, "add")
    return cast(bind(primitives.reduce, terms, axes=axes, operator="add"), left.dtype)


def promoted(name: str, *operands: Any) -> list[Array]:
    """Operands as arrays of their common numeric dtype."""
    arrays = [as_array(x) for x in operands]
    for x in arrays:
        if dtypes.kind(x.dtype) not in "biufc":
            raise TypeError(f"{name} is not defined for {spec_of(x)}; cast it to a number")
    dtype = promote_types(*(x.dtype for x in arrays))
    return [cast(x, dtype) for x in arrays]


def reshaped(x: Array, shape: tuple[Size, ...]) -> Array:
    """``x`` under another shape, as a value and not a view."""
    return x if spec_of(x).shape == shape else bind(primitives.reshape, x, shape=shape)


def permuted(x: Array, axes: Sequence[int]) -> Array:
    """``x`` with its axes reordered, as a value and not a view."""
    unchanged = list(axes) == list(range(x.ndim))
    return x if unchanged else bind(primitives.transpose, x, axes=tuple(axes))


def _operator(x: Array, other: Any) -> Any:
    # An operand that is not an array, such as a sparse matrix, may have its own product.
    if type(other) is not Array and not isinstance(other, np.ndarray | np.generic | list | tuple):
        return NotImplemented
    return matmul(x, other)


IMPLEMENTATIONS.update(__matmul__=_operator, dot=dot)
