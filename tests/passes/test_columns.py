"""Arrays that are written or read column by column."""

import numpy as np
import pytest

import fusile as fx
from fusile.fusion.expressions import Transposed, walk
from tests.compiling import compare, planned_calls, whole_numbers


def channels(x):
    out = np.empty_like(x)
    out[..., 0], out[..., 1], out[..., 2], out[..., 3] = x[..., 2] * 2, x[..., 1], 7, x[..., 0]
    return out


def some_channels(x):
    out = x.copy()
    out[..., 1] = 3 - out[..., 1]
    out[..., -1] += out[..., 1]
    return out


def ranges_of_channels(x):
    out = np.ones_like(x)
    out[..., :2] = x[..., 2:]
    out[..., :0:-2] = x[..., :2] + 1
    return out


def listed_channels(x):
    out = x.copy()
    out[..., [0, 2, -1, 0]] = x[..., [2, 0, 1, 3]]
    return out


def small_matrices(x):
    out = np.zeros((*x.shape[:2], 3, 3), x.dtype)
    out[..., 0, 0], out[..., 1, :], out[..., 2, 2] = x[..., 0], x[..., 1:], 1
    return out


def even_and_odd(x):
    out = np.zeros((x.shape[0], 2 * x.shape[1]), x.dtype)
    out[:, ::2], out[:, 1::2] = x[..., 0], x[..., 1] + 1
    return out


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize(
    "function",
    [channels, some_channels, ranges_of_channels, listed_channels, small_matrices, even_and_odd],
)
def test_writes_to_the_columns_of_short_rows_are_one_pass(function, dtype):
    jitted = fx.jit(function)
    for shape in [(30, 41, 4), (19, 57, 4), (1031, 1, 4)]:
        x, before = whole_numbers(*shape, dtype=dtype), fx.stats().launches
        np.testing.assert_array_equal(jitted(x), function(x), strict=True)
        assert fx.stats().launches - before == 1
    compare(function, whole_numbers(23, 67, 4, dtype=dtype), jitted=jitted)


def test_a_mosaic_is_interleaved_along_both_axes():
    def mosaic(x):
        out = np.ones((2 * x.shape[0], 2 * x.shape[1]), x.dtype)
        out[::2, ::2], out[1::2, ::2] = x, x * 2
        out[:, 1::2] = out[:, ::2] + 1
        return out

    compare(mosaic, whole_numbers(37, 53))


def test_each_state_between_the_writes_can_be_read():
    def states(x):
        out = x * 2
        out[:, 0] = 1
        first, pair = out.copy(), out[:, :2].sum(axis=1)
        out[:, 1] = out[::-1, 2]
        return first, pair, out

    compare(states, whole_numbers(999, 3))


def test_a_column_of_an_argument_is_still_written_in_place():
    def clear(x):
        x[:, 1] = 0

    x = fx.asarray(whole_numbers(100_000, 3))
    expected, jitted = np.array(x), fx.jit(clear)
    clear(expected)
    before = fx.stats(reset_peak=True).live_bytes
    jitted(x)
    assert fx.stats().peak_bytes - before < expected.nbytes // 2
    np.testing.assert_array_equal(x, expected)


def test_a_listed_column_out_of_range_raises():
    def write(x):
        out = x.copy()
        out[:, [0, 3]] = 1
        return out

    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        fx.jit(write)(whole_numbers(999, 3))


def along_rows(x):
    out = np.zeros_like(x)
    for t in range(1, x.shape[-1]):
        out[..., t] = np.maximum(out[..., t - 1], 0) + x[..., t]
    return out


def along_inner_rows(x):
    out = x.copy()
    for t in range(x.shape[-1] - 2, -1, -1):
        out[1:, ..., t] -= np.sign(out[:-1, ..., t + 1])
        if t == 20:
            out[0] = out[3] + 1
    return out


@pytest.mark.parametrize("shape", [(300, 40), (9, 31, 33)])
@pytest.mark.parametrize("function", [along_rows, along_inner_rows])
def test_a_loop_over_long_rows_runs_on_their_transpose(function, shape, monkeypatch):
    calls = planned_calls(monkeypatch)
    compare(function, whole_numbers(*shape))
    assert Transposed in {type(x) for call in calls for x in walk(call.kernel.nest.stores)}


def test_a_loop_over_columns_serves_any_number_of_rows():
    jitted = fx.jit(along_rows)
    for rows in (100, 257, 1, 64):
        compare(along_rows, whole_numbers(rows, 24), jitted=jitted)
