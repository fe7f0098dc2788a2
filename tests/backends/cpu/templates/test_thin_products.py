"""Products with few columns, few terms or a ragged edge, each of which runs in its own way.

The operands are small whole numbers, so every sum is exact in any order.
"""

import numpy as np
import pytest

import fusile as fx
from fusile.runtime.checking import checking

generator = np.random.default_rng(0)
floats = pytest.mark.parametrize("dtype", ["float32", "float64"])


def whole_numbers(dtype, *shapes):
    return [generator.integers(-4, 5, shape).astype(dtype) for shape in shapes]


def run(function, *arguments, jitted=None):
    """The kinds of the kernels, once their result has been checked between guard pages."""
    jitted, before = jitted or fx.jit(function), fx.stats()
    with checking():
        results = [jitted(*arguments) for _ in range(2)]
    assert fx.stats().launches > before.launches
    assert fx.stats().fallbacks == before.fallbacks
    for result in results:
        np.testing.assert_array_equal(result, function(*arguments), strict=True)
    return [line.split()[0] for line in jitted.program_for(*arguments).describe()]


@floats
@pytest.mark.parametrize("shape", [(1030, 257), (34, 8191), (70, 4099)])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, v: a @ v,
        lambda a, v: np.maximum(a @ v[:, None], a[:, :1]),
        lambda a, v: a[1:, 1:] @ v[1:],
    ],
)
def test_a_large_matrix_times_a_vector_is_streamed(function, shape, dtype):
    assert "matmul" in run(function, *whole_numbers(dtype, shape, shape[1]))


def test_a_streamed_matrix_may_have_any_number_of_rows():
    jitted = fx.jit(np.matmul)
    for rows in (1000, 1001, 2, 3, 15, 16, 17):
        assert run(np.matmul, *whole_numbers("f4", (rows, 300), 300), jitted=jitted) == ["matmul"]


def test_the_error_of_a_streamed_row_does_not_grow_with_its_length():
    a, v = np.full((520, 40_000), 0.1, np.float32), np.ones(40_000, np.float32)
    jitted = fx.jit(np.matmul)
    np.testing.assert_allclose(jitted(a, v), 40_000 * float(a[0, 0]), rtol=2e-6)
    assert jitted.program_for(a, v).describe()[0].startswith("matmul")


def test_a_computed_matrix_is_not_stored_to_be_streamed():
    assert run(lambda a, v: abs(a) @ v, *whole_numbers("f4", (1000, 300), 300)) == ["reduce"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("columns", [2, 3, 4])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_a_few_columns_are_copied_once_for_all_rows(batch, columns, dtype):
    jitted = fx.jit(np.matmul)
    for rows, depth in [(40, 100), (41, 101), (17, 17), (2, 3), (300, 1025)]:
        a, b = whole_numbers(dtype, (*batch, rows, depth), (*batch, depth, columns))
        assert run(np.matmul, a, b, jitted=jitted) == ["map", "reduce"]
    a, b = whole_numbers(dtype, (*batch, 8, 100), (*batch, 100, columns))
    assert run(np.matmul, a, b) == ["reduce"]


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a * b[:, 7]).sum(axis=1),
        lambda a, b: (a - b[::-1, 0]).max(axis=1) + (a * b[:, 1]).argmin(axis=1).astype(a.dtype),
        lambda a, b: a - (a * np.pad(b[2:, 3], 1)).sum(axis=1, keepdims=True) * b[:, 2],
        lambda a, b: abs(a[:, :, None] - b[:, :3]).sum(axis=1).argmin(axis=1),
    ],
)
def test_strided_vectors_that_rows_share(function):
    assert run(function, *whole_numbers("f4", (50, 75), (75, 20)))[0] == "map"


@floats
@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 3), (3, 5001)],
        [(16, 16), (16, 1030)],
        [(1, 9), (9, 2000)],
        [(300, 4), (4, 37)],
        [(5, 3, 2), (5, 2, 1025)],
    ],
)
def test_a_shallow_product_is_a_fused_sum(shapes, dtype):
    assert "matmul" not in run(lambda a, b: a @ b + 1, *whole_numbers(dtype, *shapes))


@floats
def test_every_width_of_a_ragged_edge(dtype):
    jitted = fx.jit(np.matmul)
    for columns in range(5, 131):
        a, b = whole_numbers(dtype, (columns % 23 + 13, 19), (19, columns))
        assert run(np.matmul, a, b, jitted=jitted)[-1] == "matmul"


@pytest.mark.parametrize("rows", [7, 8, 13, 14, 127, 128])
@pytest.mark.parametrize("threads", [1, 3])
def test_rows_that_leave_one_or_two_for_the_last_tile(rows, threads):
    fx.set_num_threads(threads)
    a, b = whole_numbers("f4", (rows, 200), (200, 700))
    assert run(np.matmul, a, b) == run(lambda a: a @ b, a) == ["matmul"]


@floats
@pytest.mark.parametrize("depth", [2048, 2053])
def test_threads_share_the_rows_of_a_wide_matrix(depth, dtype):
    assert len(run(np.matmul, *whole_numbers(dtype, depth, (depth, 4203)))) > 1
