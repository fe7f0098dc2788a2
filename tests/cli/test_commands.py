"""`inspect`, `bench`, `check` and `convert`, and the command as a process."""

import hashlib
import http.server
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import fusile as fx
from fusile import extend
from fusile.cli.check import compare


def process(*arguments, without=(), **environment):
    """Run `python -m fusile` as if some packages were not installed."""
    script = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({without!r})); "
        "runpy.run_module('fusile', run_name='__main__')"
    )
    return subprocess.run(
        [sys.executable, "-c", script, *arguments],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | environment,
    )


def test_inspect_shows_the_interface_the_plan_and_the_graph(fusile, model):
    report = fusile(f"inspect {model} --plan --size batch=5 --json")
    assert report["inputs"]["x"]["shape"] == ["batch", 3]
    assert report["outputs"]["best"]["type"] == "int64[batch]"
    assert (report["weight_bytes"], report["unsupported"]) == (56, [])
    assert {name.lower(): n for name, n in report["operations"].items()}["tanh"] == 1
    assert "0 fallbacks" in report["plan"][0] and "tanh" in "".join(report["plan"])
    assert re.search(r"ids +int64\[batch\]", fusile(f"inspect {model}"))
    assert fusile(f"inspect {model} --dot").startswith("digraph")
    assert "%x: float32[7, 3]" in fusile(f"inspect {model} --text -s batch=7")
    assert "its open sizes are batch" in fusile(f"inspect {model} -s n=7", 2)
    assert "NAME=NUMBER" in fusile(f"inspect {model} -s batch=-1", 2)


def test_everything_unsupported_is_listed_at_once(fusile):
    text = """<ir_version: 9, opset_import: ["": 18, "acme": 1]>
    g (float[2] x) => (float[2] z) { y = acme.Frob(x)  z = acme.Twiddle(y) }"""
    onnx.save(onnx.parser.parse_model(text), "odd.onnx")
    assert fusile("inspect odd.onnx --json")["unsupported"] == ["acme.Frob", "acme.Twiddle"]
    assert "acme.Frob, acme.Twiddle" in fusile("inspect odd.onnx")
    assert "acme.Frob, acme.Twiddle" in fusile("run odd.onnx -i [1,2]", 2)


def test_names_from_a_model_stay_plain_text(fusile):
    name = "[bold]\x1b]0;title\x07\x9b[/x]:smile:"
    port = onnx.helper.make_tensor_value_info
    node = onnx.helper.make_node("Exp", [name], [name + "!"], name)
    graph = onnx.helper.make_graph(
        [node], name, [port(name, 1, [name])], [port(name + "!", 1, [name])]
    )
    onnx.save(onnx.helper.make_model(graph), "m.onnx")
    fusile("convert m.onnx m.fusile")
    for model in ("m.onnx", "m.fusile"):
        for printed in (
            fusile(f"inspect {model} --plan"),
            fusile(f"inspect {model} --dot"),
            fusile(f"run {model} -i [1]"),
            fusile(f"run {model}", 2),
            fusile(f"bench {model} --runs 1"),
            fusile(f"check {model}"),
        ):
            assert printed.replace("\n", "").isprintable()
            assert "[bold]" in printed and "[/x]:smile:" in printed


def test_bench_gives_percentiles_and_kernels_with_their_nodes(fusile, model):
    report = fusile(f"bench {model} -s batch=64 --runs 20 --json")
    latency = list(report["latency_ms"].values())
    assert report["runs"] == 20
    assert latency[0] > 0 and latency == sorted(latency)
    [product] = [x for x in report["kernels"] if "MatMul node 'product'" in x["nodes"]]
    assert product["calls"] == 1 and product["bytes"] >= 4 * 64 * 3
    assert re.search(r"p50 +p90 +p99(.|\n)*MatMul", fusile(f"bench {model} -i ids=[1,2] --runs 2"))
    assert "an input makes it 2" in fusile(f"bench {model} -i ids=[1,2] -s batch=3", 2)


def test_check_passes_a_sound_model(fusile, model):
    report = fusile(f"check {model} -s batch=50 --json")
    assert (report["agrees"], report["first_node"]) == (True, None)
    assert report["outputs"]["scores"]["error"] < 1e-5


