"""Loads and stores under masks that are partly known when compiling."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import machine
from fusile.backends.cpu.builder import Module
from fusile.ir import dtypes
from fusile.runtime.checking import checking
from tests.backends.cpu.vector_harness import runnable_targets

TARGETS = runnable_targets()


def move(function, source, loaded, lanes, known, first):
    """Two loads share a mask, whose end is known and whose start is not."""
    end = function.first_lanes(function.integer(known - 1) + 1, lanes)
    mask = function.first_lanes(known + 2, lanes) & (~function.first_lanes(first, lanes) & end)
    for start in (0, lanes):
        (loaded + start).store((source + start).load(lanes, mask))


@pytest.mark.parametrize("lanes", [2, 4, 8, 16, 32, 64])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint64"])
@pytest.mark.parametrize("level", TARGETS)
def test_idle_lanes_are_loaded_as_zeros_and_not_stored(level, dtype, lanes):
    dtype, module = np.dtype(dtype), Module(TARGETS[level])
    knowns = sorted({1, lanes // 4 + 1, lanes // 2, lanes // 2 + 1, lanes - 1})
    for known in knowns:
        function = module.function(f"move{known}", *[[dtype]] * 3, dtypes.int64)
        source, loaded, stored, first = function.arguments
        move(function, source, loaded, lanes, known, first)
        stored.store(source.load(lanes), function.first_lanes(first.smaller(known), lanes))
    code, source, lane = (
        machine.load(module),
        np.arange(1, 2 * lanes + 1, dtype=dtype),
        np.arange(lanes),
    )
    for known in knowns:
        for first in range(lanes + 1):
            loaded, stored = np.ones_like(source), np.zeros_like(source)
            addresses = (x.ctypes.data for x in (source, loaded, stored))
            code.function(f"move{known}", 4)(*addresses, first)
            assert (loaded == source * np.tile((first <= lane) & (lane < known), 2)).all()
            assert (stored == source * (np.arange(2 * lanes) < min(first, known))).all()


@pytest.mark.parametrize("edge", ["start", "end"])
def test_a_short_padded_row_is_not_read_past_its_ends(edge):
    def function(a, b):
        return np.pad(np.hypot(a, b) * 0.5, ((5000, 5000), (2, 2)))

    a = np.arange(15, dtype="float32")[None]
    with checking(edge):
        result = fx.jit(function)(a, a + 1)
    np.testing.assert_allclose(result, function(a, a + 1), rtol=1e-6)
