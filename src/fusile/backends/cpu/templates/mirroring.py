"""The second half of a matrix times its own transpose, which is a copy of the first.

The product's driver leaves out all that lies under the panels on the diagonal.
"""

from __future__ import annotations

from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.kernels import Configuration, Launch, grain_for, kernel_function
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.templates.multiplier import has_unit
from fusile.backends.cpu.templates.parameters import quotient_and_remainder, routine
from fusile.backends.cpu.templates.tiles import Arithmetic
from fusile.dims import Size, minimum, product
from fusile.fusion.epilogues import LEAST_HALVED
from fusile.fusion.steps import TemplateStep
from fusile.ir import DType

_WORK_PER_RANGE = 1 << 15


def mirror_module(target: Target, dtype: DType) -> Module:
    """The kernel. A task turns the part of a panel above the diagonal into rows beside it."""
    module, arithmetic = Module(target), Arithmetic(dtype, dtype, dtype)
    width = arithmetic.panel_columns(target)
    function = kernel_function(module)
    buffers, parameters, begin, end, *_ = function.arguments
    size, panels = parameters.load(), (parameters + 1).load()
    with function.loop(begin, end) as task:
        batch, panel = quotient_and_remainder(task, panels)
        matrix, first = function.pointer(buffers.load(), dtype) + batch * size * size, panel * width
        count, name = (size - first).smaller(width), f"transpose{dtype.itemsize}"
        function.call(name, matrix + first, size, matrix + first * size, size, first, count)
        if has_unit(target, arithmetic):
            # The unit's sums change in their last bits when the operands swap places.
            with function.loop(first, first + count) as row, function.loop(first, row) as column:
                (matrix + row * size + column).store((matrix + column * size + row).load())
    return module


def _configure(values: tuple[int, ...], threads: int) -> Configuration:
    batches, size, width = values
    panels, work = -(-size // width), batches * size * size
    grain = grain_for(batches * panels, work, _WORK_PER_RANGE, threads)
    return Configuration(batches * panels, grain, work, 0, (size, panels))


def is_halved(step: TemplateStep) -> Size:
    """One if only the upper half of a step's result is multiplied out, and else zero."""
    if step.epilogue or not step.is_symmetric:
        return 0
    rows, depth = step.operands[0].shape[-2:]
    return minimum(minimum(rows, depth) // LEAST_HALVED, 1)


def launch_mirror(step: TemplateStep, width: int) -> Launch:
    """The launch that follows a product which `is_halved`."""
    *batch, size, _ = step.output.shape
    code = routine(mirror_module, step.node.spec.dtype)
    sizes = (product(batch) * is_halved(step), size, width)
    return Launch("mirror", code, step.writes, sizes, _configure, step.nodes, 0)
