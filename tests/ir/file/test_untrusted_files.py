"""Files that are damaged, of another format, or made to exhaust the loader."""

import io
import json
import pickle
import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import fusile as fx
from fusile.dims import Scope, Symbol, using_scope
from fusile.ir import Graph, Node, input_node
from fusile.ir import primitives as p
from fusile.ir.file import from_bytes, to_bytes

FUZZER = Path(__file__).with_name("damage.py")
GOOD = Path(__file__).with_name("version1.fusile").read_bytes()
put_together = runpy.run_path(str(FUZZER))["put_together"]


@pytest.mark.parametrize("count", [600, pytest.param(10_000, marks=pytest.mark.slow)])
def test_damaged_files_load_and_verify_or_raise_a_clear_error(count):
    command = [sys.executable, FUZZER, str(count), "0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]
    outcomes = json.loads(done.stdout)
    assert sum(outcomes.values()) == count
    # Damage that never got past the JSON parser would prove little.
    assert min(outcomes["loaded"], outcomes["not valid"]) > count // 50


def saved_by(save):
    save(file := io.BytesIO(), np.ones(3))
    return file.getvalue()


def described(*values, version=1, **fields):
    empty = {"nodes": [], "inputs": [], "outputs": [], "guards": [], "sizes": [], "structure": 0}
    description = {"version": version, "values": [["none"], *values, ["graph", empty | fields]]}
    return put_together({}, description, b"")


def doubling_sizes(levels):
    values = [["symbol", "n", False], ["sum", [1, 1]]]
    for last in range(2, 2 + 2 * levels, 2):
        values += [["call", "max", last, last], ["sum", [1, last + 1]]]
    return values


REFUSED = {
    "it is empty": lambda: b"",
    "truncated: it has only 5 bytes": lambda: GOOD[:5],
    "truncated: it has 100 bytes": lambda: GOOD[:100],
    f"truncated: .* needs at least {len(GOOD):,}": lambda: GOOD[:-1],
    "Git LFS pointer": lambda: (
        b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
    ),
    "a pickle": lambda: pickle.dumps({"weights": [1.0]}),
    "a NumPy .npy file": lambda: saved_by(np.save),
    "a zip archive": lambda: saved_by(np.savez),
    "an ONNX model": lambda: b"\x08\x09\x12\x07pytorch",
    "a web page": lambda: b"<!DOCTYPE html><title>404</title>",
    "not a fusile graph file": lambda: b"x,y\n1,2\n3,4\n",
    "no fusile graph in it": lambda: safetensors.numpy.save({"w": np.ones(2)}),
    "version 2.*upgrade fusile": lambda: described(version=2),
    "'os.system' is not defined": lambda: described(
        ["dtype", "int8"], ["spec", 1], nodes=[["os.system", [], {}, 2, 0]]
    ),
    "limit of 64 MiB": lambda: (2**31).to_bytes(8, "little") + b"{}",
    "limit of 64 axes": lambda: described(["dtype", "int8"], ["int", 1], ["spec", 1, *[2] * 65]),
    "limit of 500,000 nodes": lambda: described(nodes=[0] * 500_001),
    "128 levels of nesting": lambda: described(*(["tuple", n] for n in range(200))),
    "parts for a file of its length": lambda: described(*(["tuple", n, n] for n in range(100))),
    "parts in a size expression": lambda: described(*doubling_sizes(50)),
    "not valid JSON": lambda: put_together(
        {"__metadata__": {"fusile.graph": "[" * 1_000_000}}, None, b""
    ),
    "bytes in hexadecimal": lambda: described(["dtype", "int8"], ["array", 1, [2**40], "hex", ""]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_the_cause_is_named_at_once(message, tmp_path):
    path = tmp_path / "model.fusile"
    path.write_bytes(REFUSED[message]())
    start = time.process_time()
    with pytest.raises(ValueError, match=rf"model\.fusile: .*{message}"):
        fx.load_graph(path)
    assert time.process_time() - start < 2


def test_bounds_are_checked_on_each_call_when_the_file_has_no_guard_for_them(backend):
    x, flag = input_node(fx.Spec(("n",), fx.float32)), input_node(fx.Spec((), fx.bool))
    found, count = Symbol("found"), input_node(fx.Spec((), fx.int64))

    def reading(start):
        with using_scope(Scope()):
            part = Node(p.slice_, [x], {"starts": (start,), "sizes": (2,), "steps": (1,)})
        return [Node(p.negative, [part], {})]

    def in_a_branch(body):
        both = Node(p.cond, [flag, x, count], {"if_true": body, "if_false": body})
        return Graph([flag, x, count], [Node(p.result, [both], {"index": 0})])

    for graph in (
        Graph([flag, x, count], reading(1000)),
        Graph([flag, x, count], reading(found.dim), sizes=[(found, count)]),
        in_a_branch(Graph([x, count], reading(1000))),
        in_a_branch(Graph([x, count], reading(found.dim), sizes=[(found, count)])),
    ):
        loaded = from_bytes(to_bytes(graph))
        for n in (1002, 1003):
            assert loaded(True, np.arange(n, dtype=np.float32), 1000).tolist() == [-1000, -1001]
        with pytest.raises(ValueError, match=r"reach outside|does not fit"):
            loaded(True, np.zeros(1001, np.float32), 1000)
