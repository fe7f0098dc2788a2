"""Changing the shape and the order of arrays. What NumPy gives as a view is a view here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile.dims import Shape, Size, decide, exact_divide, index_divide, product, require, symbolic
from fusile.dims.arithmetic import remainder
from fusile.ir import dtypes, primitives
from fusile.lazy.array import Array, bind, root_of, view
from fusile.ops.arguments import as_tuple, axes_of, axis_of, finished, replaced, shape_of, size_of
from fusile.ops.data_types import copy_of
from fusile.ops.operands import (
    as_array,
    cast,
    common_shape,
    conform,
    merge_shapes,
    promote_types,
    same_size,
)

__all__ = [
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "concat", "expand_dims", "flip",
    "moveaxis", "permute_dims", "repeat", "reshape", "roll", "sliding_window_view", "squeeze",
    "stack", "tile", "transpose", "unstack",
]  # fmt: skip


def reshaped(x: Array, shape: Shape) -> Array:
    """``x`` under a shape that is known to fit; a view where NumPy's would be."""
    return view(x, primitives.reshape, shape=shape)


def flattened(x: Array) -> Array:
    """``x`` as one row."""
    return reshaped(x, (x._spec.size,))


def ravel(x: Array) -> Array:
    """``x`` as one row: a view if its elements lie in order without gaps, and else a copy."""
    shape = root_of(x)._spec.shape
    for primitive, params in x._steps:
        if primitive is primitives.slice_:
            # Only the first axis with several elements may be cut.
            sizes = params["sizes"]
            first = next((axis for axis, size in enumerate(sizes) if size != 1), len(sizes))
            if set(params["steps"]) != {1} or sizes[first + 1 :] != shape[first + 1 :]:
                return copy_of(flattened(x))
            shape = sizes
        elif primitive is primitives.reshape:
            shape = params["shape"]
        elif primitive is primitives.gather:
            if params["axes"] != tuple(range(len(params["axes"]))):
                return copy_of(flattened(x))
            shape = shape[len(params["axes"]) :]
        elif params.get("axes") != tuple(range(len(shape))):
            return copy_of(flattened(x))
    return flattened(x)


def slice_along(x: Array, axis: int, start: Size, size: Size, step: int = 1) -> Array:
    """A view of part of one axis, which is known to lie inside it."""
    return view(
        x,
        primitives.slice_,
        starts=replaced((0,) * x.ndim, axis, start),
        sizes=replaced(x._spec.shape, axis, size),
        steps=replaced((1,) * x.ndim, axis, step),
    )


def stretched(x: Array, shape: Shape) -> Array | None:
    """A view of ``x`` broadcast to a shape, or None if it does not fit."""
    if x.ndim > len(shape):
        return None
    fitted: list[Size] = []
    for old, new in zip(x._spec.shape, shape[len(shape) - x.ndim :]):
        if old == new or (old != 1 and same_size(old, new)):
            fitted.append(new)
        elif require(old - 1, "=="):
            fitted.append(1)
        else:
            return None
    if tuple(fitted) != x._spec.shape:
        x = view(x, primitives.slice_, starts=(0,) * x.ndim, sizes=fitted, steps=(1,) * x.ndim)
    return (
        reshaped(x, shape) if x._spec.shape == shape else view(x, primitives.broadcast, shape=shape)
    )


def broadcast_to(x: Any, /, shape: Any) -> Array:
    """A view with axes of size one stretched, and axes added in front, to give a shape."""
    x, shape = as_array(x), shape_of("broadcast_to", shape)
    if (result := stretched(x, shape)) is None:
        raise ValueError(f"broadcast_to of {x._spec}: it does not stretch to the shape {shape}")
    return result


def broadcast_arrays(*arrays: Any) -> tuple[Array, ...]:
    """Views of the arrays in the shape that they broadcast to."""
    operands = [as_array(x) for x in arrays]
    shape = common_shape("broadcast_arrays", operands)
    return tuple(broadcast_to(x, shape) for x in operands)


