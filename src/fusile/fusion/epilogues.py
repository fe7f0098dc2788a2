"""Elementwise work that runs inside a template, on results that are still in the cache."""

from __future__ import annotations

from collections import Counter

from fusile.dims import Shape, Size, Symbol, product
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Buffer, Expr, Load, Store
from fusile.fusion.indices import estimate, loop_over, strides_in, unflatten
from fusile.fusion.loops import stride_of
from fusile.fusion.steps import TILE, LoopStep, Nest, Step, TemplateStep
from fusile.ir import DType
from fusile.ir import primitives as p

# An epilogue's caller passes the stride of the tile's rows, under this name.
TILE_STRIDE = Symbol("tile_stride")
# With fewer rows or less depth, copying half of a symmetric product is no quicker than making it.
LEAST_HALVED = 96
_DEEP = 256


def _variables(batch: Size, rows: Size, columns: Size) -> tuple[Symbol, Symbol, Symbol]:
    return Symbol("batch", limit=batch), Symbol("row", limit=rows), Symbol("column", limit=columns)


def _tile_address(row: Symbol, column: Symbol) -> tuple[Size]:
    return (row.dim * TILE_STRIDE.dim + column.dim,)


def tile_load(dtype: DType) -> Expr:
    """A stand-in for the tile's element, for :func:`for_scores` to replace."""
    return Load(dtype, (), (0,), tag=TILE)


def for_scores(value: Expr, shape: Shape) -> Nest:
    """The nest that replaces each attention score with ``value``, an expression over ``shape``."""
    batch, row, column = variables = _variables(product(shape[:-2]), *shape[-2:])
    new = (*unflatten(batch.dim, shape[:-2]), row.dim, column.dim)
    pairs = zip(loop_over(shape)[1], new)
    [value] = e.with_values(
        [value], {v: index for old, index in pairs for v in e.variables_of(old)}
    )
    address = _tile_address(row, column)
    [value] = e.transform(
        [value], lambda x, _: Load(x.dtype, (), address, tag=TILE) if x.tag is TILE else None
    )
    return Nest(variables, (Store(value.dtype, (value,), address, tag=TILE),))


def matrix_shape(step: TemplateStep) -> tuple[Size, Size, Size]:
    """A matmul's or convolution's results as (batch, rows, columns), in the order they lie."""
    shape = step.node.spec.shape
    if step.node.primitive is p.conv:
        return 1, product((shape[0], *shape[2:])), shape[1]
    return product(shape[:-2]), shape[-2], shape[-1]


def streams_of(epilogue: Nest) -> list[tuple[Buffer, Size, Size, Size]]:
    """Each matrix that an epilogue reads or writes: its buffer, offset, batch and row stride."""
    streams = {}
    for x in e.walk(epilogue.stores):
        if type(x) in (Load, Store) and x.tag is not TILE:
            parts = strides_in(x.sizes[0], epilogue.variables)
            if parts is not None and parts[0][1] != 0 and parts[0][2] == 1:
                streams[x.tag] = (x.tag, parts[1], parts[0][0], parts[0][1])
    return list(streams.values())


def fuse_epilogues(steps: list[Step], outputs: list[Buffer]) -> list[Step]:
    """Merge each template with the elementwise step that is the only reader of its results."""
    readers = Counter([*outputs, *(buffer for step in steps for buffer in set(step.reads))])
    waiting: dict[Buffer, TemplateStep] = {}
    # A write may be done in place, over an operand that the template would still be reading.
    writes = {step.updates for step in steps if isinstance(step, LoopStep)}
    result: dict[Step, None] = {}
    for step in steps:
        if isinstance(step, TemplateStep):
            if _takes_epilogue(step) and readers[step.output.buffer] == 1:
                waiting[step.output.buffer] = step
        elif isinstance(step, LoopStep) and step.updates is None and step not in writes:
            # Of several candidates take the last, since the others' results are ready by then.
            candidates = [waiting[buffer] for buffer in step.reads if buffer in waiting]
            for template in sorted(candidates, key=steps.index, reverse=True):
                if (nest := _as_epilogue(step.nest, template)) is not None:
                    template.epilogue, template.nodes = nest, template.nodes + step.nodes
                    del result[template]
                    step = template
                    break
        result[step] = None
    return list(result)


def _takes_epilogue(step: TemplateStep) -> bool:
    """A deep symmetric product gains more from computing half of its results, and copying them."""
    rows, depth = step.operands[0].shape[-2:]
    # An open depth beside fixed rows is likely a number of samples.
    is_deep = depth >= _DEEP if isinstance(depth, int) else isinstance(rows, int)
    is_halved = is_deep and step.is_symmetric and estimate(rows) >= LEAST_HALVED
    return step.node.primitive is not p.attention and not is_halved


def _as_epilogue(nest: Nest, template: TemplateStep) -> Nest | None:
    found = e.walk(nest.stores)
    loads = [x for x in found if type(x) is Load and x.tag is template.output.buffer]
    if len(loads) != 1 or len(loads[0].sizes) > 1 or nest.ordered:
        return None
    if any(x.binds or type(x) is e.Checked for x in found):
        return None
    # A step that fills only part of a buffer may be writing in place, which templates cannot do.
    if any(store.tag.count != template.output.buffer.count for store in nest.stores):
        return None
    # The step must visit each result once: its strides are then the digits of a mixed radix.
    parts = strides_in(loads[0].sizes[0], nest.variables)
    if parts is None or parts[1] != 0:
        return None
    digits = sorted(zip(nest.variables, parts[0]), key=lambda pair: estimate(pair[1]))
    step: Size = 1
    for variable, stride in digits:
        if stride != step:
            return None
        step = step * e.extent(variable)
    if step != template.output.buffer.count:
        return None
    sizes = matrix_shape(template)
    batch, row, column = variables = _variables(*sizes)
    batch_index, row_index = (0 if v.limit == 1 else v.dim for v in (batch, row))
    flat = (batch_index * sizes[1] + row_index) * sizes[2] + column.dim
    order = [variable for variable, _ in reversed(digits)]
    values = dict(zip(order, unflatten(flat, tuple(map(e.extent, order)))))
    marker = Load(loads[0].dtype, (), _tile_address(row, column), tag=TILE)
    stores = e.with_values(
        e.transform(nest.stores, lambda x, _: marker if x is loads[0] else None), values
    )
    for x in e.walk(stores):
        slopes = [stride_of(size, column) for size in x.sizes]
        if None in slopes or (type(x) is Load and slopes[0] not in (0, 1)):
            return None
        if type(x) is Store and slopes[0] != 1:
            return None
    return Nest(variables, tuple(stores))
