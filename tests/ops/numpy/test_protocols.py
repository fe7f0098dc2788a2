"""Dispatch: what is not covered, ``out=``, other libraries' arrays, and bad arguments."""

import numpy as np
import pytest

import fusile as fx

DATA = np.random.default_rng(0).standard_normal((4, 3))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("numpy.i0", np.i0),
        ("numpy.unique", lambda x: np.unique(x, axis=0)),
        ("numpy.pad", lambda x: np.pad(x, 2, "linear_ramp", end_values=3)),
        ("numpy.percentile", lambda x: np.percentile(x, 30, method="hazen")),
        ("numpy.spacing", np.spacing),
        ("numpy.add.reduceat", lambda x: np.add.reduceat(x, [0, 3])),
        ("numpy.subtract.reduce", np.subtract.reduce),
        ("numpy.linalg.tensorinv", lambda x: np.linalg.tensorinv(x[:3], 1)),
    ],
)
def test_what_is_not_covered_runs_in_numpy_but_not_under_jit(name, function):
    before = fx.stats().fallback_operations.get(name, 0)
    result = function(fx.asarray(DATA))
    assert isinstance(result, fx.Array)
    np.testing.assert_array_equal(np.asarray(result), function(DATA))
    assert fx.stats().fallback_operations[name] == before + 1
    with pytest.raises(fx.TraceError, match=rf"cannot compile or differentiate {name}\b"):
        fx.jit(function)(DATA)


def test_the_error_names_the_line_and_the_option():
    with pytest.raises(fx.TraceError, match=r"test_protocols.py:\d+: .* with mode='median'"):
        fx.jit(lambda x: np.pad(x, 1, "median"))(DATA)


def test_a_fallback_never_drops_a_derivative():
    with pytest.raises(fx.TraceError, match=r"numpy\.i0"):
        fx.grad(lambda x: np.i0(x).sum())(fx.asarray(DATA))


def test_derivatives_pass_through_numpy_functions():
    def f(x):
        return np.nanstd(np.interp(x, [-9, 0, 9], [1, 0, 4])) + np.median(np.convolve(x[0], x[1]))

    step = np.random.default_rng(1).standard_normal(DATA.shape) * 1e-6
    slope = np.asarray(fx.grad(f)(fx.asarray(DATA)))
    np.testing.assert_allclose((slope * step).sum(), (f(DATA + step) - f(DATA - step)) / 2, 1e-6)


def test_uncovered_at_updates_in_place():
    x = fx.asarray([1.0, 8.0])
    np.divide.at(x, [1, 1], 2)
    assert x.tolist() == [1, 2]


def test_numpy_arrays_can_be_written_from_ours():
    total = np.ones(3)
    alias = total
    total += fx.asarray([1.0, 2.0, 3.0])
    np.add.at(total, fx.asarray([0, 0]), 1)
    np.copyto(total, fx.asarray(9.0), where=fx.asarray([False, False, True]))
    assert total is alias
    assert total.tolist() == [4, 3, 9]


def test_a_traced_value_cannot_go_into_a_captured_numpy_array():
    total = np.zeros(3)
    with pytest.raises(fx.TraceError, match="plain NumPy array"):
        fx.jit(lambda x: np.add(total, x, out=total))(DATA[0])
    assert not total.any()


def test_out_is_returned_and_can_be_an_argument(backend):
    out = np.zeros_like(DATA)
    assert fx.jit(lambda x, out: np.exp(x, out=out))(DATA, out) is out
    np.testing.assert_allclose(out, np.exp(DATA))


def test_other_libraries_get_their_turn():
    class Other:
        def __array_ufunc__(self, *arguments, **options):
            return "ufunc"

        def __array_function__(self, *arguments):
            return "function"

        def __rmatmul__(self, other):
            return "product"

    x = fx.ones(2)
    assert (np.add(x, Other()), np.dot(x, Other()), x @ Other()) == ("ufunc", "function", "product")


def test_numpy_scalars_and_ufuncs_keep_python_numbers_symbolic(backend):
    def f(x, n, t):
        return x * (np.float32(2) * n) + np.arange(3) * n + np.sqrt(n) * np.exp(-t)

    compiled, before = fx.jit(f), fx.stats().traces
    for n, t in ((2, 0.5), (7, 1.5), (30, -1.0)):
        np.testing.assert_allclose(compiled(DATA, n, t), f(DATA, n, t), 1e-12, strict=True)
    assert fx.stats().traces == before + 1


def test_python_can_branch_on_a_ufunc_of_a_number():
    compiled = fx.jit(lambda x, t: x + 1 if np.abs(t) > 1 else x * float(np.exp(t)))
    np.testing.assert_allclose(compiled(DATA, -2.0), DATA + 1)
    np.testing.assert_allclose(compiled(DATA, 0.5), DATA * np.exp(0.5))
    np.testing.assert_allclose(compiled(DATA, 0.25), DATA * np.exp(0.25))


BAD_CALLS = """
    np.add(i, 0.5, out=i); np.add(m, m, out=v); np.sum(m, axis=0, out=m); np.add(v, v, dtype=int)
    np.max(m, where=m > 0); np.max(v[:0]); np.nanargmax(v * np.nan); np.quantile(v, 1.5)
    np.bincount(-i); np.bincount(v); np.bincount(i, v[:2]); np.histogram(v * np.nan)
    np.histogram(v, 0); np.histogram(v, [2, 1]); np.digitize(v, [1, 3, 2]); np.split(v, 2)
    np.average(m, weights=v); np.delete(v, 3); np.insert(v, 5, 1); np.choose(i, [1, 2])
    np.take(v, [3]); np.take(v, v); np.unravel_index(i, (1, 2)); np.ravel_multi_index([i], [2])
    np.where(v, 1); np.select([v], [1]); np.interp(v, v, v[:2]); np.convolve(v, v, "most")
    np.gradient(v[:1]); np.partition(v, 3); np.diag(m[None]); np.block([[v], v]); np.cov(m[None])
    np.linalg.norm(m, 3); np.linalg.inv(m); np.linalg.solve(m[:3], v[:2]); np.cross(m.T, m.T)
    np.fft.fft(v, 0); np.fft.rfft(v * 1j); np.fft.fft(v, norm="no"); np.dot(m, m)
    np.resize(v, (-1, 2))
"""


@pytest.mark.parametrize(
    "call", [x.strip() for x in BAD_CALLS.strip().replace("\n", ";").split(";")]
)
def test_bad_calls_raise_as_in_numpy(call):
    arrays = {"m": DATA.copy(), "v": DATA[0].copy(), "i": np.arange(3)}
    with pytest.raises((TypeError, ValueError, IndexError)) as expected:
        eval(call, {"np": np, **arrays})
    kind = next(x for x in (TypeError, ValueError, IndexError) if isinstance(expected.value, x))
    with pytest.raises(kind):
        fx.eval(eval(call, {"np": np, **{name: fx.asarray(x) for name, x in arrays.items()}}))


@pytest.mark.parametrize(
    "function",
    [
        np.bincount,
        lambda i: np.choose(i, [1, 2]),
        lambda i: np.quantile(i, i),
        lambda i: np.ravel_multi_index((i, i), (5, 5)),
    ],
)
def test_bad_traced_data_raises_when_it_runs(function, backend):
    with pytest.raises(IndexError):
        fx.jit(function)(np.array([1, -1]))
