"""The buffer pool, and the bounded cache."""

import itertools
import mmap
import sys
import weakref

import numpy as np
import pytest

import fusile as fx
from fusile.runtime import buffers, pages, pool
from fusile.runtime.caches import Cache

SHAPE = (1237, 101)


def test_a_buffer_is_reused_only_once_its_last_view_is_gone():
    array = buffers.allocate(SHAPE, fx.float32)
    address, view = array.ctypes.data, array[5:].T
    live = fx.stats().live_bytes
    del array
    other = buffers.allocate(SHAPE, fx.float32)
    assert not np.shares_memory(other, view)
    assert fx.stats().peak_bytes >= fx.stats().live_bytes >= live + other.nbytes
    del view
    assert buffers.allocate(SHAPE, fx.int32).ctypes.data == address


@pytest.mark.parametrize("name", ["bool", "int16", "bfloat16", "complex128"])
def test_buffers_are_aligned_typed_and_apart(name):
    dtype = getattr(fx, name)
    arrays = [buffers.allocate((size,), dtype) for size in (40_000, 40_001, 40_000, 65_537)]
    for array in arrays:
        assert (array.dtype, array.ctypes.data % pool.ALIGNMENT) == (dtype, 0)
        assert buffers.owns_memory(array)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))


@pytest.mark.parametrize(
    "export",
    [memoryview, np.from_dlpack, lambda x: x.view(np.recarray)[1:], lambda x: x[1:].view("u1")[2:]],
)
def test_any_export_keeps_a_buffer_out_of_the_pool(export):
    kept = export(buffers.allocate(SHAPE, fx.float32))
    assert not np.shares_memory(buffers.allocate(SHAPE, fx.float32), np.asarray(kept))


def test_memory_beyond_the_idle_limit_is_freed_as_its_arrays_die(monkeypatch):
    monkeypatch.setattr(pool, "IDLE_LIMIT", 1 << 20)
    arrays = [buffers.allocate((1 << 20,), fx.uint8) for _ in range(8)]
    blocks = [weakref.ref(array.base) for array in arrays[1:]]
    while arrays:
        arrays.pop()
    assert sum(block() is not None for block in blocks) <= 1


def test_an_impossible_allocation_raises_memory_error():
    live = fx.stats().live_bytes
    for shape in [(2**55,), (2**40, 2**40)]:
        with pytest.raises(MemoryError, match="cannot allocate"):
            buffers.allocate(shape, fx.float64)
    assert fx.stats().live_bytes <= live


def test_dense_copies_only_what_kernels_cannot_read():
    array = np.arange(20_000.0).reshape(100, 200)
    assert buffers.dense(array) is array
    misaligned = np.frombuffer(bytes(81), np.float64, offset=1)
    for awkward in (array.T, array[::-1], misaligned):
        assert buffers.dense(awkward).flags.carray
        np.testing.assert_array_equal(buffers.dense(awkward), awkward)


def test_a_view_counts_as_another_holder():
    holder = [np.zeros(3)]
    assert buffers.is_only_holder(holder, 0)
    view = holder[0][1:]
    assert not buffers.is_only_holder(holder, 0)
    assert not buffers.owns_memory(view)


def test_a_cache_drops_what_was_used_longest_ago():
    cache = Cache(3)
    for key in "abc":
        cache.put(key, key.upper())
    cache.get("a")
    cache.put("d", "D")
    assert [cache.get(key) for key in "abcd"] == ["A", None, "C", "D"]


@pytest.mark.skipif(sys.platform != "linux", reason="asks Linux for pages")
@pytest.mark.parametrize("is_slow", [False, True])
def test_populating_memory_keeps_its_data_and_turns_from_slow_huge_pages(is_slow, monkeypatch):
    advice, advise = [], pages.advise
    monkeypatch.setattr(pages, "advise", lambda *x: (advice.append(x), advise(*x)))
    monkeypatch.setattr(pages, "_SLOW_SECONDS", -1 if is_slow else 99)
    monkeypatch.setattr(pages, "_PAUSE_SECONDS", 99)
    monkeypatch.setattr(pages._HugePages, "slow_until", 0.0)
    whole = np.zeros(9 << 20, np.uint8)
    whole[::1_000_003] = 7
    part = whole[5001:-77]
    pages.populate(part)
    np.testing.assert_array_equal(np.flatnonzero(whole), np.arange(0, whole.size, 1_000_003))
    first = part.ctypes.data
    assert all(first <= start < start + size <= first + part.size for start, size, _ in advice)
    populated = sum(size for _, size, kind in advice if kind == pages._POPULATE)
    assert part.size - 2 * mmap.PAGESIZE < populated <= part.size
    assert (pages._NO_HUGE_PAGES in [kind for *_, kind in advice]) == is_slow
