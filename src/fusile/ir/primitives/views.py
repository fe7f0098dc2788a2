"""Primitives that only rearrange: each element of the result is one element of the operand."""

from __future__ import annotations

from typing import Any

from fusile.dims import Shape, Size, decide, product, require
from fusile.ir.primitive import are_axes, ill_typed, is_size, primitive
from fusile.ir.primitives.creation import checked_shape
from fusile.ir.spec import Spec, make_spec


@primitive("view")
def broadcast(x: Spec, *, shape: Shape) -> Spec:
    """Add leading axes and stretch axes of size one."""
    checked_shape("broadcast", shape)
    if len(shape) < len(x.shape) or any(
        old != new and old != 1 for old, new in zip(x.shape[::-1], shape[::-1])
    ):
        raise ill_typed("broadcast", f"it does not stretch to {shape}", x)
    return make_spec(shape, x.dtype)


@primitive("view")
def transpose(x: Spec, *, axes: tuple[int, ...]) -> Spec:
    """Reorder the axes: axis ``i`` of the result is axis ``axes[i]`` of the operand."""
    if not are_axes(axes, len(x.shape)) or len(axes) != len(x.shape):
        raise ill_typed("transpose", f"{axes} must name each of its axes once", x)
    return make_spec(tuple(x.shape[axis] for axis in axes), x.dtype)


@primitive("view")
def reshape(x: Spec, *, shape: Shape) -> Spec:
    """The same elements, in row-major order, under another shape."""
    if not require(product(checked_shape("reshape", shape)) - product(x.shape), "=="):
        raise ill_typed("reshape", f"the shape {shape} has another number of elements", x)
    return make_spec(shape, x.dtype)


def check_region(name: str, x: Spec, starts: Any, sizes: Shape, steps: Any) -> None:
    """Raise unless the strided region lies inside ``x``. An empty one may lie anywhere."""
    if not (
        len(starts) == len(sizes) == len(steps) == len(x.shape)
        and all(map(is_size, starts))
        and all(type(step) is int and step for step in steps)
    ):
        raise ill_typed(name, "each axis needs a start, a size and a step that is not zero", x)
    for limit, start, size, step in zip(x.shape, starts, sizes, steps):
        last = start + (size - 1) * step
        low, high = (start, last) if step > 0 else (last, start)
        if type(low) is type(high) is type(limit) is int and low >= 0 and high < limit:
            continue
        conditions = (low, limit - 1 - high)
        if any(decide(slack, ">=") is False for slack in conditions):
            inside = require(size, "==")
        else:
            # Where nothing is known, an empty axis excuses the bound: the product is then zero.
            inside = all(decide(x, ">=") or require(x * size, ">=") for x in conditions)
        if not inside:
            raise ill_typed(name, f"{sizes} elements from {starts} by {steps} reach outside it", x)


@primitive("view")
def slice_(x: Spec, *, starts: Shape, sizes: Shape, steps: tuple[int, ...]) -> Spec:
    """A strided region. A negative step walks backward from its start."""
    check_region("slice", x, starts, checked_shape("slice", sizes), steps)
    return make_spec(sizes, x.dtype)


@primitive("view")
def windows(x: Spec, *, axis: int, count: Size, size: Size, step: int, dilation: int) -> Spec:
    """Sliding windows: ``result[..., i, ..., k] = x[..., i * step + k * dilation, ...]``."""
    checked_shape("windows", (count, size, *x.shape[1:]))
    if not are_axes((axis,), len(x.shape)) or not all(
        type(value) is int and value > 0 for value in (step, dilation)
    ):
        raise ill_typed("windows", "it needs an axis, and a positive step and dilation", x)
    slack = x.shape[axis] - 1 - (count - 1) * step - (size - 1) * dilation
    if not require(slack * count * size, ">="):
        raise ill_typed("windows", f"{count} windows of {size} do not fit in axis {axis}", x)
    return make_spec((*x.shape[:axis], count, *x.shape[axis + 1 :], size), x.dtype)
