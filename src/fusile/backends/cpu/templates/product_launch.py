"""Describing a matmul or a convolution to the product driver."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from fusile.backends.cpu.kernels import Launch
from fusile.backends.cpu.target import host_target
from fusile.backends.cpu.templates import packing
from fusile.backends.cpu.templates.blocking import ROWS_FOR_DOTS, ROWS_THAT_WIDEN, configurer
from fusile.backends.cpu.templates.direct import direct_module, direct_tile, tile_span
from fusile.backends.cpu.templates.epilogue import prepare_epilogue
from fusile.backends.cpu.templates.mirroring import is_halved, launch_mirror
from fusile.backends.cpu.templates.multiplier import has_unit
from fusile.backends.cpu.templates.narrowing import widen_module
from fusile.backends.cpu.templates.one_row import dots_module, row_routine
from fusile.backends.cpu.templates.parameters import (
    Routine,
    batch_axes,
    routine,
    tile_table,
)
from fusile.backends.cpu.templates.patches import Geometry, patches_module, spatial_axes
from fusile.backends.cpu.templates.prepacking import (
    Prepack,
    configure_prepack,
    prepack_module,
    rows_that_repay,
)
from fusile.backends.cpu.templates.product import product_module
from fusile.backends.cpu.templates.product_parameters import (
    AS_IT_LIES,
    DIRECT,
    PACKED_BEFORE,
    PACKED_HERE,
    PATCHES,
    Product,
    Stream,
)
from fusile.backends.cpu.templates.tiles import Arithmetic
from fusile.backends.cpu.templates.weights import cannot_saturate, packed_weights
from fusile.dims import Shape, Size, ceil_divide, minimum, product
from fusile.fusion.epilogues import streams_of
from fusile.fusion.expressions import Buffer
from fusile.fusion.indices import Placement, dense_strides
from fusile.fusion.loops import Tuning
from fusile.fusion.steps import TemplateStep
from fusile.ir import DType, Literal, dtypes, primitives


class _Operands(NamedTuple):
    """Batches of matrices. ``weights`` is a constant right operand, with its depth innermost."""

    left: Placement
    right: Placement
    result: Placement
    weights: Placement | None
    geometry: tuple[Size, ...] = ()


def _constant(placement: Placement, axes: Sequence[int]) -> Placement | None:
    """The operand with its axes in this order, if it is constant."""
    shape, strides = (tuple(sizes[axis] for axis in axes) for sizes in placement[1:3])
    return placement._replace(shape=shape, strides=strides) if placement.is_constant else None


def _of_matmul(step: TemplateStep) -> _Operands:
    left, right = step.operands
    rank = len(right.shape)
    distinct = right._replace(shape=(*_distinct_batches(right), *right.shape[-2:]))
    return _Operands(
        left, right, step.output, _constant(distinct, [*range(rank - 2), rank - 1, rank - 2])
    )


def _distinct_batches(right: Placement) -> Shape:
    return tuple(
        1 if stride == 0 else size for size, stride in zip(right.shape[:-2], right.strides)
    )


def _of_convolution(step: TemplateStep) -> _Operands:
    (x, weight), params, shape = step.operands, step.node.params, step.node.spec.shape
    groups, (filters, channels, *window) = params["groups"], weight.shape
    rows, columns, depth = (
        product((shape[0], *shape[2:])),
        filters // groups,
        product((channels, *window)),
    )
    weights = _constant(weight, [0, *range(2, len(shape)), 1])
    right = Placement(
        weight.buffer, (groups, depth, columns), (columns * depth, 1, depth), weight.offset
    )
    result = Placement(step.output.buffer, (groups, rows, columns), (columns, filters, 1))
    pixels = (x.shape[0], *x.shape[2:])
    pixel_strides = batch_axes(pixels, (x.strides[0], *x.strides[2:]))
    if (
        depth == channels
        and pixels == (shape[0], *shape[2:])
        and len(pixel_strides) <= 2
        and not any(width != 0 for widths in params["padding"] for width in widths)
    ):
        left = Placement(
            x.buffer, (groups, rows, depth), (channels, (pixel_strides or [0])[-1], 1), x.offset
        )
        return _Operands(left, right, result, weights)
    is_run = params["dilations"][-1] == 1 and x.strides[-1] == channels
    geometry = [*Geometry(channels, x.strides[0], window[-1] if is_run else 1), *spatial_axes(step)]
    left = Placement(x.buffer, (groups, rows, depth), (channels, 0, 0), x.offset)
    return _Operands(left, right, result, weights, tuple(geometry))


def _arithmetic(total: DType, operands: _Operands) -> Arithmetic:
    if total.kind == "f":
        return Arithmetic(total, total, total)
    left, right = operands.left.buffer.dtype, operands.right.buffer.dtype
    target, weights = host_target(), operands.weights
    if (
        (left, right) == (dtypes.uint8, dtypes.int8)
        and weights is not None
        and (
            target.has_byte_dots
            or ("avx2" in target.features and cannot_saturate(weights.buffer.data))
        )
    ):
        return Arithmetic(total, left, right, 4)
    return Arithmetic(total, dtypes.int16, right, 2)


def _panel_width(right: Placement, arithmetic: Arithmetic) -> int:
    """A matrix that one narrow tile covers is packed no wider than that."""
    target, columns = host_target(), right.shape[-1]
    widths = [vectors * target.lanes(arithmetic.total) for vectors in arithmetic.vectors(target)]
    return min(x for x in widths if x == widths[0] or (isinstance(columns, int) and x >= columns))


def _as_panels(right: Placement, arithmetic: Arithmetic, data: Literal | None = None) -> Placement:
    """A buffer for the operand in panels, with the strides that lead to a panel's corner."""
    (depth, columns), batches = right.shape[-2:], _distinct_batches(right)
    width = _panel_width(right, arithmetic)
    length = ceil_divide(depth, arithmetic.depth) * arithmetic.depth
    each = ceil_divide(columns, width) * width * length
    strides = (
        0 if size == 1 else step * each for size, step in zip(batches, dense_strides(batches))
    )
    buffer = Buffer(data.dtype if data else arithmetic.right, product(batches) * each, data)
    return Placement(buffer, right.shape, (*strides, width, length))


