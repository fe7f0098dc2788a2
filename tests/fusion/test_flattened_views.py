"""Views whose axes a reshape merges, so that their addresses would need a division."""

import re

import numpy as np
import pytest

import fusile as fx
from fusile.runtime.checking import checking

generator = np.random.default_rng(0)
DIVISION = re.compile(r"= [sf]div <")


def run(jitted, *arguments):
    """The result, once it is clear that kernels gave it and that no vector of addresses divides."""
    with fx.profile() as report:
        jitted(*arguments)
    assert report.kernels
    assert not any(DIVISION.search(kernel.llvm_ir()) for kernel in report.kernels)
    with checking():
        jitted(*arguments)
        return jitted(*arguments)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.transpose(1, 0, 2).reshape(x.shape[1], -1) * 2,
        lambda x: x.transpose(1, 0, 2).reshape(x.shape[1], -1).max(axis=1),
        lambda x: x.T.reshape(-1) + 1,
        lambda x: x[:, 1:, ::-1].reshape(-1).sum(),
        lambda x: np.tile(x, (2, 1, 3)),
        lambda x: np.kron(x[0], x[1, :, :20]),
        lambda x: np.einsum("ijk,ik->j", x, x[:, 0]),
        lambda x: x[:, :, 1:].argmax(),
        lambda x: x.T.argmin(),
        lambda x: x[:, :, 1:].reshape(x.shape[0], -1).argmax(axis=1),
        lambda x: np.cumsum(x[:, 1:, 2:]),
        lambda x: np.diff(x[:, :, 1:].ravel()),
        lambda x: np.roll(x[:, :, 1:], 5),
        lambda x: x[:, :, 1:].ravel()[-3::-2] * 2,
        lambda x: x.mT.reshape(x.shape) + x,
        lambda x: np.concatenate([x[0], x[1, :, :9] * 2], axis=1).argmax(),
        lambda x: np.triu(x[0], 1).argmin(),
    ],
)
def test_fixed_and_open_sizes_alike_need_no_division(function):
    jitted = fx.jit(function)
    for shape in [(9, 31, 40), (7, 25, 37), (3, 50, 21)]:
        x = generator.integers(-99, 99, shape)
        np.testing.assert_array_equal(run(jitted, x), function(x), strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32", "float64"])
def test_rows_of_any_length_and_the_first_of_equal_extremes(dtype):
    def function(x):
        flat = x[:, 1:].ravel()
        return flat.argmax(), flat.argmin(), flat[3:].sum(), flat[::-3] + 1, np.pad(flat[1:], 9)

    jitted = fx.jit(function)
    for columns in (50, 2, 3, 4, 8, 9, 17, 33, 1001):
        x = generator.integers(0, 3, (30_000 // columns, columns)).astype(dtype)
        if x.dtype.kind == "f" and columns % 2:
            x[7::2, -1] = np.nan
        with checking():
            np.testing.assert_equal(jitted(x), function(x))


def test_a_search_over_all_pairs_stores_none_of_them():
    a, b = generator.standard_normal((2, 2000))
    start = fx.stats(reset_peak=True).live_bytes
    assert fx.jit(lambda a, b: abs(a[:, None] - b).argmin())(a, b) == abs(a[:, None] - b).argmin()
    assert fx.stats().peak_bytes - start < 1 << 20


def test_patches_of_an_image_of_any_size():
    def patches(image):
        height, width = (size // 4 for size in image.shape)
        return image.reshape(height, 4, width, 4).transpose(0, 2, 1, 3).reshape(-1, 16) * 2

    jitted = fx.jit(patches)
    for shape in [(40, 200), (36, 140), (8, 404)]:
        x = generator.integers(-99, 99, shape)
        np.testing.assert_array_equal(run(jitted, x), patches(x), strict=True)


def test_nothing_is_read_where_the_inner_axis_is_empty():
    def total(values, repeats, taken):
        count = repeats.shape[0]
        repeated = np.broadcast_to(values[:, None], (values.shape[0], count))
        return repeated.reshape(-1)[: taken.shape[0] * count].sum()

    jitted = fx.jit(total)
    # With no repeats, the slice may ask for far more values than there are.
    for sizes in [(9, 5, 4), (19, 6, 7), (3, 0, 100_000)]:
        arrays = [np.arange(size) for size in sizes]
        with checking("end"):
            assert jitted(*arrays) == total(*arrays)
