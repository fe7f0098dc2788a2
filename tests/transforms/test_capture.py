"""Capturing a function as a graph, and calling the graph."""

import dataclasses
import functools
import operator
import pickle

import numpy as np
import pytest

import fusile as fx

VECTOR, ROWS = fx.Spec(("n",), fx.float32), fx.Spec(("n", 3), fx.float32)


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def names_of(graph):
    return [node.params["name"] for node in graph.inputs]


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def test_one_trace_serves_every_size_of_the_named_axes(backend):
    start = fx.stats().traces
    graph = fx.capture(softmax, fx.Spec(("rows", "columns"), fx.float32))
    assert fx.stats().traces == start + 1
    for shape in [(2, 9), (3, 9), (3, 20), (1, 1), (0, 5), (40, 33)]:
        x = floats(*shape)
        np.testing.assert_allclose(graph(x), softmax(x), rtol=1e-5, strict=True)
    assert fx.stats().traces == start + 2
    with pytest.raises(ValueError, match=r"columns - 1 >= 0, and here columns = 0"):
        graph(floats(2, 0))


def test_capturing_twice_gives_equal_graphs_and_examples_give_fixed_sizes():
    graph = fx.capture(softmax, floats(2, 3))
    assert graph == fx.capture(fx.jit(softmax), fx.ones((2, 3), dtype=fx.float32))
    assert graph.input_specs == (fx.Spec((2, 3), fx.float32),)
    assert graph != fx.capture(softmax, ROWS)


def test_inputs_by_position_by_name_and_in_trees(backend):
    def layer(params, x, *, shift):
        return x * params["scale"] + params["biases"][1] - shift

    params = {"scale": floats(3), "biases": [floats(3) + 1, floats(3) + 2]}
    x, shift = floats(4, 3), floats(1)
    graph = fx.capture(layer, params, shift=shift, x=ROWS)
    assert names_of(graph) == ["params.biases.0", "params.biases.1", "params.scale", "x", "shift"]
    for result in (
        graph(params, x, shift),
        graph(*params["biases"], params["scale"], x, shift),
        graph(params, shift=shift, x=x),
        graph({"x": x, "shift": shift, "params": params}),
    ):
        np.testing.assert_allclose(result, layer(params, x, shift=shift), atol=1e-6)
    with pytest.raises(TypeError, match=r"weight stands where params\.scale belongs"):
        graph({"biases": params["biases"], "weight": params["scale"]}, x, shift)


def test_a_lone_dict_names_the_inputs():
    graph = fx.capture(lambda batch: batch["b"] - batch["self"], {"self": VECTOR, "b": VECTOR})
    feeds = {"self": floats(2), "b": floats(2) + 1}
    np.testing.assert_allclose([graph(feeds), graph(**feeds)], 1, rtol=1e-6)
    assert names_of(graph) == ["self", "b"]
    assert names_of(fx.capture(lambda *xs: xs, ROWS, ROWS)) == ["xs0", "xs1"]


def test_results_nest_as_the_functions_did_and_share_nothing():
    @dataclasses.dataclass
    class Pair:
        first: object
        second: object

    graph = fx.capture(lambda x: {"z": [x, None], 1: (x, x.shape[0]), "a": Pair(2.5, ())}, VECTOR)
    x = np.ones(1, np.float32)
    result = graph(x)
    assert result == {"z": [x, None], 1: (x, 1), "a": {"first": 2.5, "second": ()}}
    assert list(result) == ["z", 1, "a"]
    for argument in (x, fx.asarray(x)):
        result = graph(argument)
        assert type(result[1][0]) is type(argument)
        result[1][0][0] = 7
        assert result["z"][0][0] == argument[0] == 1


def test_closed_over_arrays_become_constants_as_they_are_now(backend):
    memory = np.ones(20_000, np.float32)
    owned, shared = fx.asarray(memory) * 2, fx.asarray(memory, copy=False)
    graph = fx.capture(lambda x: x + owned[:2] + shared[:2], floats(2))
    owned[0] = 100
    fx.eval(owned)
    memory[:] = 100
    assert graph(np.zeros(2, np.float32)).tolist() == [3, 3]


def test_python_numbers_are_weak_inputs(backend):
    def f(x, scale, count, flip):
        return fx.where(flip, -x, x) * (scale / 2) + count, fx.arange(count)

    graph = fx.capture(f, VECTOR, 1.0, 1, True)
    x = floats(3)
    for scale, count, flip in [(3.0, 4, False), (1, 2, True)]:
        y, ramp = graph(x, scale, count, flip)
        expected = (-x if flip else x) * (scale / 2) + count
        np.testing.assert_allclose(y, expected, rtol=1e-6, strict=True)
        assert ramp.tolist() == list(range(count))
    with pytest.raises(TypeError, match="count cannot be a Python float"):
        graph(x, 1.0, 2.5, True)


