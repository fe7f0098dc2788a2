"""Batches of small matrix products, in a kernel that is made for their sizes.

The general driver takes about as long to set a 32 x 32 product up as to multiply it. Here all
sizes and strides within a matrix are constants, and a task is a whole product.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from fusile.backends.cpu import machine
from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.kernels import Configuration, Launch, grain_for, kernel_function
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.remembering import written
from fusile.backends.cpu.target import Target, host_target
from fusile.backends.cpu.templates.blocking import even_block
from fusile.backends.cpu.templates.epilogue import prepare_epilogue
from fusile.backends.cpu.templates.packing import rows_module
from fusile.backends.cpu.templates.parameters import (
    batch_axes,
    batch_offsets,
    load_fields,
    routine,
)
from fusile.backends.cpu.templates.tiles import Arithmetic
from fusile.backends.cpu.vectors import Vector, multiply_add
from fusile.dims import product
from fusile.fusion.indices import Placement
from fusile.fusion.loops import Tuning
from fusile.fusion.steps import TemplateStep
from fusile.ir import DType, dtypes, primitives

# The right operand stays in the first-level cache. Larger products repay the general driver.
_MOST_RIGHT_BYTES, _MOST_BYTES = 16 << 10, 64 << 10
_WORDS_PER_TURN, _MOST_TILE_ROWS = 4, 16
_AHEAD_BYTES = 4096
_WORK_PER_RANGE = 1 << 18


class _Form(NamedTuple):
    """All that the kernel's code depends on. Strides are in elements."""

    dtype: DType
    rows: int
    depth: int
    columns: int
    left_strides: tuple[int, ...]
    right_strides: tuple[int, ...]
    result_stride: int
    has_epilogue: bool


class _Parameters(NamedTuple):
    """The batch axes follow, and then the epilogue's own parameters."""

    left_offset: Any
    right_offset: Any
    batch_axes: Any
    pack: Any
    epilogue: Any


def _padded_columns(form: _Form, target: Target) -> int:
    return form.columns + -form.columns % target.lanes(form.dtype)


