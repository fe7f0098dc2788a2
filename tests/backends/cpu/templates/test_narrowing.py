"""Weights that fit into 16 bits are kept so, and give the same bits."""

import gc

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import program
from fusile.backends.cpu.conversions import has_float16
from fusile.backends.cpu.target import host_target
from fusile.backends.cpu.templates.tiles import Arithmetic
from fusile.backends.cpu.templates.weights import packed_weights
from fusile.ir import Literal

generator = np.random.default_rng(0)
ARITHMETIC = Arithmetic(fx.float32, fx.float32, fx.float32)


def weights_from(dtype, shape):
    return generator.standard_normal(shape).astype(getattr(fx, dtype)).astype(np.float32)


def layer(weights):
    return fx.jit(lambda x: np.maximum(x @ weights, -1))


def constant_bytes(jitted, *arguments):
    return sum(x.nbytes for x in jitted.program_for(*arguments).constants.values())


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(("depth", "columns"), [(1100, 130), (37, 1000), (3000, 9)])
def test_the_same_bits_from_half_the_memory(dtype, depth, columns, monkeypatch):
    weights = weights_from(dtype, (depth, columns))
    inputs = [
        generator.standard_normal((rows, depth), np.float32)
        for rows in (30, 1, 2, 5, 6, 13, 24, 25, 0, 600)
    ]
    wide, narrow = layer(weights), layer(weights.copy())
    expected = [wide(x) for x in inputs]
    monkeypatch.setattr(program, "_MANY_WEIGHTS", 0)
    for x, same in zip(inputs, expected):
        assert narrow(x).tobytes() == same.tobytes()
        np.testing.assert_allclose(same, np.maximum(x @ weights.astype(float), -1), atol=1e-3)
    assert layer(weights.copy())(inputs[3]).tobytes() == expected[3].tobytes()
    if dtype == "bfloat16" or has_float16(host_target()):
        assert 2 * constant_bytes(narrow, inputs[0]) == constant_bytes(wide, inputs[0])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("odd", [np.inf, -0.0, np.nan, 1 + 2**-20, 1e-42, 2.0**100])
def test_the_original_is_rebuilt_whatever_it_holds(dtype, odd):
    weights = weights_from(dtype, (130, 200))
    weights[77, 101] = odd
    literal = Literal(weights.copy())
    layout = (130, 200), (200, 1), 0
    packed_weights(literal, layout, (1, 130, 200), ARITHMETIC, 16, narrows=True)
    gc.collect()
    assert literal._array is None
    assert literal.array.tobytes() == weights.tobytes()


def test_only_many_weights_are_narrowed():
    x = np.ones((1, 2048), np.float32)
    few, many = (np.ones((2048, columns), np.float32) for columns in (512, 4096))
    assert constant_bytes(layer(few), x) == few.nbytes
    assert constant_bytes(layer(many), x) == many.nbytes // 2
    np.testing.assert_array_equal(layer(many)(x), np.full((1, 4096), 2048))
