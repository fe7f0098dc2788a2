"""Work on large constants alone is done once, when a function is compiled."""

import numpy as np
import pytest

import fusile as fx
from tests.compiling import run_compiled

generator = np.random.default_rng(0)
weight, down, up = (generator.standard_normal(x) for x in [(60, 70), (60, 8), (8, 70)])

PREPARATIONS = {
    "normalised": lambda w: w / np.sqrt((w * w).sum(0)),
    "adapted": lambda w: w + (w[:, :8] * down) @ up,
    "exponential": lambda w: np.exp(w / 4).cumsum(0),
}


@pytest.mark.parametrize("name", PREPARATIONS)
def test_weights_are_prepared_once(name):
    prepare, x = PREPARATIONS[name], generator.standard_normal((40, 60))
    graph = fx.capture(lambda x: x @ prepare(fx.asarray(weight)), x)
    assert len(graph.nodes) > 4
    np.testing.assert_allclose(run_compiled(None, x, jitted=graph), x @ prepare(weight), 1e-9)
    before = fx.stats().launches
    found = graph(x)
    assert fx.stats().launches == before + 1
    np.testing.assert_allclose(found, x @ prepare(weight), 1e-9)


def test_a_result_has_the_bits_that_each_call_would_give():
    moved = fx.jit(lambda x: x * fx.tanh(fx.asarray(weight)))
    ones = np.ones_like(weight)
    assert "tanh" not in fx.explain(moved, ones)
    assert moved(ones).tobytes() == fx.jit(fx.tanh)(weight).tobytes()


def test_each_call_gets_a_result_of_its_own():
    function = fx.jit(lambda x: (fx.sin(fx.asarray(weight)), x))
    function(up)[0][...] = 0
    np.testing.assert_allclose(function(up)[0], np.sin(weight), 1e-14)


def test_a_result_larger_than_its_parts_is_not_kept():
    tall = generator.standard_normal((900, 8))
    function = fx.jit(lambda x: fx.asarray(tall) @ up + x)
    assert "matmul" in fx.explain(function, weight[0])
    np.testing.assert_allclose(function(weight[0]), tall @ up + weight[0], 1e-9)


def test_what_may_fail_waits_for_its_call():
    exponents = np.full(2000, -1)
    function = fx.jit(lambda x: x + fx.asarray(exponents) ** exponents)
    assert "power" in fx.explain(function, exponents)
    with pytest.raises(ValueError, match="negative integer powers"):
        function(exponents)
