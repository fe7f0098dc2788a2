"""Times a call within a budget."""

import statistics
from collections.abc import Callable
from time import perf_counter

SHORTEST_SAMPLE = 2e-4
ROUNDS, MOST_ROUNDS = 8, 24


class _Turns:
    """A worker replaces `give_way` with what lets the other engines have their turn."""

    give_way: Callable[[], None] = staticmethod(lambda: None)
    after_round: Callable[[float], None] = staticmethod(lambda seconds: None)


turns = _Turns()


def time_once(call: Callable[[], object]) -> float:
    """Return the seconds that one call takes."""
    start = perf_counter()
    call()
    return perf_counter() - start


def median_time(call: Callable[[], object], budget: float) -> float:
    """Return the median seconds a call takes, over short rounds that each begin with a warm-up.

    The engines take turns between rounds, so a machine whose speed drifts slows them all alike.
    Very short calls are timed in batches, so that reading the clock does not count.
    """
    medians: list[float] = []
    # Calls that are short beside a round vary most from one to the next, and cost little to repeat.
    while len(medians) < ROUNDS or (len(medians) < MOST_ROUNDS and min(medians) < budget / 64):
        turns.give_way()
        medians.append(time_round(call, budget / ROUNDS))
        turns.after_round(medians[-1])
    return statistics.median(medians)


def time_round(call: Callable[[], object], seconds: float) -> float:
    """Warm up for a third of the time, and return the median of the calls in the rest."""
    warm_until = perf_counter() + seconds / 3
    estimate = time_once(call)
    while perf_counter() < warm_until:
        estimate = min(estimate, time_once(call))
    batch = max(1, int(SHORTEST_SAMPLE / max(estimate, 1e-7)))
    samples: list[float] = []
    deadline = perf_counter() + seconds * 2 / 3
    while not samples or perf_counter() < deadline:
        start = perf_counter()
        for _ in range(batch):
            call()
        samples.append((perf_counter() - start) / batch)
    return statistics.median(samples)
