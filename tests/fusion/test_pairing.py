"""Folds over pairs of rows, which run along transposed panels."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu.target import host_target

generator = np.random.default_rng(0)


def squared(a, b):
    return ((a[..., :, None, :] - b[..., None, :, :]) ** 2).sum(-1)


def softly_nearest(a, b):
    weights = np.exp(-squared(a, b) / a.shape[-1])
    return weights / weights.sum(1, keepdims=True)


FUNCTIONS = {
    "distances": lambda a, b: np.sqrt(squared(a, b)),
    "dots": lambda a, b: (a[:, None] * b).sum(-1),
    "to itself": lambda a, b: squared(a, a),
    "largest difference": lambda a, b: np.abs(a[:, None] - b).max(-1),
    "place of the largest difference": lambda a, b: np.abs(a[:, None] - b).argmax(-1),
    "two panels": lambda a, b: ((a[:, None] - b) ** 2 / (1 + b[::-1])).sum(-1),
    "two folds": lambda a, b: np.minimum(a[:, None], b).sum(-1) / np.maximum(a[:, None], b).sum(-1),
    "two passes": lambda a, b: (a[:, None] * b).var(-1),
    "two results": lambda a, b: (squared(a, b), squared(a, b) < a.shape[1] / 6),
    "nearest": lambda a, b: squared(a, b).min(1),
    "nearest the other way": lambda a, b: squared(a, b).min(0),
    "kernel mean": lambda a, b: np.exp(-squared(a, b) / a.shape[1]).mean(),
    "chamfer": lambda a, b: squared(a, b).min(1).mean(),
    "farthest": lambda a, b: squared(a, b).min(1).argmax(),
    "softly nearest": softly_nearest,
    "batches": lambda a, b: squared(np.stack([a, 1 - a]), np.stack([b, b * b])),
    "shared panel": lambda a, b: squared(np.stack([a, 1 - a]), b),
    "windows": lambda a, b: squared(a[1:, 1:], b[::-2, :-1]),
}
# Rows of each array and their length: around the ends of panels, of groups and of short sums.
SIZES = [(131, 67, 20), (33, 257, 100), (64, 128, 64), (600, 9, 5), (37, 70, 385), (3, 2, 7)]


def check(call, function, sizes, dtype, tolerance):
    rows, others, depth = sizes
    # On a grid, differences are exact, so that no tie depends on rounding.
    a, b = (generator.integers(0, 1024, (count, depth)) / 1024 for count in (rows, others))
    found, expected = call(a.astype(dtype), b.astype(dtype)), function(a, b)
    for x, y in zip(*(z if type(z) is tuple else [z] for z in (found, expected))):
        np.testing.assert_allclose(np.asarray(x), y, tolerance)


@pytest.mark.parametrize("way", ["fixed", "open", "lazy"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_size(name, way):
    function = FUNCTIONS[name]
    call = fx.jit(function) if way == "open" else lambda *x: function(*map(fx.asarray, x))
    for sizes in SIZES:
        check(fx.jit(function) if way == "fixed" else call, function, sizes, np.float32, 2e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float64(name):
    check(fx.jit(FUNCTIONS[name]), FUNCTIONS[name], (75, 141, 130), np.float64, 1e-13)


def llvm_ir_of(call, *arrays):
    with fx.profile() as report:
        result = np.asarray(call(*arrays))
    return result, "".join(kernel.llvm_ir() for kernel in report.kernels)


@pytest.mark.parametrize("name", ["distances", "dots", "nearest", "kernel mean", "chamfer"])
def test_many_pairs_use_panels_and_one_partner_does_not(name):
    a, b = generator.random((2, 600, 40), np.float32)
    assert "@transpose4" in llvm_ir_of(fx.jit(FUNCTIONS[name]), a, b)[1]
    assert "@transpose4" not in llvm_ir_of(fx.jit(FUNCTIONS[name]), a[:2], b)[1]


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int16, np.int32, np.int64, np.float16])
def test_counts_of_differences(dtype):
    a, b = (generator.integers(0, 2, (count, 48)).astype(dtype) for count in (301, 203))
    found, _ = llvm_ir_of(fx.jit(lambda a, b: (a[:, None] != b).sum(-1)), a, b)
    np.testing.assert_array_equal(found, (a[:, None] != b).sum(-1))


@pytest.mark.parametrize("depth", [30, 700])
def test_an_update_in_place_reaches_the_last_partner_once(depth):
    def update(total, a, b):
        total += (a[:, None] * b).sum(-1)

    a, b = (generator.integers(0, 4, (count, depth)).astype(np.float32) for count in (41, 200))
    total = fx.asarray(np.ones((41, 200), np.float32)) + 0
    fx.jit(update)(total, a, b)
    np.testing.assert_array_equal(np.asarray(total), 1 + a @ b.T)


def test_distances_are_symmetric_and_zero_on_the_diagonal():
    a = generator.standard_normal((203, 150), np.float32)
    found = fx.jit(squared)(a, a)
    np.testing.assert_array_equal(found, found.T)
    assert not np.diagonal(found).any()


def test_a_long_sum_keeps_its_total_in_double():
    a = np.full((16, 200_000), 0.1, np.float32)
    found = fx.jit(FUNCTIONS["dots"])(a, np.ones((32, 200_000), np.float32))
    np.testing.assert_allclose(found, a[0].sum(dtype=np.float64), 1e-6)


def test_nan_and_infinity_stay_in_their_pairs():
    a, b = generator.random((2, 100, 33), np.float32)
    a[-1, -1], b[64, 0] = np.nan, np.inf
    np.testing.assert_allclose(fx.jit(squared)(a, b), squared(a, b), 1e-5)


@pytest.mark.parametrize("name", ["distances", "dots", "nearest", "kernel mean"])
def test_lazy_code_compiles_once_for_all_sizes(name):
    def run(*sizes):
        check(lambda *x: FUNCTIONS[name](*map(fx.asarray, x)), FUNCTIONS[name], sizes, "f", 2e-6)

    run(100, 90, 70)
    before = fx.stats()
    for sizes in [(101, 128, 65), (256, 77, 300), (67, 500, 128)]:
        run(*sizes)
    assert fx.stats().compiles == before.compiles
    assert fx.stats().launches > before.launches


def test_a_few_long_rows_take_little_scratch_memory():
    distances = fx.jit(squared)
    for rows in (20, 21, 3):
        a = generator.random((rows, 5000 * (100 // rows)), np.float32)
        fx.stats(reset_peak=True)
        found = distances(a, a[::-1] + 1)
    stats = fx.stats()
    np.testing.assert_allclose(found, squared(a.astype(float), a[::-1] + 1.0), 1e-5)
    assert stats.peak_bytes - stats.live_bytes <= 2 * a.nbytes * (1 + fx.get_num_threads())


@pytest.mark.parametrize("name", ["distances", "nearest", "kernel mean"])
def test_the_same_bits_on_any_threads(name):
    call, results = fx.jit(FUNCTIONS[name]), set()
    a, b = generator.random((2, 555, 77), np.float32)
    for threads in (1, 2, 5):
        fx.set_num_threads(threads)
        results.add(call(a, b).tobytes())
    assert len(results) == 1


@pytest.mark.skipif(host_target().vector_bytes < 64, reason="narrower vectors may run along rows")
def test_open_numbers_of_short_rows_of_bytes_take_panels():
    def distances(a, b):
        return abs(a[:, None].astype("int32") - b).sum(-1)

    jitted, draw = fx.jit(distances), np.random.default_rng(0)
    for rows in (300, 1100):
        a, b = (draw.integers(0, 256, (count, 20), "uint8") for count in (rows, rows + 7))
        with fx.profile() as report:
            np.testing.assert_array_equal(jitted(a, b), distances(a, b), strict=True)
        assert ["@transpose1" in kernel.llvm_ir() for kernel in report.kernels] == [True]
