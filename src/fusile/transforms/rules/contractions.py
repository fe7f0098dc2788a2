"""Rules for matrix products and convolutions, which are linear in each operand."""

from __future__ import annotations

from typing import Any

from fusile.dims import Shape, Size, product
from fusile.ir import Primitive, Spec
from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind
from fusile.ops.convolution import conv_transpose
from fusile.transforms.rules.build import (
    batch_size,
    forward_rule,
    move_axis,
    not_linear,
    pad,
    plus,
    reshape,
    shape_of,
    swap,
    transpose,
)
from fusile.transforms.rules.tables import transpose_rule, vmap_rule

Ints = tuple[int, ...]
Padding = tuple[tuple[Size, Size], ...]


def _define_bilinear(primitive: Primitive) -> None:
    @forward_rule(primitive)
    def rule(primals: list[Array], tangents: list[Any], result: Array, **params: Any) -> Array:
        pairs = (tangents[0], primals[1]), (primals[0], tangents[1])
        return plus(
            *[bind(primitive, x, y, **params) for x, y in pairs if x is not None and y is not None]
        )


_define_bilinear(p.matmul)
_define_bilinear(p.conv)


@transpose_rule(p.matmul)
def _matmul_transpose(cotangent: Array, operands: list[Any]) -> list[Any]:
    left, right = operands
    if type(right) is not Spec:
        return [bind(p.matmul, cotangent, swap(right)), None]
    if type(left) is Spec:
        raise not_linear("matmul")
    return [None, bind(p.matmul, swap(left), cotangent)]


@transpose_rule(p.conv)
def _conv_transpose(cotangent: Array, operands: list[Any], **params: Any) -> list[Any]:
    x, weight = operands
    if type(weight) is not Spec:
        return [_input_cotangent(cotangent, x.shape, weight, **params), None]
    if type(x) is Spec:
        raise not_linear("conv")
    return [None, _weight_cotangent(cotangent, x, weight.shape, **params)]


def _input_cotangent(
    cotangent: Array,
    shape: Shape,
    weight: Array,
    strides: Ints,
    padding: Padding,
    dilations: Ints,
    groups: int,
) -> Array:
    # What a stride left over at the end of the input.
    unread: Any = [
        before + size + after - (window - 1) * dilation - 1 - (count - 1) * stride
        for size, count, window, stride, dilation, (before, after) in zip(
            shape[2:], shape_of(cotangent)[2:], shape_of(weight)[2:], strides, dilations, padding
        )
    ]
    widths: Any = padding
    return conv_transpose(cotangent, weight, None, strides, widths, unread, dilations, groups)


def _weight_cotangent(
    cotangent: Array,
    x: Array,
    shape: Shape,
    strides: Ints,
    padding: Padding,
    dilations: Ints,
    groups: int,
) -> Array:
    """One product, over all samples and positions, with the channels-last patches of ``x``."""
    outputs, channels, *window = shape
    batch, _, *counts = shape_of(cotangent)
    rank, places = len(window), batch * product(counts)
    before, after = zip((0, 0), *padding, (0, 0))
    patches = pad(move_axis(x, 1, -1), before, after)
    for axis, (count, size, step, gap) in enumerate(zip(counts, window, strides, dilations), 1):
        patches = bind(
            p.windows, patches, axis=axis, count=count, size=size, step=step, dilation=gap
        )
    patches = reshape(move_axis(patches, rank + 1, -1), (batch, *counts, *window, groups, channels))
    stack = (groups,) if groups > 1 else ()
    patches = reshape(move_axis(patches, -2, 0), (*stack, places, product(window) * channels))
    rows = reshape(move_axis(cotangent, 1, -1), (places, *stack, outputs // groups))
    filters = bind(p.matmul, move_axis(rows, 0, -1), patches)
    return move_axis(reshape(filters, (outputs, *window, channels)), -1, 1)


@vmap_rule(p.matmul)
def _matmul_vmap(operands: list[Array], batched: list[bool]) -> Array:
    left, right = operands
    if all(batched):
        return bind(p.matmul, left, right)
    if batched[1]:
        return swap(_matmul_vmap([swap(right), swap(left)], [True, False]))
    # The batch joins the rows, which gives one tall product.
    size, *stack, rows, inner = shape_of(left)
    tall = bind(p.matmul, reshape(move_axis(left, 0, -3), (*stack, size * rows, inner)), right)
    return move_axis(reshape(tall, (*stack, size, rows, shape_of(right)[-1])), -3, 0)


@vmap_rule(p.conv)
def _conv_vmap(operands: list[Array], batched: list[bool], groups: int, **params: Any) -> Array:
    x, weight = operands
    size = batch_size(operands, batched)
    if not batched[1]:
        _, samples, *rest = shape_of(x)
        y = bind(p.conv, reshape(x, (size * samples, *rest)), weight, groups=groups, **params)
        return reshape(y, (size, samples, *shape_of(y)[1:]))
    if batched[0]:
        return _conv_pairs(x, weight, groups, **params)
    # The batch joins the filters of each group.
    _, outputs, *rest = shape_of(weight)
    weight = move_axis(reshape(weight, (size, groups, outputs // groups, *rest)), 0, 1)
    y = bind(p.conv, x, reshape(weight, (size * outputs, *rest)), groups=groups, **params)
    samples, _, *space = shape_of(y)
    y = move_axis(reshape(y, (samples, groups, size, outputs // groups, *space)), 2, 0)
    return reshape(y, (size, samples, outputs, *space))


def _conv_pairs(
    x: Array, weight: Array, groups: int, strides: Ints, padding: Padding, dilations: Ints
) -> Array:
    """Each input with its own filters, as products with patches: the batch may be symbolic."""
    size, outputs, channels, *window = shape_of(weight)
    samples, rank = shape_of(x)[1], len(window)
    before, after = zip((0, 0), (0, 0), (0, 0), *padding)
    patches = pad(x, before, after)
    for axis, (width, step, gap) in enumerate(zip(window, strides, dilations), 3):
        count = (shape_of(patches)[axis] - (width - 1) * gap - 1) // step + 1
        patches = bind(
            p.windows, patches, axis=axis, count=count, size=width, step=step, dilation=gap
        )
    counts, inner = shape_of(patches)[3 : 3 + rank], channels * product(window)
    patches = reshape(patches, (size, samples, groups, channels, *counts, *window))
    order = (0, 2, 3, *range(4 + rank, 4 + 2 * rank), 1, *range(4, 4 + rank))
    patches = reshape(transpose(patches, order), (size, groups, inner, samples * product(counts)))
    y = bind(p.matmul, reshape(weight, (size, groups, outputs // groups, inner)), patches)
    return move_axis(reshape(y, (size, outputs, samples, *counts)), 2, 1)
