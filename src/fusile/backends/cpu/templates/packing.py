"""Copying blocks of operands into the layout that the tiles read."""

from __future__ import annotations

from collections.abc import Callable

from fusile.backends.cpu.builder import Function, Module
from fusile.backends.cpu.conversions import convert
from fusile.backends.cpu.memory import LINE_BYTES, Pointer
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.templates.tiles import Matrix
from fusile.backends.cpu.vectors import Vector
from fusile.ir import DType, dtypes

_word = dtypes.int64
_STAGED_SIDE, _NARROW_VECTORS = 64, 2


def in_vectors(
    function: Function, count: Vector, lanes: int, take: Callable[[Vector, Vector | None], None]
) -> None:
    """Call ``take(index, mask)`` for each whole vector with no mask, and for the rest with one."""
    whole = count & -lanes
    with function.loop(0, whole, lanes) as index:
        take(index, None)
    with function.when(whole < count):
        take(whole, function.first_lanes(count - whole, lanes))


def copy_run(function: Function, destination: Pointer, source: Pointer, count: Vector) -> None:
    """Copy and convert consecutive elements, touching none beyond them."""
    lanes = function.target.lanes(destination.dtype)

    def take(index: Vector, mask: Vector | None) -> None:
        target = destination + index
        target.store(convert((source + index).load(lanes, mask), destination.dtype), mask)

    in_vectors(function, count, lanes, take)


def _copy_narrow(
    function: Function, destination: Matrix, source: Matrix, rows: Vector, columns: Vector
) -> None:
    """Copy short rows, a piece of each at a time. Zeros fill the last vector."""
    dtype = destination.start.dtype
    lanes = function.target.lanes(dtype)

    def copy(column: Vector, count: int, mask: Vector | None = None) -> None:
        with function.loop(0, rows) as row:
            value = convert((source.from_row(row)[0] + column).load(count, mask), dtype)
            (destination.from_row(row)[0] + column).store(value)

    # Rows far apart do not stay in the cache, so a piece is a whole line where it can be.
    line = max(lanes, LINE_BYTES // dtype.itemsize)
    lines, vectors = columns & -line, columns & -lanes
    with function.loop(0, lines, line) as column:
        copy(column, line)
    if line > lanes:
        with function.loop(lines, vectors, lanes) as column:
            copy(column, lanes)
    with function.when(vectors < columns):
        copy(vectors, lanes, function.first_lanes(columns - vectors, lanes))


def copy_exactly(destination: Matrix, source: Matrix, rows: Vector, columns: Vector) -> None:
    """Copy rows and touch nothing beyond them, in a function that is optimised."""
    function = rows.function
    if "copy_exactly" not in function.module.functions:
        _define_copy_exactly(function.module, source.start.dtype)
    function.call("copy_exactly", *destination[:2], *source[:2], rows, columns)


def _define_copy_exactly(module: Module, dtype: DType) -> None:
    function = module.function("copy_exactly", *[[dtype], _word] * 2, _word, _word)
    destination, source = Matrix(*function.arguments[:2]), Matrix(*function.arguments[2:4])
    (rows, columns), lanes = function.arguments[4:], module.target.lanes(dtype)

    def copy(row: Vector, column: Vector | int, count: int) -> None:
        value = (source.from_row(row)[0] + column).load(count)
        (destination.from_row(row)[0] + column).store(value)

    # A row's last piece overlaps the one before, which is quicker than a mask.
    for piece in (lanes >> shift for shift in range(lanes.bit_length())):
        fits = columns >= piece if piece == lanes else columns & -piece == piece
        with function.when(fits), function.loop(0, rows) as row:
            copy(row, 0, piece)
            if piece == lanes:
                with function.loop(lanes, columns - lanes, lanes) as column:
                    copy(row, column, lanes)
            copy(row, columns - piece, piece)


def clear(function: Function, destination: Pointer, count: Vector) -> None:
    """Write zeros over so many elements, rounded up to whole vectors."""
    lanes = function.target.lanes(destination.dtype)
    with function.loop(0, count, lanes) as index:
        (destination + index).store(function.constant(0, destination.dtype, lanes))


def _block_function(module: Module, source: DType, packed: DType) -> Function:
    return module.function("routine", [packed], _word, [source], _word, _word, _word, _word)


def rows_module(target: Target, source_dtype: DType, packed: DType) -> Module:
    """``routine(destination, stride, source, row stride, column stride, rows, columns)``.

    It copies any strided block into rows, which must have room for whole vectors.
    """
    module = Module(target)
    function = _block_function(module, source_dtype, packed)
    destination, stride, source, row_stride, column_stride, rows, columns = function.arguments
    transpose = f"transpose{source_dtype.itemsize}"
    is_narrow = columns <= _NARROW_VECTORS * target.lanes(packed)
    with function.when((column_stride == 1) & is_narrow):
        matrices = Matrix(destination, stride), Matrix(source, row_stride)
        _copy_narrow(function, *matrices, rows, columns)
    with function.when((column_stride == 1) & ~is_narrow), function.loop(0, rows) as row:
        copy_run(function, destination + row * stride, source + row * row_stride, columns)
    with function.when((column_stride != 1) & (row_stride == 1)):
        if source_dtype == packed:
            function.call(transpose, source, column_stride, destination, stride, columns, rows)
        else:
            staged, side = function.stack(source_dtype, _STAGED_SIDE**2), _STAGED_SIDE
            with function.loop(0, rows, side) as top, function.loop(0, columns, side) as first:
                height, width = (rows - top).smaller(side), (columns - first).smaller(side)
                function.call(
                    transpose,
                    source + top + first * column_stride,
                    column_stride,
                    staged,
                    side,
                    width,
                    height,
                )
                with function.loop(0, height) as row:
                    copy_run(
                        function,
                        destination + (top + row) * stride + first,
                        staged + row * side,
                        width,
                    )
    scattered = (column_stride != 1) & (row_stride != 1)
    with (
        function.when(scattered),
        function.loop(0, rows) as row,
        function.loop(0, columns) as column,
    ):
        element = (source + row * row_stride + column * column_stride).load()
        (destination + row * stride + column).store(convert(element, packed))
    return module


def pairs_module(target: Target, dtype: DType) -> Module:
    """Like :func:`rows_module` for bytes, but it interleaves each two rows."""
    module, lanes = Module(target), target.lanes(dtypes.int32)
    function = _block_function(module, dtype, dtype)
    destination, stride, source, row_stride, column_stride, rows, columns = function.arguments
    with function.loop(0, rows, 2) as row:
        upper, has_lower = source + row * row_stride, row + 1 < rows
        target_row = destination + (row >> 1) * stride
        whole = (columns & -lanes) * (column_stride == 1).to(_word)
        with function.loop(0, whole, lanes) as column:
            lower = (upper + row_stride + column).load(lanes, has_lower)
            mixed = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
            (target_row + column * 2).store((upper + column).load(lanes).shuffle(mixed, lower))
        with function.loop(whole, columns) as column:
            place = upper + column * column_stride
            (target_row + column * 2).store(place.load())
            (target_row + column * 2 + 1).store((place + row_stride).load(1, has_lower))
    return module
