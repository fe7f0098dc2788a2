"""The thread pool: Python threads that live inside a native loop."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import operator
import os
import threading

import numpy as np

from fusile.backends.cpu import runner
from fusile.locks import after_fork, fork_safe_lock

MOST_THREADS = 1024
_lock = fork_safe_lock()
_allocate_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)


class Pool:
    """So many threads, the caller's included. The workers start when they are first needed."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.control = np.zeros(runner.PER_THREAD + size * runner.THREAD_WORDS, np.int64)
        self.control[runner.THREADS] = size
        # The control block's address, once there are workers to read it.
        self.address = 0
        self._workers: list[threading.Thread] = []

    def start(self) -> None:
        """Start the workers, unless they are running."""
        with _lock:
            if self.address or self.size == 1 or self.control[runner.QUIT]:
                return
            self.address = self.control.ctypes.data
            work = runner.runner().function("worker", 2)
            for number in range(1, self.size):
                lock = _allocate_lock()
                _acquire_lock(lock, 1)
                self.control[runner.PER_THREAD + number * runner.THREAD_WORDS + runner.LOCK] = lock
                worker = threading.Thread(
                    None, work, f"fusile-{number}", (self.address, number), daemon=True
                )
                # Where no more threads are allowed, the others take this one's share.
                with contextlib.suppress(RuntimeError):
                    worker.start()
                    self._workers.append(worker)

    def stop(self) -> None:
        """End the workers. A caller that still uses the pool does its work alone."""
        with _lock:
            self.control[runner.QUIT] = 1
            for worker in self._workers:
                while worker.is_alive():
                    runner.runner().function("wake", 2)(self.address, self.size)
                    worker.join(0.01)


class _Current:
    pool: Pool | None = None


current = _Current()


def _cgroup_quota() -> float:
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            words = []
            for name in names:
                with open(f"/sys/fs/cgroup/{name}") as file:
                    words += file.read().split()
            quota, period = map(int, words)
            if quota > 0:
                return quota / period
    return MOST_THREADS


def _default_size() -> int:
    if wanted := os.environ.get("FUSILE_NUM_THREADS"):
        if not wanted.strip().isdecimal() or not 1 <= int(wanted) <= MOST_THREADS:
            raise ValueError(f"FUSILE_NUM_THREADS must be from 1 to {MOST_THREADS}, not {wanted!r}")
        return int(wanted)
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return max(min(cores, round(_cgroup_quota())), 1)


def pool() -> Pool:
    """The pool that kernels run on."""
    with _lock:
        if current.pool is None:
            current.pool = Pool(_default_size())
        return current.pool


def get_num_threads() -> int:
    """How many threads kernels run on."""
    return pool().size


def set_num_threads(count: int) -> None:
    """Run kernels on so many threads. Results have the same bits for any count.

    The default is ``FUSILE_NUM_THREADS``, or else the cores that this process may use.
    """
    if not 1 <= (count := operator.index(count)) <= MOST_THREADS:
        raise ValueError(f"set_num_threads takes a count from 1 to {MOST_THREADS}, not {count}")
    with _lock:
        if current.pool is None or current.pool.size != count:
            _stop()
            current.pool = Pool(count)


@atexit.register
def _stop() -> None:
    if current.pool is not None:
        current.pool.stop()


@after_fork
def _replace_lost_workers() -> None:
    current.pool = current.pool and Pool(current.pool.size)
