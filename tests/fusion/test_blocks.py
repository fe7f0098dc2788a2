"""Elementwise work on many small matrices, each of which is one vector."""

import ml_dtypes
import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import blocks
from fusile.backends.cpu.target import host_target
from tests.compiling import compare, constructions_of

generator = np.random.default_rng(0)
FUNCTIONS = {
    "transposed": lambda a: np.maximum(a.mT, a[:, :1, :1]),
    "upside_down": lambda a: np.maximum(a[:, ::-1], a),
    "mirrored": lambda a: np.minimum(a[::-1, :, ::-1].mT, a[0].T),
    "outer": lambda a: a[:, :, :1] * a[:, -1:, :],
    "chosen": lambda a: np.where(a.mT > a[:, ::-1].mT, a.mT, a[:, None, 0, :].mT),
    "two_widths": lambda a: (a.mT.astype(np.float32) * 2, a.mT > a[:, :1, :1]),
}
DTYPES = ["float32", "float64", "float16", ml_dtypes.bfloat16, "uint8", "int16", "int64", "bool"]


@pytest.fixture
def written(monkeypatch):
    """The blocks that kernels were written with."""
    return constructions_of(blocks.Block, monkeypatch)


def matrices(shape, dtype="float32"):
    return generator.integers(0, 2 if dtype == "bool" else 12, shape).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_views_of_every_dtype(name, dtype, written):
    for shape in [(301, 5, 7), (40, 9, 2), (77, 4, 4)]:
        written.clear()
        compare(FUNCTIONS[name], matrices(shape, dtype))
        assert written


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("rows", [2, 3, 6, 11, 15])
def test_shapes_on_both_sides_of_the_choice(rows, dtype, written):
    for columns in [2, 3, 8, 13, 16, 17]:
        compare(lambda a: a.mT + a[:, ::-1].mT, matrices((19, rows, columns), dtype))
    assert written


def test_a_part_of_each_matrix(written):
    a = matrices((3, 50, 8, 8))
    compare(lambda a: a[..., 1:7, 2:7] - a[..., 2:, :5], a)
    compare(lambda a: a[:, ::3, ::2, 7::-3] + 1, a)
    assert len(written) == 2


def test_any_count_of_matrices_shares_the_kernel(written):
    def symmetric(a):
        return a + a.mT

    jitted = fx.jit(symmetric)
    for count in [100, 101, 2, 40_000]:
        compare(symmetric, matrices((count, 6, 6)), jitted=jitted)
    assert len(written) <= 3  # For a fixed count, an open one, and one too large for the caches.
    assert jitted(matrices((0, 6, 6))).shape == (0, 6, 6)


def test_an_update_from_its_own_transpose(written):
    def updated(a):
        a = a * 2
        a += a.mT.copy()
        a[1:] = a[:-1].mT - a[1:]
        return a

    compare(updated, matrices((200, 5, 5)))
    assert written


@pytest.mark.skipif(host_target().vector_bytes < 32, reason="nine floats fill such vectors well")
def test_costly_math_does_not_run_in_mostly_empty_vectors(written):
    for side, is_block in [(3, False), (5, True)]:
        a = generator.standard_normal((100, side, side)).astype(np.float32)
        result = fx.jit(lambda a: np.tanh(a.mT))(a)
        np.testing.assert_allclose(result, np.tanh(a.mT.astype(float)), rtol=1e-6)
        assert bool(written) == is_block
