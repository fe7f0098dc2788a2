"""Convolution against loops over the window, and the sizes and arguments of all windows."""

import itertools

import numpy as np
import pytest

import fusile as fx
from fusile import nn


def region(offsets, counts, strides):
    return (..., *(slice(o, o + (n - 1) * s + 1, s) for o, n, s in zip(offsets, counts, strides)))


def plain_conv(x, weight, strides, padding, dilations, groups):
    x = np.pad(x, [(0, 0), (0, 0), *padding])
    window = np.array(weight.shape[2:])
    counts = (x.shape[2:] - (window - 1) * dilations - 1) // strides + 1
    y = np.zeros((len(x), len(weight), *counts))
    for tap in np.ndindex(*window):
        inputs = np.split(x[region(np.multiply(tap, dilations), counts, strides)], groups, 1)
        for out, part, filters in zip(np.split(y, groups, 1), inputs, np.split(weight, groups)):
            out += np.einsum("bi...,oi->bo...", part, filters[(..., *tap)])
    return y


def plain_conv_transpose(x, weight, strides, padding, extras, dilations, groups):
    space, window = np.array(x.shape[2:]), np.array(weight.shape[2:])
    full = (space - 1) * strides + (window - 1) * dilations + 1 + extras
    y = np.zeros((len(x), weight.shape[1] * groups, *full))
    for tap in np.ndindex(*window):
        outputs = np.split(y[region(np.multiply(tap, dilations), space, strides)], groups, 1)
        for out, part, filters in zip(outputs, np.split(x, groups, 1), np.split(weight, groups)):
            out += np.einsum("bi...,io->bo...", part, filters[(..., *tap)])
    return y[(..., *(slice(a, max(n - b, 0)) for n, (a, b) in zip(full, padding)))]


def random_case(seed):
    rng = np.random.default_rng(seed)
    rank, groups = seed % 3 + 1, int(rng.integers(1, 3))
    strides, dilations, window = rng.integers(1, 4, (3, rank))
    padding = rng.integers(0, 4, (rank, 2)).tolist()
    x = rng.normal(size=(2, 2 * groups, *rng.integers(7, 10, rank)))
    return rng, x, window, strides.tolist(), padding, dilations.tolist(), groups


@pytest.mark.parametrize("seed", range(6))
def test_conv(backend, seed):
    rng, x, window, strides, padding, dilations, groups = random_case(seed)
    weight, bias = rng.normal(size=(3 * groups, 2, *window)), rng.normal(size=3 * groups)
    expected = plain_conv(x, weight, strides, padding, dilations, groups)
    actual = nn.conv(x, weight, bias, strides, padding, dilations, groups)
    np.testing.assert_allclose(actual, expected + bias.reshape(-1, *[1] * len(window)), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "seed"), [*itertools.product(["numpy"], range(40)), ("cpu", 0), ("cpu", 1), ("cpu", 2)]
)
def test_conv_transpose(name, seed):
    rng, x, window, strides, padding, dilations, groups = random_case(seed)
    weight, extras = rng.normal(size=(2 * groups, 3, *window)), rng.integers(0, 3, len(window))
    expected = plain_conv_transpose(x, weight, strides, padding, extras, dilations, groups)
    with fx.use_backend(name):
        actual = nn.conv_transpose(x, weight, None, strides, padding, extras, dilations, groups)
        np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize(("size", "stride", "window"), [(7, 1, 4), (7, 2, 3), (8, 3, 2), (8, 2, 4)])
def test_same_padding(size, stride, window):
    x, weight = np.ones((1, 1, size)), np.ones((1, 1, window))
    assert nn.conv(x, weight, stride=stride, padding="same").shape[2] == -(-size // stride)
    assert nn.conv_transpose(x, weight, stride=stride, padding="same").shape[2] == size * stride


def test_one_trace_serves_all_sizes(backend):
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(2, 2, 3, 3))

    def network(x):
        x = nn.conv(x, weight, stride=2, padding="same")
        x = nn.conv_transpose(x, weight, stride=(2, 3), padding=1, output_padding=1)
        x = nn.max_pool(x, 3, 2, 1, ceil_mode=True)
        return nn.avg_pool(x, 2, padding=1, ceil_mode=True, count_include_pad=False)

    compiled, before = fx.jit(network), fx.stats()
    for batch, height, width in [(2, 8, 9), (3, 9, 12), (4, 12, 7), (2, 15, 10)]:
        x = rng.normal(size=(batch, 2, height, width))
        with fx.use_backend("numpy"):
            expected = np.asarray(network(x))
        np.testing.assert_allclose(compiled(x), expected, atol=1e-12)
    assert fx.stats().traces - before.traces == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: nn.conv(x[0], w), "batch axis"),
        (lambda x, w: nn.conv(x, w, groups=2), "groups=2"),
        (lambda x, w: nn.conv(x, w, np.ones(2)), "bias"),
        (lambda x, w: nn.conv(x, w, stride=0), "stride must be positive"),
        (lambda x, w: nn.conv(x, w, padding=-1), "negative"),
        (lambda x, w: nn.conv(x, w, padding="full"), "'same' or 'valid'"),
        (lambda x, w: nn.conv(x, w, dilation=(1, 1, 1)), "2 spatial axes"),
        (lambda x, w: nn.conv(x, w, dilation=3), "larger than"),
        (lambda x, w: nn.conv_transpose(x, w), "do not fit"),
        (lambda x, w: nn.max_pool(x, 6), "larger than"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((1, 2, 5, 5)), np.ones((4, 2, 3, 3)))
