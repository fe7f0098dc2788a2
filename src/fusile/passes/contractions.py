"""Rewriting the contractions that a matrix kernel would do badly."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, cast

from fusile.dims import Shape, Size
from fusile.ir import Graph, Literal, Node, Primitive, dtypes, rewrite
from fusile.ir import primitives as p
from fusile.ir.graph import with_inputs

_SHORT, _TINY, _SHALLOW, _MANY_CHANNELS = 4, 12, 16, 8
# The depth of one part of a deep product, and how many results such a product has at most.
_PART, _FEW_RESULTS = 1024, 1 << 17
# The same for a single row times a matrix, and how many elements repay the extra kernel.
_ROW_PART, _FEW_COLUMNS, _LARGE_MATRIX = 256, 4096, 1 << 18
# Up to so many columns, the sums of a deeper part still cost little.
_MANY_COLUMNS = 1 << 14
_LONG_ROW, _FEW, _FEW_FILTERS = 128, 32, 8
# So few filters would leave most of a tile's lanes idle.
_SMALL_GROUPS = (1, 2, 4, 8)


def peel(node: Node, casts: bool = False) -> Node:
    """The node under a chain of views, and of casts that a product does while packing."""
    while node.primitive.family == "view" or (casts and _is_packing_cast(node)):
        node = node.inputs[0]
    return node


def _is_packing_cast(node: Node) -> bool:
    if node.primitive is not p.convert:
        return False
    old, new = node.inputs[0].spec.dtype, node.spec.dtype
    is_byte = old.kind in "iu" and old.itemsize == 1
    return (dtypes.is_half(old) and new == dtypes.float32) or (is_byte and new == dtypes.int32)


def is_depthwise(node: Node) -> bool:
    """Whether a convolution maps each of several channels, or small groups of them, to as many."""
    if node.primitive is not p.conv or node.params["groups"] == 1 or node.spec.dtype.kind != "f":
        return False
    filters, channels = node.inputs[1].spec.shape[:2]
    return channels in _SMALL_GROUPS and filters == node.params["groups"] * channels


def expand_contractions(graph: Graph, is_template: Callable[[Node], bool]) -> Graph:
    """Expand integer and thin contractions, cut deep ones, and sum 16-bit floats as float32."""

    def replace(node: Node, inputs: list[Node]) -> Node | None:
        if node.primitive not in (p.matmul, p.conv) or not is_template(node):
            return None
        builder = _Builder(node)
        if dtypes.is_half(node.spec.dtype):
            wide = [builder.make(p.convert, x, dtype=dtypes.float32) for x in inputs]
            result = builder.contract(builder.make(node.primitive, *wide, **node.params))
            return builder.make(p.convert, result, dtype=node.spec.dtype)
        return builder.contract(with_inputs(node, inputs))

    return rewrite(graph, replace)


def _is_short(size: Any) -> bool:
    return isinstance(size, int) and size <= _SHORT


def _has_few_columns(matmul: Node) -> bool:
    """One column, or a few of great depth. Two to four do better as a fused sum."""
    depth, columns = matmul.inputs[1].spec.shape[-2:]
    is_deep = not isinstance(depth, int) or depth >= _PART // 2
    return columns == 1 or (is_deep and isinstance(columns, int) and _SHORT < columns <= _FEW)


def _is_wide_transpose(matrix: Node) -> bool:
    """Whether a matrix is the transpose of an argument whose rows may be long."""
    if matrix.primitive is not p.transpose or matrix.inputs[0].primitive is not p.input_:
        return False
    length = matrix.spec.shape[0]
    return matrix.spec.ndim == 2 and (not isinstance(length, int) or length >= _LONG_ROW)


def _has_long_rows(matrix: Node) -> bool:
    """Whether a matrix is a large argument whose rows are best read several at a time."""
    is_part = matrix.primitive is p.slice_ and matrix.params["steps"] == (1, 1)
    if (matrix.inputs[0] if is_part else matrix).primitive is not p.input_ or matrix.spec.ndim != 2:
        return False
    rows, length = matrix.spec.shape
    if not isinstance(length, int) or length < _ROW_PART:
        return False
    # An open number of rows may be too few for threads to share.
    if not isinstance(rows, int):
        return length <= _MANY_COLUMNS
    return rows >= _FEW and rows * length >= _LARGE_MATRIX


def _is_shallow(matmul: Node) -> bool:
    """Whether a product has so few terms that its tiles would spend their time on starting."""
    (*batch, rows, depth), right = matmul.inputs[0].spec.shape, matmul.inputs[1]
    is_wide = not isinstance(columns := right.spec.shape[-1], int) or columns >= _PART
    # A batch of narrow ones has a kernel of its own.
    if _is_short(depth):
        return is_wide or not batch
    is_small = isinstance(rows, int) and isinstance(depth, int) and rows <= _FEW
    return is_wide and is_small and depth <= _SHALLOW and right.primitive is not p.transpose


def _is_deep(matmul: Node) -> bool:
    """Whether a product has too few results to share among threads, and may have much work."""
    depth, shape = matmul.inputs[0].spec.shape[-1], matmul.spec.shape
    if peel(matmul.inputs[1]).primitive is p.constant or not matmul.spec.is_static:
        return False
    # An unknown depth may well be short, and then only a very small result makes the sum free.
    most = _FEW_RESULTS if isinstance(depth, int) else _FEW_RESULTS // 32
    is_small = matmul.spec.size <= most and max(shape) <= _PART // 2
    return is_small and (not isinstance(depth, int) or depth >= 4 * _PART)


def _part_for_one_row(matmul: Node) -> int:
    """The depth of a part if one row meets a large argument, and else zero.

    Threads that shared the columns would each read short pieces of its rows, which is slower.
    """
    right = matmul.inputs[1]
    if right.primitive is not p.input_ or right.spec.ndim != 2 or matmul.spec.shape[0] != 1:
        return 0
    depth, columns = right.spec.shape
    if not isinstance(columns, int) or not _LONG_ROW < columns <= _MANY_COLUMNS:
        return 0
    most = _ROW_PART if columns <= _FEW_COLUMNS else _PART
    if not isinstance(depth, int):
        return most if columns <= _FEW_COLUMNS else 0
    if depth < 2 * most or depth * columns < _LARGE_MATRIX:
        return 0
    # A rest takes one more kernel.
    even = (part for part in range(most, most // 2, -1) if depth % part == 0)
    return next(even, most)


def _axes_to_spread(conv: Node) -> int:
    """How many of the window's first axes would make more filters, if there are very few."""
    shape: Any = conv.inputs[1].spec.shape
    if conv.params["groups"] != 1 or not conv.inputs[1].spec.is_static:
        return 0
    (filters, channels, *window), axes = shape, 0
    if not 0 < filters <= _FEW_FILTERS or channels < _MANY_CHANNELS:
        return 0
    for size, stride in zip(window, conv.params["strides"]):
        if filters * size > _FEW or stride != 1:
            break
        filters, axes = filters * size, axes + 1
    return axes if filters > max(shape[0], _SHORT) else 0


