"""Equality, hashing, the text and DOT forms, and the replacing of sizes."""

import re

import numpy as np
import pytest

from fusile.dims import Guard, Symbol
from fusile.ir import Graph, Literal, Node, Spec, input_node, replace_sizes, symbols_in
from fusile.ir import primitives as p

N = Symbol("n")


def plus(value, source=None, name="x"):
    value = np.asarray(value)
    x = input_node(Spec(value.shape, value.dtype), name)
    constant = Node(p.constant, (), {"value": Literal(value)})
    return Graph([x], [Node(p.add, (x, constant), {}, source=source)])


@pytest.mark.parametrize("value", [1.5, np.nan, np.arange(100.0), np.arange(200.0)[::2]])
def test_graphs_of_one_structure_are_equal_wherever_they_were_written(value):
    first, second = plus(value, "a.py:1"), plus(np.copy(value), "b.py:2")
    assert first == second
    assert hash(first) == hash(second)


def test_constants_compare_by_dtype_and_bits():
    nearly = np.zeros(1000)
    nearly[501] = -0.0
    values = [0.0, -0.0, 0, False, np.float32(0), [0.0], np.zeros(1000), nearly]
    assert len({plus(value) for value in values}) == len(values)


def test_operand_order_guards_and_structure_all_count():
    x, y = input_node(Spec(("n",), "int8")), input_node(Spec(("n",), "int8"))
    forward, backward = Node(p.subtract, (x, y), {}), Node(p.subtract, (y, x), {})
    graphs = [
        Graph([x, y], [forward]),
        Graph([x, y], [backward]),
        Graph([x, y], [forward, forward]),
        Graph([x, y], [forward], guards=[Guard(N.dim - 1, ">=")]),
        Graph([x, y], [forward], structure=("list", "leaf")),
    ]
    assert len(set(graphs)) == len(graphs)


def test_deep_and_shared_graphs_are_walked_once_without_recursion():
    def doubling():
        node = x = input_node(Spec((), "float32"))
        for _ in range(5000):
            node = Node(p.add, (node, node), {})
        return Graph([x], [node])

    graph = doubling()
    assert graph == doubling()
    assert len(str(graph).splitlines()) == 5002


def test_the_text_form():
    x = input_node(Spec(("n", 3), "float32"), "x")
    total = Node(p.reduce, (x,), {"axes": (0,), "operator": "add"})
    assert str(Graph([x], [total], guards=[Guard(N.dim - 2, ">=")])).splitlines() == [
        "graph(%x: float32[n, 3]):",
        "  require n - 2 >= 0",
        "  %1: float32[3] = reduce(%x, axes=(0,), operator=add)",
        "  return %1",
    ]


def test_names_stay_plain_text():
    graph = plus(1.0, name='a"]; evil [x="\\\x1b[31m\n')
    assert "\x1b" not in str(graph) + graph.to_dot()
    outside_strings = re.sub(r'"(\\.|[^"\\\n])*"', "", graph.to_dot())
    assert "evil" not in outside_strings
    assert re.findall(r"(\w+) -> (\w+)", outside_strings) == [
        ("n0", "n2"),
        ("n1", "n2"),
        ("n2", "out0"),
    ]


def test_replacing_sizes_leaves_a_graphs_own_sizes_apart():
    own = Symbol("data.1")
    count = input_node(Spec((), "int64"))
    ramp = Node(p.iota, (), {"size": own.dim + N.dim})
    graph = Graph([count], [ramp], sizes=[(own, count)])
    assert symbols_in(graph) == {N}
    assert replace_sizes(graph, {own: 3}) == graph
    clashing = replace_sizes(graph, {N: own.dim})
    [(renamed, _)] = clashing.sizes
    assert clashing.output_specs[0].shape == (renamed.dim + own.dim,)
    assert symbols_in(clashing) == {own}
