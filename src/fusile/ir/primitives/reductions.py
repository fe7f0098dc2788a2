"""Primitives that combine or order the elements along axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile.dims import require
from fusile.ir import dtypes
from fusile.ir.dtypes import DType
from fusile.ir.primitive import are_axes, ill_typed, primitive
from fusile.ir.spec import Spec, make_spec

# Each is named for the elementwise primitive that it folds with.
OPERATORS = ("add", "multiply", "minimum", "maximum")


def identity(operator: str, dtype: DType) -> Any:
    """The number that an operator leaves others unchanged with."""
    if operator in ("add", "multiply"):
        return int(operator == "multiply")
    if dtype.kind == "b":
        return operator == "minimum"
    if dtypes.kind(dtype) == "f":
        return np.inf if operator == "minimum" else -np.inf
    return np.iinfo(dtype).max if operator == "minimum" else np.iinfo(dtype).min


def _check(
    name: str, x: Spec, axes: tuple[int, ...], operator: str, allowed: tuple[str, ...]
) -> None:
    if not are_axes(axes, len(x.shape)) or operator not in allowed:
        raise ill_typed(name, f"it needs valid axes and one of {allowed}", x)


def _without(name: str, x: Spec, axes: tuple[int, ...], operator: str) -> Spec:
    if operator in ("minimum", "maximum"):
        for axis in axes:
            if not require(x.shape[axis] - 1, ">="):
                raise ill_typed(name, f"axis {axis} is empty, so it has no {operator}", x)
    return make_spec(tuple(n for axis, n in enumerate(x.shape) if axis not in axes), x.dtype)


@primitive()
def reduce(x: Spec, *, axes: tuple[int, ...], operator: str) -> Spec:
    """Fold axes away. NaN wins a minimum or maximum; float sums are accumulated more precisely."""
    _check("reduce", x, axes, operator, OPERATORS)
    return _without(operator, x, axes, operator)


@primitive()
def arg_reduce(x: Spec, *, axis: int, operator: str) -> Spec:
    """The position of the first NaN, or else of the first minimum or maximum."""
    _check("arg_reduce", x, (axis,), operator, OPERATORS[2:])
    return make_spec(_without("arg" + operator[:3], x, (axis,), operator).shape, dtypes.int64)


@primitive()
def accumulate(x: Spec, *, axis: int, operator: str) -> Spec:
    """The running fold along an axis."""
    _check("accumulate", x, (axis,), operator, OPERATORS)
    return x


@primitive()
def sort(x: Spec) -> Spec:
    """Sort the last axis upward, with NaN last."""
    if not x.shape:
        raise ill_typed("sort", "it has no axis", x)
    return x


@primitive()
def argsort(x: Spec) -> Spec:
    """The positions that sort the last axis upward, keeping the order of equal elements."""
    return make_spec(sort.type_rule(x).shape, dtypes.int64)


@primitive()
def searchsorted(haystack: Spec, needles: Spec, *, side: str) -> Spec:
    """Where each needle would go in a sorted 1-d array."""
    if len(haystack.shape) != 1 or haystack.dtype != needles.dtype or side not in ("left", "right"):
        raise ill_typed(
            "searchsorted",
            "it needs a 1-d array, values of its dtype and a side",
            haystack,
            needles,
        )
    return make_spec(needles.shape, dtypes.int64)
