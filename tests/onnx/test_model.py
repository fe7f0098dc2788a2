"""What a `Model` offers besides running: weights, transforms, saving, and its errors."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

import fusile as fx
from fusile.onnx import InputError, ModelError, UnsupportedError
from fusile.onnx import backend as onnx_backend
from tests.onnx.building import assert_close, normal, parse

W, TABLE = normal(3, 2), normal(5, 2)
X, IDS = normal(4, 3), np.array([0, 4, 2, 2])


def proto():
    text = """m (float[batch, 3] x, int64[batch] ids) => (float[batch, 2] y, float[batch, 2] a) {
        h = MatMul(x, w)
        a = Gather(table, ids)
        sum = Add(h, a)
        y = Tanh(sum) }"""
    return parse(text, w=W, table=TABLE)


def expected(x=X, w=W):
    return np.tanh(x @ w + TABLE[IDS])


@pytest.fixture
def model():
    return fx.onnx.load(proto())


def test_describes_itself(model):
    assert {name: str(port) for name, port in model.inputs.items()} == {
        "x": "float32[batch, 3]",
        "ids": "int64[batch]",
    }
    assert model.op_counts == dict.fromkeys(["MatMul", "Gather", "Add", "Tanh"], 1)
    assert list(model(x=X, ids=IDS)) == ["y", "a"]


def test_gives_the_kind_of_array_that_it_got(model, backend):
    assert type(model({"x": X, "ids": IDS})["y"]) is np.ndarray
    y = model({"x": fx.asarray(X), "ids": IDS})["y"]
    assert type(y) is fx.Array
    assert_close(np.asarray(y), expected())


def test_any_value_can_be_an_output(model):
    assert_close(model(x=X, ids=IDS, outputs=["h"])["h"], X @ W)
    with pytest.raises(InputError, match="no value 'summ'; did you mean 'sum'"):
        model(x=X, ids=IDS, outputs=["summ"])


def test_inputs_as_people_save_them(model):
    model(x=X, ids=IDS)
    traces = fx.stats().traces
    for x, ids in [
        (X.astype(np.float64), IDS.astype(np.int32)),
        (np.asfortranarray(X), IDS.astype(np.float64)),
        (X.astype(">f4"), IDS.astype(np.uint64)),
        (X.tolist(), IDS.tolist()),
    ]:
        assert_close(model(x=x, ids=ids)["y"], expected())
    assert fx.stats().traces == traces


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": X}, "missing the input 'ids'"),
        ({"x": X, "id": IDS}, "no input 'id'; did you mean 'ids'"),
        ({"x": X[0], "ids": IDS}, "rank 1 instead of 2"),
        ({"x": X[:, :2], "ids": IDS}, "axis 1 must have size 3"),
        ({"x": X, "ids": IDS[:1]}, "'batch' is 4 in 'x' but 1 in 'ids'"),
        ({"x": X, "ids": IDS + 0.5}, "holds 0.5, which a cast from float64 to int64"),
        ({"x": X, "ids": np.full(4, 2**63, np.uint64)}, "holds 9223372036854775808"),
        ({"x": X, "ids": fx.full(4, np.nan)}, "holds nan"),
        ({"x": np.full((4, 3), 2**24 + 1), "ids": IDS}, "holds 16777217"),
        ({"x": X + 1j, "ids": IDS}, "is complex64, not float32"),
        ({"x": X, "ids": ["a"] * 4}, "is string, not int64"),
        ({"x": [[1, 2, 3], [4]], "ids": IDS}, "not an array"),
        ({"x": None, "ids": IDS}, "is None"),
        ([X, IDS], "as a dict by name"),
    ],
)
def test_a_bad_input_shows_what_is_expected(model, inputs, message):
    with pytest.raises(InputError, match=message) as caught:
        model(inputs)
    assert "x: float32[batch, 3]" in str(caught.value)


def test_misnamed_axes_can_be_ignored():
    text = "m (float[n] a, float[n] b) => (float y) { y = Concat<axis = 0>(a, b) }"
    assert fx.onnx.load(parse(text), strict=False)(a=[1], b=[2, 3])["y"].tolist() == [1, 2, 3]


def test_errors_name_the_node(model, backend):
    with pytest.raises(IndexError, match=r"index 7 .*Gather node 'a'"):
        model(x=X, ids=[0, 1, 7, 2])
    clashing = fx.onnx.load(parse("m (float[n] a, float[k] b) => (float y) { y = Add(a, b) }"))
    with pytest.raises(ValueError, match=r"Add node 'y'.* a: float32\[2\], b: float32\[3\]"):
        clashing(a=[1, 2], b=[1, 2, 3])


def test_everything_unsupported_is_named_at_once():
    text = """m (float[2] x) => (float8e5m2[2] y) {
        a = local.Mystery(x)
        b = Relu<leak = 1>(a)
        y = ImageDecoder(b) }"""
    missing = ["ImageDecoder", "Relu with the attribute leak", "dtype float8_e5m2", "local.Mystery"]
    with pytest.raises(UnsupportedError, match=", ".join(missing)):
        fx.onnx.load(parse(text, opset=20))
    assert fx.onnx.load(parse(text, opset=20), strict=False).unsupported == missing


@pytest.mark.parametrize(
    ("nodes", "message"),
    [("y = Neg(z)", "'z', which nothing computes"), ("a = Neg(y)\n y = Neg(a)", "cycle")],
)
def test_a_malformed_graph_is_refused(nodes, message):
    with pytest.raises(ModelError, match=message):
        fx.onnx.load(parse(f"m (float[2] x) => (float y) {{ {nodes} }}"))


def test_a_function_that_calls_itself_is_refused():
    text = """m (float[2] x) => (float y) { y = local.F(x) }
        <domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a) }"""
    with pytest.raises(ModelError, match="calls itself"):
        fx.onnx.load(parse(text))(x=[1, 2])


def test_names_stay_plain_text(backend):
    hostile, name = proto(), '\x1b[2J"\n{x}'
    hostile.graph.node[1].name = hostile.graph.input[0].type.tensor_type.shape.dim[0].dim_param = (
        name
    )
    model = fx.onnx.load(hostile)
    with pytest.raises(IndexError) as caught:
        model(x=X, ids=IDS + 9)
    graph = model.to_graph()
    assert not any("\x1b" in text for text in (repr(model), str(caught.value), graph.to_dot()))


def test_weights_can_be_read_and_replaced(model, backend):
    outer = fx.jit(lambda x: model(x=x, ids=IDS)["y"])
    assert_close([outer(X), model(x=X, ids=IDS)["y"], model.weights["w"]], [expected()] * 2 + [W])
    with pytest.raises(ValueError, match="read-only"):
        model.weights["w"][0] = 0
    replacement = 2.0 * W.astype(np.float64)
    model.weights["w"] = replacement
    replacement[...] = 0
    assert_close([outer(X), model(x=X, ids=IDS)["y"]], [expected(w=2 * W)] * 2)
    assert_close(model(x=X, ids=IDS, weights={"w": -W})["y"], expected(w=-W))
    with pytest.raises(InputError, match=r"has the shape \(3, 2\), not \(2, 3\)"):
        model.weights["w"] = W.T


def test_an_initializer_that_is_an_input_is_a_default():
    text = "m (float[2] x, float[2] b) => (float y) { y = Add(x, b) }"
    model = fx.onnx.load(parse(text, b=np.float32([1, 2])))
    assert list(model.inputs) == ["x"]
    assert model(x=[1, 1])["y"].tolist() == [2, 3]
    assert model(x=[1, 1], b=[5, 5])["y"].tolist() == [6, 6]


def test_a_result_is_the_callers_own(backend):
    text = "m (float[3, 2] x) => (float y, float z) { y = Identity(w)\n z = Identity(x) }"
    model, x = fx.onnx.load(parse(text, w=W)), W.copy()
    for result in model(x=x).values():
        result[...] = 0
    assert_close(list(model(x=x).values()), [W, W])


def test_gradients_reach_weights_and_inputs(model, backend):
    def loss(weights, x):
        return model(x=x, ids=IDS, weights=weights)["y"].sum()

    slope = 1 - expected() ** 2
    for transform in (lambda f: f, fx.jit):
        by_weights, by_x = transform(fx.grad(loss, argnums=(0, 1)))({"w": W}, X)
        assert_close([np.asarray(by_weights["w"]), np.asarray(by_x)], [X.T @ slope, slope @ W.T])


def test_vmap(model, backend):
    batches = normal(5, 4, 3)
    y = fx.vmap(lambda x: model(x=x, ids=IDS)["y"])(batches)
    assert_close(np.asarray(y), expected(batches))


def test_threads_share_a_model(model):
    def run(rows):
        return model(x=X[:rows], ids=IDS[:rows])["y"]

    counts = [1, 2, 3, 4] * 8
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(run, counts)), [expected()[:rows] for rows in counts])


def test_pickles(model):
    model(x=X, ids=IDS)
    assert_close(pickle.loads(pickle.dumps(model))(x=X, ids=IDS)["y"], expected())


def test_a_saved_graph_runs_without_onnx(model, tmp_path):
    model.save(tmp_path / "model.fusile")
    np.savez(tmp_path / "inputs.npz", x=X, ids=IDS)
    script = (
        "import sys; sys.modules['onnx'] = None; import fusile as fx, numpy as np;"
        "np.save('y.npy', fx.load_graph('model.fusile')(**np.load('inputs.npz'))['y'])"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=120)
    assert_close(np.load(tmp_path / "y.npy"), expected())


def test_the_standard_backend_interface():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.is_compatible(proto(), "CUDA:0")
    outputs = onnx_backend.run_model(proto(), [X, IDS])
    assert_close([outputs[0], outputs["y"]], [expected()] * 2)
    node = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_close(onnx_backend.run_node(node, [X, np.float32(0)]), [np.minimum(X, 0)])
