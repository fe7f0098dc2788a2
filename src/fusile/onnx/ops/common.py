"""What several families of lowerings need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from fusile import dims
from fusile import ops as xp
from fusile.dims import as_size, decide, symbolic
from fusile.ir import dtypes, primitives
from fusile.lazy.array import Array, bind
from fusile.onnx.errors import UnsupportedError
from fusile.onnx.values import Size
from fusile.ops.operands import cast

T = TypeVar("T")


def axis_of(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank}")
    return axis % rank


def choose(options: Mapping[Any, T], choice: Any, what: str) -> T:
    """The option that an attribute selects."""
    if choice not in options:
        raise UnsupportedError(f"{what} is {choice!r}, but fusile has only {list(options)}")
    return options[choice]


def widened(x: Array) -> Array:
    """A 16-bit float as float32, in which formulas of several steps are computed."""
    return cast(x, dtypes.float32) if dtypes.is_half(x.dtype) else x


def along(vector: Array, axis: int, rank: int) -> Array:
    """A vector, or a scalar, shaped to broadcast along one axis of an array."""
    if vector.ndim == 0:
        return vector
    return xp.reshape(vector, (vector.size, *[1] * (rank - 1 - axis_of(axis, rank))))


def scalar(x: Array) -> Array:
    """A tensor with one element as a 0-d array. Exporters write both forms."""
    return xp.reshape(x, ())


def positions(size: Size, axis: int = 0, rank: int = 1) -> Array:
    """The integers below ``size``, shaped to broadcast along one axis."""
    return along(bind(primitives.iota, size=as_size(size)), axis, rank)


def gather(x: Array, indices: Sequence[Array], axes: Sequence[int]) -> Array:
    """Index some axes at once. The result has the indices' common shape, then the other axes."""
    return bind(primitives.gather, x, *xp.broadcast_arrays(*indices), axes=tuple(axes))


def take(x: Array, indices: Array, axis: int) -> Array:
    """Index one axis, which the axes of ``indices`` replace."""
    axis, count = axis_of(axis, x.ndim), indices.ndim
    taken = bind(primitives.gather, x, indices, axes=(axis,))
    order = (*range(count, count + axis), *range(count), *range(count + axis, taken.ndim))
    return xp.permute_dims(taken, order) if axis and count else taken


def narrow(x: Any, axis: int, start: Size, size: Size, step: int = 1) -> Any:
    """``size`` elements of one axis, which must hold them."""
    axis = axis_of(axis, x.ndim)
    if type(x) is not Array:
        stop = start + size * step
        part = slice(start, stop if stop >= 0 else None, step) if size else slice(0)
        return x[(*[slice(None)] * axis, part)]
    starts, sizes, steps = [0] * x.ndim, list(x.shape), [1] * x.ndim
    starts[axis], sizes[axis], steps[axis] = start, size, step
    return bind(primitives.slice_, x, starts=tuple(starts), sizes=tuple(sizes), steps=tuple(steps))


def repeated(x: Array, axis: int, times: int, size: Size) -> Array:
    """Each element of an axis several times over, cut off at ``size``."""
    before, count, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = xp.broadcast_to(xp.expand_dims(x, axis=axis + 1), (*before, count, times, *after))
    return narrow(xp.reshape(copies, (*before, count * times, *after)), axis, 0, size)


def surround(x: Array, widths: Mapping[int, tuple[Size, Size]], value: Any = 0) -> Array:
    """Put copies of a value before and after some axes."""
    pairs = [widths.get(axis, widths.get(axis - x.ndim, (0, 0))) for axis in range(x.ndim)]
    if all(as_size(width) == 0 for pair in pairs for width in pair):
        return x
    before, after = zip(*pairs)
    return bind(primitives.pad, x, xp.asarray(value, dtype=x.dtype), before=before, after=after)


def at_least(left: Size, right: Size) -> bool | None:
    """Whether ``left >= right``; None where only the data will tell."""
    return decide(as_size(left) - as_size(right), ">=")


def equal_sizes(left: Size, right: Size) -> bool | None:
    """Whether two sizes are equal; None where only the data will tell."""
    return decide(as_size(left) - as_size(right), "==")


# These two prefer a guard to a `min` or `max` inside a size, since plain sizes fuse better.
def smaller(left: Size, right: Size) -> Size:
    """The smaller of two sizes."""
    if (is_smaller := at_least(right, left)) is None:
        return symbolic(dims.minimum(as_size(left), as_size(right)))
    return left if is_smaller else right


def larger(left: Size, right: Size) -> Size:
    """The larger of two sizes."""
    if (is_larger := at_least(left, right)) is None:
        return symbolic(dims.maximum(as_size(left), as_size(right)))
    return left if is_larger else right
