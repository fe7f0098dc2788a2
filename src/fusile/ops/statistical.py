"""Reductions and running totals."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from fusile.dims import as_size, decide, product, symbolic
from fusile.ir import DType, dtypes, primitives
from fusile.lazy.array import Array, bind
from fusile.lazy.concrete import size_from_data
from fusile.ops import elementwise
from fusile.ops.arguments import axes_of, axis_of, finished, is_integer, replaced
from fusile.ops.data_types import copy_of, narrowed, widened
from fusile.ops.elementwise.loops import undefined
from fusile.ops.manipulation import flattened
from fusile.ops.masks import for_fold
from fusile.ops.operands import as_array, cast, scalar_array

__all__ = [
    "Reducer", "cumulative_max", "cumulative_min", "cumulative_prod", "cumulative_sum",
    "log_softmax", "max", "max_abs", "mean", "min", "prod", "reduce", "softmax", "std", "sum",
    "var",
]  # fmt: skip


def reduced_axes(name: str, x: Array, axis: Any) -> tuple[int, ...]:
    """The axes that a reduction removes, in order."""
    if not x.ndim and is_integer(axis) and axis in (0, -1):
        return ()
    return tuple(sorted(axes_of(name, x, axis)))


def with_kept_axes(result: Array, x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    """A reduction of ``x`` as the caller gets it, with or without the axes that it removed."""
    if keepdims and axes:
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x._spec.shape))
        return bind(primitives.reshape, result, shape=shape)
    return finished(result)


def fold(name: str, operator: str, x: Array, axis: Any, keepdims: bool) -> Array:
    """Fold axes away with an elementwise primitive, in the dtype of ``x``."""
    axes = reduced_axes(name, x, axis)
    if x.dtype.kind == "T" and operator == "multiply":
        raise undefined(name, x)
    result, rest = for_fold(x, axes, operator), axes
    while x.dtype.kind == "T" and len(rest) > 1:  # NumPy folds strings along one axis only.
        result, rest = bind(primitives.reduce, result, axes=rest[-1:], operator=operator), rest[:-1]
    result = bind(primitives.reduce, result, axes=rest, operator=operator) if axes else copy_of(x)
    return with_kept_axes(result, x, axes, keepdims)


def _for_totals(x: Any, dtype: Any) -> Array:
    """``x`` in the dtype of its sums and products, for which narrow integers are widened."""
    x = as_array(x)
    wide: dict[str, DType] = {"b": dtypes.int64, "i": dtypes.int64, "u": dtypes.uint64}
    return cast(x, wide.get(x.dtype.kind, x.dtype) if dtype is None else dtypes.as_dtype(dtype))


def sum(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The sum along axes, by default all. Integers are added in 64 bits unless told otherwise."""
    return fold("sum", "add", _for_totals(x, dtype), axis, keepdims)


