"""Sorting, searching and sets."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile import ops as xp
from fusile.ir import dtypes
from fusile.lazy.array import Array
from fusile.ops.arguments import as_tuple
from fusile.ops.manipulation import flattened
from fusile.ops.numpy.registry import along, implements, is_inexact, only_default, same_in_namespace
from fusile.ops.operands import as_array, cast


@implements(np.sort)
def sort(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    """A sorted copy. Every kind of sort is stable here."""
    a, axis = along(a, axis)
    return xp.sort(a, axis=axis)


@implements(np.argsort)
def _argsort(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    a, axis = along(a, axis if a.ndim else None)
    return xp.argsort(a, axis=axis)


def _checked_for_partition(a: Array, kth: Any, axis: Any) -> tuple[Array, int]:
    a, axis = along(a, axis)
    for k in as_tuple(kth):
        if not -a.shape[axis] <= k < a.shape[axis]:
            raise ValueError(f"kth(={k}) is out of bounds for an axis with size {a.shape[axis]}")
    return a, axis


# A sorted array is partitioned at every position.
implements(np.partition)(
    lambda a, kth, axis=-1, kind=None: sort(*_checked_for_partition(a, kth, axis))
)
implements(np.argpartition)(
    lambda a, kth, axis=-1, kind=None: _argsort(*_checked_for_partition(a, kth, axis))
)


@implements(np.lexsort, arrays=0)
def _lexsort(keys: Any, axis: int = -1) -> Array:
    if not len(keys):
        raise TypeError("lexsort needs at least one key")
    first, *others = map(as_array, keys)
    order = xp.argsort(first, axis=axis)
    for key in others:
        if key.shape != first.shape:
            raise ValueError(f"lexsort: the keys have the shapes {first.shape} and {key.shape}")
        within = xp.argsort(xp.take_along_axis(key, order, axis=axis), axis=axis)
        order = xp.take_along_axis(order, within, axis=axis)
    return order


@implements(np.unique)
def _unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    only_default(axis=(axis, None))
    flat = flattened(ar)
    order = xp.argsort(flat)
    ordered = flat[order] if return_index or return_inverse else xp.sort(flat)
    changes = ordered[1:] != ordered[:-1]
    if equal_nan and is_inexact(ar):
        changes &= ~xp.isnan(ordered[:-1])
    is_first = xp.concat([xp.ones((1,), dtype=bool), changes])[: flat.size]
    [starts] = xp.nonzero(is_first)
    results = [ordered[starts]]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        inverse = xp.zeros_like(order)
        inverse[order] = xp.cumulative_sum(cast(is_first, dtypes.int64)) - 1
        results.append(xp.reshape(inverse, ar.shape))
    if return_counts:
        results.append(xp.concat([starts, as_array([flat.size])])[1:] - starts)
    return tuple(results) if len(results) > 1 else results[0]


same_in_namespace("searchsorted unique_all unique_counts unique_inverse unique_values")


@implements(np.isin, arrays=2)
def _isin(
    element: Array,
    test_elements: Array,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Array:
    return xp.isin(element, test_elements, invert=invert)


implements(np.union1d, arrays=2)(lambda ar1, ar2: _unique(xp.concat([ar1, ar2], axis=None)))


@implements(np.intersect1d, arrays=2)
def _intersect1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    values = _unique(cast(ar1, xp.result_type(ar1, ar2)))
    return values[xp.isin(values, ar2)]


@implements(np.setdiff1d, arrays=2)
def _setdiff1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    values = flattened(ar1) if assume_unique else _unique(ar1)
    return values[xp.isin(values, ar2, invert=True)]


@implements(np.setxor1d, arrays=2)
def _setxor1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    return xp.sort(xp.concat([_setdiff1d(ar1, ar2), _setdiff1d(ar2, ar1)]))