def _packed_now(
    right: Placement, weights: Placement, arithmetic: Arithmetic, narrows: bool = False
) -> Placement:
    assert weights.buffer.data is not None
    matrices: Any = (product(_distinct_batches(right)), right.shape[-1], right.shape[-2])
    width = _panel_width(right, arithmetic)
    return _as_panels(
        right,
        arithmetic,
        packed_weights(weights.buffer.data, weights[1:], matrices, arithmetic, width, narrows),
    )


def _packed_ahead(
    step: TemplateStep, right: Placement, is_needed: Size, arithmetic: Arithmetic, pack: Routine
) -> tuple[Launch, Placement]:
    panels, batches = _as_panels(right, arithmetic), _distinct_batches(right)
    panels.buffer.count *= is_needed
    axes = batch_axes(batches, right.strides)
    parameters = Prepack(
        batches=product(batches),
        depth=right.shape[-2],
        columns=right.shape[-1],
        offset=right.offset,
        depth_stride=right.strides[-2],
        column_stride=right.strides[-1],
        item_bytes=right.buffer.dtype.itemsize,
        width=_panel_width(right, arithmetic),
        batch_axes=len(axes) // 2,
        pack=pack,
    )
    code, buffers = routine(prepack_module, arithmetic.right), [right.buffer, panels.buffer]
    sizes = (is_needed, *parameters, *axes)
    return Launch("pack", code, buffers, sizes, configure_prepack, [step.node.inputs[1]], 0), panels


