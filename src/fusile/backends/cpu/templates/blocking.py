"""Choosing the blocks of a product for its actual sizes.

Only the depth's blocks and strips affect rounding, and those do not depend on the thread count.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from fusile.backends.cpu.kernels import Configuration, grain_for
from fusile.backends.cpu.target import host_target
from fusile.backends.cpu.templates.amx_operands import GROUP_ROWS, Layout
from fusile.backends.cpu.templates.multiplier import left_room, right_room, unit_repays
from fusile.backends.cpu.templates.product_parameters import (
    AS_IT_LIES,
    DIRECT,
    NOTE_BYTES,
    PACKED_BEFORE,
    PACKED_HERE,
    PATCHES,
    Product,
)
from fusile.backends.cpu.templates.tiles import (
    L1_BYTES,
    ROWS,
    Arithmetic,
    is_narrow,
    words_per_turn,
)

# A block of left rows, and a block of unfinished sums, each stay in the second-level cache.
_BLOCK_BYTES = 288 << 10
_WORDS, _WORDS_NARROW, _MOST_ROWS = 512, 256, 512
# Each row of an unpacked operand may lie on a page of its own, and all must stay in the TLB.
_MOST_WORDS_UNPACKED = 512
# Few rows do not repay packing from main memory. They read few rows of it at a time, as streams.
_FEW_ROWS, _STREAMS, _FAR_BYTES = 12, 16, 4 << 20
# Starting a stream takes about as long as reading this many columns of it.
_STREAM_START_COLUMNS = 2048
ROWS_FOR_DOTS = 3
# Up to so many rows wait for memory, so their tiles have time to widen 16-bit weights themselves.
ROWS_THAT_WIDEN = 24
# The sums of a single row stay in the first-level cache. AMD's cores gain more from whole rows.
_LONGEST_SPAN, _LONGEST_SPAN_ON_AMD = 1 << 12, 1 << 14
_RESIDENT_BYTES, _SHALLOW = 72 << 10, 32
_SMALL_OPERAND_BYTES = 16 << 10
# Processors with a matrix unit have 2 MiB of second-level cache, for these and a panel.
_UNIT_LEFT_BYTES, _UNIT_SUMS_BYTES, _UNIT_ROWS, _UNIT_WORDS = 800 << 10, 512 << 10, 224, 1024
# A left operand that is a single block needs no sums kept beside it.
_UNIT_WHOLE_LEFT_BYTES = 1056 << 10
# Blocks of direct tiles are whole rows of pixels where these are short.
_DIRECT_ROWS, _DIRECT_MULTIPLE = 336, 48
# Multiply-adds that are worth handing to another thread.
_WORK_PER_RANGE = 1 << 18
_TASKS_PER_THREAD = 16


def _ceil(total: int, size: int) -> int:
    return -(-total // size)


def even_block(total: int, most: int, multiple: int) -> int:
    """The block size, a multiple of something, that cuts a total into the fewest, equal blocks."""
    count = max(_ceil(total, max(most // multiple, 1) * multiple), 1)
    return max(_ceil(_ceil(total, count), multiple), 1) * multiple


def _most_streaming_rows() -> int:
    target = host_target()
    return 18 if target.is_early_zen else 32 if target.is_amd else _FEW_ROWS


def _streams_for(rows: int) -> int:
    """How many rows of a streamed operand make a strip. AMD's cores take more for several tiles."""
    target = host_target()
    if rows <= ROWS[0] or not target.is_amd:
        return _STREAMS
    return 96 if target.is_early_zen else 32


def _with_right_mode(p: Product, item: int, width: int) -> Product:
    """Refine the mode that the dtypes allow with what the sizes and strides say."""
    if 0 < p.packed_ahead <= p.rows:
        strides = {"right_depth_stride": p.packed_width, "right_column_stride": p.depth}
        return p._replace(right_mode=PACKED_BEFORE, right_bytes=item, by_row=0, **strides)
    if p.widen and p.rows <= ROWS_THAT_WIDEN:
        p = p._replace(widen=0, tiles_start=p.narrow_tiles_start)
    mode, is_transposed = p.right_mode, p.right_mode == AS_IT_LIES and p.right_column_stride != 1
    by_row = p.by_row if p.rows <= (ROWS_FOR_DOTS if is_transposed else 1) else 0
    if mode == AS_IT_LIES and not by_row:
        small = p.depth * abs(p.right_depth_stride) * item <= _SMALL_OPERAND_BYTES
        far = p.rows <= _most_streaming_rows() and p.depth * p.columns * item > _FAR_BYTES
        lies = not is_transposed and (small or far or p.right_depth_stride <= width or p.uses_unit)
        mode = AS_IT_LIES if lies else PACKED_HERE
    return p._replace(right_mode=mode, by_row=by_row, packed_ahead=0)


