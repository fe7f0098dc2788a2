"""Small models on disk, and a way to run the command on them."""

import json
import shlex

import numpy as np
import onnx.parser
import pytest
from click.testing import CliRunner

from fusile.cli.commands import command

CLASSIFIER = """
<ir_version: 9, opset_import: ["": 18]>
classifier (float[batch, 3] x, int64[batch] ids) => (float[batch, 2] scores, int64[batch] best)
<float[3, 2] weight = {1, 2, 3, 4, 5, -6}, float[4, 2] table = {0, 1, 2, 3, 4, 5, 6, 7}> {
    product = MatMul(x, weight)
    rows = Gather(table, ids)
    squashed = Tanh(product)
    scores = Add(squashed, rows)
    best = ArgMax<axis = 1, keepdims = 0>(scores)
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working directory that holds `model.onnx`."""
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(CLASSIFIER), "model.onnx")
    return tmp_path


@pytest.fixture
def case():
    """Inputs for the model in the dtypes that people have at hand, and its scores."""
    x, ids = np.array([[0.1, 0.2, -0.1], [0.0, -0.3, 0.2]]), np.array([3, 0], np.int32)
    return x, ids, np.tanh(x @ [[1, 2], [3, 4], [5, -6]]) + np.arange(8).reshape(4, 2)[ids]


@pytest.fixture
def fusile():
    """Run a command line. It gives the error's text, or else the output, parsed if it is JSON."""

    def run(line, code=0, stdin=None):
        result = CliRunner().invoke(command, shlex.split(line), stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        if code == 2:
            return result.stderr
        return json.loads(result.stdout) if "--json" in line else result.stdout

    return run


@pytest.fixture(params=["model.onnx", "model.fusile"])
def model(request, fusile):
    """The model in each format."""
    if request.param == "model.fusile":
        fusile("convert model.onnx model.fusile")
    return request.param
