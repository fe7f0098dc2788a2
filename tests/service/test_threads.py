"""Many Python threads, and any number of kernel threads."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusile as fx


def centered_product(x, weights, scale):
    y = x * scale
    return (y - y.max(axis=1, keepdims=True)) @ weights


@pytest.mark.parametrize("lazily", [False, True])
def test_many_threads_share_one_function_from_its_first_call(lazily):
    jitted, together = fx.jit(centered_product), threading.Barrier(8)

    def work(seed):
        rng = np.random.default_rng(seed)
        together.wait()
        for call in range(15):
            x = rng.integers(-9, 9, (rng.integers(50, 3000), 48)).astype(np.float32)
            weights = rng.integers(-9, 9, (48, 20)).astype(np.float32)
            if seed == 0:
                fx.set_num_threads(1 + call % 4)
            function, given = (centered_product, fx.asarray(x)) if lazily else (jitted, x)
            result = np.asarray(function(given, weights, float(call)))
            np.testing.assert_array_equal(result, centered_product(x, weights, float(call)))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(8) as executor:
            list(executor.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


def test_python_runs_while_a_kernel_does():
    fx.set_num_threads(1)
    function, x = fx.jit(lambda x: np.sin(x[:, None] * x).sum(axis=1)), np.linspace(0, 1, 8000)
    function(x)
    ticks = [time.perf_counter()]
    with ThreadPoolExecutor(1) as executor:
        call = executor.submit(function, x)
        while not call.done():
            time.sleep(0.001)
            ticks.append(time.perf_counter())
    # With the GIL held, this thread would get a turn or two before the kernel and one after.
    assert len(ticks) > 8


def test_any_thread_count_gives_the_same_bits():
    @fx.jit
    def function(x, w):
        sums = x.sum(), x.sum(axis=0), x.var(axis=1), np.cumsum(x, axis=1), x.argmax(axis=0)
        return *sums, np.tanh(x), x @ w, x.T @ x, fx.nn.attention(x[:, :64], w.T[:, :64], w.T)

    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((901, 523), np.float32), rng.standard_normal((523, 70), np.float32)
    results = set()
    for count in (1, 2, 3, 7, 32):
        fx.set_num_threads(count)
        results.add(tuple(result.tobytes() for result in function(x, w)))
    assert len(results) == 1


@pytest.mark.parametrize("size", [2**25, 2**31, 2**40])
@pytest.mark.parametrize("stored", ["result", "temporary"])
def test_an_allocation_that_cannot_be_met_is_a_memory_error(backend, size, stored):
    if backend == "numpy" and size > 2**30:
        pytest.skip("NumPy itself refuses to describe such an array")

    def function(x, size):
        square = fx.broadcast_to(x, (size, size)) + 1
        return square if stored == "result" else fx.cumulative_sum(square, axis=0)[-1, :2]

    for way in (function, fx.jit(function)):
        with pytest.raises(MemoryError):
            np.asarray(way(fx.ones(1), size))
        assert np.asarray(way(fx.ones(1), 2)).min() >= 2
