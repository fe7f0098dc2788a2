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


def test_any_number_of_needles_and_then_any_length():
    interpolate = fx.jit(lambda x, knots: np.interp(x, knots, knots**2))
    for count, length, falls_back in [(2000, 9, 0), (5, 9, 0), (0, 9, 0), (2000, 20, 1)]:
        x, knots = generator.random(count), np.sort(generator.random(length))
        before = fx.stats().fallbacks
        np.testing.assert_allclose(interpolate(x, knots), np.interp(x, knots, knots**2))
        assert fx.stats().fallbacks - before == falls_back
