"""Plain NumPy code under jit, with the calls that NumPy does not dispatch."""

import functools
import threading
import types

import numpy as np
import pytest
import scipy.ndimage
from numpy import zeros

import fusile as fx
from benchmarks.suites.programs import PROGRAMS

X = np.random.default_rng(0).standard_normal((5, 3))
REAL = {"np": np, "zeros": zeros}


@pytest.fixture(autouse=True)
def numpy_is_put_back():
    yield
    assert all(globals()[name] is original for name, original in REAL.items())
    assert "len" not in globals()


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_a_real_program_needs_only_the_decorator(program, backend):
    arguments, reference = program.inputs(small=True), program.inputs(small=True)
    actual, expected = fx.jit(program.function)(*arguments), program.function(*reference)
    for ours, theirs in zip((*as_tuple(actual), *arguments), (*as_tuple(expected), *reference)):
        assert type(ours) is type(theirs)
        np.testing.assert_allclose(ours, theirs, program.tolerance, program.tolerance, strict=True)
        assert not ours.ndim or ours.flags.writeable


def fill(x):
    x = np.asarray(x, dtype=np.float64)
    rows, columns = len(x), x.shape[1]
    out = np.zeros((rows, columns + 1))
    out[:, 1:] = x
    out[:, 0] += np.arange(rows)
    position = np.array([0.0, 1.0, 2.0, 3.0])
    position += out.sum(axis=0)
    return out * position


