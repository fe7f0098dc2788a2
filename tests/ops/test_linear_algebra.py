"""Matrix products, einsum, `fusile.linalg` and `fusile.fft` against NumPy."""

import math

import numpy as np
import pytest

import fusile as fx
from fusile.ir import primitives

RANDOM = np.random.default_rng(0)


def assert_close(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(np.asarray(actual), expected, tolerance, tolerance, strict=True)


def products_in(graph):
    return [
        [x.spec.shape for x in n.inputs] for n in graph.nodes if n.primitive is primitives.matmul
    ]


@pytest.mark.parametrize(
    "shapes",
    [
        [(3,), (3,)],
        [(2, 3), (3,)],
        [(3,), (5, 3, 4)],
        [(5, 2, 3), (3, 4)],
        [(2, 3), (5, 3, 4)],
        [(1, 2, 3), (4, 5, 3, 2)],
        [(2, 0), (0,)],
        [(0, 2, 3), (3, 1)],
    ],
)
def test_matmul_and_dot(shapes, backend):
    a, b = (RANDOM.standard_normal(shape) for shape in shapes)
    product, dotted = fx.jit(lambda a, b: (a @ b, a.dot(b)))(a, b)
    assert_close(product, a @ b)
    assert_close(dotted, a.dot(b))
    assert_close(a @ fx.asarray(b), a @ b)


@pytest.mark.parametrize(
    "types", [("?", "?"), ("i1", "u1"), ("i1", "i1"), ("i4", "f4"), ("f2", "c8")]
)
def test_products_promote_as_numpys(types):
    a, b = (RANDOM.integers(100, size=(4, 4)).astype(name) for name in types)
    assert_close(fx.matmul(a, b), a @ b)
    assert_close(fx.matmul(a[0], b[0]), a[0] @ b[0])
    assert_close(fx.tensordot(a, b), np.tensordot(a, b))
    assert_close(fx.vecdot(b, a, axis=0), np.vecdot(b, a, axis=0))


def test_a_float16_dot_product_does_not_overflow_on_the_way():
    assert fx.matmul(np.float16([300, -300]), np.float16([300, 300])).item() == 0


def test_a_batch_times_a_matrix_is_one_product():
    graph = fx.capture(fx.matmul, np.ones((5, 2, 3)), np.ones((3, 4)))
    assert products_in(graph) == [[(10, 3), (3, 4)]]


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ii", [(3, 3)]),
        ("iji->ij", [(3, 2, 3)]),
        ("Ba", [(2, 3)]),
        ("i,j", [(2,), (3,)]),
        (",i", [(), (2,)]),
        ("bi,bi->b", [(2, 3), (2, 3)]),
        ("iij,j->ji", [(3, 3, 2), (1,)]),
        ("ij,jk->i", [(2, 0), (0, 4)]),
        ("bhqd, bkhd -> bqhk", [(2, 3, 4, 5), (2, 6, 3, 5)]),
        ("...ij,...j->i...", [(2, 1, 3, 4), (5, 4)]),
        ("i,i,i", [(2,), (2,), (2,)]),
        ("ab,bc,cd,de,ef,fa", [(3, 3)] * 6),
    ],
)
def test_einsum(subscripts, shapes, backend):
    arrays = [RANDOM.standard_normal(shape) for shape in shapes]
    expected = np.einsum(subscripts, *arrays)
    assert_close(fx.einsum(subscripts, *arrays), expected)
    assert_close(fx.jit(fx.einsum)(subscripts, *arrays), expected)


def test_einsum_with_lists_of_axes():
    a = RANDOM.standard_normal((2, 3, 3))
    for operands in ([a, [..., 0, 1], a[0], [1, 30]], [a, [0, 1, 1], [1, 0]]):
        assert_close(fx.einsum(*operands), np.einsum(*operands))


