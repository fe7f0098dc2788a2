"""The positions that a mask selects, and ways to do without them."""

from __future__ import annotations

import itertools
import math
from typing import Any

from fusile.dims import Shape, Size, as_size, product
from fusile.ir import Primitive, dtypes, primitives, topological_order
from fusile.ir.primitives.reductions import identity
from fusile.lazy.array import Array, bind, read, wrap
from fusile.lazy.concrete import data_size, size_from_data
from fusile.lazy.values import Value, context
from fusile.ops.manipulation import flattened
from fusile.ops.operands import broadcast, cast, scalar_array

# A mask is compared with so many earlier ones, and so many operations deep.
_COMPARED_MASKS, _COMPARED_DEPTH = 64, 6
# Wider rows are cheap to gather, and the ones left out cost more to read.
_WIDEST_FOLDED_ROW = 8
# Each fold records a selection's history again, which in a loop would grow without end.
_LONGEST_HISTORY = 64
_BUILT_IN = frozenset(x for x in vars(primitives).values() if type(x) is Primitive)


def is_same(left: Value, right: Value, depth: int = _COMPARED_DEPTH) -> bool:
    """Whether two values of a trace are the same, or computed in the same way."""
    if left is right:
        return True
    return (
        depth > 0
        and left.primitive is right.primitive is not primitives.input_
        and (left.params, len(left.inputs)) == (right.params, len(right.inputs))
        and all(is_same(x, y, depth - 1) for x, y in zip(left.inputs, right.inputs))
    )


def _true_count(flat: Array) -> Size:
    """How many elements of a 1-d mask are true. In a trace, equal masks share one symbol."""
    count = bind(primitives.reduce, cast(flat, dtypes.int64), axes=(0,), operator="add")
    for symbol, known in context.trace.sizes[-_COMPARED_MASKS:] if context.trace else ():
        if is_same(known.inputs[0] if known.inputs else known, read(count)):
            return symbol.dim
    return as_size(data_size(count))


def true_positions(mask: Array) -> Array:
    """Where a bool array is true, as positions in its flattened form."""
    flat = flattened(mask)
    return bind(primitives.nonzero, flat, count=_true_count(flat))


def unmasked(values: Array, mask: Array) -> Array | None:
    """Values computed elementwise from ``y[mask]``, computed from all of ``y`` instead.

    The result has a row for each element of the mask. It is None for values of any other origin.
    This is how a traced ``x[mask] *= 2`` keeps a shape that does not depend on data.
    """
    if context.trace is None or not values.ndim:
        return None
    flat = flattened(mask)
    shape = (*flat._spec.shape, *values._spec.shape[1:])
    order = _elementwise_sources(values)
    if not any(_is_selection(value, flat) for value in order):
        return None
    whole: dict[Value, Array] = {}
    for value in order:
        if _is_harmless(value):
            whole[value] = bind(value.primitive, *(whole[x] for x in value.inputs), **value.params)
        elif (leaf := _unmasked_leaf(value, flat, shape)) is not None:
            whole[value] = leaf
        else:
            return None
    return whole[order[-1]]


def for_fold(values: Array, axes: tuple[int, ...], operator: str) -> Array:
    """An array with the same fold: if possible, one with a row for each element of a mask.

    A traced ``x[mask].sum()`` then is one pass, and needs neither the positions nor their count.
    """
    shape = values._spec.shape
    if 0 not in axes or not size_from_data(shape[0]) or dtypes.kind(values.dtype) not in "biuf":
        return values
    if not isinstance(width := product(shape[1:]), int) or width > _WIDEST_FOLDED_ROW:
        return values
    # What stands in for the rest could tie with an infinite extreme, and take from its gradient.
    if operator in ("maximum", "minimum") and dtypes.kind(values.dtype) == "f":
        return values
    history = _elementwise_sources(values, _LONGEST_HISTORY)
    # A user's primitive may reject the stand-ins.
    if len(history) > _LONGEST_HISTORY or any(x.primitive not in _BUILT_IN for x in history):
        return values
    gathers = (x for x in history if x.primitive is primitives.gather)
    mask = next(filter(None, (_mask_behind(x.inputs[1]) for x in gathers)), None)
    if mask is None or (whole := unmasked(values, wrap(mask))) is None:
        return values
    # An empty selection must still have no maximum.
    primitives.reduce.type_rule(values._spec, axes=axes, operator=operator)
    return _where_masked(wrap(mask), whole, identity(operator, values.dtype))


def mask_of_positions(positions: Array, shape: Shape) -> Array | None:
    """In a trace, the mask of this shape whose `nonzero` may start with these coordinates."""
    if positions.ndim != 1 or not size_from_data(positions._spec.shape[0]):
        return None
    value = read(positions)
    while value.primitive is primitives.floor_divide:
        value = value.inputs[0]
    mask = _mask_behind(value)
    if mask and mask.spec.shape != shape and mask.primitive is primitives.reshape:
        mask = mask.inputs[0]
    return wrap(mask) if mask and mask.spec.shape == shape else None


def _mask_behind(positions: Value) -> Value | None:
    return positions.inputs[0] if positions.primitive is primitives.nonzero else None


def _elementwise_sources(values: Array, most: float = math.inf) -> list[Value]:
    """What values are computed from, operands first. Past ``most``, the list is incomplete."""
    seen = itertools.count()
    return topological_order(
        [read(values)], lambda x: x.inputs if next(seen) <= most and _is_harmless(x) else ()
    )


def _is_harmless(value: Value) -> bool:
    """Whether an operation is elementwise, and cannot fail on the elements that were left out."""
    if value.primitive is primitives.power:
        return value.spec.dtype.kind != "i"
    if value.primitive is primitives.convert:
        return value.inputs[0].spec.dtype.kind not in "OT"
    return value.primitive.family == "elementwise"


def _is_selection(value: Value, flat: Array) -> bool:
    if value.primitive is not primitives.gather or value.params["axes"] != (0,):
        return False
    source, positions = value.inputs
    return (
        positions.primitive is primitives.nonzero
        and source.spec.shape[:1] == flat._spec.shape
        and is_same(positions.inputs[0], read(flat))
    )


def _unmasked_leaf(value: Value, flat: Array, shape: Shape) -> Array | None:
    if value.primitive is primitives.full:
        return bind(primitives.full, value=value.params["value"], shape=shape)
    if _is_selection(value, flat):
        source = wrap(value.inputs[0])
    elif value.primitive is primitives.broadcast:
        source = wrap(value.inputs[0])
        if source.ndim == len(shape) and source._spec.shape[0] != 1:
            return None
    else:
        return None
    # Ones stand in outside the mask, so that a NaN out there cannot reach a derivative.
    return _where_masked(flat, broadcast(source, shape), 1)


def _where_masked(flat: Array, rows: Array, otherwise: Any) -> Array:
    shape = rows._spec.shape
    column = bind(primitives.reshape, flat, shape=(shape[0], *[1] * (len(shape) - 1)))
    others = scalar_array(otherwise, rows.dtype, shape)
    return bind(primitives.select, broadcast(column, shape), rows, others)
