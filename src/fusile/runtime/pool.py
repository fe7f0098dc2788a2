"""The pool of memory for arrays.

A fresh allocation costs a page fault for each page, which is several times the cost of filling it.
So blocks are lent out, and come back when the last array on them dies.

After a large kernel the interpreter has left the caches, and each step of Python costs several
times its usual time. Lending therefore takes few steps, and giving back takes none: a weak
reference appends itself to a list, which the next borrower looks at.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections import deque

import numpy as np

from fusile.ir import DType
from fusile.locks import fork_safe_lock

ALIGNMENT = 64
# Large NumPy arrays start 16 bytes into a page. Were a result just past that, each load would look
# as if it needed the store before it, since processors compare only the places within the page.
_PAGE = 4096
# NumPy asks for huge pages for arrays of this size.
_HUGE_PAGES_FROM = 1 << 22
# Idle blocks are kept up to this many bytes; the ones idle longest go first.
IDLE_LIMIT = 1 << 30
_ALWAYS_KEPT = 1 << 25


class Block(np.ndarray):
    """Bytes, of which those from ``start`` on are aligned.

    Being a subclass, it is not what NumPy makes the base of a view. That is the array which
    borrowed it, and so this array lives for as long as any of its views.
    """

    __slots__ = ("idle_since", "loan", "shelf", "start")
    idle_since: int
    loan: _Loan | None
    shelf: Shelf
    start: int


class _Loan(weakref.ref[np.ndarray]):
    __slots__ = ("block",)
    block: Block


class _Usage:
    live = peak = most_live = held = 0


_lock = fork_safe_lock()
_usage = _Usage()
_shelves: dict[int, Shelf] = {}
_returned: list[_Loan] = []
_return_later = _returned.append
_clock = itertools.count()


class Shelf:
    """The idle blocks of one capacity."""

    __slots__ = ("blocks", "capacity")

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.blocks: deque[Block] = deque()

    def lend(self, shape: tuple[int, ...], dtype: DType) -> np.ndarray:
        """An uninitialised C-ordered array of at most the shelf's capacity."""
        with _lock:
            block = _returned.pop().block if _returned else None
            # In a loop, what was just given back is what is wanted next.
            if block is None or block.shelf is not self:
                block = self._take(block)
        array: np.ndarray = np.ndarray(shape, dtype, block, block.start)
        block.loan = loan = _Loan(
            array, _return_later if _usage.held <= IDLE_LIMIT else _return_now
        )
        loan.block = block
        return array

    def _take(self, returned: Block | None) -> Block:
        if returned is not None:
            _shelve(returned)
        _shelve_returned()
        try:
            block = self.blocks.pop()
        except IndexError:
            block = self._new_block()
        _usage.live += self.capacity
        _usage.peak = max(_usage.peak, _usage.live)
        _usage.most_live = max(_usage.most_live, _usage.live)
        return block

    def _new_block(self) -> Block:
        alignment = _PAGE if self.capacity >= 16 * _PAGE else ALIGNMENT
        # Sizes that keep changing must not pile up idle blocks beyond what the program uses.
        for idle_limit in (max(_usage.most_live, _ALWAYS_KEPT), 0):
            trim(idle_limit)
            try:
                block = Block(self.capacity + alignment, np.uint8)
            except (MemoryError, ValueError, OverflowError):
                continue
            block.shelf, block.start = self, -block.ctypes.data % alignment
            _usage.held += self.capacity
            return block
        raise MemoryError(
            f"cannot allocate {self.capacity / 2**30:,.1f} GiB for an array; work in smaller pieces"
        )


def shelf_for(size: int, lasts: bool = False) -> Shelf:
    """The shelf for so many bytes. Each power of two has eight, so that similar sizes share one.

    A large array that ``lasts`` gets no spare room, of which a huge page would take up to 2 MiB.
    """
    grain = _PAGE if lasts and size >= _HUGE_PAGES_FROM else 1 << max(size.bit_length() - 4, 0)
    capacity = -(-size // grain) * grain
    return _shelves.get(capacity) or _shelves.setdefault(capacity, Shelf(capacity))


def _shelve(block: Block) -> None:
    block.loan, block.idle_since = None, next(_clock)
    _usage.live -= block.shelf.capacity
    block.shelf.blocks.append(block)


def _shelve_returned() -> None:
    while _returned:
        _shelve(_returned.pop().block)


def _return_now(loan: _Loan) -> None:
    _returned.append(loan)
    trim(IDLE_LIMIT)


def trim(limit: int) -> None:
    """Free idle blocks until they take at most so many bytes."""
    with _lock:
        _shelve_returned()
        while _usage.held - _usage.live > limit and (
            stocked := [shelf for shelf in list(_shelves.values()) if shelf.blocks]
        ):
            # The cycle collector may free an array meanwhile, and so trim in the middle of this.
            with contextlib.suppress(IndexError):
                oldest = min(stocked, key=lambda shelf: shelf.blocks[0].idle_since)
                oldest.blocks.popleft()
                _usage.held -= oldest.capacity


def usage(reset_peak: bool = False) -> tuple[int, int]:
    """The bytes in use, and the most that they have been."""
    with _lock:
        _shelve_returned()
        if reset_peak:
            _usage.peak = _usage.live
        return _usage.live, _usage.peak