def broadcast_shapes(*shapes: Any) -> tuple[int, ...]:
    """The shape that arrays of these shapes broadcast to."""
    result: Shape = ()
    for shape in shapes:
        if (merged := merge_shapes(result, shape_of("broadcast_shapes", shape))) is None:
            raise ValueError(f"broadcast_shapes: the shapes {shapes} cannot be broadcast together")
        result = merged
    return tuple(map(symbolic, result))


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Array:
    """The same elements, in row-major order, under another shape. One size may be -1."""
    x = as_array(x)
    sizes = tuple([size_of("reshape", size) for size in as_tuple(shape)])
    free = [axis for axis, size in enumerate(sizes) if decide(size, ">=") is False]
    if len(free) > 1:
        raise ValueError(f"reshape of {x._spec}: only one size in {sizes} can be left open")
    filled, total = sizes, x._spec.size
    if free:
        rest = product(replaced(sizes, free[0]))
        if not require(rest, "!="):
            raise ValueError(f"reshape of {x._spec}: any size would do for the -1 in {sizes}")
        exact = exact_divide(total, rest)
        filled = replaced(sizes, free[0], index_divide(total, rest) if exact is None else exact)
    if not same_size(product(filled), total):
        raise ValueError(
            f"reshape of {x._spec}: its {total} elements do not fill the shape {sizes}"
        )
    result = reshaped(x, filled)
    if copy is False and root_of(result) is not root_of(x):
        raise ValueError(f"reshape of {x._spec}: this view needs a copy to take the shape {sizes}")
    return copy_of(result) if copy else result


def expand_dims(x: Any, /, axis: Any = 0) -> Array:
    """A view with new axes of size one at these positions of the result."""
    x, added = as_array(x), len(as_tuple(axis))
    axes, sizes = axes_of("expand_dims", x, as_tuple(axis), added), iter(x._spec.shape)
    return reshaped(x, tuple(1 if i in axes else next(sizes) for i in range(x.ndim + added)))


def squeeze(x: Any, /, axis: Any = None) -> Array:
    """A view without these axes, which must have size one; by default without all such axes."""
    x = as_array(x)
    shape = x._spec.shape
    if axis is None:
        axis = [i for i, size in enumerate(shape) if decide(size - 1, "==")]
    axes = axes_of("squeeze", x, axis)
    for i in axes:
        if not same_size(shape[i], 1):
            raise ValueError(f"squeeze of {x._spec}: axis {i} has size {shape[i]}, not 1")
    kept = tuple(1 if i in axes else size for i, size in enumerate(shape))
    x = x if kept == shape else broadcast_to(x, kept)
    return reshaped(x, tuple(size for i, size in enumerate(shape) if i not in axes))


def _permuted(name: str, x: Array, axes: Any) -> Array:
    order = axes_of(name, x, axes)
    if len(order) != x.ndim:
        raise ValueError(f"{name} of {x._spec}: {axes} must name each of its axes once")
    if order == tuple(range(x.ndim)):
        return reshaped(x, x._spec.shape)
    return view(x, primitives.transpose, axes=order)


def permute_dims(x: Any, /, axes: Sequence[int]) -> Array:
    """A view whose axis ``i`` is axis ``axes[i]`` of ``x``."""
    return _permuted("permute_dims", as_array(x), axes)


def transpose(x: Any, /, axes: Sequence[int] | None = None) -> Array:
    """A view with the axes in the given order, or reversed."""
    x = as_array(x)
    return _permuted("transpose", x, range(x.ndim)[::-1] if axes is None else axes)


def moveaxis(x: Any, source: Any, destination: Any, /) -> Array:
    """A view with some axes moved to new positions, and the rest in their old order."""
    x = as_array(x)
    sources, targets = axes_of("moveaxis", x, source), axes_of("moveaxis", x, destination)
    if len(sources) != len(targets):
        raise ValueError(f"moveaxis of {x._spec}: {source} and {destination} differ in length")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources)):
        order.insert(target, axis)
    return permute_dims(x, order)


