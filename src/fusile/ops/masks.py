"""The positions that a mask selects, and ways to do without them."""

from __future__ import annotations

from fusile.dims import Shape, Size, as_size
from fusile.ir import dtypes, primitives, topological_order
from fusile.lazy.array import Array, bind, read, wrap
from fusile.lazy.concrete import data_size
from fusile.lazy.values import Value, context
from fusile.ops.manipulation import flattened
from fusile.ops.operands import broadcast, cast, scalar_array

# How many operations deep two masks are compared before they count as different.
_COMPARED_DEPTH = 6


def _is_same(left: Value, right: Value, depth: int = _COMPARED_DEPTH) -> bool:
    """Whether two values of a trace are the same, or computed in the same way."""
    if left is right:
        return True
    return (
        depth > 0
        and left.primitive is right.primitive is not primitives.input_
        and (left.params, len(left.inputs)) == (right.params, len(right.inputs))
        and all(_is_same(x, y, depth - 1) for x, y in zip(left.inputs, right.inputs))
    )


def _true_count(flat: Array) -> Size:
    """How many elements of a 1-d mask are true. In a trace, equal masks share one symbol."""
    count = bind(primitives.reduce, cast(flat, dtypes.int64), axes=(0,), operator="add")
    for symbol, known in context.trace.sizes if context.trace else ():
        if _is_same(known.inputs[0] if known.inputs else known, read(count)):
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
    order = topological_order([read(values)], lambda x: x.inputs if _is_harmless(x) else ())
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
        and _is_same(positions.inputs[0], read(flat))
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
    column = bind(primitives.reshape, flat, shape=(shape[0], *[1] * (len(shape) - 1)))
    ones = scalar_array(1, source.dtype, shape)
    return bind(primitives.select, broadcast(column, shape), broadcast(source, shape), ones)
