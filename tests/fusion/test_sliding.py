"""Filters over signals and images. Small whole numbers make every sum exact in any order."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fusile as fx
from fusile import nn
from fusile.runtime.checking import checking

generator = np.random.default_rng(0)
floats = pytest.mark.parametrize("dtype", ["float32", "float64"])


def whole_numbers(dtype, *shapes):
    return [generator.integers(-4, 5, shape).astype(dtype) for shape in shapes]


def checked(jitted, *arguments):
    before = fx.stats()
    with checking():
        first, second = (jitted(*arguments) for _ in range(2))
    assert fx.stats().launches > before.launches
    assert fx.stats().fallbacks == before.fallbacks
    np.testing.assert_array_equal(first, second)
    return first


def kinds(jitted, *arguments):
    return [line.split()[0] for line in jitted.program_for(*arguments).describe()]


def filtered(x, weight, padding, dilation):
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    spans = [(size - 1) * dilation + 1 for size in weight.shape[2:]]
    windows = sliding_window_view(x, spans, (2, 3))[..., ::dilation, ::dilation]
    return np.einsum("nchwij,fcij->nfhw", windows, weight)


@floats
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_a_signal_and_a_kernel_of_any_length(mode, dtype):
    jitted = fx.jit(lambda a, v: np.convolve(a, v, mode))
    for sizes in [(1000, 31), (1001, 64), (333, 65), (200, 200), (70, 129), (5, 2)]:
        a, v = whole_numbers(dtype, *sizes)
        for function in (jitted, fx.jit(lambda a, v: np.convolve(a, v, mode))):
            np.testing.assert_array_equal(checked(function, a, v), np.convolve(a, v, mode))


def test_only_large_windows_have_their_pad_stored():
    a, long, short = whole_numbers("f4", 1000, 31, 5)
    assert kinds(fx.jit(lambda a: np.convolve(a, long, "same")), a) == ["map", "reduce"]
    assert len(kinds(fx.jit(lambda a: np.convolve(a, short, "same")), a)) == 1


@pytest.mark.parametrize("function", [np.convolve, np.correlate])
@pytest.mark.parametrize("mode", ["full", "same"])
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_special_value_reaches_only_the_sums_that_it_is_in(function, mode, special):
    jitted = fx.jit(lambda a, v: function(a, v, mode))
    for sizes in [(100, 31), (40, 40), (6, 50), (9, 2), (9, 1)]:
        for place in (0, -1):
            a, v = (abs(x) + 1 for x in whole_numbers("f4", *sizes))
            a[place] = v[place] = special
            expected = function(a, v, mode)
            np.testing.assert_array_equal(checked(jitted, a, v), expected)
            np.testing.assert_array_equal(function(fx.asarray(a), v, mode), expected)


def test_large_windows_at_a_stride_have_their_pad_stored_too():
    jitted = fx.jit(lambda x, w: nn.conv(x, w, padding=4, stride=2))
    x, w = whole_numbers("f4", (2, 1, 40, 50), (1, 1, 9, 9))
    np.testing.assert_array_equal(checked(jitted, x, w), filtered(x, w, 4, 1)[..., ::2, ::2])
    assert len(kinds(jitted, x, w)) == 2


def test_a_long_kernel_does_not_drift():
    a, v = np.full(50_100, 0.1, np.float32), np.ones(50_000, np.float32)
    result = checked(fx.jit(lambda a, v: np.convolve(a, v, "valid")), a, v)
    np.testing.assert_allclose(result, 50_000 * float(a[0]), rtol=1e-6)


@floats
@pytest.mark.parametrize(
    ("weight", "padding", "dilation"),
    [((1, 1, 5, 5), 2, 1), ((3, 3, 3, 3), 1, 1), ((4, 7, 4, 9), 0, 1), ((2, 2, 3, 3), 3, 3)],
)
def test_a_few_filters_of_a_few_channels(weight, padding, dilation, dtype):
    jitted = fx.jit(lambda x, w: nn.conv(x, w, padding=padding, dilation=dilation))
    for batch, *size in [(2, 11, 101), (3, 12, 70), (3, 10, 28), (2, 9, 9)]:
        x, w = whole_numbers(dtype, (batch, weight[1], *size), weight)
        x[0, 0, 4, 5] = np.nan
        np.testing.assert_array_equal(checked(jitted, x, w), filtered(x, w, padding, dilation))
        assert "conv" not in kinds(jitted, x, w)


def test_several_filters_of_interleaved_channels_with_work_around_them():
    def function(image, v):
        windows = sliding_window_view(image, len(v), axis=1)
        return abs((windows * v).sum(axis=-1)) - ((windows + 1) * v[::-1]).sum(axis=-1)

    image, v = whole_numbers("f4", (5, 90, 3), 21)
    np.testing.assert_array_equal(checked(fx.jit(function), image, v), function(image, v))
