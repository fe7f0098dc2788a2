"""Handing a plan's matrix products to cuBLAS."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from fusile.backends.cuda import cublas
from fusile.backends.cuda.cublas import Matrices
from fusile.backends.cuda.driver import gpu
from fusile.backends.cuda.launches import Call, Evaluate, Launch
from fusile.dims import Size, nonnegative, product
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Buffer
from fusile.fusion.indices import Placement, dense_strides, loop_over
from fusile.fusion.steps import LoopStep, Nest, TemplateStep
from fusile.ir import DType


def _as_matrices(x: Placement) -> Matrices | None:
    """How an operand lies, in cuBLAS's terms, if those can say it."""
    if x.strides == dense_strides(x.shape):
        return Matrices(x.offset, False, x.shape[-1], product(x.shape[-2:]))
    batch = [(size, stride) for size, stride in zip(x.shape[:-2], x.strides) if size != 1]
    step = batch[-1][1] if batch else 0
    is_even = all(a == size * b for (_, a), (size, b) in itertools.pairwise(batch))
    for is_transposed in (False, True) if is_even and nonnegative(step) else ():
        outer, inner = (-1, -2) if is_transposed else (-2, -1)
        pitch = x.shape[inner] if x.shape[outer] == 1 else x.strides[outer]
        if 1 in (x.shape[inner], x.strides[inner]) and nonnegative(pitch - x.shape[inner]):
            return Matrices(x.offset, is_transposed, pitch, step)
    return None


def _dense_copy(x: Placement, dtype: DType) -> tuple[Nest, Placement]:
    copy = Placement(Buffer(dtype, product(x.shape)), x.shape, dense_strides(x.shape))
    variables, position = loop_over(x.shape)
    value = e.convert(e.Load(x.buffer.dtype, (), (x.address(position),), tag=x.buffer), dtype)
    return Nest(
        variables, (e.Store(dtype, (value,), (copy.address(position),), tag=copy.buffer),)
    ), copy


def product_launches(
    step: TemplateStep, launches_of: Callable[[LoopStep], list[Launch]]
) -> list[Launch]:
    """The launch of a product, after those that copy any operand which cuBLAS cannot read."""
    dtype, launches, operands, buffers = step.node.spec.dtype, [], [], []
    for node, x in zip((*step.node.inputs, step.node), (*step.operands, step.output)):
        if x.buffer.dtype != dtype or _as_matrices(x) is None:
            nest, x = _dense_copy(x, dtype)
            launches += launches_of(LoopStep(nest, [node]))
        operands.append(_as_matrices(x))
        buffers.append(x.buffer)
    *batch, rows, columns = step.output.shape
    shape: tuple[Size, ...] = (product(batch), rows, columns, step.operands[0].shape[-1])

    def calls(value: Evaluate) -> list[Call]:
        sizes = tuple(map(value, shape))
        result_bytes = value(buffers[-1].count) * dtype.itemsize
        if not result_bytes:
            return []
        if not sizes[-1]:
            return [lambda addresses, stream: gpu().fill(addresses[-1], 0, result_bytes, stream)]
        bound = [
            Matrices(value(x.offset), x.is_transposed, value(x.pitch), value(x.batch_stride))
            for x in operands
            if x
        ]
        return [lambda *where: cublas.handle().multiply(dtype, sizes, bound, *where)]

    return [
        *launches,
        Launch("matmul", step.nodes, buffers, buffers[-1:], calls, 2 * product(shape)),
    ]
