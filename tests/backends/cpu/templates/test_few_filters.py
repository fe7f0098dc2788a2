"""Convolutions with few filters, which gather no patches or spread their window over filters."""

import random

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu.templates.product_parameters import DIRECT, Product
from fusile.runtime.checking import checking
from tests.backends.cpu.templates.test_products import direct_convolution


def convolution_in(jitted, *arguments):
    [launch] = [x for x in jitted.program_for(*arguments).launches if x.name == "conv"]
    return Product(*launch.sizes[1 : 1 + len(Product._fields)])


def whole_numbers(seed, shape, dtype):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def check_exactly(convolve, expect, arrays):
    """With guard pages and on threads, for the traced sizes and for symbolic ones."""
    jitted = fx.jit(convolve)
    for x in arrays:
        with checking():
            checked = jitted(x)
        for result in (checked, jitted(x)):
            np.testing.assert_array_equal(result, expect(x).astype(x.dtype), strict=True)


@pytest.mark.parametrize("seed", range(30))
def test_tiles_that_read_the_input_where_it_lies(seed):
    choose, dtype = random.Random(seed).choice, "float32" if seed % 4 else "float64"
    rank, channels, filters = 1 + seed % 3, choose([1, 3, 7]), choose([2, 16, 32])
    window = [*(choose([1, 3]) for _ in range(rank - 1)), choose([2, 3, 5])]
    options = {
        "stride": [choose([1, 2, 3]) for _ in window],
        "padding": [(choose([0, 1, 6]), choose([0, 2])) for _ in window],
        "dilation": [*(choose([1, 2]) for _ in window[1:]), 1],
        "groups": 1,
    }
    # Without a stride, up to four filters are a fused sum.
    filters = max(filters, 5) if options["stride"][-1] == 1 else filters
    weight, is_constant, has_epilogue = (
        whole_numbers(seed, (filters, channels, *window), dtype),
        seed % 2,
        seed % 5,
    )

    def finish(y):
        return np.maximum(y, -3) if has_epilogue else y

    def convolve(x):
        given = weight if is_constant else weight + 0 * x[:1, :1].max()
        return finish(fx.nn.conv(x, given, **options))

    shapes = [(n, channels, *[6] * (rank - 1), width) for n, width in ((2, 37), (3, 5), (1, 700))]
    arrays = [whole_numbers(seed, shape, dtype) for shape in shapes]
    assert convolution_in(fx.jit(convolve), arrays[0]).left_mode == DIRECT
    check_exactly(convolve, lambda x: finish(direct_convolution(x, weight, **options)), arrays)


@pytest.mark.parametrize("filters", [5, 12, 24, 40, 64])
def test_any_number_of_filters(filters):
    weight = whole_numbers(filters, (filters, 3, 3, 3), "float32")
    options = {"stride": [1, 1], "padding": [(1, 1)] * 2, "dilation": [1, 1], "groups": 1}
    check_exactly(
        lambda x: fx.nn.conv(x, weight, **options),
        lambda x: direct_convolution(x, weight, **options),
        [whole_numbers(0, (2, 3, 19, 28), "float32")],
    )


@pytest.mark.parametrize(
    ("filters", "window", "stride", "columns"),
    [
        (3, (3, 3), (1, 1), 27),
        (1, (5, 5), (1, 1), 25),
        (3, (7, 7), (1, 1), 21),
        (8, (3, 2), (1, 2), 24),
        (2, (9,), (1,), 18),
        (1, (2, 3, 3), (1, 1, 1), 18),
        (3, (3, 3), (2, 1), 3),
    ],
)
def test_the_window_is_spread_over_the_filters(filters, window, stride, columns):
    weight, rank = whole_numbers(1, (filters, 9, *window), "float32"), len(window)
    options = {"stride": stride, "padding": [(2, 1)] * rank, "dilation": [2] * rank, "groups": 1}

    def convolve(x):
        return fx.nn.conv(x, weight, **options)

    arrays = [whole_numbers(2, (n, 9, *[size] * rank), "float32") for n, size in ((2, 18), (1, 15))]
    assert convolution_in(fx.jit(convolve), arrays[0]).columns == columns
    check_exactly(convolve, lambda x: direct_convolution(x, weight, **options), arrays)


@pytest.mark.parametrize("channels", [3, 16])
def test_infinities_reach_only_the_results_under_their_window(channels):
    x, weight = np.ones((1, channels, 20, 20), "f4"), np.ones((3, channels, 3, 3), "f4")
    x[0, 1, 7, 19], weight[2, 0, 0, 0] = np.inf, -np.inf
    options = {"stride": [1, 1], "padding": [(1, 1)] * 2, "dilation": [1, 1], "groups": 1}
    with np.errstate(invalid="ignore"):
        check_exactly(
            lambda x: fx.nn.conv(x, weight, **options),
            lambda x: direct_convolution(x, weight, **options),
            [x],
        )
