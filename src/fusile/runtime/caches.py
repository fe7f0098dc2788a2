"""A bounded cache in memory."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class Cache(Generic[V]):
    """Keeps the ``capacity`` entries used last. Threads may share it; at worst, work is redone."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: OrderedDict[Hashable, V] = OrderedDict()

    def get(self, key: Hashable) -> V | None:
        """The entry for a key, if there is one."""
        entry = self._entries.get(key)
        # Hashing a long key again costs time, and order only matters once space runs short.
        if entry is not None and 2 * len(self._entries) > self.capacity:
            with contextlib.suppress(KeyError):
                self._entries.move_to_end(key)
        return entry

    def put(self, key: Hashable, entry: V) -> V:
        """Store an entry, and return it."""
        self._entries[key] = entry
        with contextlib.suppress(KeyError):
            while len(self._entries) > self.capacity:
                self._entries.popitem(last=False)
        return entry

    def clear(self) -> None:
        """Forget everything."""
        self._entries.clear()

    def __len__(self) -> int:
        return len(self._entries)