def test_check_gives_both_backends_the_same_random_numbers(fusile):
    text = """<ir_version: 9, opset_import: ["": 18]>
    g (float[n] x) => (float[n] y) { y = RandomNormalLike(x) }"""
    onnx.save(onnx.parser.parse_model(text), "noise.onnx")
    assert fusile("check noise.onnx --json")["agrees"]


def test_check_names_the_first_node_that_differs(fusile):
    faulty = extend.elementwise("test_commands.faulty", 1)
    # The cpu backend has no rule for it, so it calls this one too.
    extend.rule("numpy", faulty)(lambda backend, _, x: x * (1.1 if backend.name == "cpu" else 1))
    graph = fx.capture(lambda x: fx.exp(extend.bind(faulty, fx.sin(x))), fx.Spec(("n",), "float32"))
    graph.save("faulty.fusile")
    printed = fusile("check faulty.fusile", 1)
    assert re.search(
        r"first node that differs: %2 = test_commands.faulty, from .*\.py:\d+", printed
    )
    assert fusile("check faulty.fusile --tolerance 0.2 --json")["agrees"]


@pytest.mark.parametrize(
    ("actual", "expected", "agrees"),
    [
        ([np.nan, np.inf, 1 + 1e-12], [np.nan, np.inf, 1.0], True),
        ([1e-12, 1.0], [0.0, 1.0], True),
        ([np.nan, 1.0], [1.0, 1.0], False),
        ([1.0, 1.0], [np.inf, 1.0], False),
        ([-1e38, 1.0, 1.1], [-1e38, 1.0, 1.0], False),
        ([2**62 + 1], [2**62], False),
        ([1.0], [1.0, 1.0], False),
    ],
)
def test_what_counts_as_a_difference(actual, expected, agrees):
    assert compare(np.array(actual), np.array(expected), None).agrees is agrees


def test_a_converted_model_runs_without_onnx(fusile):
    assert fusile("convert model.onnx m.fusile -s batch=1 --json")["bytes"] > 56
    assert fx.load_graph("m.fusile").input_specs[0] == fx.Spec((1, 3), fx.float32)
    assert "not ONNX" in fusile("convert m.fusile model.onnx", 2)
    done = process("run", "m.fusile", "-i", "x=[[0,0,0]]", "-i", "ids=[2]", without=("onnx",))
    assert re.search(r"scores .* 4 5\n", done.stdout), done.stderr


def test_a_missing_extra_is_named_without_a_traceback():
    for package, extra in [("click", "cli"), ("onnx", "onnx")]:
        done = process("inspect", "model.onnx", without=(package,))
        assert done.returncode == 2
        assert re.fullmatch(rf"Error: .*pip install 'fusile\[{extra}\]'\n", done.stderr)


def test_every_command_has_help_with_an_example(fusile):
    for name in ("run", "inspect", "bench", "check", "convert"):
        assert name in fusile("--help")
        assert f"fusile {name} model.onnx" in fusile(f"{name} -h")


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the working directory as the folder `onnx` of the repository `owner/name`."""

    def do_HEAD(self):
        path = Path(self.path.removeprefix("/owner/name/resolve/main/onnx/").lstrip("/"))
        self.body = path.read_bytes() if path.is_file() else b""
        self.send_response(200 if self.body else 404)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha1(self.body).hexdigest())
        self.send_header("Content-Length", str(len(self.body)))
        if not self.body:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)


def test_a_model_and_its_external_data_come_from_the_hub(fusile, folder):
    model = onnx.load("model.onnx")
    for tensor in model.graph.initializer:
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        )
    onnx.save(model, "split.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(folder / "home"),
            "HF_HUB_CACHE": str(folder / "cache"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        inputs = ("-i", "x=[[0,0,0]]", "-i", "ids=[2]")
        found = process("run", "hf:owner/name/onnx/split.onnx", *inputs, **environment)
        absent = process("inspect", "hf:owner/name/onnx/absent.onnx", **environment)
        server.shutdown()
    assert re.search(r"scores .* 4 5\n", found.stdout), found.stderr
    assert absent.returncode == 2
    assert "Error: cannot download onnx/absent.onnx from owner/name" in absent.stderr
    assert "write hf:OWNER/NAME/PATH" in fusile("inspect hf:owner/name", 2)
