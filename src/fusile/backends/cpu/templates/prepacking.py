"""Packing a whole right operand ahead of its product, when many blocks of rows will read it."""

from __future__ import annotations

from typing import Any, NamedTuple

from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.kernels import Configuration, grain_for, kernel_function
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.templates.packing import clear
from fusile.backends.cpu.templates.parameters import (
    batch_offsets,
    load_fields,
    quotient_and_remainder,
)
from fusile.ir import DType

# A task reads this many rows, or one panel's columns, each as a stream.
_STREAMS = 16
_WORK_PER_RANGE = 1 << 15


def rows_that_repay(only_copies: bool) -> int:
    """From how many rows on it costs more to pack in each task than in a launch of its own."""
    return 960 if only_copies else 320


class Prepack(NamedTuple):
    """The parameters. The batch axes follow."""

    batches: Any
    depth: Any
    columns: Any
    offset: Any
    depth_stride: Any
    column_stride: Any
    item_bytes: Any
    width: Any
    batch_axes: Any
    pack: Any
    block_depth: Any = 0
    block_columns: Any = 0


def prepack_module(target: Target, dtype: DType) -> Module:
    """The kernel. It writes ``[batch, panel, depth, column]``, as constant weights are packed."""
    module = Module(target)
    function = kernel_function(module)
    buffers, parameters, begin, end, *_ = function.arguments
    p, axes = load_fields(Prepack, parameters)
    source, packed = function.pointer(buffers.load()), function.pointer((buffers + 1).load(), dtype)
    padded = (p.columns + p.width - 1) // p.width * p.width
    with function.loop(begin, end) as task:
        rest, across = quotient_and_remainder(
            task, (p.columns + p.block_columns - 1) // p.block_columns
        )
        batch, down = quotient_and_remainder(rest, (p.depth + p.block_depth - 1) // p.block_depth)
        [offset] = batch_offsets(function, batch, axes, p.batch_axes, 1)
        start, first = down * p.block_depth, across * p.block_columns
        length = (p.depth - start).smaller(p.block_depth)
        with function.loop(first, (first + p.block_columns).smaller(p.columns), p.width) as column:
            panel = packed + ((batch * padded + column) * p.depth + start * p.width)
            corner = p.offset + offset + start * p.depth_stride + column * p.column_stride
            count = (p.columns - column).smaller(p.width)
            with function.when(count < p.width):
                clear(function, panel, length * p.width)
            strides = (p.depth_stride, p.column_stride)
            function.call(
                p.pack, panel, p.width, source + corner * p.item_bytes, *strides, length, count
            )
    return module


def configure_prepack(values: tuple[int, ...], threads: int) -> Configuration:
    """From ``(is needed, *parameters)``."""
    is_needed, fields = values[0], len(Prepack._fields)
    p = Prepack(*values[1 : 1 + fields])
    depth, columns = (_STREAMS, 1 << 20) if p.column_stride == 1 else (1 << 20, p.width)
    p = p._replace(block_depth=depth, block_columns=columns)
    tasks = p.batches * -(-p.depth // depth) * -(-p.columns // columns) * is_needed
    work = p.batches * p.depth * p.columns
    grain = grain_for(tasks, work, _WORK_PER_RANGE, threads)
    return Configuration(tasks, grain, work, 0, (*p, *values[1 + fields :]))
