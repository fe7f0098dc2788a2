"""Short rows in the tails of loops, and reductions of arrays that lie the other way round."""

import numpy as np
import pytest

import fusile as fx
from fusile.fusion import lowering
from fusile.runtime.checking import checking

generator = np.random.default_rng(0)


def kernels(function, *arguments):
    return len(fx.jit(function).program_for(*arguments).describe())


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
@pytest.mark.parametrize("width", [2, 3, 4])
def test_points_in_groups_of_any_size(width, dtype):
    def function(x):
        steps = x[:, 1:] - x[:, :-1]
        return x.sum(axis=1), x - x.min(axis=1, keepdims=True), steps[..., ::-1], x[..., 1] > 3

    jitted = fx.jit(function)
    for points in (21, 7, 1, 16, 17, 70):
        x = generator.integers(0, 9, (1100, points, width)).astype(dtype)
        for results in (jitted(x), fx.jit(function)(x)):
            for result, expected in zip(results, function(x)):
                np.testing.assert_array_equal(result, expected, strict=True)


def test_long_columns_are_not_walked_one_by_one_behind_a_transpose():
    def centered(rows):
        return rows - rows.mean(axis=1, keepdims=True)

    table = generator.standard_normal((5000, 30))
    assert kernels(centered, table.T.copy()) == 1
    assert kernels(centered, table.T) > 1
    np.testing.assert_allclose(fx.jit(centered)(table.T), centered(table.T), atol=1e-14)


def test_a_few_very_long_rows_are_shared_among_threads():
    def scaled(x):
        return x / abs(x).max(axis=1, keepdims=True)

    x = generator.standard_normal((8, 300_000), np.float32)
    assert kernels(scaled, x) == 1 < kernels(scaled, x[:3])
    np.testing.assert_array_equal(fx.jit(scaled)(x[:3]), scaled(x[:3]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [5, 9, 10, 15, 16])
def test_rows_that_are_longer_than_a_vector(width, dtype):
    def function(x):
        return x - x.max(axis=1, keepdims=True), x[::-1, 0] + x[::-1, 1] * x[::-1, 2], x.argmin(1)

    jitted = fx.jit(function)
    for rows in (64, 67, 8):
        x = generator.integers(0, 99, (rows, width)).astype(dtype)
        with checking():
            for results in (jitted(x), jitted(x)):
                for result, expected in zip(results, function(x)):
                    np.testing.assert_array_equal(result, expected, strict=True)


def test_many_short_reductions_are_not_all_written_out():
    def function(x):
        sums = x.sum(axis=1, dtype="int32")
        windows = np.lib.stride_tricks.sliding_window_view(sums, (3, 3), axis=(1, 2))
        return windows[:, ::2, ::3].sum(axis=(3, 4))

    def pooled(x):
        ones = fx.ones((1, 1, 3, 3), dtype="int32")
        return fx.nn.conv(x.sum(axis=1, dtype="int32", keepdims=True), ones, stride=(2, 3))[:, 0]

    x, jitted = generator.integers(0, 256, (3, 16, 9, 11)).astype("uint8"), fx.jit(pooled)
    jitted(x[:2])
    with fx.profile() as report:
        np.testing.assert_array_equal(jitted(x), function(x))
    assert all(kernel.llvm_ir().count(" load ") < 1000 for kernel in report.kernels)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float32", "float64"])
@pytest.mark.parametrize("channels", [2, 3, 5, 8, 16])
def test_interleaved_channels_become_planes(channels, dtype):
    def function(x):
        planes = x.transpose(0, 2, 1)
        return planes * 2, planes[:, ::-1] == planes, planes[:, 1:, ::-1] * 1

    jitted = fx.jit(function)
    for pixels in (1300, 512, 7, 40_001):
        x = generator.integers(0, 9, (2, pixels, channels)).astype(dtype)
        with checking():
            checked = jitted(x)
        for results in (checked, jitted(x)):
            for result, expected in zip(results, function(x)):
                np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize("sizes", [(13, 17), (28, 28), (63, 64), (64, 65), (9, 200), (200, 21)])
def test_a_batch_of_small_transposes(sizes, dtype):
    x = generator.integers(0, 99, (50, *sizes)).astype(dtype)
    y = generator.integers(0, 9, x.mT.shape).astype(dtype)
    jitted = fx.jit(lambda x, y: x[..., ::-1].mT + y)
    assert len(jitted.program_for(x, y).describe()) == 1
    with checking():
        np.testing.assert_array_equal(jitted(x, y), x[..., ::-1].mT + y, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
@pytest.mark.parametrize("width", [17, 21, 31, 33, 50, 63])
def test_short_rows_of_fixed_length_however_they_are_read(width, dtype):
    functions = [
        lambda x, picks: np.pad(x, ((0, 0), (1, 0)), mode="reflect")[:, ::-1],
        lambda x, picks: (x[:, ::-1] + x, (x[:, ::-1] * x).max(axis=1)),
        lambda x, picks: (x[:, picks], x[:, picks].argmax(axis=1)),
        lambda x, picks: (np.cumsum(x, axis=1), np.maximum.accumulate(x[:, ::-1], axis=1)),
        lambda x, picks: np.stack([x, x[:, picks], x + 1], axis=-1),
        lambda x, picks: x.reshape(-1, width, 3)[..., 1] * x.reshape(-1, width, 3)[..., 2],
        lambda x, picks: x.reshape(-1, 6, width).mT + 1,
    ]
    x = generator.integers(0, 9, (120, width)).astype(dtype)
    picks = generator.integers(-width, width, width)
    for function in functions:
        jitted, before = fx.jit(function), fx.stats().launches
        for edge in ("start", "end"):
            with checking(edge):
                np.testing.assert_equal(jitted(x, picks), function(x, picks))
        assert fx.stats().launches > before


def test_picked_rows_lie_as_the_axis_that_they_come_from(monkeypatch):
    def resized(images, rows, columns):
        return images[:, rows][:, :, columns]

    orders, original = [], lowering._layout_of_loads
    monkeypatch.setattr(
        lowering, "_layout_of_loads", lambda *x: orders.append(original(*x)) or orders[-1]
    )
    jitted = fx.jit(resized)
    for count, side in [(30, 64), (7, 19)]:
        images = generator.standard_normal((count, 45, 51, 3), np.float32)
        rows, columns = generator.integers(-45, 45, (2, side))
        with checking():
            result = jitted(images, rows, columns)
        np.testing.assert_array_equal(result, resized(images, rows, columns), strict=True)
    assert orders == [[1, 0, 2, 3]] * 2
