"""Small models for tests, and onnxruntime as the judge of their results."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import fusile as fx

onnxruntime.disable_telemetry_events()


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def parse(text, opset=18, **weights):
    """A model from ONNX's text form, with keywords as its initializers."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def one_node(op, inputs, opset=18, outputs=1, constant=(), **attributes):
    """A model of one node and its feed. Inputs at the ``constant`` positions are initializers."""
    domain, _, op = op.rpartition(".")
    names = ["" if x is None else f"x{position}" for position, x in enumerate(inputs)]
    results = [f"y{position}" for position in range(outputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs) if name}
    weights = [numpy_helper.from_array(arrays.pop(names[i]), names[i]) for i in constant]
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    node = helper.make_node(op, names, results, domain=domain, **attributes)
    ends = list(map(helper.make_empty_tensor_value_info, results))
    imports = [("", opset), ("com.microsoft", 1), ("ai.onnx.ml", 3)]
    model = helper.make_model(
        helper.make_graph([node], op, ports, ends, weights),
        opset_imports=[helper.make_opsetid(*pair) for pair in imports],
        ir_version=10,
    )
    return model, arrays


def oracle(source):
    """onnxruntime, as a function from named inputs to the list of outputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def assert_close(actual, expected, rtol=1e-4, atol=1e-5):
    """Compare arrays, or sequences of them, with their shapes and dtypes."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_close(*pair, rtol, atol)
    elif expected.dtype.kind in "OUT":
        assert (actual.shape, actual.tolist()) == (expected.shape, expected.tolist())
    elif expected.dtype.name == "bfloat16":
        assert actual.dtype == expected.dtype
        assert_close(actual.astype("f"), expected.astype("f"), max(rtol, 2**-6), atol)
    else:
        np.testing.assert_allclose(actual, np.asarray(expected), rtol, atol, strict=True)


def agrees(proto, *feeds, **tolerance):
    """Check a model against onnxruntime on each feed, and return it."""
    model, expected = fx.onnx.load(proto), oracle(proto)
    for feed in feeds:
        assert_close(list(model(feed).values()), expected(feed), **tolerance)
    return model
