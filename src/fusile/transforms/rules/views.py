"""Rules for the views. Each is linear, so it is its own derivative."""

from __future__ import annotations

from typing import Any

from fusile import dims
from fusile.dims import Shape, Size
from fusile.ir import Spec, make_spec
from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind, read, wrap
from fusile.transforms.rules.build import (
    broadcast,
    changed,
    cut,
    define_linear,
    move_axis,
    pad_axis,
    plus,
    positions,
    reshape,
    shape_of,
    sum_over,
    swap,
    transpose,
)
from fusile.transforms.rules.cotangents import Region, Scattered, total
from fusile.transforms.rules.tables import transpose_rule, vmap_rule

# Windows that overlap more than this are scattered back, instead of shifted and added.
_SHIFTS = 16

define_linear(p.broadcast, p.transpose, p.reshape, p.slice_, p.windows)

transpose_rule(p.reshape)(lambda c, operands, shape: [reshape(c, operands[0].shape)])
transpose_rule(p.slice_)(lambda c, operands, starts, sizes, steps: [Region(c, starts, steps)])


@transpose_rule(p.broadcast)
def _broadcast_transpose(cotangent: Array, operands: list[Spec], shape: Shape) -> list[Array]:
    own = operands[0].shape
    aligned = (1,) * (len(shape) - len(own)) + own
    stretched = [axis for axis, (old, new) in enumerate(zip(aligned, shape)) if old != new]
    return [reshape(sum_over(cotangent, stretched), own)]


@transpose_rule(p.transpose)
def _transpose_transpose(
    cotangent: Array, operands: list[Spec], axes: tuple[int, ...]
) -> list[Array]:
    value, rank = read(cotangent), len(axes)
    swaps_matrices = axes == (*range(rank - 2), rank - 1, rank - 2)
    if swaps_matrices and value.primitive is p.matmul and value.inputs:
        # The gradient of `x @ w.T` then comes out laid out as `w` is, with no copy.
        left, right = map(wrap, value.inputs)
        return [bind(p.matmul, swap(right), swap(left))]
    return [transpose(cotangent, map(axes.index, range(rank)))]


@transpose_rule(p.windows)
def _windows_transpose(
    cotangent: Array,
    operands: list[Spec],
    axis: int,
    count: Size,
    size: Size,
    step: int,
    dilation: int,
) -> list[Any]:
    shape = operands[0].shape
    span = (size - 1) * dilation + 1
    if type(span) is not int or not 0 < span <= _SHIFTS * step:
        index = positions((count, size), 0) * step + positions((count, size), 1) * dilation
        values = move_axis(move_axis(cotangent, axis, 0), -1, 1)
        return [Scattered(values, [index], (axis,))]
    if dilation > 1:
        spaced = make_spec(changed(shape_of(cotangent), -1, span), cotangent.dtype)
        origin, steps = (0,) * cotangent.ndim, changed((1,) * cotangent.ndim, -1, dilation)
        cotangent = total([Region(cotangent, origin, steps)], spaced)
    # Parts of the windows that are `step` wide do not overlap, so each is a mere reshape.
    cotangent = move_axis(cotangent, -1, axis + 1)
    pieces = []
    for start in range(0, span, step):
        width = min(step, span - start)
        piece = pad_axis(cut(cotangent, axis + 1, start, width), axis + 1, 0, step - width)
        piece = reshape(piece, changed(shape, axis, count * step))
        piece = pad_axis(piece, axis, start, dims.maximum(shape[axis] - start - count * step, 0))
        pieces.append(cut(piece, axis, 0, shape[axis]))
    return [plus(*pieces)]


@vmap_rule(p.broadcast)
def _broadcast_vmap(operands: list[Array], batched: list[bool], shape: Shape) -> Array:
    size, *own = shape_of(operands[0])
    aligned = reshape(operands[0], (size, *(1,) * (len(shape) - len(own)), *own))
    return broadcast(aligned, (size, *shape))


@vmap_rule(p.transpose)
def _transpose_vmap(operands: list[Array], batched: list[bool], axes: tuple[int, ...]) -> Array:
    return transpose(operands[0], (0, *(axis + 1 for axis in axes)))


@vmap_rule(p.reshape)
def _reshape_vmap(operands: list[Array], batched: list[bool], shape: Shape) -> Array:
    return reshape(operands[0], (shape_of(operands[0])[0], *shape))


@vmap_rule(p.slice_)
def _slice_vmap(
    operands: list[Array], batched: list[bool], starts: Shape, sizes: Shape, steps: tuple[int, ...]
) -> Array:
    [x] = operands
    return bind(p.slice_, x, starts=(0, *starts), sizes=(shape_of(x)[0], *sizes), steps=(1, *steps))


@vmap_rule(p.windows)
def _windows_vmap(operands: list[Array], batched: list[bool], axis: int, **params: Any) -> Array:
    return bind(p.windows, operands[0], axis=axis + 1, **params)