def swapaxes(x: Any, first: int, second: int, /) -> Array:
    """A view with two axes exchanged."""
    x = as_array(x)
    first, second = axis_of("swapaxes", x, first), axis_of("swapaxes", x, second)
    return permute_dims(x, [{first: second, second: first}.get(i, i) for i in range(x.ndim)])


def flip(x: Any, /, axis: Any = None) -> Array:
    """A view with the order reversed along some axes, by default all."""
    x = as_array(x)
    result = reshaped(x, x._spec.shape)
    for i in axes_of("flip", x, axis):
        size = x._spec.shape[i]
        if size not in (0, 1):
            result = slice_along(result, i, size - 1, size, -1)
    return result


def _operands(name: str, arrays: Any) -> list[Array]:
    operands = [as_array(x) for x in arrays]
    if not operands:
        raise ValueError(f"{name} needs at least one array")
    types = dict.fromkeys(x.dtype for x in operands)
    if len(types) > 1 and dtypes.string in types:
        described = " and ".join(map(dtypes.name, types))
        raise TypeError(f"{name} cannot join {described}; cast with astype first")
    dtype = promote_types(*types)
    return [cast(x, dtype) for x in operands]


def concat(arrays: Any, /, axis: int | None = 0) -> Array:
    """Join arrays along an axis that they have. With ``axis=None`` they are flattened first."""
    operands = _operands("concat", arrays)
    if axis is None:
        operands, axis = [flattened(x) for x in operands], 0
    axis = axis_of("concat", operands[0], axis)
    shape = replaced(operands[0]._spec.shape, axis, 0)
    for x in operands[1:]:
        merged = merge_shapes(shape, replaced(x._spec.shape, axis, 0), stretch=False)
        if merged is None or x.ndim != len(shape):
            raise ValueError(
                f"concat of {operands[0]._spec} and {x._spec}: "
                f"the shapes may differ only along axis {axis}"
            )
        shape = merged
    parts = [conform(x, replaced(shape, axis, x._spec.shape[axis])) for x in operands]
    parts = [x for x in parts if x._spec.shape[axis] != 0] or parts[:1]
    return copy_of(parts[0]) if len(parts) == 1 else bind(primitives.concatenate, *parts, axis=axis)


def stack(arrays: Any, /, axis: int = 0) -> Array:
    """Join arrays of one shape along a new axis."""
    operands = _operands("stack", arrays)
    shape = common_shape("stack", operands, stretch=False)
    axis = axis_of("stack", operands[0], axis, added=1)
    layer = (*shape[:axis], 1, *shape[axis:])
    return concat(
        [bind(primitives.reshape, conform(x, shape), shape=layer) for x in operands], axis
    )


def unstack(x: Any, /, axis: int = 0) -> tuple[Array, ...]:
    """The views of ``x`` at each position along an axis."""
    x = as_array(x)
    axis = axis_of("unstack", x, axis)
    shape = replaced(x._spec.shape, axis)
    layers = (reshaped(slice_along(x, axis, i, 1), shape) for i in range(x.shape[axis]))
    return tuple(layer if shape else finished(copy_of(layer)) for layer in layers)


def roll(x: Any, /, shift: Any, axis: Any = None) -> Array:
    """Shift elements along axes; those that leave at one end come back at the other."""
    x = as_array(x)
    if axis is None:
        return copy_of(reshaped(roll(flattened(x), shift, 0), x._spec.shape))
    shifts, axes = as_tuple(shift), as_tuple(axis)
    count = len(axes) if len(shifts) == 1 else len(shifts)
    if len(axes) not in (1, count):
        raise ValueError(f"roll of {x._spec}: the shifts {shift} do not match the axes {axis}")
    for turn in range(count):
        i = axis_of("roll", x, axes[turn % len(axes)])
        size = x._spec.shape[i]
        moved = _wrapped(size_of("roll", shifts[turn % len(shifts)], signed=True), size)
        x = concat([slice_along(x, i, size - moved, moved), slice_along(x, i, 0, size - moved)], i)
    return copy_of(x)


