"""Sending a NumPy call to our version of it, or else to NumPy with real values."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusile import ops as xp
from fusile.dims import SymbolicFloat, SymbolicInt, TraceError
from fusile.ir import dtypes
from fusile.lazy.array import Array, spec_of
from fusile.lazy.concrete import to_numpy
from fusile.lazy.tracing import is_tracing
from fusile.lazy.values import user_line
from fusile.ops.arguments import finished
from fusile.ops.numpy.registry import NotCoveredError, implementation_of
from fusile.ops.operands import as_array, cast
from fusile.runtime.counters import count_fallback

OURS = frozenset((Array, SymbolicInt, SymbolicFloat))
_NO_VALUE = inspect.signature(np.sum).parameters["keepdims"].default
# Functions written in C have no signature before NumPy 2.4.
_PARAMETERS = {np.dot: ["a", "b", "out"], np.concatenate: ["arrays", "axis", "out"]}


def is_foreign(kind: type, protocol: str) -> bool:
    """Whether another library's type has its own say in a call."""
    return kind not in OURS and hasattr(kind, protocol) and not issubclass(kind, np.ndarray)


def holds_ours(value: Any) -> bool:
    """Whether an array or a symbolic number of ours is in a value or its nested sequences."""
    if not isinstance(value, list | tuple):
        return type(value) in OURS
    kinds = set(map(type, value))
    nested = any(issubclass(kind, list | tuple) for kind in kinds)
    return not OURS.isdisjoint(kinds) or (nested and any(map(holds_ours, value)))


def apply_function(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """Carry out a call of one of NumPy's functions."""
    arguments, options = _normalised(function, arguments, options)
    out = options.pop("out", None)
    try:
        result = _covered(function, arguments, options)
    except NotCoveredError as error:
        name = f"{function.__module__}.{function.__name__}"
        result = run_in_numpy(name, function, arguments, options, str(error))
    if out is None:
        return result
    if as_array(result).shape != out.shape:
        raise ValueError(
            f"{function.__name__}: out has the shape {out.shape}, but the result has {result.shape}"
        )
    return store(out, result, options.get("casting", "same_kind"))


@functools.cache
def _parameters(function: Any) -> tuple[list[str], int]:
    """The names of a function's positional parameters, and how many of them are required."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return _PARAMETERS.get(function, []), 0
    positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [p.name for p in positional], sum(p.default is p.empty for p in positional)


def _normalised(
    function: Any, arguments: Sequence[Any], options: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """A call with its required arguments by position, and those from ``out`` on by keyword."""
    names, required = _parameters(function)
    arguments, options = list(arguments), dict(options)
    while len(arguments) < required and names[len(arguments)] in options:
        arguments.append(options.pop(names[len(arguments)]))
    if "out" in names:
        position = names.index("out")
        options.update(zip(names[position:], arguments[position:]))
        del arguments[position:]
    return arguments, {name: value for name, value in options.items() if value is not _NO_VALUE}


def _covered(function: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
    ours, count = implementation_of(function)
    arguments = [*map(as_array, arguments[:count]), *arguments[count:]]
    try:
        return ours(*arguments, **options)
    except TypeError:
        try:
            inspect.signature(ours).bind(*arguments, **options)
        except TypeError:
            extra = options.keys() - inspect.signature(ours).parameters.keys()
            raise NotCoveredError(", ".join(sorted(extra)) or "these arguments") from None
        raise


def run_in_numpy(
    name: str,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    options: dict[str, Any],
    reason: str = "",
) -> Any:
    """Call NumPy itself on evaluated values. While tracing, that needs them to be known."""
    try:
        values = _real(tuple(arguments))
        named = {key: _real(value) for key, value in options.items()}
    except TraceError:
        raise TraceError(
            f"{user_line()}: fusile cannot compile or differentiate {name}"
            f"{f' with {reason}' if reason else ''}, and NumPy needs values that are not known "
            "here. Write this step with other functions, or move it out of the traced function."
        ) from None
    result = function(*values, **named)
    if not is_tracing():
        count_fallback(name)
    return _adopted(result) if _holds_array((*arguments, *options.values())) else result


def _holds_array(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_array, value))
    return type(value) is Array


def _real(value: Any) -> Any:
    """A value with NumPy arrays and Python numbers in place of ours."""
    if type(value) is Array:
        data = to_numpy(value, drops_gradient=True)
        return data[()] if value._scalar else data
    if type(value) in OURS:
        return value.concrete()
    return _rebuilt(value, _real) if holds_ours(value) else value


def _adopted(result: Any) -> Any:
    """A result with our arrays in place of NumPy's, where we have the dtype."""
    if isinstance(result, list | tuple):
        return _rebuilt(result, _adopted)
    if isinstance(result, np.generic) and is_supported(result.dtype):
        return finished(as_array(result))
    return as_array(result) if type(result) is np.ndarray and is_supported(result.dtype) else result


def _rebuilt(items: Any, convert: Callable[[Any], Any]) -> Any:
    return getattr(type(items), "_make", type(items))(map(convert, items))


def is_supported(dtype: Any) -> bool:
    """Whether a description is that of a numeric dtype that fusile has."""
    try:
        return dtypes.kind(dtypes.as_dtype(dtype)) in "biufc" and np.dtype(dtype).isnative
    except TypeError:
        return False


def store(out: Any, result: Any, casting: Any = "same_kind", where: Any = True) -> Any:
    """Write a result into our array or NumPy's, as ``out=`` does, and return that array."""
    result = as_array(result)
    if type(out) is not Array:
        return _store_in_numpy(out, result, casting, where)
    if not xp.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(
            f"cannot cast the result from {result.dtype} to {out.dtype} with the rule "
            f"{casting!r}; convert it with astype, or write into an array of its dtype"
        )
    if result.ndim > out.ndim:
        raise ValueError(f"the result {spec_of(result)} does not fit into out, {spec_of(out)}")
    result = cast(result, out.dtype)
    out[...] = result if where is True else xp.where(as_array(where), result, out)
    return out


def _store_in_numpy(out: Any, result: Array, casting: Any, where: Any) -> np.ndarray:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    try:
        values, chosen = _real((result, where))
    except TraceError:
        raise TraceError(
            f"{user_line()}: a traced value cannot be written into a plain NumPy array. Pass that "
            "array as an argument, copy it first with np.array(a), or write `a = a + b` in place "
            "of `a += b`."
        ) from None
    np.copyto(out, values, casting, chosen)
    return out
