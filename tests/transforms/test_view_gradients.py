"""Gradients of strided slices and of overlapping windows, against sums that NumPy scatters."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fusile as fx
from tests.compiling import run_compiled, whole_numbers
from tests.transforms.checks import check_derivatives

generator = np.random.default_rng(0)


def scattered(x, view, cotangent):
    """The sum of a view's cotangents for each element of ``x``."""
    result = np.zeros(x.size, x.dtype)
    np.add.at(result, view(np.arange(x.size).reshape(x.shape)), cotangent)
    return result.reshape(x.shape)


SLICES = {
    "pairs": [np.s_[:, ::2], np.s_[:, 1::2]],
    "overlapping": [np.s_[:, :-2:2], np.s_[:, 1:-1:2], np.s_[:, 2::2]],
    "both_axes": [np.s_[::2, ::2], np.s_[1::2, 3::4], np.s_[1:]],
    "backwards": [np.s_[::-2, 5:1:-3]],
    "late_start": [np.s_[7::3, 9::2]],
    "wide_steps": [np.s_[::5, 1::7], np.s_[::2]],
}


@pytest.mark.parametrize("keys", SLICES.values(), ids=SLICES)
def test_strided_slices_at_any_size(keys):
    gradient = fx.grad(lambda x: sum((x[key] ** 2).sum() / 2 for key in keys))
    jitted = fx.jit(gradient)
    for shape in [(40, 300), (41, 301), (12, 11), (2, 3), (1, 1), (5, 0)]:
        x = whole_numbers(*shape)
        expected = sum(scattered(x, lambda y: y[key], x[key]) for key in keys)  # noqa: B023
        np.testing.assert_array_equal(jitted(x), expected)
        np.testing.assert_array_equal(gradient(fx.asarray(x)), expected)


def test_the_gradient_of_interleaved_halves_is_one_kernel():
    x = whole_numbers(64, 256)
    gradient = fx.jit(fx.grad(lambda x: (x[:, ::2] * x[:, 1::2]).sum()))
    before = fx.stats().launches
    found = run_compiled(None, x, jitted=gradient)
    assert fx.stats().launches - before == 1
    np.testing.assert_array_equal(found, x.reshape(64, -1, 2)[..., ::-1].reshape(x.shape))


# For each: what is summed over a window, and its derivative.
FOLDS = {
    "plain": (lambda v, w: v, lambda v, w: np.ones_like(v)),
    "weighted": (lambda v, w: v * w, lambda v, w: np.broadcast_to(w, v.shape)),
    "distance": (lambda v, w: (v - w) * (v - w), lambda v, w: 2 * (v - w)),
    "absolute": (lambda v, w: abs(v - w + 0.5), lambda v, w: np.sign(v - w + 0.5)),
}


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("term", "slope"), FOLDS.values(), ids=FOLDS)
def test_sums_over_wide_windows_at_any_size(term, slope, axis):
    def windows(x, w):
        return sliding_window_view(x, w.size, axis)

    gradient = fx.jit(fx.grad(lambda x, w, c: (term(windows(x, w), w).sum(-1) * c).sum()))
    for length, size in [(200, 17), (150, 70), (40, 40), (9, 1), (30, 3), (9, 0)]:
        x, w = np.moveaxis(whole_numbers(length, 5), 0, axis).copy(), whole_numbers(size)
        c = whole_numbers(*windows(x, w).shape[:-1])
        parts = slope(windows(x, w), w) * c[..., None]
        expected = scattered(x, lambda y: windows(y, w), parts)  # noqa: B023
        np.testing.assert_array_equal(run_compiled(None, x, w, c, jitted=gradient), expected)


def test_the_gradient_of_a_filter_neither_scatters_nor_stores_its_windows():
    x, w = whole_numbers(100_000), whole_numbers(64)
    gradient = fx.jit(fx.grad(lambda x, w: (np.convolve(x, w, "same") ** 2).sum() / 2))
    start = fx.stats(reset_peak=True).live_bytes
    with fx.profile() as profile:
        found = gradient(x, w)
    assert fx.stats().peak_bytes - start < 8 * x.nbytes
    assert "scatter" not in str(profile)
    full = np.correlate(np.convolve(x, w, "same"), w, "full")
    np.testing.assert_array_equal(found, full[32:-31])


def test_an_infinite_weight_reaches_only_the_elements_that_it_meets():
    x, w = np.ones(50), np.array([np.inf, *range(19)])
    found = fx.jit(fx.grad(lambda x, w: (sliding_window_view(x, 20) * w).sum()))(x, w)
    np.testing.assert_array_equal(found, np.convolve(np.ones(31), w))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: np.convolve(x, w),
        lambda x, w: sliding_window_view(x, 18).std(-1) * w[0],
        lambda x, w: x[::2][:9] * x[1::3][:9] * w[::2],
    ],
)
def test_second_derivatives(function):
    check_derivatives(
        lambda x, w: [function(x, w)], [generator.standard_normal(n) for n in (40, 18)]
    )
