"""Weights are read whether or not a second thread can help."""

import os
import threading

import numpy as np
import onnx
import pytest

import fusile as fx
from tests.onnx.building import normal, parse
from tests.processes import run

WEIGHTS = {"v": normal(128, 128, seed=1), "w": normal(128, 128, seed=2)}


@pytest.fixture
def path(tmp_path):
    text = "g (float[n, 128] x) => (float[n, 128] z) { y = MatMul(x, v)  z = MatMul(y, w) }"
    onnx.save(parse(text, **WEIGHTS), tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")


def compare_weights(path):
    weights = fx.onnx.load(path).weights
    print(all(np.array_equal(weights[name], x) for name, x in WEIGHTS.items()))


def load_after_the_main_thread(path):
    def load():
        threading.main_thread().join()
        compare_weights(path)

    threading.Thread(target=load).start()


def load_without_threads(path):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    threading.Thread.start = refuse
    compare_weights(path)


@pytest.mark.parametrize("function", ["load_after_the_main_thread", "load_without_threads"])
def test_loading_needs_no_help(function, path):
    assert run(__name__, f"{function}({path!r})", FUSILE_NUM_THREADS=2) == "True\n"


@pytest.mark.skipif(not hasattr(os, "preadv"), reason="needs preadv")
def test_a_file_that_shrinks_while_it_is_read_is_refused(path, monkeypatch):
    monkeypatch.setattr(os, "preadv", lambda *arguments: 0)
    with pytest.raises(fx.onnx.ModelError):
        fx.onnx.load(path)
