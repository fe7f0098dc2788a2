"""How fusile's own time grows with the data, the threads and the graph."""

from __future__ import annotations

import contextlib
import os
import random
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from time import perf_counter

import numpy as np

from benchmarks.array_function import Array, ArrayFunction, Namespace, compile_for, floats, generate
from benchmarks.checking import check, widen
from benchmarks.definitions import Case, Measurement, Section
from benchmarks.engines import Engine, Fusile
from benchmarks.isolation import in_new_process
from benchmarks.suites import fused, matmul
from benchmarks.timing import ROUNDS, time_round

SCALE = 10
COMPUTE_BOUND = ("gelu", "haversine", "nearest", "gemm_1024", "gemm_f64", "attention")
NODES_PER_LAYER = 5


def _larger(
    usual: ArrayFunction, large: ArrayFunction, engine: Engine, budget: float
) -> Measurement:
    # NumPy's reference and its temporaries take most of the room.
    needed = 4 * large.work.bytes + 2 * 2**30
    if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2:
        return Measurement(note="too little memory")
    calls = usual.prepare(engine), large.prepare(engine, widen_reference=False)
    rounds = [[time_round(call, budget / ROUNDS) for call in calls] for _ in range(ROUNDS)]
    usual_times, large_times = np.transpose(rounds)
    note = f"{np.median(large_times / usual_times):.1f}x the usual size's time"
    return Measurement(float(np.median(large_times)), note)


def _two_cores() -> list[int]:
    """The first and one before the middle, which are seldom two threads of one core."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [0, 1]
    return [cores[0], cores[min(max(len(cores) // 2 - 1, 1), len(cores) - 1)]]


@contextlib.contextmanager
def _pinned(cores: list[int]) -> Iterator[None]:
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    usual = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, usual)


def _two_threads(name: str, engine: Engine, budget: float) -> Measurement:
    functions = {item.name: item for item in (*fused.functions(), *matmul.FUNCTIONS)}
    call, usual = functions[name].prepare(engine), engine.xp.get_num_threads()

    def time_on(cores: list[int]) -> float:
        with _pinned(cores):
            engine.xp.set_num_threads(len(cores))
            return time_round(call, budget / ROUNDS)

    # The cores of a shared machine differ in speed, so one thread is timed on each of the two.
    pair = _two_cores()
    try:
        ones, twos = np.transpose(
            [
                (statistics.harmonic_mean([time_on([core]) for core in pair]), time_on(pair))
                for _ in range(2 * ROUNDS)
            ]
        )
    finally:
        engine.xp.set_num_threads(usual)
    note = f"{np.median(ones) * 1e3:.3g} ms to {np.median(twos) * 1e3:.3g} ms"
    return Measurement(float(np.median(ones / twos)), note)


def long_graph(nodes: int, xp: Namespace, x: Array, y: Array) -> Array:
    """Apply about `nodes` operations, in a random order so that kernels seldom repeat."""
    layers = (
        lambda x: xp.tanh(x * y + x) * 0.5 + y,
        lambda x: (x - xp.mean(x, axis=1, keepdims=True)) * 0.5 * y + y,
        lambda x: xp.sqrt(x * x + 1) * y - y,
        lambda x: xp.maximum(x * 0.5, y) * y + x * 0.25,
    )
    for layer in random.Random(0).choices(layers, k=nodes // NODES_PER_LAYER):
        x = layer(x)
    return x


def _time_first_call(nodes: int) -> float:
    engine = Fusile()
    arrays = generate([floats(16, 64)] * 2)
    arguments = [engine.asarray(array) for array in arrays]
    engine.finish(compile_for(engine, lambda xp, x, y: x + y)(*arguments))  # Loads LLVM.
    start = perf_counter()
    result = engine.finish(compile_for(engine, partial(long_graph, nodes))(*arguments))
    seconds = perf_counter() - start
    check(result, long_graph(nodes, np, *map(widen, arrays)))
    return seconds


def _first_call(nodes: int, engine: Engine, budget: float) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        seconds = in_new_process(_time_first_call, nodes, cache_folder=folder)
    return Measurement(seconds, f"{seconds / nodes * 1e6:.0f} µs a node")


SUITE = (
    Section(
        "Ten times the size",
        ("fusile",),
        tuple(
            Case(f"{large.name}/large", partial(_larger, usual, large), large.work)
            for usual, large in zip(fused.functions(), fused.functions(SCALE))
        ),
        summary="none",
        remark="Where the usual size fits in the caches, the time can grow more than tenfold.",
    ),
    Section(
        "Two threads against one",
        ("fusile",),
        tuple(
            Case(f"{name}/threads", partial(_two_threads, name), target="1.7x")
            for name in COMPUTE_BOUND
        ),
        unit="factor",
        summary="none",
    ),
    Section(
        "Tracing and compiling",
        ("fusile",),
        (
            Case("nodes_1000", partial(_first_call, 1000)),
            Case("nodes_10000", partial(_first_call, 10_000), target="about 10x nodes_1000"),
        ),
        summary="none",
        remark="The first call, with an empty cache.",
    ),
)
