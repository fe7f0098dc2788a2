"""`argmax` and `argmin` along short fixed axes, whose places are kept in 16 or 32 bits."""

import numpy as np
import pytest

import fusile as fx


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
