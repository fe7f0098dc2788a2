"""The ``device`` arguments of the namespace."""

from __future__ import annotations

from typing import Any

from fusile.lazy import trees
from fusile.lazy.array import Array, moved, read, wrap
from fusile.lazy.placing import data_for
from fusile.lazy.values import context, leaf
from fusile.runtime.backend import BACKENDS, backend_named
from fusile.runtime.devices import GPU, HOST, on_host, state


def checked_device(name: str, device: Any) -> str | None:
    """A device as values note it: None for the CPU. It is an error if it cannot be used."""
    if device is None or device == HOST:
        return None
    if device != GPU or BACKENDS[GPU].device is None:
        raise ValueError(f"{name}: fusile's only devices are {HOST!r} and {GPU!r}, not {device!r}")
    BACKENDS[GPU].activate()
    return GPU


def is_available(device: str) -> bool:
    """Whether this process can use a device."""
    try:
        checked_device("", device)
    except ValueError:
        return False
    return True


def placed(name: str, x: Array, device: Any) -> Array:
    """``x`` itself if it is on the device or none is given, and else a copy that is.

    A traced function runs on one device, so there this only asks for the GPU.
    """
    if device is None:
        return x
    wanted = checked_device(name, device)
    if context.trace is not None:
        context.trace.involve(wanted)
    if context.trace is not None or x.device == device:
        return x
    value = moved(read(x), wanted)
    if wanted is None:
        value = leaf(on_host(value.data))
    elif value.data is not None:
        data_for(backend_named(wanted), value)  # If it does not fit, this line should say so.
    result = wrap(value)
    result._scalar = x._scalar
    return result


def is_on_gpu(x: Any) -> bool:
    """Whether something is a fusile array on the GPU."""
    return type(x) is Array and x.device == GPU


def beside(result: Any, *operands: Any) -> Any:
    """A result that was not computed from its operands' values, on their device all the same."""
    if not state.in_use or not any(map(is_on_gpu, trees.flatten(operands)[0])):
        return result
    return trees.map_leaves(lambda x: placed("", x, GPU) if type(x) is Array else x, result)
