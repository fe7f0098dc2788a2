"""`argmax` and `argmin` along short fixed axes, whose places are kept in 16 or 32 bits."""

import numpy as np
import pytest

import fusile as fx
from tests.compiling import compare


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint32", "float16", "float32", "float64"])
@pytest.mark.parametrize("length", [2, 5, 8, 16, 21, 64])
def test_the_first_extreme_or_the_first_nan_wins(length, dtype):
    def places(rows, planes):
        return rows.argmax(1), rows.argmin(1), planes.argmax(1), planes.argmin(1)

    generator = np.random.default_rng(length)
    arrays = [generator.integers(0, 9, s).astype(dtype) for s in [(999, length), (3, length, 333)]]
    for x in arrays if np.dtype(dtype).kind == "f" else ():
        x[generator.random(x.shape) < 0.3 / length] = np.nan
    before = fx.stats()
    results = fx.jit(places)(*arrays)
    assert fx.stats().launches > before.launches and fx.stats().fallbacks == before.fallbacks
    for ours, theirs in zip(results, places(*arrays)):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "int64", "bool"])
@pytest.mark.parametrize("length", [17, 32, 49, 64])
def test_rows_of_one_vector_with_ties_and_special_values(length, dtype):
    def function(rows):
        return rows.argmax(1), rows.argmin(1)

    draw = np.random.default_rng(length)
    rows = draw.integers(0, 2 if dtype == "bool" else 40, (400, length)).astype(dtype)
    rows[0], rows[1, :-1], rows[1, -1] = 0, 0, 1
    if rows.dtype.kind == "f":
        rows[2], rows[3], rows[4], rows[5, :9] = np.inf, -np.inf, np.nan, -0.0
        specials = draw.choice([np.nan, np.inf, -np.inf], 400)
        rows[draw.integers(6, 200, 400), draw.integers(0, length, 400)] = specials
    compare(function, rows)
