"""Describing an attention to its driver."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

from fusile.backends.cpu import amx
from fusile.backends.cpu.kernels import Configuration, Launch, grain_for
from fusile.backends.cpu.target import host_target
from fusile.backends.cpu.templates import packing
from fusile.backends.cpu.templates.amx_operands import GROUP_ROWS
from fusile.backends.cpu.templates.attention import (
    ADDS,
    SELECTS,
    UNMASKED,
    Attention,
    attention_module,
)
from fusile.backends.cpu.templates.blocking import ROWS_FOR_DOTS, even_block
from fusile.backends.cpu.templates.epilogue import prepare_epilogue
from fusile.backends.cpu.templates.multiplier import has_unit, left_room, right_room
from fusile.backends.cpu.templates.one_row import dots_module
from fusile.backends.cpu.templates.online_softmax import (
    EMPTY_ROWS,
    KEYS_PER_BLOCK,
    STRIP_ROWS,
    STRIP_STRIDE,
    state_size,
)
from fusile.backends.cpu.templates.parameters import (
    batch_axes,
    routine,
    tile_table,
)
from fusile.backends.cpu.templates.tiles import ROWS, Arithmetic
from fusile.dims import product
from fusile.fusion import expressions as e
from fusile.fusion.loops import Tuning
from fusile.fusion.steps import TILE, Nest, TemplateStep
from fusile.ir import primitives

# Each task packs all the keys and values, so it should have many queries.
_MOST_QUERIES = 528
# Smaller blocks do not repay arranging them for the matrix unit.
_LEAST_UNIT_LENGTH, _LEAST_UNIT_SIZE = 256, 64
_WORK_PER_RANGE = 1 << 17
_SUMS = (primitives.add, primitives.subtract)
_KEEP_NAN = (*_SUMS, primitives.multiply, primitives.divide, primitives.tanh, primitives.select)


def _uses_unit(p: Attention, arithmetic: Arithmetic) -> bool:
    is_long = min(p.queries, p.keys) >= _LEAST_UNIT_LENGTH
    is_deep = min(p.size, p.value_size) >= _LEAST_UNIT_SIZE
    return is_long and is_deep and has_unit(host_target(), arithmetic) and amx.is_granted()


def _with_scratch(p: Attention, arithmetic: Arithmetic) -> tuple[Attention, int]:
    """Lay out a thread's scratch memory, and count its elements."""
    target, width = host_target(), arithmetic.panel_columns(host_target())
    panels = -(-p.value_size // width)
    arranged = (
        left_room(arithmetic, p.block_queries, p.size),
        KEYS_PER_BLOCK // width * right_room(arithmetic, p.size),
        left_room(arithmetic, p.strip_rows, KEYS_PER_BLOCK),
        panels * right_room(arithmetic, KEYS_PER_BLOCK),
    )
    *starts, total = itertools.accumulate(
        [
            KEYS_PER_BLOCK * p.size,
            KEYS_PER_BLOCK * panels * width,
            p.strip_rows * STRIP_STRIDE,
            p.block_queries * panels * width,
            *(size * p.uses_unit for size in arranged),
            state_size(p.block_queries, target.lanes(arithmetic.total)),
        ]
    )
    names = Attention._fields[-len(starts) :]
    return p._replace(sums_stride=panels * width, **dict(zip(names, starts))), total


@functools.cache
def _configurer(arithmetic: Arithmetic) -> Callable[[tuple[int, ...], int], Configuration]:
    fields = len(Attention._fields)

    def configure(values: tuple[int, ...], threads: int) -> Configuration:
        batches, p, rest = values[0], Attention(*values[1 : 1 + fields]), values[1 + fields :]
        uses_unit = _uses_unit(p, arithmetic)
        strip, tile = (GROUP_ROWS, GROUP_ROWS) if uses_unit else (STRIP_ROWS, ROWS[0])
        pieces = -(-2 * threads // max(batches, 1)) if threads > 1 else 1
        block = even_block(
            p.queries, min(_MOST_QUERIES, max(p.queries // pieces + tile, strip)), tile
        )
        p = p._replace(
            dots=p.dots if p.queries <= ROWS_FOR_DOTS and p.key_size_stride == 1 else 0,
            uses_unit=uses_unit,
            block_queries=block,
            strip_rows=strip,
        )
        p, scratch = _with_scratch(p, arithmetic)
        tasks = batches * -(-p.queries // block)
        work = batches * max(p.queries, 8) * p.keys * (p.size + p.value_size + 16)
        grain = grain_for(tasks, work, _WORK_PER_RANGE, threads)
        return Configuration(tasks, grain, work, scratch * arithmetic.total.itemsize, (*p, *rest))

    return configure


def _masking(epilogue: Nest | None) -> int:
    """`SELECTS` only if a NaN score stays NaN wherever the result depends on the score."""
    on_path: dict[e.Expr, object] = {}
    for x in e.walk(epilogue.stores[0].operands if epilogue else ()):
        if x.tag is TILE or any(operand in on_path for operand in x.operands):
            on_path[x] = x.tag[0] if type(x) is e.Apply else x.tag
    # A condition that depends on the score comes from a comparison, which is not among these.
    used = [primitive for primitive in on_path.values() if primitive is not TILE]
    if primitives.select in used:
        return SELECTS if all(primitive in _KEEP_NAN for primitive in used) else ADDS
    return ADDS if any(primitive in _SUMS for primitive in used) else UNMASKED


def launch_attention(step: TemplateStep, tuning: Tuning) -> Launch:
    """The launch of an attention."""
    (query, keys, values), result, dtype = step.operands, step.output, step.node.spec.dtype
    (*batch, queries, size), (count, value_size) = query.shape, values.shape[-2:]
    arithmetic = Arithmetic(dtype, dtype, dtype)
    rows = queries if tuning.specialize and isinstance(queries, int) else None
    tiles = tile_table(
        arithmetic,
        rows,
        count if tuning.specialize and isinstance(count, int) else None,
        tuning.known(value_size),
    )
    axes = batch_axes(tuple(batch), query.strides, keys.strides, values.strides, result.strides)
    epilogue, extra_buffers, extra = prepare_epilogue(step.epilogue, tuning)
    parameters = Attention(
        queries=queries,
        keys=count,
        size=size,
        value_size=value_size,
        query_offset=query.offset,
        query_stride=query.strides[-2],
        key_offset=keys.offset,
        key_size_stride=keys.strides[-2],
        key_stride=keys.strides[-1],
        value_offset=values.offset,
        value_stride=values.strides[-2],
        result_stride=result.strides[-2],
        empty_rows=EMPTY_ROWS.index(step.node.params["empty_rows"]),
        masking=_masking(step.epilogue),
        batch_axes=len(axes) // 5,
        pack=routine(packing.rows_module, dtype, dtype),
        dots=routine(dots_module, dtype) if (rows or 0) <= ROWS_FOR_DOTS else 0,
        epilogue=epilogue,
        epilogue_start=len(Attention._fields) + len(tiles) + len(axes),
    )
    return Launch(
        "attention",
        routine(attention_module, dtype),
        [query.buffer, keys.buffer, values.buffer, result.buffer, *extra_buffers],
        (product(batch), *parameters, *tiles, *axes, *extra),
        _configurer(arithmetic),
        step.nodes,
        flops=product((2, *batch, queries, count, size + value_size)),
    )
