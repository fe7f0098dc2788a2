"""Random bits as a pure function of a key and a counter, and numbers made from such bits."""

from __future__ import annotations

import fusile as fx
from fusile.ir import DType
from fusile.lazy.array import Array

# Threefry-2x32, from Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3". It needs only
# 32-bit additions, shifts and xors, which every vector unit has. 13 rounds pass BigCrush.
_ROUNDS = 13
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_LOW_HALF = 0xFFFFFFFF

Words = tuple[Array, Array]


def threefry(key: Array, counters: Array) -> Words:
    """Two random uint32 words for each uint64 counter."""
    first, second = _halves(key)
    keys = (first, second, first ^ second ^ _PARITY)
    x, y = _halves(counters)
    x, y = x + first, y + second
    for step in range(_ROUNDS):
        rotation = _ROTATIONS[step % 8]
        x = x + y
        y = ((y << rotation) | (y >> (32 - rotation))) ^ x
        if step % 4 == 3:
            turn = step // 4 + 1
            x, y = x + keys[turn % 3], y + (keys[(turn + 1) % 3] + turn)
    return x, y


def _halves(x: Array) -> Words:
    return x.astype(fx.uint32), (x >> 32).astype(fx.uint32)


def joined(words: Words) -> Array:
    """Both words as one uint64."""
    return (words[0].astype(fx.uint64) << 32) | words[1].astype(fx.uint64)


def unit_interval(words: Words, dtype: DType) -> Array:
    """Floats in ``[0, 1)``, from as many bits as the dtype holds exactly."""
    if dtype == fx.float64:
        high, low = _leading(words[0], 27, dtype), _leading(words[1], 26, dtype)
        return high * 2.0**-27 + low * 2.0**-53
    digits = 24 if dtype == fx.float32 else 11 if dtype == fx.float16 else 8
    return (_leading(words[0], digits, fx.float32) * 2.0**-digits).astype(dtype)


def _leading(word: Array, count: int, dtype: DType) -> Array:
    # Through int32, since processors convert signed integers in one instruction.
    return (word >> (32 - count)).astype(fx.int32).astype(dtype)


def below_small(words: Words, limit: Array) -> Array:
    """Integers below a uint64 limit of at most ``2**32``. The bias is under ``2**-32``."""
    high, low = (word.astype(fx.uint64) for word in words)
    return (high * limit + ((low * limit) >> 32)) >> 32


def below_large(high: Array, low: Array, limit: Array) -> Array:
    """Integers below a uint64 limit, where zero stands for ``2**64``, from 128 random bits."""
    fraction = high * limit
    carries = fraction + _multiply_high(low, limit) < fraction
    return fx.where(limit == 0, high, _multiply_high(high, limit) + carries)


def _multiply_high(a: Array, b: Array) -> Array:
    """The upper half of a 128-bit product."""
    a_low, a_high, b_low, b_high = a & _LOW_HALF, a >> 32, b & _LOW_HALF, b >> 32
    first = a_high * b_low + ((a_low * b_low) >> 32)
    second = a_low * b_high + (first & _LOW_HALF)
    return a_high * b_high + (first >> 32) + (second >> 32)
