"""Primitives that have no array operands, and the one that picks among several results."""

from __future__ import annotations

from typing import Any

from fusile.dims import Shape, Size, require
from fusile.ir import dtypes
from fusile.ir.primitive import ill_typed, is_size, primitive
from fusile.ir.spec import Literal, Spec, make_spec

MAX_RANK = 64


def checked_shape(name: str, shape: Any) -> Shape:
    """A shape parameter, once it is known to be a tuple of sizes that are not negative."""
    if type(shape) is not tuple or len(shape) > MAX_RANK:
        raise ill_typed(name, f"a shape is a tuple of at most {MAX_RANK} sizes")
    for size in shape:
        if (type(size) is not int or size < 0) and not (is_size(size) and require(size, ">=")):
            raise ill_typed(name, f"the shape {shape} must hold sizes that are not negative")
    return shape


@primitive()
def input_(*, spec: Spec, name: str) -> Spec:
    """An argument of a graph."""
    checked_shape("input", spec.shape)
    return spec


@primitive()
def constant(*, value: Literal) -> Spec:
    """An array that is part of the graph."""
    return make_spec(value.shape, value.dtype)


@primitive()
def full(*, value: Literal, shape: Shape) -> Spec:
    """One number everywhere."""
    if value.array.ndim:
        raise ill_typed("full", "the value must be a scalar")
    return make_spec(checked_shape("full", shape), value.array.dtype)


@primitive()
def iota(*, size: Size) -> Spec:
    """The integers from zero up to ``size``."""
    return make_spec(checked_shape("iota", (size,)), dtypes.int64)


@primitive()
def size_value(*, size: Size) -> Spec:
    """A size as a 0-d array."""
    if not is_size(size):
        raise ill_typed("size_value", f"{size!r} is not a size")
    return make_spec((), dtypes.int64)


@primitive()
def result(results: tuple[Spec, ...], *, index: int) -> Spec:
    """One result of a primitive that has several."""
    if type(results) is not tuple or type(index) is not int or not 0 <= index < len(results):
        raise ill_typed("result", f"there is no result {index} in {results}")
    return results[index]


@primitive()
def lost(*, spec: Spec, reason: str) -> Spec:
    """An array whose update in place was cut short. Evaluating it raises."""
    return spec