def decorated(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(x)

    return wrapper


class Model:
    def __call__(self, x):
        return self.step(x)

    def step(self, x):
        return fill(x)


def with_numpy_in_a_closure():
    import numpy

    def f(x):
        out = numpy.ones(x.shape)
        out *= x
        return fill(out)

    return f


def in_another_module():
    helpers, caller = types.ModuleType("helpers"), types.ModuleType("caller")
    exec("import numpy as xp\ndef same(x): return xp.asarray(x)", vars(helpers))
    caller.helpers, caller.fill = helpers, fill
    exec("def f(x): return fill(helpers.same(x))", vars(caller))
    return caller.f


def imported_by_name(x):
    out = zeros(x.shape)
    out[:] = x
    return fill(out)


@pytest.mark.parametrize(
    "function",
    [
        fill,
        functools.partial(fill),
        decorated(fill),
        Model(),
        Model().step,
        fx.jit(fill),
        with_numpy_in_a_closure(),
        in_another_module(),
        imported_by_name,
        lambda x: fx.jit(fill)(x),
    ],
)
def test_arrays_made_inside_can_be_written(function):
    compiled, before = fx.jit(function), fx.stats().traces
    with fx.use_backend("numpy"):
        for rows in (5, 4, 2):
            np.testing.assert_allclose(compiled(X[:rows]), fill(X[:rows]))
    assert fx.stats().traces == before + 2


def test_transforms_and_capture_are_seen_through():
    def total(x):
        return (np.asarray(x) ** 2).sum()

    np.testing.assert_allclose(fx.jit(fx.grad(total))(X), 2 * X)
    np.testing.assert_allclose(fx.jit(fx.vmap(total))(X), (X**2).sum(1))
    np.testing.assert_allclose(fx.capture(fill, fx.Spec(("n", 3), float))(X), fill(X))


def test_constants_still_work_where_real_values_are_needed():
    def f(x):
        weights = np.ones(3)
        weights[1] = 2
        smooth = (
            scipy.ndimage.uniform_filter1d(weights, 2) + np.i0(weights) + np.hanning(x.shape[1])
        )
        shape = np.array([-1, 1])
        names = {k: "abc"[k] for k in np.array([0, 2])}
        assert weights.sum() == 4 and names[2] == "c" and weights.tolist() == [1, 2, 1]
        order = np.arange(3)
        for k in np.arange(3):
            smooth[k] += order[::-1][k] * (1, 2, 3)[k]
        noise = np.random.default_rng(0).normal(np.zeros(3), size=x.shape)
        return (x * smooth + noise).reshape(shape) + np.mgrid[: x.shape[0], :2].sum()

    compiled = fx.jit(f)
    for x in (X, X[:3]):
        np.testing.assert_allclose(compiled(x), f(x))


@pytest.mark.parametrize("rows", [3, 70])
def test_a_loop_over_arange_indexes_as_integers_do(rows):
    def f(x):
        x = x.copy()
        for k in np.arange(len(x)):
            row = x[k]
            row += k
        return x.transpose(np.array([1, 0])).sum(np.asarray([0])[0])

    compiled = fx.jit(f)
    with fx.use_backend("numpy"):
        for x in (np.ones((rows, 2)), np.ones((rows + 1, 2))):
            np.testing.assert_array_equal(compiled(x), f(x))


def test_other_dtypes_stay_with_numpy():
    def f(x):
        table = np.zeros(2, dtype=[("a", "f8")])
        boxes = np.empty(1, object)
        boxes[0] = {"scale": 3}
        return x * boxes[0]["scale"] + table["a"].sum() + len(np.array(["ab", "c"])[0])

    np.testing.assert_allclose(fx.jit(f)(X), f(X))


def test_types_pass_for_numpys_own():
    def f(x):
        assert isinstance(x, np.ndarray) and not isinstance(x.sum(), np.ndarray)
        assert isinstance(x.sum(), np.float64) and isinstance(np.float32(1), np.float32)
        assert x.dtype == np.float64 and x.dtype.type in {np.float64} and x.dtype != np.float32
        assert np.issubdtype(x.dtype, np.float64) and np.issubdtype(np.int8, np.integer)
        assert np.finfo(np.float32).bits == 32 and np.iinfo(np.uint8).max == 255
        assert np.arange(2).astype(np.bool_).dtype == np.dtype(np.bool_) == bool
        assert isinstance(np.add, np.ufunc) and np.add.nin == 2 and np.add in {REAL["np"].add}
        with np.errstate(all="ignore"):
            return x.astype(np.float32) * np.float32(np.pi)

    np.testing.assert_allclose(fx.jit(f)(X), f(X), 1e-6, strict=True)


def test_a_constant_that_is_cached_while_tracing_stays_usable():
    @functools.cache
    def kernel():
        weights = np.zeros(3)
        weights[1] = 2
        return weights / 4

    np.testing.assert_allclose(fx.jit(lambda x: x * kernel())(X), X * [0, 0.5, 0])
    np.testing.assert_allclose(fx.jit(lambda x: x + kernel())(X), X + [0, 0.5, 0])
    np.testing.assert_array_equal(kernel(), [0, 0.5, 0])


def test_numpy_is_put_back_after_an_error():
    with pytest.raises(ZeroDivisionError):
        fx.jit(lambda x: np.zeros(1) + 1 // 0)(X)


def test_other_threads_get_numpy_and_traces_may_overlap():
    inside, leave, results = threading.Event(), threading.Event(), []

    def slow(x):
        inside.set()
        assert leave.wait(30)
        return fill(x)

    thread = threading.Thread(target=lambda: results.append(fx.jit(slow)(X)))
    thread.start()
    try:
        assert inside.wait(30)
        assert type(np.zeros(2)) is type(zeros(2)) is REAL["np"].ndarray
        assert np.float32 is REAL["np"].float32
        results.append(fx.jit(fill)(X))
    finally:
        leave.set()
        thread.join()
    np.testing.assert_allclose(results, [fill(X)] * 2)


def test_ndarray_makes_an_array_to_write_into_unless_it_gets_a_buffer():
    def filled(x):
        out = np.ndarray((2, len(x)), dtype=x.dtype)
        out[0], out[1] = x, np.ndarray(3, np.uint8, b"abc")
        return out

    x = np.arange(3.0)
    np.testing.assert_array_equal(fx.jit(filled)(x), filled(x), strict=True)