class _Kernel:
    def __init__(self, module: Module, form: _Form) -> None:
        self.function = function = kernel_function(module)
        self.form, self.lanes = form, module.target.lanes(form.dtype)
        buffers, parameters, begin, end, scratch, _ = function.arguments
        p, axes = load_fields(_Parameters, parameters)
        arrays = [function.pointer((buffers + slot).load(), form.dtype) for slot in range(3)]
        arrays = [arrays[0] + p.left_offset, arrays[1] + p.right_offset, arrays[2]]
        padded = _padded_columns(form, module.target)
        packed, sums = scratch.to(form.dtype), scratch.to(form.dtype) + form.depth * padded
        with function.loop(begin, end) as batch:
            offsets = batch_offsets(function, batch, axes, p.batch_axes, 3)
            self.left, self.right, self.result = (x + y for x, y in zip(arrays, offsets))
            self._look_ahead(axes + 1)
            self.right_stride, self.result_stride = form.right_strides[0], form.result_stride
            if form.right_strides[1] != 1:
                sizes = (*form.right_strides, form.depth, form.columns)
                function.call(p.pack, packed, padded, self.right, *sizes)
                self.right, self.right_stride = packed, padded
            if form.has_epilogue:
                self.result, self.result_stride = sums, padded
            self._multiply()
            if form.has_epilogue:
                own = buffers + 3, axes + p.batch_axes * 4
                function.call(p.epilogue, *own, batch, 0, form.rows, 0, form.columns, sums, padded)

    def _look_ahead(self, batch_strides: Pointer) -> None:
        """Note where the dense matrices of a later product start, and how many bytes they have."""
        form = self.form
        matrices = [
            (self.left, (form.rows, form.depth), form.left_strides),
            (self.right, (form.depth, form.columns), form.right_strides),
            (self.result, (form.rows, form.columns), (form.result_stride, 1)),
        ]
        self.ahead = []
        for number, (start, shape, strides) in enumerate(matrices[: 3 - form.has_epilogue]):
            if strides in ((shape[1], 1), (1, shape[0])):
                size = shape[0] * shape[1] * form.dtype.itemsize
                later = start + (batch_strides + number).load() * -(-_AHEAD_BYTES // size)
                self.ahead.append((self.function.variable(later.to(dtypes.uint8)), size))

    def _multiply(self) -> None:
        form, target = self.form, self.function.target
        widest = Arithmetic(form.dtype, form.dtype, form.dtype).panel_columns(target)
        width = even_block(form.columns, widest, self.lanes)
        most_rows = min(target.registers * 3 // 4 // (width // self.lanes), _MOST_TILE_ROWS)
        height = even_block(form.rows, most_rows, 1)
        tiles = -(-form.rows // height) * -(-form.columns // width)
        self.turns = tiles * -(-form.depth // _WORDS_PER_TURN)
        for first, last, columns in _whole_and_rest(form.columns, width):
            with self.function.loop(first, last, columns) as column:
                for top, bottom, rows in _whole_and_rest(form.rows, height):
                    with self.function.loop(top, bottom, rows) as row:
                        self._tile(row, rows, column, columns)

    def _tile(self, top: Vector, rows: int, first: Vector, columns: int) -> None:
        function, form, lanes = self.function, self.form, self.lanes
        masks = {
            column: function.first_lanes(columns - column, lanes)
            if columns < column + lanes
            else None
            for column in range(0, columns, lanes)
        }
        zero = function.constant(0, form.dtype, lanes)
        sums = [[function.variable(zero) for _ in masks] for _ in range(rows)]
        left = function.variable(self.left + top * form.left_strides[0])
        right = function.variable(self.right + first)
        for start, stop, words in _whole_and_rest(form.depth, _WORDS_PER_TURN):
            with function.loop(start, stop, words):
                for _ in range(words):
                    vectors = [(right.value + x).load(lanes, mask) for x, mask in masks.items()]
                    for row, row_sums in enumerate(sums):
                        word = (left.value + row * form.left_strides[0]).load()
                        for vector, total in zip(vectors, row_sums):
                            total.value = multiply_add(word, vector, total.value)
                    left.value += form.left_strides[1]
                    right.value += self.right_stride
                left.value, right.value = left.value.opaque(), right.value.opaque()
                self._fetch_a_share()
        corner = self.result + (top * self.result_stride + first)
        for row, row_sums in enumerate(sums):
            for (column, mask), total in zip(masks.items(), row_sums):
                (corner + (row * self.result_stride + column)).store(total.value, mask)

    def _fetch_a_share(self) -> None:
        for place, size in self.ahead:
            share = -(-size // self.turns)
            for line in range(0, share, 64):
                (place.value + line).prefetch()
            place.value = (place.value + share).opaque()


def _whole_and_rest(total: int, size: int) -> list[tuple[int, int, int]]:
    """The range of whole blocks, and that of one shorter block, if they are not empty."""
    whole = total - total % size
    ranges = [(0, whole, size), (whole, total, total - whole)]
    return [each for each in ranges if each[0] < each[1]]


def small_products_module(target: Target, form: _Form) -> Module:
    """The kernel for products of one form."""
    module = Module(target)
    _Kernel(module, form)
    return module


def _compiled(form: _Form) -> machine.Code:
    return machine.load(written(small_products_module, form))


def _configure(values: tuple[int, ...], threads: int) -> Configuration:
    batches, each, scratch_bytes, *parameters = values
    grain = grain_for(batches, batches * each, _WORK_PER_RANGE, threads)
    return Configuration(batches, grain, batches * each, scratch_bytes, parameters)


def _matrix_strides(operand: Placement) -> tuple[Any, ...]:
    (rows, columns), strides = operand.shape[-2:], operand.strides[-2:]
    return columns if rows == 1 else strides[0], 1 if columns == 1 else strides[1]


def _form_of(step: TemplateStep) -> _Form:
    left, right = step.operands
    sizes: Any = (*left.shape[-2:], right.shape[-1])
    strides: Any = (*map(_matrix_strides, step.operands), _matrix_strides(step.output)[0])
    return _Form._make((step.node.spec.dtype, *sizes, *strides, step.epilogue is not None))


def suits_small_products(step: TemplateStep, tuning: Tuning) -> bool:
    """Whether a step is a batch of float matmuls whose sizes are small and may shape a kernel."""
    if step.node.primitive is not primitives.matmul or product(step.output.shape[:-2]) == 1:
        return False
    form = _form_of(step)
    sizes = (form.rows, form.depth, form.columns)
    numbers = (*sizes, *form.left_strides, *form.right_strides, form.result_stride)
    if (
        not tuning.specialize
        or form.dtype.kind != "f"
        or any(operand.buffer.dtype != form.dtype for operand in step.operands)
        or step.operands[1].buffer.data
        or not all(isinstance(number, int) for number in numbers)
        or 0 in sizes
    ):
        return False
    right, others = form.depth * form.columns, form.rows * (form.depth + form.columns)
    item = form.dtype.itemsize
    return right * item <= _MOST_RIGHT_BYTES and (right + others) * item <= _MOST_BYTES


def launch_small_products(step: TemplateStep, tuning: Tuning) -> Launch:
    """The launch of a step that `suits_small_products`."""
    (left, right), result, form = step.operands, step.output, _form_of(step)
    batch, padded = result.shape[:-2], _padded_columns(form, host_target())
    axes = batch_axes(batch, left.strides, right.strides, result.strides)
    epilogue, extra_buffers, extra = prepare_epilogue(step.epilogue, tuning)
    pack = routine(rows_module, form.dtype, form.dtype) if form.right_strides[1] != 1 else 0
    parameters = _Parameters(left.offset, right.offset, len(axes) // 4, pack, epilogue)
    work = max(form.rows, 4) * max(form.depth, 4) * padded
    scratch_bytes = (form.depth + form.rows) * padded * form.dtype.itemsize
    return Launch(
        "matmul",
        _compiled(form),
        [left.buffer, right.buffer, step.writes[0], *extra_buffers],
        (product(batch), work, scratch_bytes, *parameters, *axes, *extra),
        _configure,
        step.nodes,
        flops=product((2, *batch, form.rows, form.depth, form.columns)),
    )
