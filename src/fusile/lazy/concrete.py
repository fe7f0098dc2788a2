"""Getting real values out of arrays, where that is possible."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.dims import Size, TraceError, symbolic
from fusile.ir import dtypes, primitives
from fusile.lazy import trees
from fusile.lazy.array import Array, bind, read, root_of, shown_by
from fusile.lazy.evaluation import evaluate
from fusile.lazy.examples import example_of, origin_of
from fusile.lazy.tracing import entering
from fusile.lazy.values import Value, context, user_line
from fusile.runtime.backend import current_backend

_REMEDY = (
    "Use array operations such as fx.where or fx.cond in place of a Python branch, create arrays "
    "that you write into with fx.zeros or np.zeros_like(x), list the argument in static_argnames, "
    "or move this step out of the traced function."
)


class _UnknownError(Exception):
    """A value depends on an argument that has no example."""


def eval(*trees_of_arrays: Any) -> None:
    """Compute every array in these nested containers now, together, so that they share work.

    Reading an array evaluates it anyway. Inside a traced function this does nothing.
    """
    first = trees_of_arrays[0] if len(trees_of_arrays) == 1 else None
    for item in first if type(first) is list or type(first) is tuple else (first,):
        if type(item) is not Array or item._base is not None or item._value.data is None:
            break
    else:
        return None
    if context.trace is None:
        leaves = trees.flatten(trees_of_arrays)[0]
        values = [read(root_of(x)) for x in leaves if type(x) is Array]
        for value in values:
            if value.data is None:
                return evaluate(values)


def stored_data(array: Array) -> np.ndarray:
    """The storage behind an array outside any trace. It is evaluated, and must not be written."""
    value = read(root_of(array))
    if value.data is None:
        evaluate([value])
    if (data := value.data) is None:
        raise RuntimeError(
            f"the {current_backend().name!r} backend computes no values; "
            "read the array outside its use_backend block"
        )
    return shown_by(data, array._steps) if array._steps else data


def to_numpy(
    array: Array, purpose: str = "a NumPy array", drops_gradient: bool = False
) -> np.ndarray:
    """The array's contents as a read-only NumPy array.

    While tracing this works only where the value is known. ``purpose`` says in the error what it
    was needed as. ``drops_gradient`` marks conversions that would hide a float from ``grad``.
    """
    try:
        data = _data(array, drops_gradient and dtypes.kind(array.dtype) in "fc").view()
    except _UnknownError:
        raise TraceError(
            f"{user_line()}: Python needs {purpose} from a {array._spec} array whose values are "
            f"not known until the function runs. {_REMEDY}"
        ) from None
    data.flags.writeable = False
    return data


def to_python(array: Array, purpose: str, convert: Callable[[np.ndarray], Any]) -> Any:
    """The contents as Python numbers. Under ``grad`` they may be logged, but not computed with."""
    result = convert(to_numpy(array, purpose))
    trace = context.trace
    if trace and trace.differentiated and origin_of(trace, read(array)).carries_gradient:
        pending, line = [result], user_line()
        while pending:
            if type(item := pending.pop()) is list:
                pending += item
            elif type(item) is float:
                trace.read_out[id(item)] = (item, line)
    return result


def lost_derivative(line: str) -> TraceError:
    """The error for a computation that goes on from a number which ``line`` read out."""
    return TraceError(
        f"{line}: item() and tolist() cut this value off from the derivative, and yet the result "
        "is computed from it. Keep it an array, or write fx.stop_gradient(x).item() if it is "
        "meant as a constant."
    )


def known_value(array: Array) -> np.ndarray | None:
    """The contents of an array if it is a constant of the current trace or outside any trace."""
    is_constant = context.trace is None or origin_of(context.trace, read(array)).is_constant
    return to_numpy(array) if is_constant else None


def _data(array: Array, protect_gradient: bool) -> np.ndarray:
    trace = context.trace
    if trace is None:
        return stored_data(array)
    value = read(array)
    if value.primitive is primitives.constant:
        return value.params["value"].array
    origin = origin_of(trace, value)
    if not origin.has_example:
        raise _UnknownError
    if protect_gradient and origin.carries_gradient:
        raise TraceError(
            f"{user_line()}: turning this array into a Python or NumPy number would cut it off "
            "from the derivative. Use fusile's functions on it, or fx.stop_gradient(x) if it is "
            "meant as a constant."
        )
    example = example_of(trace, value)
    with entering(trace.parent):
        return _data(example, protect_gradient)


def data_size(array: Array, signed: bool = False) -> Any:
    """A 0-d integer array as a size: an ``int`` if it is known, or else a new symbolic one."""
    try:
        return int(_data(array, False))
    except _UnknownError:
        trace = context.trace
        assert trace is not None
    symbol = trace.scope.new_symbol(signed)
    trace.sizes.append((symbol, read(bind(primitives.convert, array, dtype=dtypes.int64))))
    return symbolic(symbol.dim)


def size_from_data(size: Size) -> Value | None:
    """The 0-d int64 for which `data_size` gave this size in the current trace, if it did."""
    if context.trace is None or isinstance(size, int):
        return None
    return next((x for symbol, x in reversed(context.trace.sizes) if symbol.dim == size), None)
