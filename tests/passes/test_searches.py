"""Compiled binary searches, against NumPy."""

import numpy as np
import pytest

import fusile as fx

generator = np.random.default_rng(0)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "int64"])
def test_ties_and_special_values(dtype, side):
    values = [*range(0, 250, 7), *[np.nan, np.inf, -np.inf, -0.0] * (dtype[0] == "f")]
    needles = generator.choice(np.array([*values, 3, 255], dtype), (50, 41))
    for length in (1, 2, 3, 8, 33, 1000):
        haystack = np.sort(generator.choice(np.array(values, dtype), length))
        before = fx.stats().fallbacks
        found = fx.jit(lambda a, b: np.searchsorted(a, b, side))(haystack, needles)
        np.testing.assert_array_equal(found, np.searchsorted(haystack, needles, side), strict=True)
        assert fx.stats().fallbacks == before


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint16", "int32", "uint64"])
def test_lazy_searches_share_one_routine_for_all_lengths(dtype, side, monkeypatch):
    limits = [np.nan, np.inf, -np.inf, -0.0] if dtype[0] == "f" else [np.iinfo(dtype).max]
    values = np.array([*range(0, 120, 7), *limits], dtype)
    needles = generator.choice(np.append(values, np.array([3, -1]).astype(dtype)), (7, 10_001))
    cases = [np.sort(generator.choice(values, length)) for length in (1, 2, 3, 8, 33, 1000)]
    expected = [np.searchsorted(haystack, needles, side) for haystack in cases]
    monkeypatch.setattr(np, "searchsorted", None)
    before = fx.stats().compiles
    for haystack, places in zip(cases, expected):
        found = fx.searchsorted(fx.asarray(haystack), fx.asarray(needles), side=side)
        np.testing.assert_array_equal(np.asarray(found), places, strict=True)
    assert fx.stats().compiles - before <= 1


def test_any_number_of_needles_and_then_any_length():
    interpolate = fx.jit(lambda x, knots: np.interp(x, knots, knots**2))
    for count, length, falls_back in [(2000, 9, 0), (5, 9, 0), (0, 9, 0), (2000, 20, 1)]:
        x, knots = generator.random(count), np.sort(generator.random(length))
        before = fx.stats().fallbacks
        np.testing.assert_allclose(interpolate(x, knots), np.interp(x, knots, knots**2))
        assert fx.stats().fallbacks - before == falls_back
