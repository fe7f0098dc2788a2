"""Start-up, recompilation and the cost of a call."""

from __future__ import annotations

import functools
import tempfile
from time import perf_counter

import numpy as np

from benchmarks.array_function import Array, ArrayFunction, compile_for, floats, generate
from benchmarks.checking import check, widen
from benchmarks.definitions import Case, Measurement, Section, Work
from benchmarks.engines import ENGINES, Engine
from benchmarks.isolation import in_new_process
from benchmarks.suites import training
from benchmarks.suites.fused import axpy, layernorm
from benchmarks.timing import median_time

FIRST_ROWS = 64
NEW_ROWS = range(FIRST_ROWS + 1, FIRST_ROWS + 101)
CHAIN_LENGTH = 20


def _time_start(engine_name: str) -> tuple[float, float]:
    """Return the seconds from import to the first result, and for all the new row counts."""
    x, *weights = generate([floats(NEW_ROWS[-1], 768), floats(768), floats(768)])
    expected = layernorm(np, widen(x), *weights)

    start = perf_counter()
    engine = ENGINES[engine_name]()
    compiled = compile_for(engine, layernorm)
    scale, shift = map(engine.asarray, weights)
    result = engine.finish(compiled(engine.asarray(x[:FIRST_ROWS]), scale, shift))
    first_result = perf_counter() - start
    check(result, expected[:FIRST_ROWS])

    arguments = [engine.asarray(x[:rows]) for rows in NEW_ROWS]
    start = perf_counter()
    for argument in arguments:
        result = engine.finish(compiled(argument, scale, shift))
    new_sizes = perf_counter() - start
    check(result, expected)
    return first_result, new_sizes


@functools.cache
def _cold_start(engine_name: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        return in_new_process(_time_start, engine_name, cache_folder=folder)


def _first_result(engine: Engine, budget: float) -> Measurement:
    _TINY_CALL.prepare(engine)  # Leaves the library's own files and bytecode warm.
    return Measurement(_cold_start(engine.name)[0])


def _new_sizes(engine: Engine, budget: float) -> Measurement:
    return Measurement(_cold_start(engine.name)[1])


def _chain(x: Array, y: Array) -> np.ndarray:
    for _ in range(CHAIN_LENGTH // 2):
        x = x * y + y
    return np.asarray(x)


def _uncompiled_op(engine: Engine, budget: float) -> Measurement:
    arrays = generate([floats(8)] * 2)
    x, y = map(engine.asarray, arrays)
    check(_chain(x, y), _chain(*map(widen, arrays)))
    return Measurement(median_time(lambda: _chain(x, y), budget) / CHAIN_LENGTH)


_TINY_CALL = ArrayFunction("compiled_call", axpy, [floats(8)] * 3, Work(128, 24))

SUITE = (
    Section(
        "Latency",
        training.ENGINES,
        (
            Case("first_result", _first_result, target="3x", without=("torch",)),
            Case("100_new_sizes", _new_sizes, target="100x", without=("torch",)),
            Case("compiled_call", _TINY_CALL.measure, target="1x", without=("torch",)),
            Case("uncompiled_op", _uncompiled_op, target="1x", without=("torch.compile",)),
        ),
        summary="none",
        rivals=("jax",),
        remark="first_result runs from the import, with an empty cache and NumPy loaded. JAX's "
        "time includes importing ml_dtypes, which takes about 0.9 s in version 0.7.0.",
    ),
    Section(
        "Latency of a training step",
        training.ENGINES,
        (Case("sgd_step", training.CLASSIFIER.measure, target="1.5x"),),
        summary="none",
    ),
)