def _with_left_mode(p: Product, arithmetic: Arithmetic, width: int) -> Product:
    if p.left_mode != AS_IT_LIES:
        return p
    # Rows a multiple of 4 KiB apart, or nearly, all fall into the same few cache sets. That matters
    # if the panel is to stay there too, as a narrow one is.
    stride, is_reread = p.left_row_stride * p.left_bytes, p.columns > 2 * width
    collides = stride >= 4000 and (stride + 32) % 4096 <= 64 and is_reread and p.rows > _FEW_ROWS
    collides = collides and is_narrow(host_target())
    ragged = p.depth % arithmetic.depth or p.left_row_stride % arithmetic.depth
    # A transposed operand has a line for each word, which the next tiles use too if it stays.
    step = p.left_depth_stride * p.left_bytes
    stays = p.left_row_stride == arithmetic.depth == 1 and (step % 512 or p.columns <= width)
    readable = p.left_depth_stride == 1 or (stays and not (is_reread or p.by_row or p.uses_unit))
    return p if readable and not (collides or ragged) else p._replace(left_mode=PACKED_HERE)


def _is_streamed(p: Product, width: int) -> bool:
    is_wide = p.right_depth_stride > 2 * width and p.rows <= _most_streaming_rows()
    return p.right_mode == AS_IT_LIES and is_wide and not p.by_row


def _unit_block_words(p: Product, arithmetic: Arithmetic) -> int:
    """How many words of left rows stay in the cache: arranged, and packed if they have to be."""
    layout = Layout(arithmetic.total)
    each = 64 * layout.pieces // layout.step + 4 * (p.left_mode != AS_IT_LIES)
    rows, words = _ceil(p.rows, GROUP_ROWS) * GROUP_ROWS, _ceil(p.depth, arithmetic.depth)
    is_one_block = rows * layout.steps(words) * layout.step * each <= _UNIT_WHOLE_LEFT_BYTES
    return (_UNIT_WHOLE_LEFT_BYTES if is_one_block else _UNIT_LEFT_BYTES) // each