def test_what_cannot_be_captured_says_why():
    def total(x, axis):
        return x.sum(axis=axis)

    with pytest.raises(fx.TraceError, match=r"number axis .* functools\.partial"):
        fx.capture(total, ROWS, 1)
    assert fx.capture(functools.partial(total, axis=1), ROWS).output_specs == (VECTOR,)
    with pytest.raises(TypeError, match="axis is a str"):
        fx.capture(total, ROWS, "rows")
    with pytest.raises(fx.TraceError, match="writes to its argument x"):
        fx.capture(lambda x: operator.setitem(x[0], 0, 1), ROWS)
    counter = fx.zeros(1)
    with pytest.raises(fx.TraceError, match=r"writes to a float64\[1\] array from outside"):
        fx.capture(lambda: operator.iadd(counter, 1))
    assert counter.item() == 0
    with pytest.raises(ValueError, match="m, n cannot be worked out"):
        fx.capture(fx.exp, fx.Spec((fx.dim("n") * fx.dim("m"),), fx.float32))
    with pytest.raises(TypeError, match="cannot return a str"):
        fx.capture(lambda x: "done", ROWS)


@pytest.mark.parametrize(
    ("arguments", "named", "message"),
    [
        ([floats(2, 3)], {}, "no value is given for y"),
        ([floats(2, 3)] * 3, {}, "3 inputs are too many"),
        ([floats(2, 3)], {"z": floats(5)}, "z is not an input"),
        ([floats(2, 3)], {"x": floats(5)}, "x is given twice"),
        ([np.ones((2, 3)), floats(5)], {}, r"x is float64\[2, 3\], so cast it to float32"),
        ([floats(3), floats(5)], {}, "must have 2 axes"),
        ([floats(2, 4), floats(5)], {}, r"x is float32\[2, 4\], but must be float32\[n, 3\]"),
        ([floats(2, 3), floats(6)], {}, r"y is float32\[6\], but must be .*, and here n = 2"),
        ([floats(2, 3), object()], {}, "y must be an array, not object"),
    ],
)
def test_a_wrong_call_shows_what_the_graph_takes(arguments, named, message):
    graph = fx.capture(lambda x, y: x.T * y[1::2], ROWS, fx.Spec((2 * fx.dim("n") + 1,), "float32"))
    takes = r"; the graph takes \(x: float32\[n, 3\], y: float32\[2\*n \+ 1\]\)"
    with pytest.raises((TypeError, ValueError), match=message + takes):
        graph(*arguments, **named)


def test_sizes_that_must_agree_are_guarded(backend):
    graph = fx.capture(lambda x, y: x @ y, VECTOR, fx.Spec((fx.dim("m") + 2,), fx.float32))
    for n in (2, 3, 9):
        np.testing.assert_allclose(graph(floats(n), floats(n)), floats(n) @ floats(n), rtol=1e-5)
    with pytest.raises(ValueError, match="m = 1, n = 4"):
        graph(floats(4), floats(3))
    with pytest.raises(ValueError, match="too small"):
        graph(floats(1), floats(1))


def test_transforms_apply_to_a_graph(backend):
    weight = floats(3)
    graph = fx.capture(lambda x: fx.sin(x @ weight).sum(), ROWS)
    for x in (floats(4, 3), floats(5, 3), floats(6, 3)):
        expected = np.cos(x @ weight)[:, None] * weight
        np.testing.assert_allclose(fx.grad(graph)(x), expected, atol=1e-5)
    batch = floats(2, 5, 3)
    expected = np.sin(batch @ weight).sum(axis=1)
    np.testing.assert_allclose(fx.jit(fx.vmap(graph))(batch), expected, atol=1e-5)


def test_a_saved_graph_keeps_custom_derivatives(backend):
    @fx.custom_vjp
    def loud(x):
        return x * x

    loud.defvjp(lambda x: (x * x, x), lambda x, cotangent: (10 * x * cotangent,))
    graph = fx.capture(lambda x, k: (fx.checkpoint(fx.sin)(loud(x)) * k).sum(), VECTOR, 1)
    loaded, x = pickle.loads(pickle.dumps(graph)), floats(5)
    gradient = fx.jit(fx.grad(loaded))
    for k in (2, 3):
        np.testing.assert_allclose(gradient(x, k), k * 10 * x * np.cos(x * x), rtol=1e-5)
    fallbacks = fx.stats().fallbacks
    np.testing.assert_allclose(loaded(x, 2), 2 * np.sin(x * x).sum(), rtol=1e-5)
    assert fx.stats().fallbacks == fallbacks


def test_a_graph_with_data_dependent_sizes_inside_another(backend):
    def inner(x):
        kept = x[x > 0]
        return fx.cond(kept.sum() > 0, lambda: kept.size + 10 * kept[kept > 1].size, lambda: 0)

    graph = fx.capture(inner, VECTOR)
    outer = fx.capture(lambda x: graph(x[x < 4]) + 100 * graph(x[1:]), VECTOR)
    assert outer(np.array([1, -1, 2, 3, 5, 1], np.float32)) == 24 + 3400
