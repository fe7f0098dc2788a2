"""Pickling, and jitted functions on a real Dask cluster on the loopback interface."""

import os
import pickle
import signal

import cloudpickle
import dask.array as da
import numpy as np
import onnx.parser
import pytest
from scipy.special import softmax

import fusile as fx
from examples import dask_inference

_rng = np.random.default_rng(0)
X, WEIGHT = _rng.normal(size=(3000, 8)), _rng.normal(size=(8, 8))
RAGGED = ((500, 700, 301, 299, 600, 350, 250), 8)
EXPECTED = softmax(X @ WEIGHT, axis=1)


def portable(kind):
    """A callable of one kind for `softmax(x @ WEIGHT)`."""
    weight = fx.asarray(WEIGHT) + 0
    if kind == "jit":
        return fx.jit(lambda x: fx.softmax(x @ weight, axis=1))
    if kind == "graph":
        return fx.capture(lambda x: fx.softmax(x @ weight, axis=1), fx.Spec(("n", 8), fx.float64))
    proto = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        network (double[n, 8] x) => (double[n, 8] y) { z = MatMul(x, w)  y = Softmax(z) }
    """)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    model = fx.onnx.load(proto)
    return lambda x: model({"x": x})["y"]


def test_arrays_pickle_by_value():
    for x in (fx.tanh(X), fx.asarray(X)[::2].T, fx.asarray(["a", "bc"])):
        copy = pickle.loads(pickle.dumps(x))
        assert type(copy) is fx.Array and copy.tolist() == x.tolist()


@pytest.mark.parametrize("kind", ["jit", "graph", "onnx"])
def test_running_adds_nothing_to_the_pickle(kind):
    function = portable(kind)
    before = cloudpickle.dumps(function)
    function(X)
    after = cloudpickle.dumps(function)
    assert len(after) < len(before) + 200 and b"\x7fELF" not in after
    np.testing.assert_allclose(pickle.loads(after)(X[:7]), EXPECTED[:7])


@pytest.fixture(scope="module")
def client():
    with dask_inference.local_cluster() as client:
        yield client


@pytest.mark.parametrize("kind", ["jit", "graph", "onnx"])
def test_ragged_chunks_compile_once_for_each_worker(client, kind):
    function = portable(kind)

    def compiles_after(chunks):
        result = da.from_array(X, chunks).map_blocks(function, meta=X[:0]).compute()
        np.testing.assert_allclose(result, EXPECTED)
        return client.run(lambda: fx.stats().compiles)

    client.run(lambda: [function(X[:rows]).shape for rows in (500, 700)])
    assert compiles_after(RAGGED) == compiles_after((431, 8))


def test_the_example(client, capsys):
    dask_inference.main(["--rows", "70000", "--scheduler", client.scheduler.address])
    assert capsys.readouterr().out.startswith("70000 rows in 3 chunks")


def test_a_worker_is_killed_on_the_way(client, tmp_path):
    function, marker = portable("jit"), tmp_path / "killed"

    def block(x):
        if len(x) == 301 and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return function(x)

    workers = set(client.run(os.getpid).values())
    result = client.compute(da.from_array(X, RAGGED).map_blocks(block, meta=X[:0]))
    np.testing.assert_allclose(result.result(timeout=120), EXPECTED)
    assert int(marker.read_text()) in workers
