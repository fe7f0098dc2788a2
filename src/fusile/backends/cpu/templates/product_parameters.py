"""What the driver of matmuls and convolutions is told."""

from __future__ import annotations

from typing import Any, NamedTuple

# How the left operand is read, and how the right one is.
AS_IT_LIES, PACKED_HERE, PATCHES, DIRECT, PACKED_BEFORE = range(5)
# The scratch memory starts with a note of the rows that it holds. Other places count from there.
NOTE_BYTES = 64


class Product(NamedTuple):
    """The first parameters. Then come the batch axes, and those with a ``*_start``.

    Offsets and strides of the two operands are in elements, which have ``*_bytes`` each. The fields
    with a default are filled in once the sizes are known.
    """

    rows: Any
    columns: Any
    depth: Any
    left_offset: Any
    left_row_stride: Any
    left_depth_stride: Any
    left_bytes: Any
    left_mode: Any
    right_offset: Any
    right_depth_stride: Any
    right_column_stride: Any
    right_bytes: Any
    right_mode: Any
    result_stride: Any
    # The groups of a convolution are batches that lie side by side, this many columns apart.
    group_columns: Any
    batch_axes: Any
    # Whether what lies under the panels on the diagonal is left to a later launch.
    is_halved: Any
    # Whether the matrix unit may multiply; once the sizes are known, whether it does.
    uses_unit: Any
    # Whether operands that may be each other's transposes must stay off the unit.
    keeps_symmetry: Any
    # From how many rows on an earlier launch has packed the right operand; zero if it has not.
    packed_ahead: Any
    packed_width: Any
    tiles_start: Any
    narrow_tiles_start: Any
    # For `DIRECT` tiles: the pixels in a row of the result, and the inputs that a tile spans.
    row_pixels: Any
    tile_span: Any
    # Addresses of routines. Unless it is zero, ``by_row`` does the work of the tiles.
    # For `DIRECT`, so does ``pack_left``.
    pack_left: Any
    pack_right: Any
    # For weights in 16 bits. Few rows do without it, by tiles that widen what they read.
    widen: Any
    by_row: Any
    epilogue: Any
    streams: Any
    streams_start: Any
    geometry_start: Any
    epilogue_start: Any
    block_rows: Any = 0
    block_columns: Any = 0
    block_depth: Any = 0
    strip_depth: Any = 0
    # The columns that are done at once: a panel, or all that ``by_row`` can take.
    span: Any = 0
    by_row_stride: Any = 0
    looks_ahead: Any = 0
    # The scratch memory: packed left rows, a packed strip, both arranged for the unit, and sums.
    packed_stride: Any = 0
    strip_start: Any = 0
    arranged_left_start: Any = 0
    arranged_strip_start: Any = 0
    sums_start: Any = 0
    # Elements from one panel of sums to the next; zero if each is finished before the next starts.
    sums_step: Any = 0


class Stream(NamedTuple):
    """The result, or a matrix that the epilogue reads or writes. Offsets are in elements."""

    slot: Any
    offset: Any
    batch_stride: Any
    row_stride: Any
    item_bytes: Any
