"""The table from NumPy's functions to ours, and what those have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fusile import ops as xp
from fusile.ir import dtypes
from fusile.lazy.array import Array
from fusile.lazy.concrete import known_value
from fusile.ops.manipulation import flattened
from fusile.ops.numpy import loaded
from fusile.ops.operands import cast

F = TypeVar("F", bound=Callable[..., Any])


class NotCoveredError(Exception):
    """Only NumPy itself handles these arguments. The message says which, as in ``order='F'``."""


class Implementation(NamedTuple):
    """Our version of a function, and how many of its leading parameters are arrays."""

    function: Callable[..., Any]
    arrays: int


FUNCTIONS: dict[Callable[..., Any], Implementation] = {}
# The modules that fill the table, the most used first.
TOPICS = (
    *("reductions", "shapes", "creation", "selection", "joining"),
    *("numerics", "linalg", "ordering", "statistics", "filters", "bits"),
)


def implementation_of(original: Callable[..., Any]) -> Implementation:
    """Our version of a function. Topics are imported only until it is found, for a quick start."""
    for topic in TOPICS:
        if original in FUNCTIONS:
            break
        loaded(topic)
    if original not in FUNCTIONS:
        raise NotCoveredError
    return FUNCTIONS[original]


def implements(*originals: Callable[..., Any], arrays: int = 1) -> Callable[[F], F]:
    """Register a function in place of NumPy's. Its first ``arrays`` arguments arrive as arrays.

    It has NumPy's parameters as far as it supports them, except ``out``, which the caller handles.
    Parameters after ``out`` arrive by keyword.
    """

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(originals, Implementation(function, arrays)))
        return function

    return register


def same_in_namespace(names: str) -> None:
    """Register functions of our namespace that take their arguments as NumPy's of that name do."""
    for name in names.split():
        implements(getattr(np, name), arrays=0)(getattr(xp, name))


def only_default(**options: tuple[Any, ...]) -> None:
    """Hand the call to NumPy unless, in each ``name=(value, *covered)``, the value is covered."""
    for name, (value, *covered) in options.items():
        if not any(value is x or (type(value) is type(x) and value == x) for x in covered):
            raise NotCoveredError(f"{name}={value!r}" if isinstance(value, str) else name)


def reject(condition: Array, message: str) -> None:
    """Raise ``ValueError`` if a condition holds anywhere, as far as that can be known now."""
    if known_value(xp.any(condition)):
        raise ValueError(message)


def along(x: Array, axis: Any) -> tuple[Array, int]:
    """The array and the axis to work along, where None means its flattened form."""
    return (flattened(x), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


def axes_of(x: Array, axis: Any) -> tuple[int, ...]:
    """An axis, several or None as a tuple of positions."""
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def part(x: Array, axis: int, start: Any = None, stop: Any = None) -> Array:
    """A slice along an axis that is not negative."""
    return x[(*[slice(None)] * axis, slice(start, stop))]


def is_inexact(x: Array) -> bool:
    """Whether the elements are real or complex floats."""
    return dtypes.kind(x.dtype) in "fc"


def inexact(x: Array) -> Array:
    """``x``, with integers and booleans turned into float64."""
    return x if is_inexact(x) else cast(x, dtypes.float64)
