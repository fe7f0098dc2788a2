"""Arrays made from a shape or a rule. None takes memory until it is needed."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from fusile.dims import Size, as_size, maximum, symbolic
from fusile.ir import DType, dtypes, primitives
from fusile.lazy.array import Array, bind
from fusile.ops import elementwise
from fusile.ops.arguments import check_device, is_integer, shape_of, size_of
from fusile.ops.conversion import asarray
from fusile.ops.data_types import copy_of, result_type
from fusile.ops.manipulation import broadcast_arrays, broadcast_to, reshape
from fusile.ops.operands import array_or_number, as_array, cast, scalar_array
from fusile.ops.searching import where
from fusile.ops.sizes import range_length

__all__ = [
    "arange", "empty", "empty_like", "eye", "full", "full_like", "linspace", "meshgrid", "ones",
    "ones_like", "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip


def _filled(name: str, shape: Any, number: int, dtype: Any, device: Any) -> Array:
    check_device(name, device)
    dtype = dtypes.float64 if dtype is None else dtypes.as_dtype(dtype)
    value = "" if dtype.kind == "T" and not number else number
    return scalar_array(value, dtype, shape_of(name, shape))


def _like(x: Any, dtype: Any) -> tuple[Any, Any]:
    x = x if isinstance(x, np.ndarray) else as_array(x)
    return x.shape, x.dtype if dtype is None else dtype


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """An array of zeros, in float64 unless told otherwise."""
    return _filled("zeros", shape, 0, dtype, device)


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """An array of ones, in float64 unless told otherwise."""
    return _filled("ones", shape, 1, dtype, device)


def empty(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """An array to be filled in later. Strings start empty and extents at zero."""
    return _filled("empty", shape, 0, dtype, device)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """An array filled with a number, or with an array that broadcasts to the shape."""
    check_device("full", device)
    return copy_of(broadcast_to(asarray(fill_value, dtype), shape_of("full", shape)))


def zeros_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Array:
    """Zeros in the shape of ``x``, and by default in its dtype."""
    return zeros(*_like(x, dtype), device=device)


def ones_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Array:
    """Ones in the shape of ``x``, and by default in its dtype."""
    return ones(*_like(x, dtype), device=device)


def empty_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Array:
    """An array to be filled in later, in the shape of ``x`` and by default in its dtype."""
    return empty(*_like(x, dtype), device=device)


def full_like(x: Any, /, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """One value in the shape of ``x``, and by default in its dtype."""
    shape, dtype = _like(x, dtype)
    return full(shape, fill_value, dtype, device=device)


def iota(size: Size) -> Array:
    """The int64 positions along an axis of this size."""
    return bind(primitives.iota, size=size)


def _number(x: Any) -> Any:
    if type(x) is Array and x.dtype.kind in "iu":
        return symbolic(size_of("arange", x, signed=True))
    return x.item() if isinstance(x, Array | np.ndarray | np.generic) else x


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Array:
    """Evenly spaced values from ``start`` up to, but without, ``stop``. One argument is the stop.

    >>> arange(2, 11, 3)
    Array([2, 5, 8])
    """
    check_device("arange", device)
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = _number(start), _number(stop), 1 if step is None else _number(step)
    if step == 0:
        raise ZeroDivisionError("arange: the step must not be zero")
    integers = all(map(is_integer, (start, stop, step)))
    if dtype is None:
        dtype = dtypes.int64 if integers else dtypes.float64
    dtype = dtypes.as_dtype(dtype)
    if integers:
        step = operator.index(step)
        count = range_length(as_size(start), as_size(stop), step)
    else:
        length = float((stop - start) / step)
        if not math.isfinite(length):
            raise ValueError(f"arange: the range from {start} to {stop} by {step} has no length")
        count = max(math.ceil(length), 0)
        # As NumPy does, take the step between the first two values as the dtype holds them.
        if dtype.kind in "iu":
            start, step = int(start), int(start + step) - int(start)
        else:
            step = (start + step) - start
    return _progression(start, step, count, dtype)


def _progression(start: Any, step: Any, count: Size, dtype: DType) -> Array:
    values = iota(count)
    if dtypes.kind(dtype) in "fc":
        values = cast(values, dtypes.float64)
    else:
        if type(start) is int and count != 0 and dtype.kind in "iu":
            np.array(start, dtype)  # Raises if the dtype cannot hold it.
        # Wrapping around in int64 gives the right bits for uint64 too.
        start, step = ((n + 2**63) % 2**64 - 2**63 if type(n) is int else n for n in (start, step))
    if type(step) is not int or step != 1:
        values = elementwise.multiply(values, step)
    if type(start) is not int or start != 0:
        values = elementwise.add(values, start)
    return cast(values, dtype)


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> Array:
    """``num`` evenly spaced values from ``start`` to ``stop``, along a new first axis."""
    check_device("linspace", device)
    [count] = shape_of("linspace", (num,))
    start, stop = array_or_number(start), array_or_number(stop)
    natural = result_type(start, stop, 1.0)
    wide = result_type(natural, dtypes.float64)
    start, stop = broadcast_arrays(asarray(start, wide), asarray(stop, wide))
    positions = reshape(iota(count), (count, *[1] * start.ndim))
    intervals = symbolic(maximum(count - 1 if endpoint else count, 1))
    step = elementwise.divide(elementwise.subtract(stop, start), intervals)
    values = elementwise.add(elementwise.multiply(positions, step), start)
    if endpoint:
        values = where(elementwise.equal(positions, intervals), stop, values)
    values = where(elementwise.equal(positions, 0), start, values)
    dtype = natural if dtype is None else dtypes.as_dtype(dtype)
    return cast(elementwise.floor(values) if dtype.kind in "iu" else values, dtype)


def _diagonals(rows: Size, columns: Size) -> Array:
    """For each place in a matrix, how far above the main diagonal it lies."""
    return elementwise.subtract(iota(columns), reshape(iota(rows), (rows, 1)))


def eye(
    n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: Any = None, *, device: Any = None
) -> Array:
    """A matrix with ones on the diagonal ``k`` above the main one, and zeros elsewhere."""
    check_device("eye", device)
    shape = shape_of("eye", (n_rows, n_rows if n_cols is None else n_cols))
    dtype = dtypes.float64 if dtype is None else dtypes.as_dtype(dtype)
    return cast(elementwise.equal(_diagonals(*shape), k), dtype)


def _triangle(name: str, x: Any, keeps: Any, k: int) -> Array:
    x = as_array(x)
    if not x.ndim:
        raise ValueError(f"{name} of {x._spec}: it needs a matrix or a stack of them")
    rows, columns = (x._spec.shape * 2)[-2:]
    return where(keeps(_diagonals(rows, columns), k), x, zeros((), x.dtype))


def tril(x: Any, /, k: int = 0) -> Array:
    """Matrices with zeros above the diagonal ``k``."""
    return _triangle("tril", x, elementwise.less_equal, k)


def triu(x: Any, /, k: int = 0) -> Array:
    """Matrices with zeros below the diagonal ``k``."""
    return _triangle("triu", x, elementwise.greater_equal, k)


def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Array, ...]:
    """The coordinates of every point of a grid. ``"xy"`` swaps the first two axes of ``"ij"``."""
    return tuple(map(copy_of, broadcast_arrays(*grid_lines(arrays, indexing))))


def grid_lines(arrays: tuple[Any, ...], indexing: str) -> list[Array]:
    """Views of the arrays, each lying along its own axis of a grid."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    return [
        reshape(x, [x.size if other == axis else 1 for other in range(len(axes))])
        for x, axis in zip(map(as_array, arrays), axes)
    ]
