"""Taking an index apart: into a view, and the arrays that pick from it."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from fusile.dims import Shape, Size, SymbolicInt, as_size, require
from fusile.ir import dtypes, primitives
from fusile.lazy.array import Array, read, root_of, rows_of, view
from fusile.lazy.concrete import stored_data
from fusile.lazy.values import context
from fusile.ops.arguments import size_of
from fusile.ops.manipulation import reshaped
from fusile.ops.masks import is_same, mask_of_positions, true_positions
from fusile.ops.operands import as_array, broadcast, cast, conform, merge_shapes, same_size
from fusile.ops.searching import unravelled
from fusile.ops.sizes import from_front, slice_region
from fusile.runtime.backend import current_backend

_BOUNDS = frozenset((int, type(None)))


class Pick(NamedTuple):
    """An integer or bool array in an index, and the first axis that it applies to."""

    array: Array
    axis: int
    # For errors: the axis as the user counts it, and the indices if they came from NumPy.
    original_axis: int
    data: np.ndarray | None


class Selection(NamedTuple):
    """What an index selects."""

    # The view that the integers, slices and Nones give. The axes that arrays index are whole.
    base: Array
    picks: list[Pick]
    # Where the axes of the index arrays go among the others.
    position: int
    is_scalar: bool

    @property
    def lone_mask(self) -> Pick | None:
        """The one array of the index, if there is one and it is a mask."""
        is_mask = len(self.picks) == 1 and self.picks[0].array.dtype.kind == "b"
        return self.picks[0] if is_mask else None


def _invalid(x: Array, item: Any) -> IndexError:
    described = item._spec if type(item) is Array else type(item).__name__
    return IndexError(
        f"cannot index {x._spec} with {described}: only integers, slices, ..., None, "
        "and integer or bool arrays are valid indices"
    )


def _entry(x: Array, item: Any) -> Any:
    """One item of an index as None, Ellipsis, a slice, an integer or an array."""
    kind = type(item)
    if kind in (int, slice, SymbolicInt) or item is None or item is Ellipsis:
        return item
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, float | complex | str | bytes):
        raise _invalid(x, item)
    if kind is not Array and not isinstance(item, np.ndarray):
        if hasattr(kind, "__index__") and kind is not bool and not getattr(item, "ndim", 0):
            return np.asarray(item) if isinstance(item, np.bool_) else operator.index(item)
        try:
            item = as_array(item)
        except TypeError:
            raise _invalid(x, item) from None
        if item._spec.size == 0:
            item = cast(item, dtypes.int64)
    if type(item) is Array and item.dtype == dtypes.extent:
        item = cast(item, dtypes.int64)
    if item.dtype.kind not in "biu":
        raise _invalid(x, as_array(item) if item.dtype.kind in "fc" else item)
    if kind is Array and item._scalar and item.dtype.kind != "b" and _is_at_hand(item):
        return int(item)  # As with a NumPy integer, the result is a view.
    return item


def _is_at_hand(index: Array) -> bool:
    return _is_eager() or read(index).primitive in (primitives.constant, primitives.full)


def _is_eager() -> bool:
    return context.trace is None and current_backend().computes


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    is_mask = isinstance(entry, Array | np.ndarray) and entry.dtype.kind == "b"
    return entry.ndim if is_mask else 1


def _region(x: Array, entry: slice, size: Size) -> tuple[Size, Size, int]:
    step = 1 if entry.step is None else operator.index(entry.step)
    if step == 0:
        raise ValueError(f"cannot index {x._spec} with a slice whose step is zero")
    if entry.start is None and entry.stop is None and step == 1:
        return 0, size, 1
    start, stop = (
        None if bound is None else size_of("slice", bound, signed=True)
        for bound in (entry.start, entry.stop)
    )
    return slice_region(start, stop, step, size)


def checked_position(x: Array, index: Size, axis: int) -> Size:
    """One index into an axis, counted from the front. It must lie inside."""
    size = x._spec.shape[axis]
    if type(index) is int and type(size) is int and -size <= index < size:
        return index % size
    if not (require(index + size, ">=") and require(size - 1 - index, ">=")):
        raise IndexError(
            f"index {index} is out of bounds for axis {axis} with size {size}, of {x._spec}"
        )
    return from_front(index, size)


def _plain_rows(x: Array, key: Any) -> range | None:
    """The rows that the commonest indices, ``x[i]`` and ``x[a:b]``, cut from a fixed size."""
    size = x._spec.shape[0] if x._spec.shape else None
    if type(size) is not int:
        return None
    if type(key) is int and -size <= key < size:
        rows = range(key % size, key % size + 1)
    elif type(key) is slice and key.step is None and {type(key.start), type(key.stop)} <= _BOUNDS:
        rows = range(size)[key]
    else:
        return None
    return rows if len(rows) < size else None


def _with_mask_for_positions(x: Array, entries: list[Any]) -> list[Any]:
    """A traced ``x[nonzero(mask)]`` as ``x[mask]``, which often needs no positions."""
    if set(map(type, entries)) != {Array} or len(entries) > x.ndim:
        return entries
    if (mask := mask_of_positions(entries[0], x._spec.shape[: len(entries)])) is None:
        return entries
    expected = unravelled(true_positions(mask), mask._spec.shape)
    return [mask] if all(is_same(read(a), read(b)) for a, b in zip(entries, expected)) else entries


def select(x: Array, key: Any) -> Selection:
    """Apply the basic part of an index, and collect its arrays."""
    if x._base is None and (rows := _plain_rows(x, key)):
        return Selection(rows_of(x, rows, type(key) is slice), [], 0, True)
    entries = [_entry(x, item) for item in (key if isinstance(key, tuple) else (key,))]
    entries = _with_mask_for_positions(x, entries)
    shape = x._spec.shape
    taken = sum(map(_axes_taken, entries))
    ellipses = sum(entry is Ellipsis for entry in entries)
    if ellipses > 1:
        raise IndexError(f"an index into {x._spec} can have only one ellipsis")
    if taken > len(shape):
        raise IndexError(f"too many indices for {x._spec}: {taken} for {len(shape)} dimensions")
    regions: list[tuple[Size, Size, int]] = [(0, size, 1) for size in shape]
    result: list[Size] = []
    picks: list[Pick] = []
    # Beside arrays, integers count as arrays too: each as (place in the index, place in the view).
    advanced: list[tuple[int, int]] = []
    axis = 0
    for place, entry in enumerate(entries):
        count = len(shape) - taken if entry is Ellipsis else _axes_taken(entry)
        if entry is None:
            result.append(1)
        elif entry is Ellipsis:
            result += shape[axis : axis + count]
        elif type(entry) is slice:
            regions[axis] = _region(x, entry, shape[axis])
            result.append(regions[axis][1])
        else:
            advanced.append((place, len(result)))
            if type(entry) in (int, SymbolicInt):
                regions[axis] = (checked_position(x, as_size(entry), axis), 1, 1)
            else:
                picks.append(_pick(x, entry, axis, len(result)))
                result += shape[axis : axis + count] or (1,)
        axis += count
    result += shape[axis:]
    base = x
    if any(region != (0, size, 1) for region, size in zip(regions, shape)):
        starts, sizes, steps = zip(*regions)
        base = view(x, primitives.slice_, starts=starts, sizes=sizes, steps=steps)
    together = bool(picks) and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    position = advanced[0][1] if together else 0
    if base is x or base._spec.shape != tuple(result):
        base = reshaped(base, tuple(result))
    return Selection(base, picks, position, not ellipses)


def _pick(x: Array, entry: Any, axis: int, view_axis: int) -> Pick:
    array = as_array(entry)
    if array.dtype.kind != "b":
        return Pick(array, view_axis, axis, None if entry is array else entry)
    covered = x._spec.shape[axis : axis + array.ndim]
    # As in NumPy, an empty axis of a mask fits any size.
    if not all(own == 0 or same_size(own, size) for own, size in zip(array._spec.shape, covered)):
        raise IndexError(
            f"the mask {array._spec} does not match the sizes {covered} of {x._spec} at axis {axis}"
        )
    mask = broadcast(as_array(False), covered) if array._spec.size == 0 else conform(array, covered)
    return Pick(reshaped(mask, covered or (1,)), view_axis, axis, None)


def _known(pick: Pick, evaluate: bool) -> np.ndarray | None:
    """The indices, if looking at them costs no evaluation or ``evaluate`` allows one."""
    if pick.data is not None:
        return pick.data
    value = root_of(pick.array)._value
    if context.trace is not None:
        is_literal = value.primitive is primitives.constant and not pick.array._steps
        return value.params["value"].array if is_literal else None
    is_ready = value.data is not None or value.primitive is primitives.full
    return stored_data(pick.array) if (is_ready or evaluate) and _is_eager() else None


def index_arrays(
    x: Array, picks: list[Pick], evaluate: bool = False
) -> tuple[list[Array], tuple[int, ...]]:
    """Integer arrays of one shape for the picks, and the axis of the view that each indexes."""
    indices: list[Array] = []
    axes: list[int] = []
    for pick in picks:
        array = pick.array
        is_mask = array.dtype.kind == "b"
        found = unravelled(true_positions(array), array._spec.shape) if is_mask else (array,)
        indices += found
        axes += range(pick.axis, pick.axis + len(found))
    shape: Shape | None = ()
    for index in indices:
        shape = None if shape is None else merge_shapes(shape, index._spec.shape)
    if shape is None:
        described = " and ".join(str(index._spec) for index in indices)
        raise IndexError(f"the indices {described} into {x._spec} cannot be broadcast together")
    for pick in picks:
        if pick.array.dtype.kind != "b" and 0 not in shape:
            data = _known(pick, evaluate)
            for extreme in () if data is None else (data.min(), data.max()):
                checked_position(x, int(extreme), pick.original_axis)
    return [broadcast(index, shape) for index in indices], tuple(axes)


def result_order(index_rank: int, rank: int, position: int) -> tuple[int, ...]:
    """The transposition that moves the leading axes of a gather to where NumPy has them."""
    rest = range(index_rank, rank)
    return (*rest[:position], *range(index_rank), *rest[position:])
