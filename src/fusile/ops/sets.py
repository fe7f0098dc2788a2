"""Distinct values, and membership. Results are sorted, and every NaN is distinct."""

from __future__ import annotations

from typing import Any, NamedTuple

from fusile.dims import decide
from fusile.ir import dtypes
from fusile.lazy.array import Array
from fusile.ops import elementwise
from fusile.ops.conversion import asarray
from fusile.ops.creation import empty, full, zeros
from fusile.ops.data_types import copy_of
from fusile.ops.manipulation import concat, flattened, reshaped
from fusile.ops.masks import true_positions
from fusile.ops.operands import array_or_number, as_array, cast
from fusile.ops.searching import common_dtype, searchsorted
from fusile.ops.sorting import argsort, sort
from fusile.ops.statistical import cumulative_sum
from fusile.ops.utility import any as any_true

__all__ = ["isin", "unique_all", "unique_counts", "unique_inverse", "unique_values"]

# Up to this many candidates, comparing with each beats sorting them, and it fuses.
_FEW_CANDIDATES = 32


class UniqueAll(NamedTuple):
    """What `unique_all` finds."""

    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    """What `unique_counts` finds."""

    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    """What `unique_inverse` finds."""

    values: Array
    inverse_indices: Array


def _starts_a_run(ordered: Array) -> Array:
    flags = full(ordered.shape, True)
    flags[1:] = elementwise.not_equal(ordered[1:], ordered[:-1])
    return flags


def _run_lengths(starts: Array, total: int) -> Array:
    edges = concat([starts, full(1, total)])
    return edges[1:] - edges[:-1]


def unique_values(x: Any, /) -> Array:
    """The distinct values."""
    ordered = sort(x, None)
    return ordered[_starts_a_run(ordered)]


def unique_counts(x: Any, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    ordered = sort(x, None)
    starts = true_positions(_starts_a_run(ordered))
    return UniqueCounts(ordered[starts], _run_lengths(starts, ordered.size))


def unique_inverse(x: Any, /) -> UniqueInverse:
    """The distinct values, and the positions among them that rebuild ``x``."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_all(x: Any, /) -> UniqueAll:
    """The distinct values, where each first occurs, how they rebuild ``x``, and their counts."""
    x = as_array(x)
    order = argsort(x, None)
    ordered = flattened(x)[order]
    flags = _starts_a_run(ordered)
    starts = true_positions(flags)
    inverse = empty(x.size, dtypes.int64)
    inverse[order] = cumulative_sum(flags) - 1
    inverse = copy_of(reshaped(inverse, x._spec.shape))
    return UniqueAll(ordered[starts], order[starts], inverse, _run_lengths(starts, x.size))


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
    """Whether each element of ``x1`` occurs in ``x2``; with ``invert``, whether it does not."""
    x1, x2 = array_or_number(x1), array_or_number(x2)
    if type(x1) is not Array and type(x2) is Array:
        found = any_true(elementwise.equal(x1, x2))
    elif type(x2) is not Array:
        found = elementwise.equal(x1, x2)
    else:
        found = _among(x1, flattened(x2))
    return copy_of(elementwise.logical_not(found) if invert else found)


def _among(x: Array, candidates: Array) -> Array:
    [count] = candidates._spec.shape
    if type(count) is int and count <= _FEW_CANDIDATES:
        return any_true(elementwise.equal(x[..., None], candidates), -1)
    dtype = common_dtype("isin", x, candidates)
    if decide(count, "=="):
        return zeros(x.shape, dtypes.bool_)
    if dtype == dtypes.float64 and {x.dtype.kind, candidates.dtype.kind} == {"i", "u"}:
        dtype = candidates.dtype  # A float would lose digits. A value that wraps fails below.
    ordered = sort(candidates)
    places = searchsorted(cast(ordered, dtype), asarray(x, dtype))
    return elementwise.equal(ordered[elementwise.minimum(places, ordered.size - 1)], x)
