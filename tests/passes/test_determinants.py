"""Determinants of many tiny matrices are one kernel, and agree with LAPACK's."""

import itertools

import numpy as np
import pytest

import fusile as fx

generator = np.random.default_rng(0)


def compiled_det(x):
    before = fx.stats()
    result = fx.jit(lambda x: np.linalg.det(x))(x)
    assert (fx.stats().fallbacks, fx.stats().launches) == (before.fallbacks, before.launches + 1)
    return result


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [2, 3, 4])
def test_random_matrices(size, dtype):
    x = generator.standard_normal((3, 333, size, size)).astype(dtype)
    expected, tolerance = np.linalg.det(x), np.finfo(dtype).eps
    np.testing.assert_allclose(compiled_det(x), expected, 8 * tolerance, 1e-14, strict=True)


@pytest.mark.parametrize("size", [2, 3, 4])
def test_singular_matrices_and_permutations_are_exact(size):
    x = generator.integers(0, 2, (2000, size, size)).astype(np.float64)
    result, expected = compiled_det(x), np.round(np.linalg.det(x)) + 0
    assert result.tobytes() == expected.tobytes()


@pytest.mark.parametrize("size", [2, 3, 4])
def test_a_product_of_pivots_overflows_only_if_the_result_does(size):
    values = [1e-300, -1e-190, 1e-7, 3.0, 1e120, -1e290, 0.0]
    diagonals = np.array(list(itertools.product(values, repeat=size)) * 6)
    x = diagonals[:, :, None] * np.eye(size)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compiled_det(x), np.linalg.det(x), rtol=1e-12, atol=1e-307)


@pytest.mark.parametrize("size", [2, 3, 4])
def test_a_nan_anywhere_gives_nan(size):
    x = generator.standard_normal((300, size, size))
    x.reshape(300, -1)[range(size**2), range(size**2)] = np.nan
    assert (np.isnan(compiled_det(x)) == (np.arange(300) < size**2)).all()


def test_any_number_of_matrices_and_their_gradient():
    total = fx.jit(fx.value_and_grad(lambda x: fx.linalg.det(x).sum()))
    for count in (300, 5, 0):
        x = generator.standard_normal((count, 3, 3))
        value, gradient = total(x)
        np.testing.assert_allclose(value, np.linalg.det(x).sum(), atol=1e-11)
        cofactors = np.linalg.det(x)[:, None, None] * np.linalg.inv(x).mT
        np.testing.assert_allclose(gradient, cofactors, atol=1e-10)
