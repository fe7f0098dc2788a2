"""Reductions that leave their nest, or are cut, so that all of the work is shared among threads."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import execution
from fusile.backends.cpu.target import host_target
from tests.compiling import run_compiled

generator = np.random.default_rng(0)

FUNCTIONS = {
    "weighted mean": (lambda x, w: np.average(x, 0, w), [(3000, 200), (3000,)]),
    "masked mean": (
        lambda x, m: (x * m[..., None]).sum(1) / m.sum(1)[:, None],
        [(5, 300, 130), (5, 300)],
    ),
    "rows and columns": (lambda x: x.sum(0) + x.sum(1), [(700, 700)]),
    "two heights": (lambda a, b: a.max(0) - b.sum(0), [(900, 300), (500, 300)]),
    "two totals": (lambda a, b: (a * a).sum() + b.max(), [(900, 300), (501, 301)]),
    "small total": (lambda x, w: np.tanh(x) * w / w.sum(), [(3000, 200), (200,)]),
    "small total in a large one": (lambda x, w: (x * w / w.sum()).sum(), [(3000, 200), (200,)]),
    "mean of row losses": (lambda x: np.log(np.exp(x).sum(1)).mean(), [(700, 700)]),
    "small images": (lambda x: (x * x).sum((0, 2)) + x.max((0, 2)), [(501, 6, 49)]),
    "batch norm": (lambda x: x / x.std((0, 2, 3), keepdims=True), [(300, 40, 7, 7)]),
    "best row": (lambda x: x.sum(1).argmax(), [(700, 700)]),
    "correlations": (
        lambda x, y: ((x - x.mean(0)) * (y - y.mean())[:, None]).sum(0) / x.std(0) / y.std(),
        [(3000, 200), (3000,)],
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_bulk_of_the_work_has_many_tasks(name, monkeypatch):
    function, shapes = FUNCTIONS[name]
    arrays = [generator.random(shape, np.float32) for shape in shapes]
    launches = []

    def record(launch, sizes, seconds):
        launches.append(launch.configure(launch.sizes, 4))

    monkeypatch.setattr(execution.observer, "callback", record)
    found = fx.jit(function)(*arrays)
    np.testing.assert_allclose(found, function(*(x.astype(float) for x in arrays)), 1e-4, 1e-3)
    largest = max(launches, key=lambda launch: launch.work)
    assert largest.tasks >= 4 * largest.grain


@pytest.mark.parametrize("lazily", [False, True], ids=["jit", "lazy"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_size(name, lazily):
    function, shapes = FUNCTIONS[name]
    call = (lambda *x: function(*map(fx.asarray, x))) if lazily else fx.jit(function)
    for divisor in (1, 2, 40):
        arrays = [generator.random([-(-n // divisor) for n in shape]) for shape in shapes]
        np.testing.assert_allclose(np.asarray(call(*arrays)), function(*arrays), 1e-9, 1e-9)


@pytest.mark.parametrize("lazily", [False, True], ids=["jit", "lazy"])
@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x.prod(), (100_000,)),
        (lambda x: x.prod(0), (4000, 40)),
        (lambda x: x.sum(1).prod(), (4000, 400)),
        (lambda x: (x[:, :3] * 1e200).prod(), (4000, 5)),
    ],
)
def test_a_product_that_starts_with_zero_never_overflows(function, shape, lazily):
    x = (np.ones(shape).T * np.arange(shape[0])).T.copy()
    found = function(fx.asarray(x)) if lazily else fx.jit(function)(x)
    assert (np.asarray(found) == 0).all()


@pytest.mark.parametrize("axis", [0, 1])
def test_a_large_operand_that_lies_across_is_transposed_first(axis):
    def function(a, b):
        return (a * b[::-1].T).sum(axis) + (a - b[::-1].T).argmax(axis)

    for shape, kernels in [((515, 700), 1), ((60, 70), 0)]:
        a, b = generator.random(shape), generator.random(shape[::-1])
        with fx.profile() as report:
            np.testing.assert_allclose(fx.jit(function)(a, b), function(a, b))
        assert sum("@transpose8" in kernel.llvm_ir() for kernel in report.kernels) == kernels


@pytest.mark.parametrize("width", [5, 41, 700, 300_000])
def test_a_long_float32_sum_does_not_drift_for_any_length_of_row(width):
    x = np.full((3_000_000 // width, width + 1), 0.1, np.float32)
    exact = x[:, 1:].sum(dtype=float)
    assert abs(fx.jit(lambda x: x[:, 1:].sum())(x) / exact - 1) < 2e-7


def test_only_light_folds_are_narrowed_and_only_on_amd():
    x, target = generator.random((2, 700_000), np.float32), host_target()
    for function, is_light in [(lambda x: (x * x).sum(), True), (lambda x: np.exp(x).sum(), False)]:
        with fx.profile() as report:
            np.testing.assert_allclose(fx.jit(function)(x), function(x.astype(float)), 1e-6)
        size = min(target.vector_bytes, 32 if is_light and target.is_amd else 64)
        assert any(
            f'"prefer-vector-width"="{8 * size}"' in kernel.llvm_ir() and kernel.bytes > x.nbytes
            for kernel in report.kernels
        )


@pytest.mark.parametrize(("width", "kernels"), [(10, 1), (21, 3), (200, 1)])
def test_the_logarithms_of_short_rows_fill_vectors_of_their_own(width, kernels):
    def log_softmax(x):
        shifted = x - x.max(-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))

    if host_target().vector_bytes < 32:
        pytest.skip("such rows fill many narrow vectors")
    x = np.random.default_rng(0).standard_normal((900, width), np.float32)
    x[3, 5], x[4, 0], x[5, 2] = np.nan, -np.inf, np.inf
    jitted = fx.jit(log_softmax)
    for rows in (900, 701):
        before = fx.stats().launches
        found = run_compiled(None, x[:rows], jitted=jitted)
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(found, log_softmax(x[:rows].astype(float)), atol=2e-6)
        assert fx.stats().launches - before == kernels