def _wrapped(shift: Size, size: Size) -> Size:
    """``shift % size``, without a remainder in the usual case of less than a turn."""
    for candidate in (shift, shift + size):
        if decide(candidate, ">=") and decide(size - candidate, ">="):
            return candidate
    return remainder(shift, size)


def tile(x: Any, repetitions: Any, /) -> Array:
    """Repeat the whole array along each axis."""
    x, counts = as_array(x), shape_of("tile", repetitions)
    rank = max(x.ndim, len(counts))
    sizes = (1,) * (rank - x.ndim) + x._spec.shape
    counts = (1,) * (rank - len(counts)) + counts
    x = reshaped(x, sizes)
    for axis, (count, size) in enumerate(zip(counts, sizes)):
        if count != 1:
            x = _copies(x, axis, (1, size), (count, size))
    return copy_of(x)


def _copies(x: Array, axis: int, split: Shape, wide: Shape) -> Array:
    """Split an axis in two, stretch those, and merge them again."""
    shape = x._spec.shape
    x = bind(primitives.reshape, x, shape=replaced(shape, axis, *split))
    x = bind(primitives.broadcast, x, shape=replaced(shape, axis, *wide))
    return bind(primitives.reshape, x, shape=replaced(shape, axis, product(wide)))


def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> Array:
    """Repeat each element along an axis, all equally often or each by its own count."""
    x = as_array(x)
    if axis is None or not x.ndim:
        x, axis = flattened(x), axis or 0
    axis = axis_of("repeat", x, axis)
    size = x._spec.shape[axis]
    if isinstance(repeats, Array | np.ndarray | list | tuple):
        counts = as_array(repeats)
        if counts._spec.shape not in ((), (1,)):
            return _repeat_each(x, counts, axis)
        repeats = reshaped(counts, ())
    count = size_of("repeat", repeats)
    if not require(count, ">="):
        raise ValueError(f"repeat of {x._spec}: the count {count} is negative")
    return _copies(x, axis, (size, 1), (size, count))


def _repeat_each(x: Array, counts: Array, axis: int) -> Array:
    if counts.ndim != 1 or not same_size(counts._spec.shape[0], x._spec.shape[axis]):
        raise ValueError(f"repeat of {x._spec}: {counts._spec} counts do not match axis {axis}")
    if counts.dtype.kind not in "biu" and counts._spec.size != 0:
        raise TypeError(f"repeat of {x._spec}: the counts must be integers, not {counts._spec}")
    counts = cast(counts, dtypes.int64)
    if not require(size_of("repeat", (counts < 0).sum()), "=="):
        raise ValueError(f"repeat of {x._spec}: a count is negative")
    positions = bind(primitives.iota, size=size_of("repeat", counts.sum()))
    return x.take(counts.cumsum().searchsorted(positions, side="right"), axis)


def sliding_window_view(x: Any, /, window_shape: Any, axis: Any = None) -> Array:
    """A read-only view of every window of a shape. The windows' own axes come last.

    >>> import fusile as fx
    >>> sliding_window_view(fx.arange(4), 3)
    Array([[0, 1, 2],
           [1, 2, 3]])
    """
    name, x = "sliding_window_view", as_array(x)
    sizes = shape_of(name, window_shape)
    axes = range(x.ndim) if axis is None else [axis_of(name, x, i) for i in as_tuple(axis)]
    if len(sizes) != len(axes):
        raise ValueError(f"{name} of {x._spec}: the window {sizes} needs {len(axes)} sizes")
    result = x
    for i, size in zip(axes, sizes):
        slack = result._spec.shape[i] - size
        if not require(slack, ">="):
            raise ValueError(f"{name} of {x._spec}: the window {sizes} is larger than axis {i}")
        options = {"axis": i, "count": slack + 1, "size": size, "step": 1, "dilation": 1}
        result = view(result, primitives.windows, **options)
    return result
