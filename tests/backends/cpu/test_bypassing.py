"""Stores that go past the caches, forced on whatever the processor and the size."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import bypassing, kernels
from fusile.backends.cpu.target import host_target
from fusile.runtime.checking import checking
from tests.compiling import forget_kernels

pytestmark = pytest.mark.skipif(
    not host_target().is_x86 or host_target().vector_bytes < 32, reason="needs AVX2"
)
generator = np.random.default_rng(0)
FUNCTIONS = {
    "dense": lambda x: x + x,
    "ragged rows": lambda x: x[1:, 1:] - x[:-1, :-1],
    "after a fold": lambda x: x - x.max(axis=1, keepdims=True),
    "transposed": lambda x: x.T[:600, :600] + x[:600, :600],
    "padded": lambda x: np.pad(x, 3),
    "interleaved": lambda x: np.stack([x, x + x], axis=-1),
    "down columns": lambda x: x.cumsum(axis=0, dtype=x.dtype),
}


@pytest.fixture(autouse=True)
def always(monkeypatch):
    monkeypatch.setattr(kernels, "host_target", lambda: host_target()._replace(is_amd=True))
    monkeypatch.setattr(bypassing, "least_bytes", lambda threads: 1)
    forget_kernels()
    yield
    forget_kernels()


def bypasses(jitted, *arguments):
    with fx.profile() as report:
        jitted(*arguments)
    return any("!nontemporal" in kernel.llvm_ir() for kernel in report.kernels)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_match_numpy(name, dtype):
    jitted = fx.jit(FUNCTIONS[name])
    for shape in [(1024, 2048), (701, 1103), (650, 1027)]:
        x = generator.integers(0, 100, shape).astype(dtype)
        with checking():
            results = [jitted(x), jitted(x)]
        for result in (*results, jitted(x)):
            np.testing.assert_array_equal(result, FUNCTIONS[name](x), strict=True)
    assert dtype == "uint8" or name in ("interleaved", "down columns") or bypasses(jitted, x)


def test_a_result_of_small_operands_is_stored_plainly():
    x = np.ones(2000, np.float32)
    assert not bypasses(fx.jit(lambda x: x[:, None] + x), x)