def prod(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The product along axes, by default all. Integers use 64 bits unless told otherwise."""
    return fold("prod", "multiply", _for_totals(x, dtype), axis, keepdims)


def max(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The largest value along axes, by default all; NaN if there is one."""
    return fold("max", "maximum", as_array(x), axis, keepdims)


def min(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The smallest value along axes, by default all; NaN if there is one."""
    return fold("min", "minimum", as_array(x), axis, keepdims)


def max_abs(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The largest magnitude along axes, by default all: ``max(abs(x))``.

    The magnitude of the lowest signed integer does not fit its dtype, and counts as the highest.
    """
    x = as_array(x)
    if x.dtype.kind == "i":
        x = elementwise.maximum(x, 1 - 2 ** (8 * x.dtype.itemsize - 1))
    return fold("max_abs", "maximum", elementwise.abs(x), axis, keepdims)


def _count(name: str, x: Array, axis: Any) -> Any:
    if x.dtype.kind == "T":
        raise undefined(name, x)
    return symbolic(product([x._spec.shape[i] for i in reduced_axes(name, x, axis)]))


def mean(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The average along axes, by default all. That of integers is a float64."""
    x = as_array(x)
    count = _count("mean", x, axis)
    if dtype is None:
        average = elementwise.divide(sum(widened(x), axis, keepdims=keepdims), count)
        return finished(narrowed(average, x))
    dtype = dtypes.as_dtype(dtype)
    return finished(cast(mean(cast(x, dtype), axis, keepdims=keepdims), dtype))


def _variance(name: str, x: Array, axis: Any, correction: Any, keepdims: bool) -> Array:
    count, wide = _count(name, x, axis), widened(x)
    deviation = elementwise.subtract(wide, mean(wide, axis, keepdims=True))
    squares = elementwise.square(elementwise.real(deviation))
    if x.dtype.kind == "c":
        squares = elementwise.add(squares, elementwise.square(elementwise.imag(deviation)))
    freedom = count
    if type(correction) not in (int, float) or correction != 0:
        # Arithmetic on a count from the data would make it a size, and cut the program in two.
        total = scalar_array(count, dtypes.int64) if size_from_data(as_size(count)) else count
        freedom = cast(elementwise.maximum(total - correction, 0), squares.dtype)
    return elementwise.divide(sum(squares, axis, keepdims=keepdims), freedom)


def var(
    x: Any, /, axis: Any = None, *, correction: float = 0, keepdims: bool = False, ddof: float = 0
) -> Array:
    """The variance along axes: squared deviations over ``count - correction`` (or ``ddof``)."""
    x = as_array(x)
    return finished(narrowed(_variance("var", x, axis, correction + ddof, keepdims), x))


def std(
    x: Any, /, axis: Any = None, *, correction: float = 0, keepdims: bool = False, ddof: float = 0
) -> Array:
    """The standard deviation along axes: the square root of `var`."""
    x = as_array(x)
    variance = _variance("std", x, axis, correction + ddof, keepdims)
    return finished(narrowed(elementwise.sqrt(variance), x))


class Reducer(enum.Enum):
    """The ways in which `reduce` can fold an axis."""

    SUM = "sum"
    MEAN = "mean"
    MIN = "min"
    MAX = "max"
    PRODUCT = "product"


_REDUCTIONS: dict[Reducer, Callable[..., Array]] = {
    Reducer.SUM: sum,
    Reducer.MEAN: mean,
    Reducer.MIN: min,
    Reducer.MAX: max,
    Reducer.PRODUCT: prod,
}


def reduce(x: Any, reducer: Reducer, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """Run the reduction that a `Reducer` names.

    >>> reduce([[1, 2], [3, 4]], Reducer.PRODUCT, axis=0)
    Array([3, 8])
    """
    if not isinstance(reducer, Reducer):
        raise TypeError(f"reduce needs one of {', '.join(map(str, Reducer))}, not {reducer!r}")
    return _REDUCTIONS[reducer](x, axis, keepdims=keepdims)


def _running(name: str, operator: str, x: Array, axis: Any, initial: int | None = None) -> Array:
    if axis is None and x.ndim > 1:
        raise ValueError(f"{name} of {x._spec}: give an axis, since it has more than one")
    x = x if x.ndim else flattened(x)
    axis = axis_of(name, x, 0 if axis is None else axis)
    result = bind(primitives.accumulate, x, axis=axis, operator=operator)
    if initial is None:
        return result
    none = (0,) * x.ndim
    first = scalar_array(initial, x.dtype)
    return bind(primitives.pad, result, first, before=replaced(none, axis, 1), after=none)


def cumulative_sum(
    x: Any, /, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False
) -> Array:
    """The running sum along an axis. ``include_initial`` puts a zero in front."""
    initial = 0 if include_initial else None
    return _running("cumulative_sum", "add", _for_totals(x, dtype), axis, initial)


def cumulative_prod(
    x: Any, /, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False
) -> Array:
    """The running product along an axis. ``include_initial`` puts a one in front."""
    initial = 1 if include_initial else None
    return _running("cumulative_prod", "multiply", _for_totals(x, dtype), axis, initial)


def cumulative_max(x: Any, /, axis: int | None = None) -> Array:
    """The largest value so far along an axis. After a NaN it stays NaN."""
    return _running("cumulative_max", "maximum", as_array(x), axis)


def cumulative_min(x: Any, /, axis: int | None = None) -> Array:
    """The smallest value so far along an axis. After a NaN it stays NaN."""
    return _running("cumulative_min", "minimum", as_array(x), axis)


def _below_peak(name: str, x: Array, axis: Any) -> Array:
    """``x`` less its maximum, so that no exponential overflows."""
    if dtypes.kind(x.dtype) in "cT":
        raise undefined(name, x)
    wide = widened(x)
    if _is_empty(name, x, axis):
        return wide
    # The shift cancels out, so derivatives need not follow it.
    peak = bind(primitives.stop_gradient, fold(name, "maximum", wide, axis, True))
    return elementwise.subtract(wide, peak)


def _is_empty(name: str, x: Array, axis: Any) -> bool:
    return any(decide(x._spec.shape[i] - 1, ">=") is False for i in reduced_axes(name, x, axis))


def softmax(x: Any, /, axis: Any = -1) -> Array:
    """``exp(x)``, scaled to sum to one along an axis. Large values do not overflow."""
    x = as_array(x)
    powers = elementwise.exp(_below_peak("softmax", x, axis))
    return narrowed(elementwise.divide(powers, sum(powers, axis, keepdims=True)), x)


def log_softmax(x: Any, /, axis: Any = -1) -> Array:
    """The logarithm of `softmax`, accurate even where that rounds to zero."""
    x = as_array(x)
    shifted = _below_peak("log_softmax", x, axis)
    total = sum(elementwise.exp(shifted), axis, keepdims=True)
    return narrowed(elementwise.subtract(shifted, elementwise.log(total)), x)
