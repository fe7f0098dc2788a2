"""Comparisons of places along long axes become guards, and give NumPy's masks."""

import operator
import random

import numpy as np
import pytest

import fusile as fx
from fusile.runtime.checking import checking

COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
OFFSETS = [0, 0, 0, 1, -1, 2, 7, -33, 64, 255, -300, 5000, -5000, 2**63 - 1]
VIEWS = [
    *[lambda x: x] * 4,
    lambda x: x[::-1, ::-1],
    lambda x: x[1:, 3:],
    lambda x: x[:, ::2],
    lambda x: x.T,
    lambda x: x.reshape(1, -1),
]
USES = [
    lambda xp, mask, x: mask,
    lambda xp, mask, x: xp.where(mask, x, 1),
    lambda xp, mask, x: x * mask + x,
    lambda xp, mask, x: xp.where(mask, x, 0).sum(axis=1),
    lambda xp, mask, x: xp.where(mask, x, 0).max(axis=0),
    lambda xp, mask, x: mask.sum(),
    lambda xp, mask, x: mask.any(axis=1),
    lambda xp, mask, x: mask.argmax(axis=1),
    lambda xp, mask, x: xp.cumulative_sum(xp.where(mask, x, 0), axis=1),
    lambda xp, mask, x: xp.where(mask, x, 0) - xp.where(mask, x, 0).max(axis=1, keepdims=True),
    lambda xp, mask, x: xp.concat([mask, ~mask], axis=1),
]


def random_program(seed):
    def program(xp, x):
        choose = random.Random(seed).choice
        row, column = xp.arange(x.shape[0])[:, None], xp.arange(x.shape[1])
        sides = [*[row, column] * 3, column - row, column + row, column - column, 100]

        def comparison():
            return choose(COMPARISONS)(choose(sides[:-1]) + choose(OFFSETS), choose(sides))

        mask = comparison()
        mask = choose([mask, mask, mask & comparison(), mask | comparison()])
        view = choose(VIEWS)
        return choose(USES)(xp, view(xp.broadcast_to(mask, x.shape)), view(x))

    return program


@pytest.mark.parametrize("seed", range(60))
def test_random_masks(seed):
    generator, program = np.random.default_rng(seed), random_program(seed)
    shape = generator.choice([256, 257, 300, 531], 2)
    x = generator.integers(0, 9, shape).astype(generator.choice(["u1", "i2", "f4", "f8"]))
    compiled, before = fx.jit(lambda x: program(fx, x)), fx.stats().launches
    for edge in ("end", "start"):
        with checking(edge):
            np.testing.assert_array_equal(compiled(x), program(np, x), strict=True)
    assert fx.stats().launches > before


def test_a_triangle_of_bytes_has_no_vector_of_places():
    x = np.ones((300, 400), np.uint8)
    with fx.profile() as report:
        np.testing.assert_array_equal(fx.jit(lambda x: np.triu(x, 20))(x), np.triu(x, 20))
    [kernel] = report.kernels
    assert "x i64>" not in kernel.llvm_ir()
