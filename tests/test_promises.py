"""What fusile promises its users. The accuracy of math functions and threads have own tests."""

import inspect
import re

import numpy as np
import pytest

import fusile as fx

# Large enough that lazy graphs are compiled.
SIZE = 5000
both_ways = pytest.mark.parametrize("way", [lambda f: f, fx.jit], ids=["lazy", "jit"])


def next_line():
    return re.escape(f"{__file__}:{inspect.currentframe().f_back.f_lineno + 1}")


def same_bits(actual, expected):
    actual = np.asarray(actual)
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert (np.signbit(actual) == np.signbit(expected))[expected == expected].all()


@pytest.mark.usefixtures("backend")
class TestNumpysAnswers:
    @both_ways
    def test_promotion_and_broadcasting(self, way):
        def function(i8, u8, f16, i64):
            return i8 + u8, i8 * 2, i8 / u8, f16 * 2.5, f16 + i64, i8 * 0.5, (i8 > 0).sum(0)

        arrays = [np.full((SIZE, 1), -3, "i1"), *(np.full(2, 7, x) for x in ("u1", "f2", "i8"))]
        for actual, expected in zip(way(function)(*map(fx.asarray, arrays)), function(*arrays)):
            same_bits(actual, expected)

    @both_ways
    def test_special_values_and_floor_division(self, way):
        def function(x, y):
            return x + y, x * y, x / y, x // y, x % y, -x, x + 0.0, x * 1, x < y, x != y

        values = np.array([0.0, -0.0, 1, -7.5, 2, np.inf, -np.inf, np.nan] * 10)
        with np.errstate(all="ignore"):
            wanted = function(values[:, None], values)
        for actual, expected in zip(way(function)(fx.asarray(values)[:, None], values), wanted):
            same_bits(actual, expected)

    @both_ways
    def test_integer_division_by_zero_is_zero(self, way):
        results = way(lambda x, y: (x // y, x % y))(fx.arange(SIZE), fx.zeros(SIZE, dtype=int))
        assert not np.asarray(results).any()

    @both_ways
    @pytest.mark.parametrize("bad", [SIZE, -SIZE - 1, 2**62])
    def test_an_index_out_of_range_is_an_index_error(self, way, bad):
        def write(x, at):
            x[at + 0] = 1
            return x

        at = fx.asarray([*range(SIZE - 1), bad])
        for function in (lambda x, at: x[at + 0], lambda x, at: x[at + 0].sum(), write):
            with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
                np.asarray(way(function)(fx.zeros(SIZE), at))

    @both_ways
    def test_long_sums_are_closer_than_numpys(self, way):
        x = np.full((1_000_000, 3), 0.1, np.float32)
        result = way(lambda x: x.sum(axis=0))(fx.asarray(x))
        np.testing.assert_allclose(np.asarray(result), x.sum(axis=0, dtype=float), rtol=1e-5)


@both_ways
def test_writes_go_through_views_both_ways(backend, way):
    def function(x):
        column, flat = x.T[1], x.reshape(-1)
        column += 5
        flat[::4] = -1
        x[2:] *= x[:-2]
        return column * 1, flat * 1

    expected = np.arange(3.0 * SIZE).reshape(SIZE, 3)
    x = fx.asarray(expected)
    for actual, wanted in zip((*way(function)(x), x), (*function(expected), expected)):
        same_bits(actual, wanted)


@pytest.mark.usefixtures("backend")
class TestJitBehavesAsTheFunction:
    @pytest.mark.parametrize("kind", [np.array, fx.asarray])
    def test_writes_to_arguments_reach_the_caller(self, kind):
        @fx.jit
        def bump(x, y):
            x[1:] += y[:-1]

        whole = kind(np.ones((SIZE, 2)))
        bump(whole[:, 0], whole[:, 0] * 2)
        bump(whole[:, 1], whole[:, 1])
        assert np.asarray(whole).sum(axis=0).tolist() == [3 * SIZE - 2, 2 * SIZE - 1]

    def test_captured_fusile_arrays_are_read_on_each_call_and_others_when_tracing(self):
        ours, theirs, number = fx.zeros(3), np.zeros(3), [0]
        function = fx.jit(lambda x: x + ours + theirs + number[0])
        function(np.zeros(3))
        ours[0], theirs[1], number[0] = 1, 1, 1
        assert function(np.zeros(3)).tolist() == [1, 0, 0]

    def test_a_result_is_never_overwritten(self):
        @fx.jit
        def step(x):
            x += 1
            return x * 1, x[:]

        x = fx.zeros(SIZE)
        results = [step(x)[0] for _ in range(4)]
        assert [result[-1].item() for result in results] == [1, 2, 3, 4]

    def test_what_cannot_be_compiled_names_the_line_and_the_remedy(self):
        line = next_line()
        function = fx.jit(lambda x: x if x.sum() > 0 else -x)
        with pytest.raises(fx.TraceError, match=f"{line}.*fx.where"):
            function(np.ones(3))


@pytest.mark.usefixtures("backend")
class TestLazinessCannotBeObserved:
    def test_asarray_copies_unless_told_not_to(self):
        source = np.zeros(SIZE)
        pending, shared = fx.asarray(source) + 1, fx.asarray(source, copy=False)
        source[:] = 5
        assert (pending[0].item(), shared[0].item()) == (1, 5)

    def test_jit_borrows_only_for_the_call(self):
        source = np.zeros(SIZE)
        results = fx.jit(lambda x, y: (x, x[::2], x + y))(source, fx.zeros(()))
        source[:] = 5
        assert not any(np.asarray(result).any() for result in results)

    def test_a_write_changes_neither_pending_work_nor_an_export(self):
        x = fx.asarray(np.zeros(SIZE))
        pending, exported = x + 1, np.asarray(x)
        x[::2] = 7
        assert (x[0].item(), pending[0].item(), exported[0]) == (7, 1, 0)

    def test_shape_and_dtype_errors_are_raised_at_once(self):
        with pytest.raises(ValueError, match="broadcast"):
            fx.ones(3) + fx.ones(4)
        with pytest.raises(TypeError):
            fx.ones(3) << 1

    def test_a_later_error_names_the_line_that_caused_it(self):
        line = next_line()
        pending = fx.ones(SIZE)[fx.arange(SIZE) * 2]
        with pytest.raises(IndexError, match=line):
            (pending + 1).sum().item()

    def test_a_loop_without_eval_is_bounded(self):
        total, before = fx.zeros(1 << 19), fx.stats(reset_peak=True).live_bytes
        for _ in range(100):
            total = total + fx.asarray(np.ones(1 << 19))
        assert total[0].item() == 100
        assert fx.stats().peak_bytes - before < 200 << 20


class TestOneCompileServesAll:
    def test_sizes_and_scalars_under_jit(self):
        function = fx.jit(lambda x, scale, shift: np.tanh(x * scale).sum(axis=1) + shift)
        start = fx.stats().traces
        for number, shape in enumerate([(8, 9), (10, 11), (0, 7), (1, 1), (300, 70), (9, 5000)]):
            compiles, x = fx.stats().compiles, np.ones(shape)
            expected = np.tanh(x * number / 4).sum(axis=1) + number
            np.testing.assert_allclose(function(x, number / 4, number), expected)
            assert number < 2 or fx.stats().compiles == compiles
        assert fx.stats().traces == start + 2

    def test_sizes_and_scalars_lazily(self):
        for number in range(4):
            compiles, size = fx.stats().compiles, SIZE + 37 * number
            assert (fx.asarray(np.ones(size)) * (number + 2.0)).sum().item() == size * (number + 2)
            assert number == 0 or fx.stats().compiles == compiles

    def test_a_branch_on_a_number_records_a_guard(self):
        function, start = fx.jit(lambda x, n: x * n if n > 2 else x - n), fx.stats().traces
        assert [function(np.ones(1), n)[0] for n in (3, 1, 9, 2, 4)] == [3, 0, 9, -1, 4]
        assert fx.stats().traces == start + 2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_value_has_the_same_bits_wherever_it_is_recomputed(dtype):
    @fx.jit
    def function(x):
        def value(x):
            return np.exp(x * 0.3 + 0.1) * x + 0.7

        return value(x), value(x.T).T, value(x[::-1, 1:])[::-1], value(x[3, 4]), value(x).max(0)

    whole, *others = function(np.random.default_rng(0).standard_normal((67, 131)).astype(dtype))
    for actual, expected in zip(others, (whole, whole[:, 1:], whole[3, 4], whole.max(0))):
        same_bits(actual, expected)


def test_what_leaves_the_compiled_path_is_shown():
    def function(x):
        return np.sort(x * 2) + 1

    assert "fallback: sort" in fx.explain(function, np.ones(SIZE))
    for way in (function, fx.jit(function)):
        before = fx.stats()
        fx.eval(way(fx.arange(float(SIZE))))
        assert fx.stats().fallbacks == before.fallbacks + 1
        assert fx.stats().fallback_operations["sort"] > before.fallback_operations.get("sort", 0)
