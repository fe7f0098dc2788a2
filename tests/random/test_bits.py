"""Threefry against its published answers, and integer ranges against Python's big integers."""

import numpy as np

import fusile as fx
from fusile.random import bits


def test_known_answers(backend):
    # Random123's vectors for Threefry-2x32-13, with the first word of each pair in the low half.
    counters = np.uint64([0, 2**64 - 1, 0x85A308D3_243F6A88])
    keys = np.uint64([0, 2**64 - 1, 0x03707344_13198A2E])
    first, second = fx.jit(bits.threefry)(keys, counters)
    assert first.tolist() == [0x9D1C5EC6, 0xFD36D048, 0xBA3E4725]
    assert second.tolist() == [0x8BD50731, 0x2D17272C, 0xF27D669E]


def test_ranges_are_exact(backend):
    high, low, limits = np.random.default_rng(0).integers(1, 2**64, (3, 200), np.uint64)
    large = fx.jit(bits.below_large)(high, low, limits)
    rows = zip(high.tolist(), low.tolist(), limits.tolist())
    assert large.tolist() == [((a << 64) + b) * limit >> 128 for a, b, limit in rows]
    words, limits = (high.astype(np.uint32), low.astype(np.uint32)), (limits >> 32) + 1
    rows = zip(words[0].tolist(), words[1].tolist(), limits.tolist())
    expected = [((a << 32) + b) * limit >> 64 for a, b, limit in rows]
    assert fx.jit(bits.below_small)(words, limits).tolist() == expected


def test_the_unit_interval_excludes_one():
    extremes = fx.asarray([0, 2**32 - 1], dtype=fx.uint32)
    for dtype in (fx.float16, fx.bfloat16, fx.float32, fx.float64):
        least, most = bits.unit_interval((extremes, extremes), dtype).tolist()
        assert least == 0 and 0.99 < most < 1