def _streams(step: TemplateStep, result: Placement, buffers: list[Buffer]) -> list[Size]:
    """The fields of a `Stream` for each array that is worth fetching ahead."""
    rows, columns = result.shape[-2:]
    streams = (
        streams_of(step.epilogue)
        if step.epilogue
        else [(result.buffer, 0, rows * columns, result.strides[-2])]
    )
    fields: list[Size] = []
    for buffer, offset, batch_stride, row_stride in streams:
        # The groups of a convolution lie side by side.
        batch_stride = columns if step.node.primitive is primitives.conv else batch_stride
        fields += Stream(
            buffers.index(buffer), offset, batch_stride, row_stride, buffer.dtype.itemsize
        )
    return fields


def _tiles(
    arithmetic: Arithmetic, stored: DType, rows: int | None, columns: int | None
) -> tuple[list[Routine], list[Routine], Routine]:
    """The usual tiles, those that read weights in 16 bits, and the routine that widens these."""
    if stored == arithmetic.right:
        return tile_table(arithmetic, rows, columns), [], 0
    may_be_few, may_be_many = (rows or 0) <= ROWS_THAT_WIDEN, rows is None or rows > ROWS_THAT_WIDEN
    return (
        tile_table(arithmetic, rows, columns) if may_be_many else [],
        tile_table(arithmetic._replace(right=stored), rows, columns) if may_be_few else [],
        routine(widen_module, stored),
    )


def _left_packing(
    step: TemplateStep, stored: DType, arithmetic: Arithmetic, has_patches: bool
) -> tuple[int, Routine]:
    """How the left operand may be read, and the routine that packs it."""
    if has_patches:
        return PATCHES, routine(patches_module, stored, arithmetic.left, step.node.spec.ndim - 2)
    mode = AS_IT_LIES if stored == arithmetic.left else PACKED_HERE
    return mode, routine(packing.rows_module, stored, arithmetic.left)


def _commutes(*operands: Placement) -> bool:
    """Whether the matrix unit takes each number whole, so that the operands may swap places."""
    kinds = [x.buffer.dtype for x in operands]
    return all(dtype.itemsize == 1 or dtypes.name(dtype) == "bfloat16" for dtype in kinds)


def _operands_of(step: TemplateStep) -> tuple[_Operands, Arithmetic]:
    operands = _of_convolution(step) if step.node.primitive is primitives.conv else _of_matmul(step)
    return operands, _arithmetic(step.node.spec.dtype, operands)


def packed_constant(step: TemplateStep, narrows: bool = False) -> Literal | None:
    """The panels of a product's right operand, if that is constant. The first call decides."""
    operands, arithmetic = _operands_of(step)
    if operands.weights is None:
        return None
    return _packed_now(operands.right, operands.weights, arithmetic, narrows).buffer.data


def _right_packing(dtype: DType, arithmetic: Arithmetic) -> tuple[int, Routine]:
    """The mode of a right operand that is no constant, and the routine that packs it."""
    if arithmetic.depth > 1:
        return PACKED_HERE, routine(packing.pairs_module, arithmetic.right)
    mode = AS_IT_LIES if dtype == arithmetic.right else PACKED_HERE
    return mode, routine(packing.rows_module, dtype, arithmetic.right)


def _routine_for_few_rows(
    right: Placement, mode: int, arithmetic: Arithmetic, rows: int | None
) -> Routine:
    """What streams the right operand for each left row, if there may be too few for a tile."""
    if arithmetic.depth > 1 or mode == PACKED_HERE:
        return 0
    if mode == PACKED_BEFORE or right.strides[-1] == 1:
        width = _panel_width(right, arithmetic) if mode == PACKED_BEFORE else None
        return row_routine(arithmetic.total, right.buffer.dtype, width) if (rows or 1) == 1 else 0
    has_dots = right.strides[-2] == 1 and (rows or 0) <= ROWS_FOR_DOTS
    return routine(dots_module, arithmetic.total) if has_dots else 0


