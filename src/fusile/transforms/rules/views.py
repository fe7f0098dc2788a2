"""Rules for the views. Each is linear, so it is its own derivative."""

from __future__ import annotations

from typing import Any

from fusile.dims import Shape
from fusile.ir import Spec
from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind, read, wrap
from fusile.transforms.rules.build import (
    broadcast,
    define_linear,
    reshape,
    shape_of,
    sum_over,
    swap,
    transpose,
)
from fusile.transforms.rules.cotangents import Region
from fusile.transforms.rules.tables import transpose_rule, vmap_rule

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
