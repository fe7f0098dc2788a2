"""Loading a large model: reading on two threads, compiling meanwhile, and keeping weights once."""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import fusile as fx
from fusile.backends.cpu import machine
from fusile.onnx import ModelError, files
from tests.onnx.building import normal, parse
from tests.processes import run

TABLE, IDS = normal(4100, 300), np.array([7, 4099, 0, 7, 12])


def tied():
    text = """m (int64[n] ids) => (float[n, 4100] y) {
        x = Gather(table, ids)
        w = Transpose(table)
        product = MatMul(x, w)
        y = Add(product, bias) }"""
    return parse(text, table=TABLE, bias=normal(4100))


def check(model):
    expected = TABLE[IDS].astype(np.float64) @ TABLE.T + normal(4100)
    np.testing.assert_allclose(model({"ids": IDS})["y"], expected, atol=1e-3)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_PIECE_BYTES", 100_003)
    onnx.save(tied(), tmp_path / "tied.onnx")
    return tmp_path / "tied.onnx"


@pytest.mark.parametrize("as_bytes", [False, True])
def test_weights_are_read_whole_and_outlive_their_file(path, as_bytes):
    model = fx.onnx.load(path.read_bytes() if as_bytes else path)
    path.write_bytes(b"")
    np.testing.assert_array_equal(model.weights["table"], TABLE)
    check(model)


def test_a_file_that_shrinks_while_it_is_read_is_reported(path, monkeypatch):
    parse_structure = files.parse_without_weights

    def parse_and_cut(file):
        result = parse_structure(file)
        path.write_bytes(path.read_bytes()[:1_000_000])
        return result

    monkeypatch.setattr(files, "parse_without_weights", parse_and_cut)
    with pytest.raises(ModelError, match="truncated"):
        fx.onnx.load(path)


def test_a_weight_that_is_also_gathered_is_not_rebuilt(path):
    model = fx.onnx.load(path)
    address = model.weights["table"].ctypes.data
    check(model)
    assert model.weights["table"].ctypes.data == address


def compile_while_loading():
    model = fx.onnx.load(tied())
    started, counted = list(machine._loaded._entries.values()), fx.stats().compiles
    check(model)
    unused = [code for code in started if not code._addresses]
    print(len(started), counted, len(unused), fx.stats().compiles)


def test_routines_are_compiled_ahead_once_and_all_are_used(tmp_path):
    environment = {"FUSILE_CACHE_DIR": tmp_path, "FUSILE_NUM_THREADS": 2}
    cold, warm = (
        list(map(int, run(__name__, "compile_while_loading()", **environment).split()))
        for _ in range(2)
    )
    ahead, counted, unused, compiles = cold
    assert ahead >= 5 and (counted, unused) == (0, 0) and compiles >= 5
    assert warm == [ahead, 0, 0, 0]


def test_a_process_may_end_while_it_compiles_ahead(tmp_path):
    call = "print(len(fx.onnx.load(tied()).weights))"
    assert run(__name__, call, FUSILE_CACHE_DIR=tmp_path, FUSILE_NUM_THREADS=2) == "2\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_external_weights_leave_the_process_once_they_are_packed(tmp_path):
    def resident_kilobytes():
        entry = Path("/proc/self/smaps").read_text().split(str(tmp_path / "weights"))[1]
        return int(re.search(r"Rss:\s+(\d+)", entry)[1])

    weights, x = normal(2000, 2000), normal(3, 2000)
    text = "m (float[n, 2000] x) => (float[n, 2000] y) { y = MatMul(x, w) }"
    path = tmp_path / "model.onnx"
    onnx.save(parse(text, w=weights), path, save_as_external_data=True, location="weights")
    model = fx.onnx.load(path)
    view = model.weights["w"]  # Or the file might be closed.
    np.testing.assert_allclose(model(x=x)["y"], x.astype(float) @ weights, atol=1e-3)
    assert resident_kilobytes() == 0
    np.testing.assert_array_equal(view, weights)
