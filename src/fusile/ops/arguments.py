"""Checking the arguments that are not arrays: axes, shapes and devices."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fusile.dims import Shape, Size, SymbolicInt, TraceError, as_size, require
from fusile.lazy.array import Array
from fusile.lazy.concrete import data_size

DEVICE = "cpu"


def check_device(name: str, device: Any) -> None:
    """Raise unless this is the one device, or None."""
    if device is not None and device != DEVICE:
        raise ValueError(f"{name}: fusile's only device is {DEVICE!r}, not {device!r}")


def axis_of(name: str, x: Array, axis: Any, added: int = 0) -> int:
    """An axis of ``x``, counted from the front, once the operation has ``added`` some."""
    try:
        position = operator.index(axis)
    except TraceError:
        raise
    except TypeError:
        raise TypeError(f"{name} of {x._spec}: an axis is an integer, not {axis!r}") from None
    rank = len(x._spec.shape) + added
    if not -rank <= position < rank:
        raise np.exceptions.AxisError(
            f"{name} of {x._spec}: axis {position} is out of bounds for {rank} dimensions"
        )
    return position % rank


def axes_of(name: str, x: Array, axis: Any, added: int = 0) -> tuple[int, ...]:
    """One axis or several distinct ones, in the order given. None stands for all."""
    if axis is None:
        return tuple(range(x.ndim))
    axes = tuple([axis_of(name, x, item, added) for item in as_tuple(axis)])
    if len(set(axes)) != len(axes):
        raise ValueError(f"{name} of {x._spec}: the axes {axis} repeat one")
    return axes


def as_tuple(items: Any) -> tuple[Any, ...]:
    """A sequence as a tuple, or a single number as a tuple of one."""
    if isinstance(items, tuple | list | range) or getattr(items, "ndim", 0) > 0:
        return tuple(items)
    return (items,)


def size_of(name: str, number: Any, signed: bool = False) -> Size:
    """An integer, its stand-in or a 0-d integer array as a size, which stays symbolic."""
    if type(number) is Array and not number.ndim:
        if number.dtype.kind in "iu":
            return as_size(data_size(number, signed))
        if number.dtype.kind == "O":
            return as_size(number.item())
    try:
        return as_size(number)
    except TypeError:
        raise TypeError(f"{name}: expected an integer, not {number!r}") from None


def shape_of(name: str, shape: Any) -> Shape:
    """A shape argument, which may be a single size. No size may be negative."""
    sizes = tuple([size_of(name, size) for size in as_tuple(shape)])
    if not all(size >= 0 if type(size) is int else require(size, ">=") for size in sizes):
        raise ValueError(f"{name}: the shape {sizes} has a negative size")
    return sizes


def is_integer(number: Any) -> bool:
    """Whether this is a Python or NumPy integer, or a stand-in for one."""
    return type(number) is SymbolicInt or isinstance(number, int | np.integer)


def replaced(items: tuple[Any, ...], position: int, *new: Any) -> tuple[Any, ...]:
    """A tuple with one item swapped for any number of others."""
    return (*items[:position], *new, *items[position + 1 :])


def finished(result: Array) -> Array:
    """A new result, marked as a scalar where NumPy would give one."""
    if not result._spec.shape:
        result._scalar = True
    return result


def is_sequence(value: Any) -> bool:
    """Whether an argument holds several values, as a list or an array does, and not just one."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0
