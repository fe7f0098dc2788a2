"""Choosing the blocks of a product for its actual sizes.

Only the depth's blocks affect rounding, and those do not depend on the number of threads.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from fusile.backends.cpu.kernels import Configuration, grain_for
from fusile.backends.cpu.target import host_target
from fusile.backends.cpu.templates.prepacking import MANY_ROWS
from fusile.backends.cpu.templates.product import (
    AS_IT_LIES,
    DOTS,
    PACKED_BEFORE,
    PACKED_HERE,
    PATCHES,
    Product,
)
from fusile.backends.cpu.templates.tiles import ROWS, Arithmetic

# A block of left rows, and a block of unfinished sums, each stay in the second-level cache.
_BLOCK_BYTES = 288 << 10
_MOST_WORDS, _MOST_WORDS_NARROW = 384, 256
# Few rows do not repay packing. They take few rows of the right operand at a time, as streams.
FEW_ROWS, _STREAMS, ROWS_FOR_DOTS = 12, 8, 3
_SMALL_OPERAND_BYTES = 16 << 10
# Starting a stream takes about as long as reading this many columns of it.
_STREAM_START_COLUMNS = 512
# Multiply-adds that are worth handing to another thread.
_WORK_PER_RANGE = 1 << 18


def _ceil(total: int, size: int) -> int:
    return -(-total // size)


def even_block(total: int, most: int, multiple: int) -> int:
    """The block size, a multiple of something, that cuts a total into the fewest, equal blocks."""
    count = max(_ceil(total, max(most // multiple, 1) * multiple), 1)
    return max(_ceil(_ceil(total, count), multiple), 1) * multiple


def _modes(p: Product, arithmetic: Arithmetic, width: int) -> tuple[int, int]:
    """Refine the modes that the dtypes allow with what the sizes and strides say."""
    left, right = p.left_mode, p.right_mode
    if right == AS_IT_LIES and p.right_column_stride != 1:
        right = (
            DOTS
            if p.right_depth_stride == 1 and p.rows <= ROWS_FOR_DOTS and p.dots
            else PACKED_HERE
        )
    elif right == AS_IT_LIES and p.rows > FEW_ROWS:
        small = p.depth * abs(p.right_depth_stride) * p.right_bytes <= _SMALL_OPERAND_BYTES
        right = AS_IT_LIES if small or p.right_depth_stride <= width else PACKED_HERE
    if left == AS_IT_LIES:
        # Rows a multiple of 4 KiB apart, or nearly, all fall into the same few cache sets.
        stride = p.left_row_stride * p.left_bytes
        collides = (
            stride >= 2048
            and (stride + 32) % 2048 <= 64
            and p.columns > 2 * width
            and p.rows > FEW_ROWS
        )
        ragged = p.depth % arithmetic.depth or p.left_row_stride % arithmetic.depth
        # A transposed operand has a line for each word, which the next tiles use too if it stays.
        step = p.left_depth_stride * p.left_bytes
        stays = p.left_row_stride == arithmetic.depth == 1 and (step % 512 or p.columns <= width)
        readable = p.left_depth_stride == 1 or (stays and p.columns <= 8 * width and right != DOTS)
        left = AS_IT_LIES if readable and not (collides or ragged) else PACKED_HERE
    return left, right


def _blocks(
    p: Product, arithmetic: Arithmetic, width: int, batches: int, threads: int
) -> tuple[int, int, int]:
    item = arithmetic.total.itemsize
    # A narrow panel can stay in the first-level cache; a wide one streams from the second.
    words = _MOST_WORDS if width * item > 64 and p.left_depth_stride <= 1 else _MOST_WORDS_NARROW
    most_depth = words * arithmetic.depth
    if p.right_mode == DOTS:
        most_depth = max(p.depth, 1)
    elif p.right_mode == AS_IT_LIES and p.rows <= FEW_ROWS and p.right_depth_stride > 2 * width:
        most_depth = _STREAMS
    depth = even_block(p.depth, most_depth, 1 if p.right_mode == DOTS else _STREAMS)
    # While all the weights stay in the cache, short blocks lose nothing and keep their sums closer.
    is_resident = (
        p.right_mode == PACKED_BEFORE and p.depth * p.columns * p.right_bytes <= _BLOCK_BYTES
    )
    most_rows = min(_BLOCK_BYTES * arithmetic.depth // (depth * item), 72 if is_resident else 512)
    rows = even_block(p.rows, most_rows, ROWS[0])
    keeps_sums = p.epilogue and depth < p.depth
    columns = even_block(
        p.columns, _BLOCK_BYTES // (min(rows, p.rows or 1) * item) if keeps_sums else 1 << 20, width
    )

    # Cut further until the threads have even shares, where that repeats the least packing.
    row_cost = 0.25 if p.right_mode == PACKED_BEFORE else 0.1 if p.right_mode == AS_IT_LIES else 1.0
    column_cost = 0.2 if p.left_mode == AS_IT_LIES else 1.0
    best = (float("inf"), rows, columns)
    first_down, first_across = _ceil(p.rows, rows), _ceil(p.columns, columns)
    options = sorted({*range(3), *(threads * k - 1 for k in (1, 2, 4)), threads // 2})
    for more_down in options if threads > 1 and batches < 8 * threads else (0,):
        for more_across in options if threads > 1 and batches < 8 * threads else (0,):
            height = even_block(
                p.rows,
                _ceil(_ceil(p.rows, first_down + more_down) or 1, ROWS[0]) * ROWS[0],
                ROWS[0],
            )
            span = _ceil(_ceil(p.columns, first_across + more_across) or 1, width) * width
            tasks = batches * _ceil(p.rows, height) * _ceil(p.columns, span)
            real_height, real_span = min(height, p.rows), min(span, p.columns)
            each = real_height * real_span + 16 * (row_cost * real_span + column_cost * real_height)
            each += _STREAM_START_COLUMNS * real_height * (most_depth == _STREAMS)
            # A little slack for a thread that is held up favours smaller tasks.
            time = (_ceil(tasks, threads) + 0.1) * each
            best = min(best, (time, height, span))
    return best[1], best[2], depth


@functools.cache
def configurer(arithmetic: Arithmetic) -> Callable[[tuple[int, ...], int], Configuration]:
    """The function from ``(batches, *parameters)`` and the thread count to a configuration."""
    width, item, fields = (
        arithmetic.panel_columns(host_target()),
        arithmetic.total.itemsize,
        len(Product._fields),
    )

    @functools.lru_cache(maxsize=256)
    def configure(values: tuple[int, ...], threads: int) -> Configuration:
        batches, p, rest = values[0], Product(*values[1 : 1 + fields]), values[1 + fields :]
        if not batches * p.rows * p.columns:
            return Configuration(0, 1, 0, 0, (*p, *rest))
        if p.packed_ahead and p.rows >= MANY_ROWS:
            p = p._replace(
                right_mode=PACKED_BEFORE,
                right_depth_stride=width,
                right_column_stride=p.depth,
                right_bytes=item,
            )
        else:
            p = p._replace(packed_ahead=0)
        left_mode, right_mode = _modes(p, arithmetic, width)
        p = p._replace(left_mode=left_mode, right_mode=right_mode)
        rows, columns, depth = _blocks(p, arithmetic, width, batches, threads)
        words = _ceil(depth, arithmetic.depth)
        # An odd number of cache lines, with room for the vector that may overrun a row.
        stride = (_ceil(words * item, 64) + 1 | 1) * 64 // item
        panel_start = rows * stride * item if left_mode in (PACKED_HERE, PATCHES) else 0
        sums_start = panel_start + (words + 1) * width * item * (right_mode != DOTS)
        sums_step = rows * width if p.epilogue and depth < p.depth else 0
        p = p._replace(
            block_rows=rows,
            block_columns=columns,
            block_depth=depth,
            packed_stride=stride,
            panel_start=panel_start,
            sums_start=sums_start,
            sums_step=sums_step,
        )
        scratch = sums_start + (sums_step * (columns // width) + rows * width) * item
        tasks = batches * _ceil(p.rows, rows) * _ceil(p.columns, columns)
        work = batches * max(p.rows, 8) * p.columns * max(p.depth, 16)
        grain = grain_for(tasks, work, _WORK_PER_RANGE, threads)
        return Configuration(tasks, grain, work, scratch, (*p, *rest))

    return configure
