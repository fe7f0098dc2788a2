"""What a traced value is computed from, and the outside array that it stands for.

A Python loop may ask about a value in each round. So the trace keeps the answers, and a question
costs only the operations since the last one.
"""

from __future__ import annotations

from collections import ChainMap

from fusile.dims import Symbol, specialize
from fusile.ir import dtypes, primitives, symbols_in, topological_order
from fusile.lazy.array import Array
from fusile.lazy.evaluation import held_elsewhere
from fusile.lazy.tracing import Origin, Trace, entering, run_graph
from fusile.lazy.values import Value


def origin_of(trace: Trace, value: Value) -> Origin:
    """What a value of this trace depends on."""
    origins = trace.origins
    for x in topological_order([value], lambda x: () if x in origins else x.inputs):
        if x not in origins:
            origins[x] = _origin(trace, x, [origins[operand] for operand in x.inputs])
    return origins[value]


def _origin(trace: Trace, value: Value, operands: list[Origin]) -> Origin:
    symbols = _symbols(value)
    has_sizes = symbols <= trace.scope.hints.keys()
    if value.primitive is primitives.input_:
        return Origin(False, has_sizes and value in trace.examples, value in trace.differentiated)
    is_inexact = type(value.spec) is tuple or dtypes.kind(value.spec.dtype) in "fc"
    passes_gradient = is_inexact and value.primitive is not primitives.stop_gradient
    return Origin(
        not symbols and all(x.is_constant for x in operands),
        has_sizes and all(x.has_example for x in operands),
        passes_gradient and any(x.carries_gradient for x in operands),
    )


def _symbols(value: Value) -> set[Symbol]:
    if value.primitive is primitives.constant:
        return set()
    return symbols_in((value.spec, *value.params.values()))


def example_of(trace: Trace, value: Value) -> Array:
    """The outside array for a value whose origin has an example. The trace then relies on it."""
    earlier = ChainMap(*trace.recent_examples)
    sources = topological_order([value], lambda x: () if x in earlier else x.inputs)
    in_use = held_elsewhere(sources, besides=1)  # `origin_of` has made each a key.
    kept = [x for x in sources if x in in_use and x.inputs and type(x.spec) is not tuple]
    given = {x: earlier[x] for x in sources if x in earlier}
    for x in sources:
        if x.primitive is primitives.input_:
            trace.on_example(x)
            given[x] = trace.examples[x]
    symbols = set().union(*map(_symbols, sources)) if trace.parent is None else ()
    sizes = {symbol: specialize(symbol.dim) for symbol in symbols}
    graph = trace.graph(list(given), [value, *kept], sizes=False)
    with entering(trace.parent):
        example, *others = run_graph(graph, list(given.values()), sizes=sizes)
    trace.recent_examples.appendleft(dict(zip(kept, others)))
    return example
