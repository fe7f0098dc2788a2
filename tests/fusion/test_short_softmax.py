"""Softmax and its kin over short rows, of which a kernel takes several at a time."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu.target import host_target
from fusile.fusion.expressions import Store, walk
from tests.compiling import planned_calls, run_compiled


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def log_softmax(x):
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def expectation(x):
    return (softmax(x) * x).sum(axis=-1)


def written_into_a_copy(x):
    out = x.copy()
    out[1:] = softmax(x[:-1])
    return out


@pytest.mark.parametrize("function", [softmax, log_softmax, expectation, written_into_a_copy])
@pytest.mark.parametrize("length", [17, 32, 50])
def test_every_row_is_right_whatever_their_number(function, length):
    jitted, generator = fx.jit(function), np.random.default_rng(0)
    for rows in (2001, 2002, 2003, 2004, 1, 5):
        x = generator.standard_normal((rows, length), np.float32)
        x[rows // 2, 3] = np.nan
        result = run_compiled(function, x, jitted=jitted)
        np.testing.assert_allclose(result, function(x.astype(np.float64)), rtol=1e-5, atol=1e-6)


@pytest.mark.skipif(host_target().vector_bytes < 32, reason="the rows would have many vectors")
@pytest.mark.parametrize(("shape", "rows"), [((5000, 20), 4), ((50, 20), 1), ((500, 200), 1)])
def test_only_many_short_rows_go_side_by_side(shape, rows, monkeypatch):
    calls = planned_calls(monkeypatch)
    run_compiled(softmax, np.ones(shape, np.float32))
    [call] = calls
    assert sum(type(x) is Store for x in walk(call.kernel.nest.stores)) == rows
