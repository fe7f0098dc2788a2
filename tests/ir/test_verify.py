"""What the verifier refuses."""

import numpy as np
import pytest

from fusile.dims import Guard, Symbol, symbolic
from fusile.ir import Graph, Literal, Node, Spec, input_node
from fusile.ir import primitives as p
from fusile.ir.verify import verify

N, M = Symbol("n"), Symbol("m")
X = input_node(Spec(("n", 3), "float32"), "x")
FLAG, COUNT = input_node(Spec((), "bool")), input_node(Spec((), "int64"))


def claiming(primitive, operands, spec=X.spec, **params):
    """A graph whose one operation has not been through its type rule."""
    return Graph([X], [Node(primitive, operands, params, spec)])


def ramp(size):
    return Node(p.iota, (), {"size": size})


def total(node):
    return Node(p.reduce, (node,), {"axes": (0,), "operator": "add"})


def branching(body, *operands):
    both = Node(p.cond, (FLAG, *operands), {"if_true": body, "if_false": body})
    return Graph([FLAG, *operands], [Node(p.result, (both,), {"index": 0})])


def nested(depth):
    graph = Graph([FLAG], [FLAG])
    for _ in range(depth):
        loop = Node(p.while_loop, (FLAG,), {"condition": Graph([FLAG], [FLAG]), "body": graph})
        graph = Graph([FLAG], [Node(p.result, (loop,), {"index": 0})])
    return graph


SEVERAL = nested(1).outputs[0].inputs[0]
BINOMIALS = input_node(Spec([symbolic(Symbol(f"n{i}").dim + 1) for i in range(60)], "int8"))
INVALID = {
    "its operands make it float32.n, 3": claiming(p.exp, [X], Spec(("n", 4), "float32")),
    "it takes 2 operands": claiming(p.add, [X]),
    "unexpected keyword": claiming(p.exp, [X], fast=True),
    "missing 1 required": claiming(p.transpose, [X]),
    "axes must be of type": claiming(p.transpose, [X], axes=(0.0, 1.0)),
    "dtype must be of type": claiming(p.convert, [X], dtype="float32"),
    "value must be of type": claiming(p.constant, [], value=np.ones(3)),
    "reach outside": claiming(p.slice_, [X], starts=(0, -1), sizes=(1, 3), steps=(1, 1)),
    "limit is 64": Graph([input_node(Spec((1,) * 65, "int8"))], []),
    "2..63 bytes": Graph([input_node(Spec((0, 2**40, 2**40), "int8"))], []),
    "more work": Graph([BINOMIALS], []),
    "not among the inputs": Graph([], [FLAG]),
    "distinct input nodes": Graph([X, X], [X]),
    "must be distinct input": Graph([ramp(2)], []),
    "size m is used": Graph([X], [ramp(M.dim)]),
    "m, n is used": Graph([input_node(Spec((N.dim * M.dim,), "int8"))], []),
    "the size m": Graph([X], [X], guards=[Guard(M.dim, "==")]),
    "by ==, != or >=": Graph([X], [X], guards=[Guard(N.dim, "<")]),
    "given a value twice": Graph([X, COUNT], [X], sizes=[(N, COUNT)]),
    "from an int64 scalar": Graph([X], [X], sizes=[(M, X)]),
    "nor an earlier node": Graph([COUNT], [], sizes=[(N, total(ramp(M.dim))), (M, COUNT)]),
    "input.: the size m": Graph(
        [COUNT, input_node(Spec((M.dim // 2,), "int8"))], [], sizes=[(M, COUNT)]
    ),
    "cond.: node 1 .input": Graph([FLAG, COUNT], branching(Graph([COUNT], [FLAG]), COUNT).outputs),
    "depends on data inside": Graph(
        [FLAG, COUNT, X],
        branching(Graph([COUNT], [ramp(N.dim)], sizes=[(N, COUNT)]), COUNT).outputs,
    ),
    "an output has several": Graph([FLAG], [SEVERAL]),
    "an operand has several": Graph([FLAG], [Node(p.invert, [SEVERAL], {}, FLAG.spec)]),
    "does not hold 1 arrays": Graph([X], [X], structure=("list", "leaf", "leaf")),
    "must nest in": Graph([X], [X], structure=("set", "leaf")),
    "limit of 32": nested(33),
}


@pytest.mark.parametrize("message", INVALID)
def test_an_invalid_graph_is_refused(message):
    with pytest.raises(ValueError, match=message):
        verify(INVALID[message])


def test_sizes_can_follow_from_inputs_earlier_nodes_and_enclosing_graphs():
    y = input_node(Spec((N.dim * M.dim + 1,), "int8"))
    found, inner = Symbol("found"), Symbol("inner")
    body = Graph([COUNT], [total(ramp(inner.dim + found.dim + M.dim))], sizes=[(inner, COUNT)])
    one = Node(p.full, (), {"value": Literal(np.array(1)), "shape": ()})
    graph = Graph([y, X, FLAG, COUNT], branching(body, COUNT).outputs, sizes=[(found, one)])
    assert verify(graph) is verify(nested(32)) is None
    with pytest.raises(ValueError, match="found is used"):
        verify(Graph(graph.inputs, graph.outputs))
