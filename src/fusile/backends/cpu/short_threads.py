"""Python threads that last for one piece of work, which NumPy or a native routine does."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from fusile.backends.cpu.threads import get_num_threads

Task = TypeVar("Task")


def on_threads(take: Callable[[Task], None], work_list: Iterable[Task]) -> None:
    """Call a function on each task, and raise the first error. It should mostly leave the GIL."""
    tasks = deque(work_list)
    count = min(get_num_threads(), len(tasks))
    errors: list[Exception] = []

    def work() -> None:
        with np.errstate(all="ignore"):
            while not errors:
                try:
                    task = tasks.popleft()
                except IndexError:
                    return
                try:
                    take(task)
                except Exception as error:
                    errors.append(error)

    helpers = [threading.Thread(None, work, "fusile-helper") for _ in range(count - 1)]
    try:
        with contextlib.suppress(RuntimeError):  # No more threads are allowed.
            for helper in helpers:
                helper.start()
        work()
    finally:
        tasks.clear()
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if errors:
        raise errors[0]
