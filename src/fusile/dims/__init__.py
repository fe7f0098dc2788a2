"""Dimension expressions, their bounds, and the guards that tracing records about them."""

from fusile.dims.arithmetic import (
    ceil_divide,
    exact_divide,
    index_divide,
    maximum,
    minimum,
)
from fusile.dims.bounds import nonnegative, provably_equal
from fusile.dims.expression import (
    Dim,
    Shape,
    Size,
    Symbol,
    evaluate,
    linear_in,
    product,
    substitute,
    symbols_of,
)
from fusile.dims.guards import (
    Guard,
    Scope,
    TraceError,
    current_scope,
    decide,
    require,
    solve,
    specialize,
    using_scope,
)
from fusile.dims.numbers import SymbolicFloat, SymbolicInt, SymbolicNumber, as_size, dim, symbolic

__all__ = [
    "Dim",
    "Guard",
    "Scope",
    "Shape",
    "Size",
    "Symbol",
    "SymbolicFloat",
    "SymbolicInt",
    "SymbolicNumber",
    "TraceError",
    "as_size",
    "ceil_divide",
    "current_scope",
    "decide",
    "dim",
    "evaluate",
    "exact_divide",
    "index_divide",
    "linear_in",
    "maximum",
    "minimum",
    "nonnegative",
    "product",
    "provably_equal",
    "require",
    "solve",
    "specialize",
    "substitute",
    "symbolic",
    "symbols_of",
    "using_scope",
]
