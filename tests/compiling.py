"""Proof that compiled code ran, and of how it was written."""

import numpy as np

import fusile as fx
from fusile.backends.cpu import execution, kernels
from fusile.dims import evaluate
from fusile.runtime.checking import checking

_generator = np.random.default_rng(0)


def whole_numbers(*shape, dtype="float32"):
    """Small random ones, whose sums are exact in any order."""
    return _generator.integers(-4, 5, shape).astype(dtype)


def run_compiled(function, *arguments, jitted=None):
    """A function's results from kernels alone, between guard pages."""
    before = fx.stats()
    with checking():
        results = (jitted or fx.jit(function))(*arguments)
    assert fx.stats().launches > before.launches
    assert fx.stats().fallbacks == before.fallbacks
    return results


def compare(function, *arguments, jitted=None):
    """Kernels alone give exactly NumPy's results, between guard pages."""
    results = run_compiled(function, *arguments, jitted=jitted)
    expected = function(*arguments)
    pairs = zip(results, expected) if isinstance(expected, tuple) else [(results, expected)]
    for result, truth in pairs:
        np.testing.assert_array_equal(np.asarray(result), truth, strict=True)


def constructions_of(kind, monkeypatch):
    """A list that grows whenever a kernel is written with an instance of this class."""
    made, original = [], kind.__init__
    monkeypatch.setattr(kind, "__init__", lambda *x: (made.append(x), original(*x))[1])
    forget_kernels()
    return made


def planned_calls(monkeypatch):
    """A list that grows by each call of a fused kernel that is planned."""
    calls, original = [], kernels._form_of
    monkeypatch.setattr(kernels, "_form_of", lambda x: (calls.append(x), original(x))[1])
    forget_kernels()
    return calls


def kernel_work(monkeypatch):
    """A list that grows by the count of operations of each fused kernel that runs."""
    found = []

    def note(step, sizes, seconds):
        if isinstance(step, kernels.Launch) and step.name != "matmul":
            found.append(evaluate(step.flops, sizes))

    monkeypatch.setattr(execution.observer, "callback", note)
    return found


def forget_kernels():
    """Have each kernel planned and written again, as after a change to the compiler."""
    kernels._forms_for.cache_clear()
    kernels._written.cache_clear()
