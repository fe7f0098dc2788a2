"""Writing through an index."""

from __future__ import annotations

from typing import Any

from fusile.dims import Shape
from fusile.ir import dtypes, primitives
from fusile.ir.primitives.indexing import COMBINERS
from fusile.lazy.array import Array, bind, read, root_of, write
from fusile.ops import elementwise
from fusile.ops.arguments import replaced
from fusile.ops.conversion import asarray
from fusile.ops.data_types import copy_of
from fusile.ops.indexing.keys import Selection, index_arrays, result_order, select
from fusile.ops.manipulation import reshaped, stretched
from fusile.ops.masks import unmasked
from fusile.ops.operands import as_array, fit, same_size


def setitem(x: Array, key: Any, values: Any) -> None:
    """``x[key] = values``. The values are cast to the dtype of ``x`` and broadcast."""
    _update(x, key, values, "set")


def scatter(x: Any, key: Any, values: Any, combine: str = "set") -> Array:
    """A copy of ``x`` with values combined into ``x[key]``, once for each time a place is named.

    ``combine`` is ``"set"``, ``"add"``, ``"multiply"``, ``"minimum"`` or ``"maximum"``.
    """
    if combine not in COMBINERS:
        raise ValueError(f"scatter: {combine!r} is none of {', '.join(COMBINERS)}")
    result = copy_of(as_array(x))
    _update(result, key, values, combine)
    return result


def _update(x: Array, key: Any, values: Any, combine: str) -> None:
    selection = select(x, key)
    base, values = selection.base, asarray(values, x.dtype)
    if not selection.picks:
        # `x[i] += v` ends by assigning the view to itself.
        if combine != "set" or root_of(values) is not root_of(x) or values._steps != base._steps:
            write(base, read(_combined(base, _fitted(x, values, base._spec.shape), combine)))
    elif combine == "set" and _is_view_at(values, x, key):
        pass  # The same, for an index that is computed.
    elif (spread := _spread_over_mask(x, selection, values)) is not None:
        [pick] = selection.picks
        trailing = base.ndim - pick.axis - pick.array.ndim
        mask = reshaped(pick.array, pick.array._spec.shape + (1,) * trailing)
        mask = fit(mask, dtypes.bool_, base._spec.shape)
        write(base, read(bind(primitives.select, mask, _combined(base, spread, combine), base)))
    else:
        write(base, read(_scattered(x, selection, values, combine)))


def _is_view_at(values: Array, x: Array, key: Any) -> bool:
    is_picked = bool(values._steps) and values._steps[-1][0] is primitives.gather
    return is_picked and root_of(values) is root_of(x) and x[key]._steps == values._steps


def _combined(old: Array, new: Array, combine: str) -> Array:
    return new if combine == "set" else getattr(elementwise, combine)(old, new)


def _fitted(x: Array, values: Array, shape: Shape) -> Array:
    """The values in the shape of the places that they go to."""
    own, result = values._spec.shape, values
    if own == shape:
        return values
    extra = max(len(own) - len(shape), 0)
    if extra and all(same_size(size, 1) for size in own[:extra]):
        result = reshaped(values, own[extra:])
    if (fitted := stretched(result, shape)) is None:
        raise ValueError(
            f"assignment to {x._spec}: the values {values._spec} cannot be broadcast to the "
            f"shape {shape} that the index selects"
        )
    return fitted


def _spread_over_mask(x: Array, selection: Selection, values: Array) -> Array | None:
    """For a lone mask, the values at every place of the view, unless they vary along it."""
    if (mask := selection.lone_mask) is None:
        return None
    shape, start = selection.base._spec.shape, mask.axis
    if not values.ndim:
        return _fitted(x, values, shape)
    stop = start + mask.array.ndim
    if start == 0 and values._spec.shape[1:] == shape[stop:]:
        whole = unmasked(values, mask.array)
        if whole is not None:
            return reshaped(whole, shape)
    counted = values.ndim - 1 - (len(shape) - stop)
    if selection.position != start or (counted >= 0 and values._spec.shape[counted] != 1):
        return None
    one = (*shape[:start], 1, *shape[stop:])
    spread = reshaped(_fitted(x, values, one), replaced(one, start, *[1] * (stop - start)))
    return _fitted(x, spread, shape)


def _scattered(x: Array, selection: Selection, values: Array, combine: str) -> Array:
    base, picks, position, _ = selection
    # The indices are checked first, so that a write that fails leaves the array as it was.
    indices, axes = index_arrays(x, picks, evaluate=True)
    rest = [size for axis, size in enumerate(base._spec.shape) if axis not in axes]
    gathered = (*indices[0]._spec.shape, *rest)
    order = result_order(indices[0].ndim, len(gathered), position)
    updates = _fitted(x, values, tuple(gathered[axis] for axis in order))
    if position and indices[0].ndim:
        inverse = tuple(map(order.index, range(len(order))))
        updates = bind(primitives.transpose, updates, axes=inverse)
    return bind(primitives.scatter, base, updates, *indices, axes=axes, combine=combine)
