"""Convolutions of bytes, which run on the integer tiles."""

import random

import numpy as np
import pytest

import fusile as fx
from fusile.runtime.checking import checking


@pytest.mark.parametrize("seed", range(16))
def test_bytes_sum_exactly(seed):
    choose, generator = random.Random(seed).choice, np.random.default_rng(seed)
    rank, groups, channels = choose([1, 2, 3]), choose([1, 1, 2]), choose([2, 3, 17, 64, 131])
    window, is_constant = [choose([1, 3]) for _ in range(rank)], seed % 2
    x = generator.integers(0, 256, (2, groups * channels, *[7] * rank)).astype(choose("Bb"))
    weight = generator.integers(0, 256, (groups * choose([5, 33]), channels, *window))
    weight = weight.astype(choose("Bb"))
    options = {"stride": choose([1, 2]), "padding": choose([0, 1]), "groups": groups}

    def convolve(x, given):
        filters = fx.asarray(weight) if is_constant and x.dtype != "f8" else given
        wide = "f8" if x.dtype == "f8" else "i4"
        return fx.nn.conv(x.astype(wide), filters.astype(wide), **options) * 3 - 1

    with fx.use_backend("numpy"):
        expected = np.asarray(convolve(fx.asarray(x.astype("f8")), fx.asarray(weight)))
    jitted = fx.jit(convolve)
    with checking():
        results = [jitted(x, weight), jitted(x, weight)]
    for result in (*results, jitted(x, weight)):
        np.testing.assert_array_equal(result, expected.astype(np.int32), strict=True)
    assert any(line.startswith("conv") for line in jitted.program_for(x, weight).describe())