def _depths(p: Product, arithmetic: Arithmetic, width: int) -> tuple[int, int]:
    """The depth of a block, and of a strip."""
    if p.by_row or p.left_mode == DIRECT:
        return max(p.depth, 1), max(p.depth, 1)
    if p.uses_unit:
        words = _unit_block_words(p, arithmetic) // min(p.rows, _UNIT_ROWS)
        words = min(words, _UNIT_WORDS if p.right_mode == PACKED_BEFORE else _MOST_WORDS_UNPACKED)
        step = Layout(arithmetic.total).step * arithmetic.depth
        depth = even_block(p.depth, words * arithmetic.depth, step)
        return depth, depth
    if _is_streamed(p, width):
        streams = _streams_for(p.rows)
        return streams, streams
    item, turn = arithmetic.total.itemsize, words_per_turn(host_target()) * arithmetic.depth
    is_packed = p.right_mode == PACKED_BEFORE
    # On AMD's cores, narrow tiles too gain from deep blocks, by fewer passes over their sums.
    usual = _WORDS_NARROW if is_narrow(host_target()) and not host_target().is_amd else _WORDS
    # Many rows read each panel often enough for a longer one to repay, by fewer passes over sums.
    if is_packed and p.rows > _MOST_ROWS and item == 4 and not is_narrow(host_target()):
        usual *= 2
    # A lone tile streams its panel. Fetching the next panel meanwhile makes a second stream.
    if is_packed and p.rows <= ROWS[0]:
        depth = even_block(p.depth, usual * arithmetic.depth, turn)
        return depth, depth
    words = max(usual, _BLOCK_BYTES // (item * p.rows))
    words = words if is_packed else min(words, _MOST_WORDS_UNPACKED)
    # With a single panel the left operand is only streamed, which goes best in whole rows.
    if is_packed and p.columns <= width and p.left_depth_stride == 1:
        words = max(words, _BLOCK_BYTES // (p.packed_width * item))
    depth = even_block(p.depth, words * arithmetic.depth, turn)
    # What is packed here goes straight into the first-level cache, a strip at a time. But short
    # strips would chop up the reading of a transposed operand, and gain nothing for a packed one.
    is_strided = p.left_mode == AS_IT_LIES and p.left_depth_stride != 1
    strip, lanes = usual, host_target().lanes(arithmetic.total)
    if is_strided if is_packed else p.right_column_stride == 1:
        used = p.packed_width if is_packed else min(width, _ceil(p.columns, lanes) * lanes)
        strip = min(L1_BYTES // (used * item), usual)
    return depth, even_block(depth, strip * arithmetic.depth, turn)


def _resident_rows(p: Product, item: int) -> int:
    """Long rows of results are each a stream, so few go together. Short ones need a larger task."""
    return min(max(_RESIDENT_BYTES // (p.columns * item), 24 if p.depth <= _SHALLOW else 72), 288)


def _blocks(
    p: Product, arithmetic: Arithmetic, width: int, batches: int, threads: int
) -> tuple[int, int]:
    """The rows and the columns of a block."""
    item, depth = arithmetic.total.itemsize, p.block_depth
    # While all the weights stay in the cache, short blocks lose nothing and keep their sums closer.
    # A shallow product mostly writes, which goes best along whole rows, even if it must pack again.
    is_wide = p.right_column_stride == 1 and p.columns > 4 * width and p.rows > _MOST_ROWS // 2
    is_resident = p.right_mode == PACKED_BEFORE or (p.depth <= _SHALLOW and is_wide)
    is_resident = is_resident and p.depth * p.columns * p.right_bytes <= _BLOCK_BYTES
    most_rows = _BLOCK_BYTES * arithmetic.depth // (depth * item)
    tile_rows, sums_bytes = ROWS[0], _BLOCK_BYTES
    if p.uses_unit:
        most_rows = _unit_block_words(p, arithmetic) * arithmetic.depth // depth
        tile_rows, sums_bytes = GROUP_ROWS, _UNIT_SUMS_BYTES
    elif p.left_mode == DIRECT:
        most_rows = _DIRECT_ROWS
        tile_rows = p.row_pixels if p.row_pixels <= most_rows else _DIRECT_MULTIPLE
    elif is_resident:
        most_rows = min(most_rows // (1 + (p.columns <= width)), _resident_rows(p, item))
    rows = even_block(p.rows, min(most_rows, _MOST_ROWS), tile_rows)
    keeps_sums = p.epilogue and depth < p.depth
    columns = even_block(
        p.columns, sums_bytes // (min(rows, p.rows) * item) if keeps_sums else 1 << 20, width
    )
    if threads == 1 or batches >= 8 * threads:
        return rows, columns

    # Cut further until the threads have even shares, where that repeats the least packing.
    row_cost = 0.25 if p.right_mode == PACKED_BEFORE else 0.1 if p.right_mode == AS_IT_LIES else 1.0
    column_cost = 0.2 if p.left_mode == AS_IT_LIES else 1.0
    if p.uses_unit:
        row_cost, column_cost = 2 + row_cost, 2 + column_cost
    streams = p.right_mode == AS_IT_LIES and p.right_column_stride == 1
    streams = streams and p.rows <= _most_streaming_rows()
    best = (float("inf"), rows, columns)
    options = {*range(3), *(threads * k - 1 for k in (1, 2, 4)), threads // 2}
    downs, acrosses = (
        [_ceil(total, size) + more for more in options]
        for total, size in ((p.rows, rows), (p.columns, columns))
    )
    for height in {_ceil(p.rows, down * tile_rows) * tile_rows for down in downs}:
        for span in {_ceil(p.columns, across * width) * width for across in acrosses}:
            tasks = batches * _ceil(p.rows, height) * _ceil(p.columns, span)
            real_height, real_span = min(height, p.rows), min(span, p.columns)
            each = real_height * real_span + 16 * (row_cost * real_span + column_cost * real_height)
            each += _STREAM_START_COLUMNS * real_height * streams
            # A little slack for a thread that is held up favours smaller tasks.
            best = min(best, ((_ceil(tasks, threads) + 0.1) * each, height, span))
    _, rows, columns = best
    # A core may be half as fast as another, so tasks should be small. That costs nothing while a
    # thread can keep its rows from task to task.
    if depth < p.depth or p.uses_unit:
        return rows, columns if depth < p.depth else width
    if streams or p.by_row:
        return rows, columns
    pieces = _ceil(_TASKS_PER_THREAD * threads, batches * _ceil(p.rows, rows))
    least = max(_ceil(_WORK_PER_RANGE, rows * depth), _ceil(p.columns, pieces), 2 * width)
    return rows, min(columns, _ceil(least, width) * width)


def _with_scratch(p: Product, arithmetic: Arithmetic, width: int) -> tuple[Product, int]:
    """Lay out a thread's scratch memory, and count its bytes."""
    item, rows = arithmetic.total.itemsize, p.block_rows
    words, strip_words = (_ceil(x, arithmetic.depth) for x in (p.block_depth, p.strip_depth))
    # An odd number of cache lines, with room for the vector that may overrun a row.
    stride = (_ceil(words * item, 64) + 1 | 1) * 64 // item
    strip_start = rows * stride * item if p.left_mode in (PACKED_HERE, PATCHES) else 0
    if p.left_mode == DIRECT:
        strip_start = _ceil(p.tile_span * item, 64) * 64
    sums_start = strip_start + (0 if p.by_row else (strip_words + 1) * width * item)
    if p.uses_unit:
        middle = sums_start + left_room(arithmetic, rows, words) * item
        p = p._replace(arranged_left_start=sums_start, arranged_strip_start=middle)
        sums_start = middle + right_room(arithmetic, words) * item
    sums_step = rows * width if p.epilogue and p.block_depth < p.depth else 0
    p = p._replace(
        packed_stride=stride, strip_start=strip_start, sums_start=sums_start, sums_step=sums_step
    )
    sums = sums_step * (p.block_columns // width) + rows * p.span
    return p, NOTE_BYTES + sums_start + sums * item


@functools.cache
def configurer(arithmetic: Arithmetic) -> Callable[[tuple[int, ...], int], Configuration]:
    """The function from ``(batches, *parameters)`` and the thread count to a configuration."""
    width, item = arithmetic.panel_columns(host_target()), arithmetic.total.itemsize
    fields = len(Product._fields)

    @functools.lru_cache(maxsize=256)
    def configure(values: tuple[int, ...], threads: int) -> Configuration:
        batches, p, rest = values[0], Product(*values[1 : 1 + fields]), values[1 + fields :]
        if not batches * p.rows * p.columns:
            return Configuration(0, 1, 0, 0, (*p, *rest))
        sizes = p.rows, p.columns, _ceil(p.depth, arithmetic.depth)
        has_rows = p.rows > ROWS_THAT_WIDEN
        p = p._replace(uses_unit=p.uses_unit and has_rows and unit_repays(arithmetic, *sizes))
        p = p._replace(keeps_symmetry=p.keeps_symmetry and p.uses_unit and p.rows == p.columns)
        p = _with_left_mode(_with_right_mode(p, item, width), arithmetic, width)
        depth, strip = _depths(p, arithmetic, width)
        p = p._replace(block_depth=depth, strip_depth=strip)
        # The tasks of a triangle are uneven, so each thread needs several.
        shares = threads * 3 if p.is_halved and threads > 1 else threads
        rows, columns = _blocks(p, arithmetic, width, batches, shares)
        lies_in_rows = p.right_mode == AS_IT_LIES and p.right_column_stride == 1
        lies_in_columns = p.right_mode == AS_IT_LIES and not lies_in_rows
        each = (p.depth * (p.rows + p.columns) + p.rows * p.columns) * item
        # Making the list takes longer than a small matrix waits for the last-level cache.
        least = _SMALL_OPERAND_BYTES // (2 if batches * each > _FAR_BYTES else 1)
        is_far = batches * each > _BLOCK_BYTES and each > least
        span = _LONGEST_SPAN_ON_AMD if host_target().is_amd else _LONGEST_SPAN
        p = p._replace(
            block_rows=rows,
            block_columns=columns,
            span=min(columns, span) if p.by_row and lies_in_rows else width,
            by_row_stride=p.right_column_stride if lies_in_columns else p.right_depth_stride,
            looks_ahead=is_far and not _is_streamed(p, width) and p.left_mode != DIRECT,
        )
        p, scratch = _with_scratch(p, arithmetic, width)
        tasks = batches * _ceil(p.rows, rows) * _ceil(p.columns, columns)
        # A thin product takes longer than its multiplications say.
        work = batches * max(p.rows, 8) * max(p.columns, 32) * max(p.depth, 32)
        grain = grain_for(tasks, work, _WORK_PER_RANGE, threads)
        return Configuration(tasks, grain, work, scratch, (*p, *rest))

    return configure
