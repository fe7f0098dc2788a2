"""The device that a value belongs to, and where its data lies just now.

The first is part of what the user sees, and decides which backend computes. The second is a matter
of speed alone: `use_backend` may compute anything anywhere, and data follows when it is needed.
"""

from __future__ import annotations

import copy
from typing import Any

from fusile.lazy.values import Borrowed, Value, leaf
from fusile.runtime.backend import Backend, current_backend
from fusile.runtime.devices import DeviceArray, fits_a_device, on_host
from fusile.runtime.locks import fork_safe_lock

# Held while values get their data, and while that data moves.
evaluating = fork_safe_lock()


def data_for(backend: Backend, value: Value) -> Any:
    """An evaluated value's data in a form that a backend takes.

    It moves for good only to where the value would be computed with by itself. Backends with a
    device take NumPy arrays too, and copy them for each run.
    """
    data = value.data
    if isinstance(data, DeviceArray) == bool(backend.device) or type(data) is tuple:
        return data
    stays = type(value) is Borrowed or current_backend(value.device).device != backend.device
    if stays or not fits_a_device(data.dtype):
        return data if backend.device else on_host(data)
    with evaluating:
        value.data = data = backend.upload(data) if backend.device else on_host(data)
    return data


def bring_data(backend: Backend, values: list[Value]) -> list[tuple[Value, Any]]:
    """Give values data that a backend takes. Returns the shared memory to put back afterwards."""
    lent: list[tuple[Value, Any]] = [(x, x.data) for x in values if type(x) is Borrowed]
    for value in values:
        if value.data is not None:
            value.data = data_for(backend, value)
    return lent


def assigned_to(device: str | None, value: Value) -> Value:
    """The same contents, as a value of a device. Only pending work may be for another one."""
    if value.data is not None:
        return leaf(value.data, device=device)
    twin = copy.copy(value)
    # Reference counts tell whether an operand may be overwritten, so the twin needs its own.
    twin.device, twin.inputs = device, tuple([*value.inputs])
    return twin
