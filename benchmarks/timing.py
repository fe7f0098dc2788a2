"""Times a call within a budget."""

import statistics
from collections.abc import Callable
from time import perf_counter

SHORTEST_SAMPLE = 2e-4
FEWEST_SAMPLES = 3


def time_once(call: Callable[[], object]) -> float:
    """Return the seconds that one call takes."""
    start = perf_counter()
    call()
    return perf_counter() - start


def median_time(call: Callable[[], object], budget: float) -> float:
    """Return the median seconds a call takes, after warming up for a quarter of `budget`.

    Very short calls are timed in batches, so that reading the clock does not count.
    """
    warm_until = perf_counter() + budget / 4
    estimate = time_once(call)
    while perf_counter() < warm_until:
        estimate = min(estimate, time_once(call))
    batch = max(1, int(SHORTEST_SAMPLE / max(estimate, 1e-7)))

    samples: list[float] = []
    deadline = perf_counter() + budget * 3 / 4
    while len(samples) < FEWEST_SAMPLES or perf_counter() < deadline:
        start = perf_counter()
        for _ in range(batch):
            call()
        samples.append((perf_counter() - start) / batch)
    return statistics.median(samples)
