"""Measures cases on one engine: `python -m benchmarks.worker SUITE ENGINE BUDGET`.

It works only when told to. Each line on its input names the case to go on with, and it answers
with a line of JSON: the result, or null if it needs another turn.
"""

from __future__ import annotations

import faulthandler
import functools
import json
import os
import statistics
import sys
import traceback
from dataclasses import asdict, replace

import numpy as np

from benchmarks.definitions import Case, Measurement, Work
from benchmarks.engines import ENGINES, Engine
from benchmarks.isolation import CASE_TIME_LIMIT
from benchmarks.suites import SUITES
from benchmarks.timing import turns


@functools.cache
def _engine(name: str) -> Engine:
    return ENGINES[name]()


@functools.cache
def _bandwidth() -> float:
    from fusile.backends.cpu import peak

    return peak.measure_bandwidth()


def _fma_peak(work: Work) -> float:
    from fusile.backends.cpu import peak

    return peak.measure_fma_peak(np.dtype(work.dtype), tries=1)


def describe_share(work: Work, seconds: float, rounds: list[tuple[float, float]]) -> str:
    """Say what share a run reached of the limit that binds it, memory bandwidth or FMA peak.

    `rounds` holds each round's time, and the FMA peak just after it.
    """
    times, peaks = zip(*(rounds or [(seconds, _fma_peak(work))]))
    bandwidth, fma_peak = _bandwidth(), statistics.median(peaks)
    memory_share = work.bytes / seconds / bandwidth
    fma_share = work.flops / seconds / fma_peak
    if memory_share > fma_share:
        return f"{memory_share:.0%} of {bandwidth / 1e9:.0f} GB/s"
    best = f"at best {work.flops / min(times) / max(peaks):.0%} of {max(peaks) / 1e9:.0f}"
    return f"{fma_share:.0%} of {fma_peak / 1e9:.0f} GFLOP/s ({best})"


def measure(case: Case, engine_name: str, budget: float) -> Measurement:
    """Measure one case, turning a failure into the cell's text."""
    work, rounds = case.work if engine_name == "fusile" else None, []
    # The peak of a shared machine drifts, so it is sampled in each of the case's own rounds.
    turns.after_round = lambda seconds: work and rounds.append((seconds, _fma_peak(work)))
    try:
        engine = _engine(engine_name)
        engine.reset()
        result = case.measure(engine, budget)
    except Exception as error:
        traceback.print_exc(limit=-6)
        first_line = str(error).strip().partition("\n")[0]
        return Measurement(error=f"{type(error).__name__}: {first_line}"[:200])
    if work and result.value:
        notes = (result.note, describe_share(work, result.value, rounds))
        return replace(result, note="; ".join(filter(None, notes)))
    return result


def main(suite: str, engine_name: str, budget: str) -> None:
    """Measure the cases that are asked for."""
    faulthandler.enable()
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever an engine prints must not be taken for an answer.

    def give_way() -> None:
        print("null", file=answers, flush=True)
        if not sys.stdin.readline():
            sys.exit()

    turns.give_way = give_way
    cases = {case.name: case for section in SUITES[suite] for case in section.cases}
    while name := sys.stdin.readline().strip():
        faulthandler.dump_traceback_later(CASE_TIME_LIMIT, exit=True)
        result = measure(cases[name], engine_name, float(budget))
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(asdict(result)), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