def _is_plain_filter(conv: Node) -> bool:
    """Whether a convolution has so few filters and channels that vectors go along the pixels."""
    filters, channels = conv.inputs[1].spec.shape[:2]
    is_thin = _is_short(filters) and isinstance(channels, int) and channels < _MANY_CHANNELS
    return is_thin and conv.params["groups"] == 1 and conv.params["strides"][-1] == 1


class _Builder:
    def __init__(self, node: Node) -> None:
        self.source = node.source

    def make(self, primitive: Primitive, *inputs: Node, **params: Any) -> Node:
        return Node(primitive, inputs, params, None, self.source)

    def contract(self, node: Node) -> Node:
        is_float = node.spec.dtype.kind == "f"
        if node.spec.dtype == dtypes.int32:
            node = with_inputs(node, [node.inputs[0], self._as_bytes(node.inputs[1])])
        has_tiles = is_float or all(_is_packing_cast(peel(x)) for x in node.inputs)
        if node.primitive is p.conv:
            (filters, inputs, *_), groups = node.inputs[1].spec.shape, node.params["groups"]
            if is_float and (axes := _axes_to_spread(node)):
                return self._spread(node, axes)
            if is_float and _is_plain_filter(node):
                return self._conv(node)
            if has_tiles and (inputs != 1 or groups == 1) and (is_float or not _is_short(filters)):
                return node
            # With few channels, vectors do better along the pixels.
            many = isinstance(filters, int) and filters >= _MANY_CHANNELS
            return self._depthwise(node) if is_float and many else self._conv(node)
        if not has_tiles:
            return self._matmul(node)
        if is_float and _has_few_columns(node) and _is_wide_transpose(node.inputs[0]):
            return self._as_few_rows(node)
        (rows, depth), columns = node.inputs[0].spec.shape[-2:], node.spec.shape[-1]
        if is_float and columns == 1 and _has_long_rows(node.inputs[0]):
            return self._as_few_rows(node)
        thin = _is_short(columns) and (is_float or _is_short(depth) or _is_short(rows))
        # A matrix this small would spend longer in the driver than in its tile.
        thin |= all(isinstance(size, int) and size <= _TINY for size in (rows, depth, columns))
        if thin or depth == 1 or (is_float and _is_shallow(node)):
            return self._matmul(node)
        return self._in_parts(node) if is_float else node

    def _as_bytes(self, x: Node) -> Node:
        """A constant of small integers as a cast of bytes, which folding may have made it from."""
        for dtype in (dtypes.int8, dtypes.uint8) if x.primitive is p.constant else ():
            narrow = x.params["value"].array.astype(dtype)
            if (narrow == x.params["value"].array).all():
                codes = self.make(p.constant, value=Literal(narrow))
                return self.make(p.convert, codes, dtype=x.spec.dtype)
        return x

    def _as_few_rows(self, node: Node) -> Node:
        """``a @ b`` as ``(b.T @ a.T).T``, which streams through ``a`` whichever way it lies."""
        matrix, columns = map(self._transposed, node.inputs)
        return self._transposed(self._in_parts(self.make(p.matmul, columns, matrix)))

    def _transposed(self, matrix: Node) -> Node:
        if matrix.primitive is p.transpose and matrix.params["axes"] == (1, 0):
            return matrix.inputs[0]
        return self.make(p.transpose, matrix, axes=(1, 0))

    def _in_parts(self, node: Node) -> Node:
        """Where it pays, products over stretches of the depth, for threads to share, summed."""
        part = _PART if _is_deep(node) else _part_for_one_row(node)
        if not part:
            return node
        left, right = node.inputs
        (*batch, rows, depth), columns = left.spec.shape, right.spec.shape[-1]
        parts, rank = depth // part, len(batch)
        whole, rest = parts * part, depth - parts * part
        front = self._stretch(left, rank + 1, 0, whole)
        front = self.make(p.reshape, front, shape=(*batch, rows, parts, part))
        front = self.make(p.transpose, front, axes=(*range(rank), rank + 1, rank, rank + 2))
        top = self._stretch(right, rank, 0, whole)
        top = self.make(p.reshape, top, shape=(*batch, parts, part, columns))
        total = self.make(p.reduce, self.make(p.matmul, front, top), axes=(rank,), operator="add")
        if rest == 0:
            return total
        ends = self._stretch(left, rank + 1, whole, rest), self._stretch(right, rank, whole, rest)
        return self.make(p.add, total, self.make(p.matmul, *ends))

    def _stretch(self, x: Node, axis: int, start: Size, length: Size) -> Node:
        shape, rank = x.spec.shape, x.spec.ndim
        return self.make(
            p.slice_,
            x,
            starts=tuple(start if other == axis else 0 for other in range(rank)),
            steps=(1,) * rank,
            sizes=(*shape[:axis], length, *shape[axis + 1 :]),
        )

    def _sum_of_products(
        self, left: Node, right: Node, shape: Shape, axes: tuple[int, ...]
    ) -> Node:
        left, right = (self.make(p.broadcast, x, shape=shape) for x in (left, right))
        return self.make(p.reduce, self.make(p.multiply, left, right), axes=axes, operator="add")

    def _matmul(self, node: Node) -> Node:
        left, right = node.inputs
        *batch, rows, depth = left.spec.shape
        columns = right.spec.shape[-1]
        left = self.make(p.reshape, left, shape=(*batch, rows, depth, 1))
        right = self.make(p.reshape, right, shape=(*batch, 1, depth, columns))
        return self._sum_of_products(left, right, (*batch, rows, depth, columns), (len(batch) + 1,))

    def _depthwise(self, node: Node) -> Node:
        """With several filters for each channel, the channel is repeated for each."""
        (x, weight), groups = node.inputs, node.params["groups"]
        (batch, _, *space), filters = x.spec.shape, weight.spec.shape[0]
        if filters == groups:
            return node
        x = self.make(p.reshape, x, shape=(batch, groups, 1, *space))
        x = self.make(p.broadcast, x, shape=(batch, groups, filters // groups, *space))
        x = self.make(p.reshape, x, shape=(batch, filters, *space))
        return self.make(p.conv, x, weight, **{**node.params, "groups": filters})

    def _spread(self, node: Node, axes: int) -> Node:
        """Each place along the window's first axes as filters of its own, and their shifted sum."""
        (x, weight), shape = node.inputs, node.spec.shape
        filters, channels, *window = sizes = cast(tuple[int, ...], weight.spec.shape)
        order = (*range(2, 2 + axes), 0, 1, *range(2 + axes, len(sizes)))
        spread = (math.prod(window[:axes]) * filters, channels, *[1] * axes, *window[axes:])
        weight = self.make(p.reshape, self.make(p.transpose, weight, axes=order), shape=spread)
        parts, terms = self.make(p.conv, x, weight, **node.params), []
        for number, place in enumerate(itertools.product(*map(range, window[:axes]))):
            shifts = [index * step for index, step in zip(place, node.params["dilations"])]
            starts = (0, number * filters, *shifts, *[0] * (len(window) - axes))
            terms.append(
                self.make(p.slice_, parts, starts=starts, steps=(1,) * len(shape), sizes=shape)
            )
        return functools.reduce(functools.partial(self.make, p.add), terms)

    def _conv(self, node: Node) -> Node:
        x, weight = node.inputs
        params, (batch, channels, *space) = node.params, node.spec.shape
        groups, (_, inner, *window) = params["groups"], weight.spec.shape
        zero = self.make(p.full, value=Literal(x.spec.dtype.type(0)[...]), shape=())
        before, after = zip((0, 0), (0, 0), *params["padding"])
        x = self.make(p.pad, x, zero, before=before, after=after)
        for axis, sizes in enumerate(zip(space, window, params["strides"], params["dilations"])):
            x = self.make(
                p.windows,
                x,
                axis=axis + 2,
                **dict(zip(("count", "size", "step", "dilation"), sizes)),
            )
        outer = channels // groups
        x = self.make(p.reshape, x, shape=(batch, groups, 1, inner, *space, *window))
        weight = self.make(
            p.reshape, weight, shape=(1, groups, outer, inner, *[1] * len(space), *window)
        )
        shape = (batch, groups, outer, inner, *space, *window)
        total = self._sum_of_products(x, weight, shape, (3, *range(4 + len(space), len(shape))))
        return self.make(p.reshape, total, shape=node.spec.shape)
