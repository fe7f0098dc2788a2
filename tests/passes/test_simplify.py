"""The rewrites that simplify a graph."""

import numpy as np

import fusile as fx
from fusile.passes.simplify import simplify
from fusile.runtime.constants import fold_constants

SPEC = fx.Spec(("n", 6), fx.float32)
DATA = np.array([[np.inf, np.nan, -0.0, 0.0, 1, -2]], np.float32)


def names(graph):
    return [node.primitive.name for node in graph.nodes[len(graph.inputs) :]]


def test_repeated_and_needless_nodes_go():
    graph = simplify(fx.capture(lambda x: fx.exp(x.T.T * 1) + fx.exp(x[:, ::1]), SPEC))
    assert names(graph) == ["exp", "add"]
    np.testing.assert_allclose(graph(DATA), 2 * np.exp(DATA), rtol=1e-6)


def test_rewrites_that_change_special_values_are_not_made():
    def function(x):
        return x * 0, x + 0, x - x, x / x, x * 0.0 + x * -0.0

    with np.errstate(invalid="ignore"):
        for result, expected in zip(simplify(fx.capture(function, SPEC))(DATA), function(DATA)):
            np.testing.assert_array_equal(result, expected)
            np.testing.assert_array_equal(
                np.signbit(result[expected == 0]), np.signbit(expected[expected == 0])
            )


def test_constants_fold_unless_they_would_grow():
    small, large = np.arange(6, dtype=np.float32), np.arange(2000, dtype=np.float32)
    graph = fold_constants(fx.capture(lambda x: x + fx.asarray(small) * 2, SPEC))
    assert "multiply" not in names(graph)
    np.testing.assert_array_equal(graph(DATA), DATA + small * 2)
    outer = fold_constants(fx.capture(lambda x: x.sum() + fx.asarray(large)[:, None] * large, SPEC))
    assert "multiply" in names(outer)
