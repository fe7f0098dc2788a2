"""Extending arrays at their edges."""

from __future__ import annotations

from typing import Any

from fusile.dims import Size, decide, maximum, require, symbolic
from fusile.ir import primitives
from fusile.lazy.array import Array, bind
from fusile.ops import elementwise, statistical
from fusile.ops.arguments import axis_of, is_sequence, replaced, shape_of
from fusile.ops.conversion import asarray
from fusile.ops.creation import iota
from fusile.ops.data_types import copy_of
from fusile.ops.indexing import take
from fusile.ops.manipulation import broadcast_to, concat, flip, slice_along
from fusile.ops.operands import as_array, cast

__all__ = ["pad"]

_STATISTICS = {"maximum": statistical.max, "minimum": statistical.min, "mean": statistical.mean}
_MODES = ("constant", "edge", "reflect", "symmetric", "wrap", "empty", *_STATISTICS)


def pad(x: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    """Extend each axis at both ends, as `numpy.pad` does.

    ``pad_width`` and ``constant_values`` are a number, a ``(before, after)`` pair, or a pair for
    each axis. The modes are ``constant``, ``edge``, ``reflect``, ``symmetric``, ``wrap``,
    ``maximum``, ``minimum``, ``mean`` and ``empty``.

    >>> pad([1, 2, 3], (2, 1), "reflect")
    Array([3, 2, 1, 2, 3, 2])
    """
    x = as_array(x)
    if mode not in _MODES:
        raise ValueError(f"pad of {x._spec}: the mode {mode!r} is none of {', '.join(_MODES)}")
    if isinstance(pad_width, dict):
        by_axis = {axis_of("pad", x, axis): width for axis, width in pad_width.items()}
        pad_width = [_pair(by_axis.get(axis, 0)) for axis in range(x.ndim)]
    widths = [shape_of("pad", pair) for pair in _pairs(x, pad_width, "widths")]
    if mode in ("constant", "empty"):
        return _with_constants(x, widths, constant_values)
    for axis, (before, after) in enumerate(widths):
        if (before, after) != (0, 0):
            x = _extended(x, axis, before, after, mode)
    return copy_of(x)


def _pair(items: Any) -> tuple[Any, ...]:
    items = tuple(items) if is_sequence(items) else (items,)
    return items * 2 if len(items) == 1 else items


def _pairs(x: Array, items: Any, what: str) -> list[tuple[Any, ...]]:
    nested = is_sequence(items) and all(map(is_sequence, items))
    pairs = [_pair(item) for item in items] if nested else [_pair(items)]
    if len(pairs) not in (1, x.ndim) or any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            f"pad of {x._spec}: the {what} {items} need to be a number, a pair or a pair an axis"
        )
    return pairs * x.ndim if len(pairs) == 1 else pairs


def _with_constants(x: Array, widths: list[tuple[Size, ...]], values: Any) -> Array:
    if not x.ndim:
        return copy_of(x)
    if not is_sequence(values):
        before, after = zip(*widths)
        return bind(primitives.pad, x, asarray(values, x.dtype), before=before, after=after)
    none = (0,) * x.ndim
    for axis, pair in enumerate(_pairs(x, values, "constant_values")):
        for side, width, value in zip(("before", "after"), widths[axis], pair):
            sides = {"before": none, "after": none, side: replaced(none, axis, width)}
            x = bind(primitives.pad, x, asarray(value, x.dtype), **sides)
    return x


def _extended(x: Array, axis: int, before: Size, after: Size, mode: str) -> Array:
    size = x._spec.shape[axis]
    if not require(size - 1, ">="):
        raise ValueError(
            f"pad of {x._spec}: axis {axis} is empty, so only a constant can extend it"
        )
    skipped = 1 if mode == "reflect" else 0
    if mode == "edge" or mode in _STATISTICS:
        head, tail = (
            broadcast_to(edge, replaced(x._spec.shape, axis, width))
            for edge, width in zip(_edges(x, axis, mode), (before, after))
        )
    elif not all(decide(size - skipped - width, ">=") for width in (before, after)):
        return take(x, _sources(iota(before + size + after) - symbolic(before), size, mode), axis)
    elif mode == "wrap":
        head, tail = slice_along(x, axis, size - before, before), slice_along(x, axis, 0, after)
    else:
        head = flip(slice_along(x, axis, skipped, before), axis)
        tail = flip(slice_along(x, axis, size - skipped - after, after), axis)
    return concat([head, x, tail], axis)


def _edges(x: Array, axis: int, mode: str) -> tuple[Array, Array]:
    if mode == "edge":
        return slice_along(x, axis, 0, 1), slice_along(x, axis, x._spec.shape[axis] - 1, 1)
    value = _STATISTICS[mode](x, axis, keepdims=True)
    value = cast(elementwise.round(value) if x.dtype.kind in "iu" else value, x.dtype)
    return value, value


def _sources(positions: Array, size: Size, mode: str) -> Array:
    """For positions any distance outside an axis, the ones inside that they repeat."""
    if mode == "wrap":
        return positions % symbolic(size)
    period = symbolic(maximum(2 * size - 2, 1) if mode == "reflect" else 2 * size)
    phase = positions % period
    return elementwise.minimum(phase, (period if mode == "reflect" else period - 1) - phase)
