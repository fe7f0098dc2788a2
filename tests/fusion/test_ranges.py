"""Integer arithmetic in fewer bits gives NumPy's answers for every pair of bytes."""

import operator
import random

import numpy as np
import pytest

import fusile as fx

BYTES = np.arange(256).astype(np.uint8)
CONSTANTS = [-32768, -129, -3, -1, 0, 1, 2, 7, 8, 15, 16, 128, 255, 256, 257, 32767, 65535, 1 << 23]
OPERATIONS = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod) * 2,
    *(operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift),
    *(np.minimum, np.maximum, lambda x, y: abs(x - y), lambda x, y: -x),
    lambda x, y: np.where(x < y, x, y + 1),
    lambda x, y: (x == y).astype(x.dtype) - x,
    lambda x, y: x.astype(np.int8).astype(x.dtype),
    lambda x, y: x.astype(np.uint16).astype(x.dtype) + y,
]


def random_program(seed, wide):
    def program(left, right):
        choose = random.Random(seed).choice
        values = [left.astype(wide), right.astype(wide)]
        for _ in range(24):
            constant = np.array(choose(CONSTANTS)).astype(wide)[()]
            other = choose([constant, choose(values)])
            values.append(choose(OPERATIONS)(choose(values), other))
        return [*values[2:], values[-1].astype(np.uint8), values[-2].astype(np.float32)]

    return program


@pytest.mark.parametrize("wide", ["int32", "int64", "uint32", "uint64"])
@pytest.mark.parametrize("seed", range(6))
def test_random_programs(seed, wide):
    left, right = (x.ravel() for x in np.meshgrid(BYTES, BYTES.view("i1" if seed % 2 else "u1")))
    program = random_program(f"{seed}{wide}", wide)
    with np.errstate(all="ignore"):
        expected = program(left, right)
    for result, value in zip(fx.jit(program)(left, right), expected, strict=True):
        np.testing.assert_array_equal(result, value, strict=True)


def test_pixels_are_multiplied_in_16_bits():
    def brighter(image):
        return np.clip(image.astype(int) * 3 // 2 - 20, 0, 255).astype(np.uint8)

    with fx.profile() as report:
        np.testing.assert_array_equal(fx.jit(brighter)(BYTES), brighter(BYTES))
    [kernel] = report.kernels
    assert "x i16>" in kernel.llvm_ir() and "x i64>" not in kernel.llvm_ir()


@pytest.mark.parametrize(
    ("value", "most"),
    [
        (np.True_, 2**15 - 1),
        (np.uint8(255), 128),
        (np.int8(-128), 256),
        (np.int8(127), 258),
        (np.int16(-32768), 2**16),
        (np.uint16(65535), 2**15),
    ],
)
def test_sums_on_both_sides_of_what_a_narrow_total_holds(value, most):
    def sums(a):
        return a.sum(axis=1), a.T.copy().sum(axis=0), a.sum(), a[0].sum(dtype=np.int32)

    reused = fx.jit(sums)
    for count in (5, most - 1, most, most + 1, most + 2, 9 * most + 1):
        a = np.full((9, count), value)
        before = fx.stats().launches
        for results in (fx.jit(sums)(a), reused(a), sums(fx.asarray(a))):
            for result, expected in zip(results, sums(a), strict=True):
                np.testing.assert_array_equal(result, expected, strict=True)
        assert fx.stats().launches > before


def test_a_count_is_kept_in_16_bits():
    a = np.tile(BYTES, 1000)
    with fx.profile() as report:
        assert fx.jit(lambda a: (a > 9).sum())(a) == 246_000
    assert any("x i16>" in kernel.llvm_ir() for kernel in report.kernels)