def launch_product(step: TemplateStep, tuning: Tuning, is_rare: bool = False) -> list[Launch]:
    """The launches of a matmul or a convolution. One that is rarely run gets no tile of its own."""
    is_convolution = step.node.primitive is primitives.conv
    (left, right, result, weights, geometry), arithmetic = _operands_of(step)
    (*batch, rows, depth), columns = left.shape, right.shape[-1]

    direct = direct_tile(step, tuning) if geometry and not is_rare else None
    left_mode, pack_left = (
        (DIRECT, routine(direct_module, direct))
        if direct
        else _left_packing(step, left.buffer.dtype, arithmetic, bool(geometry))
    )
    if weights is None:
        right_mode, pack_right = _right_packing(right.buffer.dtype, arithmetic)
    else:
        right, right_mode, pack_right = _packed_now(right, weights, arithmetic), PACKED_BEFORE, 0
    fixed_rows = rows if tuning.specialize and isinstance(rows, int) else None
    by_row = 0 if direct else _routine_for_few_rows(right, right_mode, arithmetic, fixed_rows)
    stored = arithmetic.right if weights is None else right.buffer.dtype
    tiles, narrow_tiles, widen = (
        ([], [], 0) if direct else _tiles(arithmetic, stored, fixed_rows, tuning.known(columns))
    )
    launches, panels = [], right
    enough = rows_that_repay(only_copies=right_mode == AS_IT_LIES and right.strides[-1] == 1)
    # The matrix unit's panels are arranged from rows as quickly as from a packed copy.
    is_arranged = right.strides[-1] == 1 and has_unit(host_target(), arithmetic)
    may_pack = weights is None and arithmetic.depth == 1 and not is_arranged
    if may_pack and (tuning.known(rows) or enough) >= enough:
        launch, panels = _packed_ahead(
            step, right, minimum(rows // enough, 1), arithmetic, pack_right
        )
        launches.append(launch)
    axes = batch_axes(tuple(batch), left.strides, right.strides, result.strides, panels.strides)
    epilogue, extra_buffers, extra = prepare_epilogue(step.epilogue, tuning)
    buffers = [left.buffer, right.buffer, step.writes[0], panels.buffer, *extra_buffers]
    streams = _streams(step, result, buffers)
    tiles_start = len(Product._fields) + len(axes)
    streams_start = tiles_start + len(tiles) + len(narrow_tiles)
    geometry_start = streams_start + len(streams)
    parameters = Product(
        rows=rows,
        columns=columns,
        depth=depth,
        left_offset=left.offset,
        left_row_stride=left.strides[-2],
        left_depth_stride=left.strides[-1],
        left_bytes=left.buffer.dtype.itemsize,
        right_offset=right.offset,
        right_depth_stride=right.strides[-2],
        right_column_stride=right.strides[-1],
        right_bytes=right.buffer.dtype.itemsize,
        result_stride=result.strides[-2],
        group_columns=columns if is_convolution else 0,
        batch_axes=len(axes) // 5,
        is_halved=is_halved(step),
        # On the unit, only the mirror makes a result exactly symmetric.
        uses_unit=is_halved(step) if step.is_symmetric else int(not direct),
        keeps_symmetry=int(not (is_convolution or step.is_symmetric or _commutes(*step.operands))),
        packed_ahead=enough * len(launches),
        packed_width=_panel_width(right, arithmetic),
        tiles_start=tiles_start,
        narrow_tiles_start=tiles_start + len(tiles),
        row_pixels=step.node.spec.shape[-1] if direct else 0,
        tile_span=tile_span(step, direct) if direct else 0,
        pack_left=pack_left,
        pack_right=pack_right,
        widen=widen,
        by_row=by_row,
        epilogue=epilogue,
        geometry_start=geometry_start,
        epilogue_start=geometry_start + len(geometry),
        streams_start=streams_start,
        streams=len(streams) // len(Stream._fields),
        left_mode=left_mode,
        right_mode=right_mode,
    )
    launch = Launch(
        step.node.primitive.name,
        routine(product_module, arithmetic),
        buffers,
        (product(batch), *parameters, *axes, *tiles, *narrow_tiles, *streams, *geometry, *extra),
        configurer(arithmetic),
        step.nodes,
        flops=product((2, *batch, rows, columns, depth)),
    )
    if parameters.is_halved != 0:
        return [*launches, launch, launch_mirror(step, arithmetic.panel_columns(host_target()))]
    return [*launches, launch]
