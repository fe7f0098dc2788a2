"""Compiling fused kernels, and saying how to launch them.

Every kernel is ``void kernel(buffers, parameters, begin, end, scratch, report)``: it does the tasks
from ``begin`` to ``end``, and threads take such ranges.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from fusile.backends.cpu import bands, bypassing, machine
from fusile.backends.cpu.builder import Function, Listing, Module, Variable
from fusile.backends.cpu.loops import Emitter
from fusile.backends.cpu.remembering import planned
from fusile.backends.cpu.target import Target, host_target
from fusile.backends.cpu.transposes import transposers_for
from fusile.backends.cpu.vectors import Vector, select
from fusile.backends.cpu.widths import register_bytes
from fusile.dims import Size, Symbol, substitute
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Buffer, Failure
from fusile.fusion.kernels import Kernel, KernelCall, abstract, kernels_for
from fusile.fusion.loops import Tuning
from fusile.fusion.rounds import Round, shared_rounds
from fusile.fusion.schedule import Loop, Statement
from fusile.fusion.steps import LoopStep, Nest
from fusile.ir import DType, Node, dtypes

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


class _Form(NamedTuple):
    """A launch of a fused kernel, with an abstract nest's slots in place of its buffers."""

    name: str
    listing: Listing
    slots: tuple[int, ...]
    sizes: tuple[Size, ...]
    configure: Callable[[tuple[int, ...], int], Configuration]
    flops: Size


# With the dtype and the size of each temporary that they need.
_Forms = tuple[list[_Form], list[tuple[DType, Size]]]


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
def _written(kernel: Kernel) -> tuple[Listing, Size, bool]:
    module, emitter = kernel_module(kernel, host_target())
    return module.listing(), emitter.scratch_bytes, emitter.has_bands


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


class LoopLauncher:
    """Says how to launch the fused loop nests of one plan."""

    def __init__(self, steps: Iterable[LoopStep], tuning: Tuning) -> None:
        self._tuning = tuning
        self._abstracts = {step: abstract(step.nest) for step in steps}
        self._rounds = shared_rounds(nest for nest, _, _ in self._abstracts.values())

    def launches(self, step: LoopStep) -> list[Launch]:
        """The launches that run a step."""
        nest, buffers, failures = self._abstracts.pop(step)
        nest, values, constants = self._rounds.get(nest) or Round(nest, {}, [])
        buffers += constants
        forms, temporaries = _forms_for(nest, len(buffers), self._tuning)
        buffers += [Buffer(dtype, substitute(count, values)) for dtype, count in temporaries]
        return [
            Launch(
                form.name,
                machine.load(form.listing, transposers_for(form.listing)),
                [buffers[slot] for slot in form.slots],
                tuple(substitute(size, values) for size in form.sizes),
                form.configure,
                step.nodes,
                substitute(form.flops, values),
                failures,
            )
            for form in forms
        ]


@functools.lru_cache(maxsize=512)
def _forms_for(nest: Nest, slots: int, tuning: Tuning) -> _Forms:
    return planned(_plan, tuning, nest, slots)


def _plan(nest: Nest, slots: int, tuning: Tuning) -> _Forms:
    calls, temporaries = kernels_for(nest, slots, tuning)
    return list(map(_form_of, calls)), temporaries


def _form_of(call: KernelCall) -> _Form:
    kernel = call.kernel
    listing, scratch_bytes, has_bands = _written(kernel)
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
    return _Form(name, listing, call.slots, sizes, configure, call.work)
