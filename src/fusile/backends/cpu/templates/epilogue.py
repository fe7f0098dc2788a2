"""The routine that a driver calls on each block of its results, while that is in the cache."""

from __future__ import annotations

import functools

from fusile.backends.cpu import machine
from fusile.backends.cpu.builder import Listing, Module
from fusile.backends.cpu.loops import Emitter
from fusile.backends.cpu.remembering import planned
from fusile.backends.cpu.target import Target, host_target
from fusile.backends.cpu.templates.parameters import Routine
from fusile.dims import Size
from fusile.fusion import expressions as e
from fusile.fusion.epilogues import TILE_STRIDE
from fusile.fusion.expressions import Buffer
from fusile.fusion.kernels import Kernel, abstract, epilogue_kernel
from fusile.fusion.loops import Tuning
from fusile.fusion.schedule import Loop
from fusile.fusion.steps import TILE, Nest
from fusile.ir import dtypes

# The IR, the slot of the abstract nest behind each of its own, and its parameters.
_Epilogue = tuple[Listing, tuple[int, ...], tuple[Size, ...]]


def prepare_epilogue(
    nest: Nest | None, tuning: Tuning
) -> tuple[Routine, list[Buffer], tuple[Size, ...]]:
    """An epilogue's code, its buffers and its parameters."""
    if nest is None:
        return 0, [], ()
    renamed, buffers, _ = abstract(nest)
    listing, slots, parameters = _epilogue_for(renamed, tuning)
    return machine.load(listing), [buffers[slot] for slot in slots], parameters


@functools.lru_cache(maxsize=512)
def _epilogue_for(nest: Nest, tuning: Tuning) -> _Epilogue:
    return planned(_plan, tuning, nest)


def _plan(nest: Nest, tuning: Tuning) -> _Epilogue:
    call = epilogue_kernel(nest, tuning)
    return _written(call.kernel), call.slots, call.parameters


@functools.lru_cache(maxsize=512)
def _written(kernel: Kernel) -> Listing:
    return epilogue_module(kernel, host_target()).listing()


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
