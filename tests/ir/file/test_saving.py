"""Saving and loading gives the same graph."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import fusile as fx
from fusile import extend
from fusile.ir import Graph, Literal, Node, dtypes
from fusile.ir import primitives as p
from fusile.ir.file import from_bytes, to_bytes

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
holder = extend.Primitive("test_saving.holder", lambda *, value: fx.Spec((), fx.bool))


def reloaded(graph):
    data = to_bytes(graph)
    loaded = from_bytes(data)
    assert (loaded, hash(loaded), str(loaded)) == (graph, hash(graph), str(graph))
    assert [node.source for node in loaded.nodes] == [node.source for node in graph.nodes]
    assert to_bytes(loaded) == data
    return loaded


def reloaded_array(array):
    graph = Graph([], [Node(p.constant, (), {"value": Literal(array)})])
    loaded = reloaded(graph).outputs[0].params["value"].array
    assert (loaded.dtype, loaded.shape) == (array.dtype, array.shape)
    return loaded


@pytest.mark.parametrize("name", [*(dtype.name for dtype in dtypes.NUMBERS), "bfloat16"])
def test_constants_keep_their_bits(name):
    dtype = dtypes.as_dtype(name)
    noise = np.random.default_rng(0).integers(2 if name == "bool" else 256, size=4000 * 16)
    data = noise.astype(np.uint8).view(dtype)[:4000].reshape(50, 80)
    views = [data, data.T, data[::-3, 1], data[0, :3], data[0, 0, ...], data[:0]]
    for array in (*views, np.broadcast_to(data[0, 0], (3, 9))):
        assert reloaded_array(array).tobytes() == array.tobytes()


@quick
@given(st.lists(st.text()))
def test_strings(strings):
    assert reloaded_array(np.array(strings, fx.string)).tolist() == strings


@quick
@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers(-(2**63), 2**63)
        | st.floats()
        | st.text()
        | st.sampled_from(dtypes.NUMBERS),
        lambda inner: st.lists(inner, max_size=4).map(tuple),
    )
)
def test_any_parameter_of_a_new_primitive(value):
    graph = Graph([], [Node(holder, (), {"value": value})])
    assert repr(reloaded(graph).outputs[0].params["value"]) == repr(value)


STEPS = [
    lambda x: fx.tanh(x) * 0.1,
    lambda x: x[1::2],
    lambda x: x[::-1].T,
    lambda x: fx.concat([x, x[:3] + 1]),
    lambda x: x.reshape(-1, 1),
    lambda x: x - x.sum(axis=0),
    lambda x: x[x.sum(axis=1) > 0],
    lambda x: x @ x.T / (x.shape[0] + 1),
    lambda x: fx.cumulative_sum(x, axis=1),
    lambda x: fx.cond(x.sum() > 0, lambda: x + x[x > 0].sum(), lambda: -x),
    lambda x: fx.scan(lambda total, row: (total + row.sum(), row + total), 0.0, x)[1],
]


@settings(quick, max_examples=60)
@given(
    st.lists(st.sampled_from(STEPS), min_size=1, max_size=4),
    arrays.arrays(
        np.float64, st.tuples(st.integers(0, 6), st.just(3)), elements=st.integers(-3, 3)
    ),
)
def test_a_loaded_program_computes_what_the_function_does(steps, x):
    def program(x):
        for step in steps:
            x = step(x)
        return x

    graph = reloaded(fx.capture(program, fx.Spec(("n", 3), fx.float64)))
    with fx.use_backend("numpy"):
        np.testing.assert_allclose(graph(x), program(fx.asarray(x)), atol=1e-9)


def test_a_file_of_the_first_version_still_runs(backend):
    graph = fx.load_graph(Path(__file__).with_name("version1.fusile"))
    x = np.arange(-4, 8, dtype=np.float32).reshape(4, 3)
    result = graph(x=x)
    np.testing.assert_array_equal(result["product"], x[::2] @ np.arange(6.0).reshape(3, 2))
    np.testing.assert_array_equal(result["positive"], x[x > 0])
    assert result["branch"].tolist() == (-x).tolist()
    words, turns, halves, sizes = result["constants"]
    assert words.tolist() == ["naïve", ""]
    assert turns.tolist() == [1, 1j, -1, -1j, 0]
    assert (halves.dtype, halves.tolist()) == (fx.bfloat16, [0.5] * 5)
    assert sizes.tolist() == [9, 7]


def test_a_file_is_safetensors_with_each_weight_once_and_loads_in_another_process(tmp_path):
    weight = np.arange(12.0).reshape(3, 4)
    graph = fx.capture(
        lambda x: fx.linalg.vector_norm(x @ weight @ weight.copy().T + x @ weight[:, :3]),
        np.ones(3),
    )
    graph.save(path := tmp_path / "f.fusile")
    assert sorted(x.size for x in safetensors.numpy.load_file(path).values()) == [9, 12, 12]
    script = "import sys, numpy, fusile; print(fusile.load_graph(sys.argv[1])(numpy.ones(3)))"
    printed = subprocess.check_output([sys.executable, "-c", script, path], timeout=100)
    assert float(printed) == pytest.approx(graph(np.ones(3)))
    twice = fx.capture(lambda x: (x + weight) * weight.copy(), weight)
    assert len(safetensors.numpy.load(to_bytes(twice))) == 1


def test_a_graph_that_has_run_can_be_pickled_and_copied():
    graph = fx.capture(lambda x: x + 1, fx.Spec(("n",), fx.int8))
    graph(np.zeros(2, np.int8))
    for twin in (pickle.loads(pickle.dumps(graph)), copy.deepcopy(graph)):
        assert twin == graph
        assert twin(np.zeros(3, np.int8)).tolist() == [1, 1, 1]


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    (path := tmp_path / "f.fusile").write_text("old")
    with pytest.raises(TypeError, match="holder has a parameter of type function"):
        Graph([], [Node(holder, (), {"value": lambda: 0})]).save(path)
    with pytest.raises(ValueError, match=r"cannot save the graph: .* size n is used"):
        Graph([], [Node(p.iota, (), {"size": fx.dim("n").dim})]).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
