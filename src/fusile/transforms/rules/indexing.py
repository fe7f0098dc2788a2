"""Rules for joining arrays, and for reading and writing parts of them."""

from __future__ import annotations

from typing import Any

from fusile.dims import Shape, Size, product
from fusile.ir import Spec, dtypes, make_spec
from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind, spec_of
from fusile.ops.operands import cast, scalar_array
from fusile.transforms.rules.build import (
    all_batched,
    batch_size,
    cut,
    define_linear,
    forward_rule,
    linear_rule,
    move_axis,
    not_linear,
    or_zeros,
    pad,
    positions,
    reshape,
    shape_of,
    sum_over,
    where,
    with_batch,
    zeros,
)
from fusile.transforms.rules.cotangents import Scattered
from fusile.transforms.rules.reductions import product_tangent
from fusile.transforms.rules.tables import transpose_rule, vmap_rule

Axes = tuple[int, ...]

define_linear(p.concatenate, p.pad, p.update_slice, p.gather)


@forward_rule(p.scatter)
def _scatter_jvp(
    primals: list[Array], tangents: list[Any], result: Array, axes: Axes, combine: str
) -> Array:
    if combine in ("set", "add"):
        return linear_rule(p.scatter)(primals, tangents, result, axes=axes, combine=combine)
    values, indices = primals[:2], primals[2:]
    changes = [or_zeros(t, spec_of(x)) for x, t in zip(values, tangents)]

    def fold(parts: list[Array], operator: str) -> Array:
        return bind(p.scatter, *parts, *indices, axes=axes, combine=operator)

    if combine == "multiply":
        return product_tangent(values, changes, fold)
    extremes = (result, bind(p.gather, result, *indices, axes=axes))
    wins = [cast(x == extreme, x.dtype) for x, extreme in zip(values, extremes)]
    return fold([t * won for t, won in zip(changes, wins)], "add") / fold(wins, "add")


@transpose_rule(p.concatenate)
def _concatenate_transpose(cotangent: Array, operands: list[Any], axis: int) -> list[Any]:
    parts = []
    start: Size = 0
    for x in operands:
        parts.append(cut(cotangent, axis, start, shape_of(x)[axis]) if type(x) is Spec else None)
        start = start + shape_of(x)[axis]
    return parts


def _inside(shape: Shape, before: Shape, after: Shape) -> Array:
    return pad(scalar_array(True, dtypes.bool_, shape), before, after, False)


@transpose_rule(p.pad)
def _pad_transpose(cotangent: Array, operands: list[Any], before: Shape, after: Shape) -> list[Any]:
    shape, border = shape_of(operands[0]), None
    if type(operands[1]) is Spec:
        border = sum_over(where(_inside(shape, before, after), 0, cotangent), range(len(shape)))
    return [bind(p.slice_, cotangent, starts=before, sizes=shape, steps=(1,) * len(shape)), border]


@transpose_rule(p.update_slice)
def _update_slice_transpose(cotangent: Array, operands: list[Any], **region: Any) -> list[Any]:
    update = make_spec(shape_of(operands[1]), cotangent.dtype)
    rest = None
    if type(operands[0]) is Spec:
        rest = bind(p.update_slice, cotangent, zeros(update), **region)
    return [rest, bind(p.slice_, cotangent, sizes=update.shape, **region)]


@transpose_rule(p.gather)
def _gather_transpose(cotangent: Array, operands: list[Any], axes: Axes) -> list[Any]:
    return [Scattered(cotangent, operands[1:], axes), *[None] * len(axes)]


@transpose_rule(p.scatter)
def _scatter_transpose(
    cotangent: Array, operands: list[Any], axes: Axes, combine: str
) -> list[Any]:
    if combine not in ("set", "add"):
        raise not_linear(f"a scatter by {combine}")
    indices = operands[2:]
    updates = bind(p.gather, cotangent, *indices, axes=axes)
    if combine == "set":
        if indices[0].ndim and type(operands[1]) is Spec:
            last = _is_last_write(tuple(shape_of(cotangent)[axis] for axis in axes), indices)
            last = reshape(last, shape_of(last) + (1,) * (updates.ndim - last.ndim))
            updates = where(last, updates, 0)
        blank = zeros(spec_of(updates))
        cotangent = bind(p.scatter, cotangent, blank, *indices, axes=axes, combine="set")
    return [cotangent, updates, *[None] * len(axes)]


def _is_last_write(shape: Shape, indices: list[Array]) -> Array:
    """Which indices no later one repeats."""
    axes, own = tuple(range(len(shape))), shape_of(indices[0])
    order = reshape(bind(p.iota, size=product(own)), own)
    blank = zeros(make_spec(shape, dtypes.int64))
    winners = bind(p.scatter, blank, order, *indices, axes=axes, combine="set")
    return bind(p.gather, winners, *indices, axes=axes) == order


@vmap_rule(p.concatenate)
def _concatenate_vmap(operands: list[Array], batched: list[bool], axis: int) -> Array:
    return bind(p.concatenate, *all_batched(operands, batched), axis=axis + 1)


@vmap_rule(p.pad)
def _pad_vmap(operands: list[Array], batched: list[bool], before: Shape, after: Shape) -> Array:
    x, value = all_batched(operands, batched)
    fill = zeros(make_spec((), x.dtype)) if batched[1] else operands[1]
    padded = bind(p.pad, x, fill, before=(0, *before), after=(0, *after))
    if not batched[1]:
        return padded
    value = reshape(value, shape_of(value) + (1,) * len(before))
    return where(_inside(shape_of(x)[1:], before, after), padded, value)


@vmap_rule(p.update_slice)
def _update_slice_vmap(
    operands: list[Array], batched: list[bool], starts: Shape, steps: Axes
) -> Array:
    arrays = all_batched(operands, batched)
    return bind(p.update_slice, *arrays, starts=(0, *starts), steps=(1, *steps))


def _own_rows(indices: list[Array], batched: list[bool], axes: Axes) -> tuple[list[Array], Axes]:
    """Indices and axes with which each member of the batch indexes its own row."""
    indices = all_batched(indices, batched)
    return [positions(shape_of(indices[0]), 0), *indices], (0, *(axis + 1 for axis in axes))


@vmap_rule(p.gather)
def _gather_vmap(operands: list[Array], batched: list[bool], axes: Axes) -> Array:
    x, *indices = operands
    if not batched[0]:
        return bind(p.gather, x, *all_batched(indices, batched[1:]), axes=axes)
    if not any(batched[1:]):
        taken = bind(p.gather, x, *indices, axes=tuple(axis + 1 for axis in axes))
        return move_axis(taken, indices[0].ndim, 0)
    indices, axes = _own_rows(indices, batched[1:], axes)
    return bind(p.gather, x, *indices, axes=axes)


@vmap_rule(p.scatter)
def _scatter_vmap(operands: list[Array], batched: list[bool], axes: Axes, combine: str) -> Array:
    size, indices = batch_size(operands, batched), operands[2:]
    x, updates = (with_batch(array, flag, size) for array, flag in zip(operands[:2], batched))
    if any(batched[2:]):
        indices, axes = _own_rows(indices, batched[2:], axes)
    else:
        updates, axes = move_axis(updates, 0, indices[0].ndim), tuple(axis + 1 for axis in axes)
    return bind(p.scatter, x, updates, *indices, axes=axes, combine=combine)


@vmap_rule(p.nonzero)
def _nonzero_vmap(operands: list[Array], batched: list[bool], count: Size) -> Array:
    return cut(bind(p.argsort, ~operands[0]), 1, 0, count)
