"""Programs that were once compiled wrongly."""

import numpy as np
import pytest

import fusile as fx
from fusile.runtime.checking import checking


def whole_numbers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def agrees(function, *calls):
    """One jitted function gives NumPy's results and writes, for each tuple of arguments."""
    jitted = fx.jit(function)
    for arguments in calls:
        for edge in ("end", "start"):
            ours, theirs = ([x.copy() for x in arguments] for _ in range(2))
            with checking(edge):
                result = jitted(*ours)
            np.testing.assert_equal((result, ours), (function(*theirs), theirs))


def test_a_product_is_written_over_its_own_operand():
    def function(x, weights):
        x[::-1] = x @ weights

    agrees(function, (whole_numbers(200, 64), whole_numbers(64, 64)))


def test_widened_bytes_are_both_multiplied_and_kept():
    def function(x, y):
        left, right = x.astype("int32"), y.astype("int32").T
        return left @ right, left, right

    agrees(function, (whole_numbers(5, 96, dtype="int8"), whole_numbers(8, 96, dtype="uint8")))


@pytest.mark.parametrize("kind", [np.array, fx.asarray])
@pytest.mark.parametrize("at", [np.array([1, 7]), np.array(7), np.array([[1, 2], [3, -5]])])
def test_a_write_that_fails_changes_nothing(kind, at):
    def scatter(x, at):
        x[at] = 9

    def add_gathered(x, at):
        x[1:] += np.ones_like(x)[at].sum()

    for function in (scatter, add_gathered):
        x = kind(np.arange(4.0))
        with pytest.raises(IndexError):
            fx.jit(function)(x, at)
        assert x.tolist() == [0, 1, 2, 3]


def test_an_argument_never_holds_another_value_when_a_call_fails():
    @fx.jit
    def function(x, y, at):
        x[:], y[:] = y + 1, x + 10
        return np.sort(x + y)[at]

    x, y = np.zeros(4), np.full(4, 100.0)
    with pytest.raises(IndexError):
        function(x, y, np.array([7]))
    assert x[0] in (0, 101) and y[0] in (100, 10)


def test_a_long_float16_sum_needs_no_helper_to_round():
    x = whole_numbers(8193, dtype="float16") / 64
    expected = np.arctan(x.sum(dtype=float))
    np.testing.assert_allclose(fx.jit(lambda x: np.arctan(x.sum()))(x), expected, rtol=2e-3)


def test_a_copy_of_a_slice_of_shared_memory_is_a_copy():
    x = fx.asarray(np.zeros(10_000), copy=False)
    copy = x[:5000].copy()
    fx.eval(copy + 1)
    x[0] = 5
    assert copy[0].item() == 0


def test_a_gather_from_an_empty_axis_is_an_index_error():
    with pytest.raises(IndexError, match="size 0"):
        fx.jit(lambda x, at: x[at])(np.ones((0, 3)), np.array([0]))


def test_a_bad_index_does_not_lose_the_pending_write_that_it_reads():
    x = fx.asarray(np.ones(5000))
    x[::2] = 3
    with pytest.raises(IndexError):
        x[fx.arange(5000) * 2].sum().item()
    assert x[:2].tolist() == [3, 1]


def test_a_write_before_a_gather_is_still_in_place():
    x, at = fx.asarray(np.ones(1 << 20)), fx.asarray(np.arange(5000))
    before = fx.stats(reset_peak=True).live_bytes
    x[:2] = 3
    assert x[at + 0].sum().item() == 5004
    assert fx.stats().peak_bytes < before + x.nbytes


def test_many_reshapes_of_transposes_compile():
    def function(x):
        for _ in range(20):
            x = x.T.reshape(x.shape) + 1
        return x

    def only_views(x):
        for _ in range(20):
            x = x.T.reshape(x.shape)
        return x @ x.T, x[np.array([0, 1])]

    agrees(function, (whole_numbers(5, 7),), (whole_numbers(9, 4),))
    agrees(only_views, (whole_numbers(5, 7),))


def test_a_product_of_numbers_may_exceed_64_bits():
    function = fx.jit(lambda x, n: x / (n * (n - 1) * (n - 2)))
    for n in (5, 7, 3_000_000, 9):
        assert function(np.ones(1), n)[0] == 1 / float(n * (n - 1) * (n - 2))


def test_a_write_to_shared_memory_is_seen_through_another_argument():
    @fx.jit
    def function(x, y):
        x += 1
        return y * 1

    memory = np.zeros(3)
    assert function(fx.asarray(memory, copy=False), memory).tolist() == [1, 1, 1]


def test_vectors_do_not_run_across_the_chunks_of_a_reduction():
    agrees(lambda x: np.abs(x - x[:, None]).sum(), *((whole_numbers(n),) for n in (5, 49, 300)))


def test_a_convolution_over_no_channels_is_zero():
    function = fx.jit(lambda x, weight: fx.nn.conv(x, weight, padding=2))
    for channels in (0, 3, 0):
        result = function(np.ones((2, channels, 1)), np.ones((5, channels, 5)))
        np.testing.assert_array_equal(result, np.full((2, 5, 1), channels))


@pytest.mark.parametrize(
    "part", [np.s_[:3], np.s_[:1], np.s_[:-1], np.s_[:, :2], np.s_[:0]], ids=str
)
@pytest.mark.parametrize("reduce", [np.sum, np.argmin])
def test_all_rows_are_reduced_beside_work_on_the_first_few(reduce, part):
    def function(x):
        doubled = x * 2
        return reduce(doubled, axis=1), doubled[part] + 1

    agrees(function, (whole_numbers(6, 4),), (whole_numbers(40, 33),))


def test_rows_are_reduced_beside_work_that_goes_down_columns():
    def function(x):
        doubled = x * 2
        return doubled.min(axis=1), doubled - doubled.max(axis=0, keepdims=True)

    agrees(function, (whole_numbers(70, 70),))
    agrees(function, (whole_numbers(20, 133),))
