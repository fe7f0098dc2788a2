"""Long chains of float steps run on several registers side by side."""

import functools
import itertools
import re

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import emitting, kernels
from fusile.backends.cpu.target import host_target, target_named
from fusile.runtime.checking import checking
from tests.compiling import compare, planned_calls

generator = np.random.default_rng(0)
# Around each width that a loop may take, with and without a tail.
LENGTHS = [97, 200, 1, 7, 8, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 127, 129]
MATH = {
    "softplus": lambda a: np.log1p(np.exp(a)),
    "row_sums": lambda a: np.exp(a).sum(axis=-1),
    "column_sums": lambda a: np.exp(a).sum(axis=0),
    "softmax": lambda a: np.exp(a) / np.exp(a).sum(axis=-1, keepdims=True),
    "largest": lambda a: np.tanh(a * a[0]).max(axis=-1),
    "strided": lambda a: np.exp(a[:, ::2]) * np.cos(a[:, ::-2]),
    "padded": lambda a: np.pad(np.exp(a), 1),
    "long": lambda a: functools.reduce(lambda b, _: np.cos(b) + 1, range(10), a),
    "widened": lambda a: np.sin(a.astype("float64")).astype(a.dtype),
}


def polynomial(a):
    total = a
    for term in range(60):
        total = total * a + 1 / (term + 1)
    return total


def uniform(shape, dtype):
    return generator.uniform(-1, 1, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_polynomial_has_numpys_bits_at_every_length(dtype):
    def function(a):
        return polynomial(a * a[0])

    jitted = fx.jit(function)
    for length in LENGTHS:
        compare(function, uniform((120, length), dtype), jitted=jitted)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", MATH)
def test_math_at_every_length(name, dtype):
    function, tolerance = MATH[name], 16 * np.finfo(dtype).eps
    # The first size is fixed in its kernel: it has no tail, but is no multiple of the whole width.
    jitted = fx.jit(function)
    for shape in [(100, 1000), *((30, length) for length in LENGTHS)]:
        a, before = uniform(shape, dtype), fx.stats()
        with checking():
            result = jitted(a)
        assert fx.stats().launches > before.launches
        assert fx.stats().fallbacks == before.fallbacks
        np.testing.assert_allclose(result, function(a.astype("float64")), rtol=tolerance)


@pytest.mark.skipif(not host_target().is_x86, reason="reads x86's assembly")
@pytest.mark.parametrize("is_amd", [False, True])
@pytest.mark.parametrize("level", ["x86-64-v3", "x86-64-v4"])
def test_the_registers_of_a_polynomial_take_turns(level, is_amd, monkeypatch):
    calls = planned_calls(monkeypatch)
    fx.jit(lambda a: polynomial(a))(uniform(1 << 16, "float32"))
    target = target_named(level)._replace(is_amd=is_amd)
    [kernel] = [call.kernel for call in calls]
    assembly = emitting.assembly(str(kernels.kernel_module(kernel, target)[0]), target)
    written = re.findall(r"v(?:add|mul)ps.*(%[yz]mm\d+)\n", assembly)
    assert len(written) >= 2 * 120
    assert max(len(list(run)) for _, run in itertools.groupby(written)) <= 16
