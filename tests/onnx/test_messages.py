"""A usual model runs without the onnx package being imported, which can still come later."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from fusile.onnx import ModelError
from fusile.onnx.tensors import TensorReader, stored_dtype
from tests.onnx.building import parse

SCRIPT = """
import pickle, sys
import numpy as np
import fusile.onnx

x = np.ones((2, 3), np.float32)
print(fusile.onnx.load(sys.argv[1])(x=x)["y"].sum(), "onnx" in sys.modules)
import onnx
proto = pickle.loads(pickle.dumps(onnx.load(sys.argv[1])))
onnx.checker.check_model(proto)
print(fusile.onnx.load(proto)(x=x)["y"].sum(), fusile.onnx.backend.run_model(proto, [x])[0].sum())
"""


@pytest.mark.parametrize("protobuf", ["upb", "python"])
def test_the_package_is_not_imported_and_shares_its_classes_later(protobuf, tmp_path, monkeypatch):
    monkeypatch.setenv("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", protobuf)
    text = """m (float[n, 3] x) => (float[n, 3] y) {
        c = Constant <value = float[3] {1, 2, 3}> ()
        y = Add(x, c) }"""
    onnx.save(parse(text), path := tmp_path / "add.onnx")
    command = [sys.executable, "-c", SCRIPT, path]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["18.0", "False", "18.0", "18.0"]


@pytest.mark.parametrize("code", range(1, 17))
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 2)])
def test_tensors_without_raw_bytes_are_read_as_onnx_reads_them(code, shape):
    if code == onnx.TensorProto.STRING:
        assert stored_dtype(code).kind == "T"
        return
    dtype = helper.tensor_dtype_to_np_dtype(code)
    values = np.array([-3, 0, 1, 100]).astype(dtype)[: int(np.prod(shape))]
    tensor = helper.make_tensor("t", code, shape, values)
    np.testing.assert_array_equal(
        TensorReader().read(tensor), numpy_helper.to_array(tensor), strict=True
    )


@pytest.mark.parametrize(("dims", "numbers"), [([3], [1, 2]), ([1], [300])])
def test_numbers_that_do_not_fit_are_reported(dims, numbers):
    tensor = onnx.TensorProto(name="t", data_type=onnx.TensorProto.INT8, dims=dims)
    tensor.int32_data.extend(numbers)
    with pytest.raises(ModelError, match="'t' is damaged"):
        TensorReader().read(tensor)
