"""The node cases of ONNX's own backend suite."""

import copy
import re
import warnings
import zlib

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import fusile as fx
from fusile.onnx import UnsupportedError, backend
from tests.onnx.building import assert_close, oracle

PASSING_SHARE = 0.9
RANDOM = re.compile("test_bernoulli|test_training_dropout(?!_zero_ratio)")
# These expect one implementation's rounding errors, to a tolerance that is finer than they are.
ROUNDING = {
    "test_dft_inverse": {"atol": 1e-6},
    "test_dft_inverse_opset19": {"atol": 1e-6},
    "test_attention_4d_causal_fp16_expanded": {"rtol": 2e-3},
}
# This one counts the part of a window that hangs over the edge, as no runtime does.
MISTAKEN = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        found = load_model_tests(kind="node")
    if found[0].model is None:
        pytest.skip("this version of onnx keeps its cases in files; the test needs a newer one")
    return found


def plain(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def check(case):
    prepared = backend.prepare(case.model)
    tolerance = {"rtol": case.rtol, "atol": case.atol} | ROUNDING.get(case.name, {})
    for inputs, outputs in case.data_sets:
        inputs, expected = list(map(plain, inputs)), list(map(plain, outputs))
        actual = prepared.run(inputs)
        if case.name == MISTAKEN:
            case.model.ir_version = 10
            expected, tolerance = oracle(case.model)({"x": inputs[0]}), {}
        if RANDOM.match(case.name):
            assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
        else:
            assert_close(actual, expected, **tolerance)


def names_its_cause(error, model):
    named = [node.op_type for node in model.graph.node] + ["dtype "]
    return any(name in str(error) for name in named)


def run(cases):
    """How many cases pass. Every other one must be refused."""
    passed, failures = 0, []
    for case in cases:
        try:
            check(case)
            passed += 1
        except Exception as error:
            if not (isinstance(error, UnsupportedError) and names_its_cause(error, case.model)):
                failures.append(f"{case.name}: {error!r:.300}")
    assert not failures, "\n".join(failures)
    return passed


def test_all_cases_on_the_reference_backend(cases):
    with fx.use_backend("numpy"):
        assert run(cases) >= PASSING_SHARE * len(cases)


def test_a_sample_with_every_axis_open(cases):
    sample = [copy.deepcopy(case) for case in cases if zlib.crc32(case.name.encode()) % 5 == 0]
    for port in (port for case in sample for port in case.model.graph.input):
        for axis in port.type.tensor_type.shape.dim:
            axis.Clear()
    with fx.use_backend("numpy"):
        assert run(sample) >= (PASSING_SHARE - 0.1) * len(sample)


def test_a_sample_compiled(cases):
    sample = [case for case in cases if zlib.crc32(case.name.encode()) % 20 == 0]
    with fx.use_backend("cpu"):
        assert run(sample) >= (PASSING_SHARE - 0.1) * len(sample)


@pytest.mark.slow
def test_all_cases_compiled(cases):
    with fx.use_backend("cpu"):
        assert run(cases) >= PASSING_SHARE * len(cases)
