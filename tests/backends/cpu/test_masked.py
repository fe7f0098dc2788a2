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
        machine.load(module.listing()),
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


NARROWED = [("uint16", "uint8"), ("int32", "int8"), ("int32", "int16"), ("int64", "uint8")]
NARROWED += [("int64", "int16"), ("int64", "int32")]


@pytest.mark.parametrize(("wide", "narrow"), NARROWED)
@pytest.mark.parametrize("level", TARGETS)
def test_a_lone_narrowed_lane_is_stored_narrow(level, wide, narrow):
    wide, narrow, module = np.dtype(wide), np.dtype(narrow), Module(TARGETS[level])
    cases = [(1 << bits, count) for bits in range(1, 8) for count in (1, (1 << bits - 1) + 1)]
    for lanes, count in cases:
        function = module.function(f"store{count}of{lanes}", [wide], [narrow])
        source, stored = function.arguments
        stored.store(source.load(lanes).to(narrow), function.first_lanes(count, lanes))
    code, source = machine.load(module.listing()), ~np.arange(136, dtype=wide)
    for lanes, count in cases:
        stored = np.zeros_like(source, narrow)
        code.function(f"store{count}of{lanes}", 2)(source.ctypes.data, stored.ctypes.data)
        assert (stored == source.astype(narrow) * (np.arange(136) < count)).all()


@pytest.mark.parametrize("dtype", ["bfloat16", "int16", "uint8"])
def test_narrowed_rows_that_end_in_one_lane_stay_inside_their_array(dtype):
    x = np.random.default_rng(0).integers(0, 200, (12, 11, 3, 5)).astype("float32")
    with checking("end"):
        result = np.asarray(fx.jit(lambda a: a.transpose(0, 3, 1, 2).astype(dtype))(fx.asarray(x)))
    np.testing.assert_array_equal(result.astype("float32"), x.transpose(0, 3, 1, 2))
