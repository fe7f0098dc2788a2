"""Telling the backend what is coming, so that it can compile while a model is read and traced."""

from __future__ import annotations

import math

from fusile.ir import dtypes, primitives
from fusile.onnx.messages import protos
from fusile.runtime.backend import current_backend

# With fewer weights there is too little reading to hide the compiling behind.
_MANY_WEIGHTS = 1 << 20
_PRIMITIVES = {
    "MatMul": primitives.matmul,
    "Gemm": primitives.matmul,
    "Conv": primitives.conv,
    "Attention": primitives.attention,
}


def announce(model: protos.ModelProto) -> None:
    """Name the heavy operations of a large float32 model."""
    sizes = [(math.prod(x.dims[:8]), x.data_type) for x in model.graph.initializer]
    floats = sum(size for size, kind in sizes if kind == protos.TensorProto.FLOAT)
    if floats < _MANY_WEIGHTS or 2 * floats < sum(size for size, _ in sizes):
        return
    operators = [node.op_type for node in model.graph.node]
    expected = {_PRIMITIVES[name] for name in operators if name in _PRIMITIVES}
    # A classifier ends with one softmax, but a transformer has one in each layer.
    if operators.count("Softmax") > 1 and primitives.matmul in expected:
        expected.add(primitives.attention)
    current_backend().anticipate(expected, dtypes.float32)
