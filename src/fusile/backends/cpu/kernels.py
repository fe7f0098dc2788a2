"""Compiling fused kernels, and saying how to launch them.

Every kernel is ``void kernel(buffers, parameters, begin, end, scratch, report)``: it does the tasks
from ``begin`` to ``end``, and threads take such ranges.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fusile.backends.cpu import bands, bypassing, machine
from fusile.backends.cpu.builder import Function, Module, Variable
from fusile.backends.cpu.loops import Emitter
from fusile.backends.cpu.target import Target, host_target
from fusile.backends.cpu.transposes import transposers_for
from fusile.backends.cpu.vectors import Vector, select
from fusile.backends.cpu.widths import register_bytes
from fusile.dims import Size, Symbol, substitute
from fusile.fusion import expressions as e
from fusile.fusion.epilogues import TILE_STRIDE
from fusile.fusion.expressions import Buffer, Failure
from fusile.fusion.kernels import Kernel, KernelCall
from fusile.fusion.schedule import Loop, Statement
from fusile.fusion.steps import TILE
from fusile.ir import Node, dtypes

# A range of tasks should hold about this many scalar operations, to be worth handing to a thread.
_WORK_PER_RANGE = 1 << 16
_RANGES_PER_THREAD = 16
# Ranges inside a row start on a multiple of this, so that only a row's own end needs a mask.
_RANGE_ALIGNMENT = 256


class Configuration(NamedTuple):
    """A launch for actual sizes: its tasks, how many make a range, and what each thread needs."""

    tasks: int
    grain: int
    work: int
    scratch_bytes: int
    parameters: Sequence[int]


@dataclasses.dataclass(eq=False)
class Launch:
    """One call of a kernel in a plan. ``configure(values of sizes, threads)`` completes it.

    Until `link`, code that the kernel calls stands among the sizes in place of its address.
    """

    name: str
    code: machine.Code
    buffers: list[Buffer]
    sizes: tuple[Any, ...]
    configure: Callable[[tuple[int, ...], int], Configuration]
    nodes: list[Node]
    flops: Size
    failures: Sequence[Failure] = ()
    # The code whose addresses are among the sizes, which must stay loaded.
    callees: Sequence[machine.Code] = ()

    def link(self) -> None:
        """Wait for the code that the kernel calls, and fill in its addresses."""
        self.callees = [x for x in self.sizes if type(x) is machine.Code]
        self.sizes = tuple(x.entry if type(x) is machine.Code else x for x in self.sizes)


def grain_for(tasks: int, work: int, worth_sharing: int, threads: int) -> int:
    """How many tasks make a range: enough work to be worth sharing, and not too many ranges."""
    enough = -(-tasks * worth_sharing // max(work, 1))
    return max(enough, tasks // (threads * _RANGES_PER_THREAD), 1)


def kernel_function(module: Module) -> Function:
    """A new function with the signature that all kernels have."""
    word = dtypes.int64
    return module.function("kernel", [word], [word], word, word, [dtypes.uint8], [word])


def kernel_module(kernel: Kernel, target: Target) -> tuple[Module, Emitter]:
    """The IR of a fused kernel, and the emitter that knows what it needs."""
    module = Module(target)
    module.register_bytes = register_bytes(kernel, target)
    function = kernel_function(module)
    buffers, parameters, begin, end, scratch, report = function.arguments
    emitter = Emitter(function, kernel, buffers, parameters + 1, scratch, report, parameters.load())
    statements = emitter.statements
    if kernel.parallel:
        _walk_range(emitter, statements, kernel.nest.variables[: kernel.parallel], begin, end)
    else:
        emitter.block(statements)
    emitter.bypass.finish()
    return module, emitter


def _walk_range(
    emitter: Emitter,
    statements: list[Statement],
    variables: Sequence[Symbol],
    begin: Vector,
    end: Vector,
) -> None:
    """Run the part of the shared loops between two row-major positions."""
    function = emitter.function
    *before, loop = statements
    emitter.block(before)
    extents = [emitter.position.first(e.extent(variable)) for variable in variables]
    counters: list[Variable[Vector]] = []
    rest = begin
    for size in extents[:0:-1]:
        counters.insert(0, function.variable(rest % size))
        rest = rest // size
    counters.insert(0, function.variable(rest))
    remaining = function.variable(end - begin)
    with function.repeat() as again:
        for variable, counter in zip(variables[:-1], counters):
            assert isinstance(loop, Loop)
            emitter.position = emitter.position.at({variable: counter.value})
            *before, loop = loop.body
            emitter.block(before)
        assert isinstance(loop, Loop)
        start = counters[-1].value
        stop = (start + remaining.value).smaller(extents[-1])
        emitter.loop(loop, start, stop)
        remaining.value = remaining.value - (stop - start)
        counters[-1].value, carry = function.integer(0), function.integer(1)
        for counter, size in zip(counters[-2::-1], extents[-2::-1]):
            wraps = counter.value + carry == size
            counter.value, carry = select(wraps, 0, counter.value + carry), wraps.to(dtypes.int64)
        again.value = remaining.value > 0


@functools.lru_cache(maxsize=1024)
def _compiled(kernel: Kernel) -> tuple[machine.Code, Size, bool]:
    module, emitter = kernel_module(kernel, host_target())
    return machine.load(module, transposers_for(module)), emitter.scratch_bytes, emitter.has_bands


def _configure_vectors(values: tuple[int, ...], threads: int) -> Configuration:
    configuration = _configure_rows(values, threads)
    if configuration.grain >= values[1]:
        return configuration
    alignment = _RANGE_ALIGNMENT if values[1] > 4 * _RANGE_ALIGNMENT else 64
    return configuration._replace(grain=configuration.grain + -configuration.grain % alignment)


def _configure_bands(values: tuple[int, ...], threads: int) -> Configuration:
    """Narrow strips would chop up the reading of the rows."""
    configuration = _configure_vectors(values, threads)
    wide = min(-(-configuration.tasks // threads), bands.STRIP_COLUMNS)
    wide = min(wide + -wide % 64, values[1])
    return configuration._replace(grain=max(configuration.grain, wide))


def _configure_rows(values: tuple[int, ...], threads: int) -> Configuration:
    tasks, row, work, scratch_bytes, stored_bytes, *parameters = values
    grain = grain_for(tasks, work, _WORK_PER_RANGE, threads)
    if grain >= row > 0:
        grain -= grain % row
    bypasses = stored_bytes >= bypassing.least_bytes(threads)
    return Configuration(tasks, grain, work, scratch_bytes, (bypasses, *parameters))


def launch_kernel(
    call: KernelCall, buffers: list[Buffer], failures: list[Failure], nodes: list[Node]
) -> Launch:
    """The launch of a fused kernel on the buffers behind its slots."""
    kernel = call.kernel
    code, scratch_bytes, has_bands = _compiled(kernel)
    named = {Symbol(f"p{index}", signed=True): size for index, size in enumerate(call.parameters)}
    sizes = (
        call.total,
        call.row,
        call.work,
        substitute(scratch_bytes, named),
        call.stored_bytes,
        *call.parameters,
    )
    kinds = set(map(type, e.walk(kernel.nest.stores)))
    folds = kinds & {e.Reduce, e.Dot, e.ArgReduce, e.Scan}
    name = (
        "scatter"
        if kernel.nest.ordered or any(store.binds for store in kernel.nest.stores)
        else "scan"
        if e.Scan in kinds
        else "reduce"
        if folds
        else "map"
    )
    in_vectors = kernel.lane in kernel.nest.variables[: kernel.parallel] or (
        not folds and kernel.parallel == len(kernel.nest.variables)
    )
    configure = (
        _configure_bands if has_bands else _configure_vectors if in_vectors else _configure_rows
    )
    return Launch(
        name,
        code,
        [buffers[slot] for slot in call.slots],
        sizes,
        configure,
        nodes,
        call.work,
        failures,
    )


def epilogue_module(kernel: Kernel, target: Target) -> Module:
    """``epilogue(buffers, parameters, batch, row, end, column, end, tile, stride)``."""
    module, word = Module(target), dtypes.int64
    function = module.function("epilogue", [word], [word], *[word] * 5, [dtypes.uint8], word)
    buffers, parameters, batch, row, row_end, column, column_end, tile, stride = function.arguments
    emitter = Emitter(function, kernel, buffers, parameters)
    dtype = next(x.dtype for x in e.walk(kernel.nest.stores) if x.tag is TILE)
    emitter.bases[TILE] = tile.to(dtype) + -(row * stride + column)
    emitter.position.values.update({TILE_STRIDE: stride, kernel.nest.variables[0]: batch})
    statements = emitter.statements
    for _ in range(2):  # The outermost block, and the body of the loop over batches.
        *before, loop = statements
        emitter.block(before)
        assert isinstance(loop, Loop)
        statements = loop.body
    assert isinstance(loop, Loop)
    with function.loop(row, row_end) as index, emitter.inside(loop.variable, index):
        *before, columns = statements
        emitter.block(before)
        assert isinstance(columns, Loop)
        emitter.loop(columns, column, column_end)
    return module


@functools.lru_cache(maxsize=512)
def compiled_epilogue(kernel: Kernel) -> machine.Code:
    """The loaded code of an epilogue."""
    return machine.load(epilogue_module(kernel, host_target()))
