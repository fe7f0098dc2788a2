"""Runs of launches with no need for the host in between, which repeat as CUDA graphs."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fusile.backends.cuda.driver import DEFAULT_STREAM, Gpu
from fusile.backends.cuda.launches import Call, Launch
from fusile.runtime.caches import Cache
from fusile.runtime.counters import totals

# Fewer calls start sooner one by one.
_FEWEST_RECORDED = 3
_GRAPHS_KEPT = 16


class BoundLaunch(NamedTuple):
    """A launch, its calls for some sizes, and the homes of its buffers."""

    launch: Launch
    calls: list[Call]
    homes: list[int]

    def start(self, addresses: list[int], stream: int = DEFAULT_STREAM) -> None:
        """Put the calls into a stream."""
        own = [addresses[home] for home in self.homes]
        for call in self.calls:
            call(own, stream)


class Segment:
    """Launches in a row. A graph holds addresses, so one is recorded when the same come again."""

    def __init__(self, launches: list[BoundLaunch]) -> None:
        self.launches = launches
        self.may_fail = any(bound.launch.failures for bound in launches)
        self._is_long = sum(len(bound.calls) for bound in launches) >= _FEWEST_RECORDED
        self._homes = sorted({home for bound in launches for home in bound.homes})
        self._seen: Cache[bool] = Cache(_GRAPHS_KEPT)
        self._graphs: Cache[Callable[[], None]] = Cache(_GRAPHS_KEPT)

    def start(self, device: Gpu, addresses: list[int]) -> None:
        """Launch them all, without waiting for them."""

        def one_by_one(stream: int) -> None:
            for bound in self.launches:
                bound.start(addresses, stream)

        totals.launches += len(self.launches)
        if not self._is_long:
            return one_by_one(DEFAULT_STREAM)
        key = tuple([addresses[home] for home in self._homes])
        if replay := self._graphs.get(key):
            replay()
        elif self._seen.get(key):
            self._graphs.put(key, device.record(one_by_one))()
        else:
            self._seen.put(key, True)
            one_by_one(DEFAULT_STREAM)