def test_einsum_takes_the_cheap_order_and_keeps_sizes_symbolic():
    matrix, vector = fx.Spec(("n", "n"), float), fx.Spec(("n",), float)
    graph = fx.capture(lambda a, b, c: fx.einsum("ij,jk,k", a, b, c), matrix, matrix, vector)
    assert [1 in (left[0], right[1]) for left, right in products_in(graph)] == [True, True]
    a = RANDOM.standard_normal((5, 5))
    assert_close(graph(a, a, a[0]), a @ a @ a[0])
    assert products_in(fx.capture(lambda a, b: fx.einsum("ij,k", a, b), matrix, vector)) == []


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("contracted sizes 3 and 2", lambda x: x @ x),
        ("needs an axis", lambda x: fx.matmul(x, 2)),
        ("leading axes", lambda x: fx.ones((2, 1, 2)) @ fx.ones((3, 2, 1))),
        ("same sizes", lambda x: fx.tensordot(x, x, 1)),
        ("equally long", lambda x: fx.vecdot(x, x[:, :1])),
        ("2 operands", lambda x: fx.einsum("ij,jk", x)),
        ("one letter for each axis", lambda x: fx.einsum("i", x)),
        ("only letters", lambda x: fx.einsum("i.j", x)),
        ("appear once", lambda x: fx.einsum("ij->ik", x)),
        ("result needs", lambda x: fx.einsum("i...->i", x)),
        ("repeated label", lambda x: fx.einsum("ii", x)),
        ("sizes 3 and 2", lambda x: fx.einsum("ij,jk", x, x)),
        ("equally long", fx.linalg.inv),
        ("two axes", lambda x: fx.linalg.svd(x[0])),
        ("mode must be", lambda x: fx.linalg.qr(x, mode="raw")),
        ("must be positive", lambda x: fx.fft.fft(x, n=0)),
    ],
)
def test_errors_say_what_is_wrong(message, call):
    with pytest.raises(ValueError, match=message):
        call(fx.ones((2, 3)))


def test_a_singular_matrix_names_the_line(backend):
    with pytest.raises(fx.linalg.LinAlgError, match=r"Singular.*test_linear_algebra.py:\d+"):
        fx.jit(lambda x: fx.linalg.inv(x) + 1)(np.ones((2, 2)))


def test_solve_broadcasts_and_promotes():
    a, b = RANDOM.standard_normal((4, 1, 3, 3)), RANDOM.integers(9, size=(2, 3, 5))
    assert_close(fx.linalg.solve(a, b), np.linalg.solve(a, b))
    assert_close(fx.linalg.solve(a, b[0, :, 0]), np.linalg.solve(a, b[0, :, 0]))


def test_eigenvalues_are_always_complex():
    a = np.float32([[2, 1], [0, 3]])
    values, vectors = fx.linalg.eig(a)
    assert_close(values, np.complex64([2, 3]))
    assert_close(a @ vectors, np.asarray(vectors * values), 1e-6)


def test_halves_are_factored_in_float32():
    a = np.float16([[4, 2], [2, 5]])
    assert_close(fx.linalg.cholesky(a), np.float16([[2, 0], [1, 2]]))
    assert_close(fx.linalg.vector_norm(np.float16([300, 400])), np.float16(500))


def test_empty_matrices():
    a = np.ones((2, 0, 3))
    assert_close(fx.linalg.pinv(a), np.ones((2, 3, 0)))
    assert_close(fx.linalg.matrix_rank(a), np.zeros(2, int))
    assert_close(fx.linalg.matrix_norm(a, ord=math.inf), np.zeros(2))


def test_factorisations_and_transforms_with_named_sizes():
    def f(x):
        values = fx.linalg.svd(x, full_matrices=False).S
        return values, fx.linalg.trace(x), fx.fft.irfft(fx.fft.rfft(x, n=8), n=x.shape[1])

    graph = fx.capture(f, fx.Spec(("m", "n"), float))
    for shape in ((3, 11), (6, 5)):
        x = RANDOM.standard_normal(shape)
        expected = np.linalg.svdvals(x), np.trace(x), np.fft.irfft(np.fft.rfft(x, 8), shape[1])
        for pair in zip(graph(x), expected):
            assert_close(*pair)


def test_fallbacks_are_counted():
    before = fx.stats().fallback_operations
    fx.jit(lambda x: fx.linalg.det(x) + fx.fft.rfft(x))(np.eye(3))
    after = fx.stats().fallback_operations
    assert [after[name] - before.get(name, 0) for name in ("det", "rfft")] == [1, 1]
