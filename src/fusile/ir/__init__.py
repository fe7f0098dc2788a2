"""The typed intermediate representation: dtypes, primitives, nodes and graphs."""

from fusile.ir import dtypes, primitives
from fusile.ir.dtypes import DType
from fusile.ir.graph import Graph, Node, Params, input_node, rewrite, topological_order
from fusile.ir.primitive import Primitive
from fusile.ir.sizes import replace_sizes, symbols_in
from fusile.ir.spec import Literal, Spec, make_spec

__all__ = [
    "DType",
    "Graph",
    "Literal",
    "Node",
    "Params",
    "Primitive",
    "Spec",
    "dtypes",
    "input_node",
    "make_spec",
    "primitives",
    "replace_sizes",
    "rewrite",
    "symbols_in",
    "topological_order",
]
