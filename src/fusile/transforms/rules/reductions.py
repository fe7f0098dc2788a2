"""Rules for reductions, running folds and sorting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fusile.dims import product
from fusile.ir import Spec, dtypes
from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind
from fusile.ops.operands import cast
from fusile.transforms.control import scan
from fusile.transforms.rules.build import (
    changed,
    cut,
    define_stacked,
    flip,
    forward_rule,
    not_linear,
    pad_axis,
    positions,
    reshape,
    shape_of,
    sum_over,
    transpose,
    unreduce,
    where,
)
from fusile.transforms.rules.tables import transpose_rule, vmap_rule

Axes = tuple[int, ...]


@forward_rule(p.reduce)
def _reduce_jvp(
    primals: list[Array], tangents: list[Array], result: Array, axes: Axes, operator: str
) -> Array:
    [x], [tangent] = primals, tangents
    if operator == "add":
        return sum_over(tangent, axes)
    if operator == "multiply":
        return sum_over(tangent * product_of_others(x, axes), axes)
    wins = x == unreduce(result, axes, shape_of(x))
    # A 16-bit float cannot count a long tie.
    ties = sum_over(cast(wins, dtypes.float32 if dtypes.is_half(x.dtype) else x.dtype), axes)
    return sum_over(where(wins, tangent, 0), axes) / ties


def product_of_others(x: Array, axes: Axes) -> Array:
    """What comes before each element times what comes after, since it may be zero itself."""
    order = [axis for axis in range(x.ndim) if axis not in axes] + list(axes)
    shape = shape_of(moved := transpose(x, order))
    last = x.ndim - len(axes)
    rows = reshape(moved, (*shape[:last], size := product(shape[last:])))

    def earlier(values: Array) -> Array:
        shifted = cut(pad_axis(values, last, 1, 0, 1), last, 0, size)
        return bind(p.accumulate, shifted, axis=last, operator="multiply")

    others = earlier(rows) * flip(earlier(flip(rows, last)), last)
    return transpose(reshape(others, shape), map(order.index, range(x.ndim)))


def product_tangent(
    factors: list[Array], tangents: list[Array], fold: Callable[[list[Array], str], Array]
) -> Array:
    """The tangent of ``fold(factors, "multiply")``, where some factors may be zero.

    Zeros are kept apart from the other factors, which can then be divided by. Terms that are a
    zero factor times something stay in, because the second derivative needs them.
    """
    are_zero = [x == 0 for x in factors]

    def over_zeros(values: list[Any]) -> Array:
        return fold([where(z, v, 0, like=x) for z, v, x in zip(are_zero, values, factors)], "add")

    safe = [where(zero, 1, x) for zero, x in zip(are_zero, factors)]
    relative = fold([where(zero, 0, t / x) for zero, t, x in zip(are_zero, tangents, safe)], "add")
    count, level, change = over_zeros([1] * len(factors)), over_zeros(factors), over_zeros(tangents)
    with_two = level * change - over_zeros([t * x for t, x in zip(tangents, factors)])
    with_some = where(count == 1, change + level * relative, where(count == 2, with_two, 0))
    return fold(safe, "multiply") * where(count == 0, relative, with_some)


@forward_rule(p.accumulate)
def _accumulate_jvp(
    primals: list[Array], tangents: list[Array], result: Array, axis: int, operator: str
) -> Array:
    def fold(parts: list[Array], operator: str) -> Array:
        return bind(p.accumulate, *parts, axis=axis, operator=operator)

    if operator == "add":
        return fold(tangents, operator)
    if operator == "multiply":
        return product_tangent(primals, tangents, fold)
    # Each running extreme follows the latest element that reached it.
    reached = where(primals[0] == result, positions(shape_of(result), axis), 0)
    return _take_along(tangents[0], fold([reached], "maximum"), axis)


def _take_along(x: Array, index: Array, axis: int) -> Array:
    indices = changed([positions(shape_of(x), i) for i in range(x.ndim)], axis, index)
    return bind(p.gather, x, *indices, axes=tuple(range(x.ndim)))


@forward_rule(p.sort)
def _sort_jvp(primals: list[Array], tangents: list[Array], result: Array) -> Array:
    return _take_along(tangents[0], bind(p.argsort, primals[0]), -1)


@transpose_rule(p.reduce)
def _reduce_transpose(
    cotangent: Array, operands: list[Spec], axes: Axes, operator: str
) -> list[Array]:
    if operator != "add":
        raise not_linear(f"a reduction by {operator}")
    return [unreduce(cotangent, axes, operands[0].shape)]


@transpose_rule(p.accumulate)
def _accumulate_transpose(
    cotangent: Array, operands: list[Spec], axis: int, operator: str
) -> list[Array]:
    if operator != "add":
        raise not_linear(f"a running {operator}")
    return [flip(bind(p.accumulate, flip(cotangent, axis), axis=axis, operator="add"), axis)]


define_stacked(p.sort, p.argsort)


@vmap_rule(p.reduce)
def _reduce_vmap(operands: list[Array], batched: list[bool], axes: Axes, operator: str) -> Array:
    return bind(p.reduce, *operands, axes=tuple(axis + 1 for axis in axes), operator=operator)


@vmap_rule(p.arg_reduce)
def _arg_reduce_vmap(operands: list[Array], batched: list[bool], axis: int, operator: str) -> Array:
    return bind(p.arg_reduce, *operands, axis=axis + 1, operator=operator)


@vmap_rule(p.accumulate)
def _accumulate_vmap(operands: list[Array], batched: list[bool], axis: int, operator: str) -> Array:
    return bind(p.accumulate, *operands, axis=axis + 1, operator=operator)


@vmap_rule(p.searchsorted)
def _searchsorted_vmap(operands: list[Array], batched: list[bool], side: str) -> Array:
    if not batched[0]:
        return bind(p.searchsorted, *operands, side=side)

    def search(state: None, rows: list[Array]) -> tuple[None, Array]:
        return state, bind(
            p.searchsorted, rows[0], rows[1] if batched[1] else operands[1], side=side
        )

    return scan(search, None, operands if batched[1] else operands[:1])[1]
