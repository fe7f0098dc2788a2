"""Many small matrices are solved, inverted and factored in vectors, with LAPACK's answers."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import small_systems

generator = np.random.default_rng(0)
NAMES = ["solve", "inv", "cholesky", "slogdet", "det"]


@pytest.fixture
def doubted(monkeypatch):
    """For each call of a routine, the matrices that it left to LAPACK."""
    found, original = [], small_systems._call

    def call(*arguments):
        doubts = original(*arguments)
        found.append(np.flatnonzero(doubts).tolist())
        return doubts

    monkeypatch.setattr(small_systems, "_call", call)
    return found


def operands_for(name, batch, size, dtype="float64", columns=3):
    """Well-conditioned matrices, whose pivots lie anywhere."""
    x = np.linalg.qr(generator.standard_normal((*batch, size, size)))[0]
    x = x * generator.uniform(0.5, 2, (*batch, 1, size))
    if name == "cholesky":
        return [np.where(np.tri(size), x @ x.mT, np.nan).astype(dtype)]
    sides = [generator.standard_normal((*batch, size, columns))] * (name == "solve")
    return [y.astype(dtype) for y in (x, *sides)]


def check(name, *operands):
    found = fx.jit(lambda *x: getattr(np.linalg, name)(*x))(*operands)
    with np.errstate(all="ignore"):
        expected = getattr(np.linalg, name)(*operands)
    tolerance = 2e-7 if operands[0].dtype == np.float32 else 1e-13
    for x, y in zip(found, expected) if name == "slogdet" else [(found, expected)]:
        np.testing.assert_allclose(x, y, tolerance, 1e-13, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", NAMES)
def test_any_size_and_batch(name, dtype, doubted):
    cases = [((4099,), 1, 1), ((65,), 16, 16), ((3, 4001), 5, 2), ((83, 1), 9, 1)]
    cases += [((1025,), 2, 7), ((457,), 3, 1)] * (name != "det")
    for batch, size, columns in cases:
        check(name, *operands_for(name, batch, size, dtype, columns))
    assert doubted == [[]] * len(cases)


def test_a_shared_matrix_and_a_shared_vector(doubted):
    matrices, sides = operands_for("solve", (500,), 4)
    check("solve", matrices[0], sides)
    check("solve", matrices.mT, sides[0, :, 0])
    assert doubted == [[], []]


@pytest.mark.parametrize("name", ["solve", "inv", "slogdet", "det"])
def test_lapack_gets_what_is_nearly_singular_or_not_finite(name, doubted):
    operands = operands_for(name, (300,), 5)
    x = operands[0]
    x[3, 0, 4], x[40, 2, 1], x[41] = np.nan, np.inf, np.diag([1, 1e-20, 1, 1, 1])
    x[299] *= 1e-300
    check(name, *operands)
    assert doubted == [[3, 40, 41, 299]]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("block", [[[1, 2, 3], [2, 4, 6], [3, 6, 9]], np.zeros((3, 3))])
def test_a_singular_matrix_among_many(name, block, doubted):
    operands = operands_for(name, (200,), 6)
    operands[0][77] = np.kron(np.eye(2), block)
    if "det" in name:
        check(name, *operands)
    else:
        with pytest.raises(np.linalg.LinAlgError, match=r"test_small_systems\.py"):
            check(name, *operands)
    assert doubted == [[77]]


@pytest.mark.parametrize("size", [3, 4, 8, 16])
def test_no_semidefinite_matrix_passes_for_definite(size, doubted):
    factors = generator.integers(-99, 100, (5000, size, size - 1)).astype(float)
    with pytest.raises(np.linalg.LinAlgError):
        check("cholesky", factors @ factors.mT)
    assert len(doubted[0]) == 5000


def test_the_bits_do_not_depend_on_the_threads(doubted):
    [x], results = operands_for("inv", (30_001,), 3), set()
    for threads in (1, 3):
        fx.set_num_threads(threads)
        results.add(np.asarray(fx.linalg.inv(x)).tobytes())
    assert (len(results), doubted) == (1, [[], []])
