"""Operators that read shapes, or give the same elements another one."""

from __future__ import annotations

import math

import numpy as np

from fusile import ops as xp
from fusile.dims import as_size, exact_divide, symbolic
from fusile.lazy.array import Array
from fusile.onnx import values
from fusile.onnx.ops.common import at_least, axis_of, choose, equal_sizes
from fusile.onnx.table import lowers
from fusile.onnx.values import FOLDED_SIZE, Foldable, Integers, Item, Size, Sizes, namespace
from fusile.ops.operands import broadcast, same_size


@lowers("Shape")
def shape_of(x: Item, *, start: int = 0, end: int | None = None) -> Item:
    return values.from_sizes(values.shape_of(x)[start:end])


@lowers("Size")
def size_of(x: Item) -> Item:
    return values.from_sizes(math.prod(values.shape_of(x)))


@lowers("Reshape")
def reshape(x: Foldable, shape: Sizes, *, allowzero: int = 0) -> Foldable:
    target = []
    for axis, size in enumerate(shape):
        old = x.shape[axis] if axis < x.ndim and not allowzero else None
        if at_least(size, 0) is None:
            return xp.reshape(x, _resolved_from_data(x, shape, allowzero))
        is_copy = old is not None and as_size(old) != as_size(size) and equal_sizes(size, 0)
        target.append(old if is_copy else size)
    open_axes = [axis for axis, size in enumerate(target) if not at_least(size, 0)]
    if len(open_axes) > 1 or any(not equal_sizes(target[axis], -1) for axis in open_axes):
        raise ValueError(f"the shape {shape} may hold one -1, and no other negative size")
    for axis in open_axes:
        target[axis] = _quotient(x.size, math.prod(target[:axis] + target[axis + 1 :]))
    if not same_size(math.prod(target), x.size):
        raise ValueError(f"a tensor of shape {x.shape} cannot take the shape {tuple(shape)}")
    return x.reshape(tuple(target))


def _quotient(total: Size, part: Size) -> Size:
    exact = exact_divide(as_size(total), as_size(part))
    if exact is not None:
        return symbolic(exact)
    return 0 if equal_sizes(part, 0) else total // part


def _resolved_from_data(x: Array, shape: Sizes, allowzero: int) -> tuple[Size, ...]:
    """A shape in which only the run will show where the 0 and the -1 are."""
    old = [*x.shape, *[0] * len(shape)][: len(shape)]
    given = xp.asarray(shape)
    given = given if allowzero else xp.where(given == 0, xp.asarray(old), given)
    resolved = xp.where(given == -1, x.size // xp.prod(xp.abs(given)), given)
    return tuple(
        size if at_least(size, 1) else values.count(resolved[axis])
        for axis, size in enumerate(shape)
    )


@lowers("Flatten")
def flatten(x: Foldable, *, axis: int = 1) -> Foldable:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@lowers("Squeeze")
def squeeze(x: Foldable, axes: Integers | None = None) -> Foldable:
    if axes is None:
        axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = {axis_of(axis, x.ndim) for axis in axes}
    if not all(same_size(x.shape[axis], 1) for axis in dropped):
        raise ValueError(f"the axes {axes} of the shape {x.shape} do not all have size 1")
    return x.reshape(tuple(size for axis, size in enumerate(x.shape) if axis not in dropped))


@lowers("Unsqueeze")
def unsqueeze(x: Foldable, axes: Integers) -> Foldable:
    added = {axis_of(axis, x.ndim + len(axes)) for axis in axes}
    if len(added) < len(axes):
        raise ValueError(f"the axes {axes} repeat")
    shape = list(x.shape)
    for axis in sorted(added):
        shape.insert(axis, 1)
    return x.reshape(tuple(shape))


@lowers("Transpose")
def transpose(x: Foldable, *, perm: list[int] | None = None) -> Foldable:
    return namespace(x).permute_dims(x, tuple(range(x.ndim))[::-1] if perm is None else tuple(perm))


@lowers("Concat")
def concatenate(*parts: Foldable, axis: int) -> Foldable:
    return namespace(parts[0]).concat([x for x in parts if x is not None], axis=axis)


@lowers("Expand")
def expand(x: Item, shape: Sizes) -> Item:
    own = values.shape_of(x)
    rank = max(len(own), len(shape))
    pairs = zip([*[1] * (rank - len(own)), *own], [*[1] * (rank - len(shape)), *shape])
    target = tuple(_stretched(old, new) for old, new in pairs)
    is_static = all(type(size) is int for size in target)
    if values.is_foldable(x) and is_static and math.prod(target) <= FOLDED_SIZE:
        return values.from_folded(np.broadcast_to(x.array, target).copy(), values.dtype_of(x))
    return broadcast(values.as_tensor(x), tuple(map(as_size, target)))


def _stretched(old: Size, new: Size) -> Size:
    if as_size(old) == 1:
        return new
    if as_size(new) == 1 or equal_sizes(old, new):
        return old
    if equal_sizes(old, 1):
        return new
    if not (equal_sizes(new, 1) or same_size((new - 1) * (new - old), 0)):
        raise ValueError(f"an axis of size {old} cannot be expanded to {new}")
    return old


@lowers("Tile")
def tile(x: Array, repeats: Sizes) -> Array:
    if len(repeats) != x.ndim:
        raise ValueError(f"it needs {x.ndim} repeats, not {len(repeats)}")
    spaced = xp.reshape(x, tuple(n for size in x.shape for n in (1, size)))
    copies = xp.broadcast_to(spaced, tuple(n for pair in zip(repeats, x.shape) for n in pair))
    return xp.reshape(copies, tuple(count * size for count, size in zip(repeats, x.shape)))


@lowers("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = x.shape
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    split, order = choose(
        {
            "DCR": ((*block, depth), (0, 3, 4, 1, 5, 2)),
            "CRD": ((depth, *block), (0, 1, 4, 2, 5, 3)),
        },
        mode,
        "mode",
    )
    y = xp.permute_dims(xp.reshape(x, (batch, *split, height, width)), order)
    return xp.reshape(y, (batch, depth, height * blocksize, width * blocksize))


@lowers("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    order = choose({"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, mode, "mode")
    y = xp.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    return xp.reshape(xp.permute_dims(y, order), (batch, channels * blocksize**2, rows, columns))
