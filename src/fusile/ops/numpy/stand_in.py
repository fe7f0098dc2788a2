"""What ``np`` is while ``jit`` traces: NumPy, but for the calls that NumPy does not dispatch."""

from __future__ import annotations

import functools
import types
from typing import Any

import numpy as np

from fusile import ops as xp
from fusile.dims import SymbolicNumber
from fusile.lazy.array import Array
from fusile.lazy.tracing import is_tracing
from fusile.ops.arguments import finished
from fusile.ops.data_types import copy_of
from fusile.ops.numpy.dispatch import apply_function, holds_ours, is_supported
from fusile.ops.numpy.shapes import at_least
from fusile.ops.numpy.swapping import this_thread
from fusile.ops.operands import array_or_number, as_array, dtype_or_weak, promote_types

_MODULES = ("numpy", "numpy.fft", "numpy.lib", "numpy.lib.stride_tricks", "numpy.linalg")
# People write into what these make, so they make our arrays even from constants.
_FRESH = {np.empty, np.eye, np.full, np.identity, np.ones, np.zeros}
_FRESH_FROM_DATA = {
    *(np.arange, np.array, np.copy, np.linspace),
    *(np.empty_like, np.full_like, np.ones_like, np.zeros_like),
}
_FUNCTION_TYPES = (types.FunctionType, types.BuiltinFunctionType, type(np.sum))


def _is_active() -> bool:
    return this_thread.depth > 0 and is_tracing()


class _Module:
    """Forwards to one of NumPy's modules."""

    __slots__ = ("_module",)

    def __init__(self, module: types.ModuleType) -> None:
        object.__setattr__(self, "_module", module)

    def __getattribute__(self, name: str) -> Any:
        value = getattr(object.__getattribute__(self, "_module"), name)
        return replacement_for(value) if _is_active() and name[0] != "_" else value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "_module"), name, value)

    def __repr__(self) -> str:
        return repr(object.__getattribute__(self, "_module"))

    def __eq__(self, other: object) -> bool:
        return other is self or other is object.__getattribute__(self, "_module")

    def __hash__(self) -> int:
        return hash(object.__getattribute__(self, "_module"))


class _Function:
    """Forwards to one of NumPy's functions, unless the call concerns traced values."""

    def __init__(self, function: Any) -> None:
        self._function = function
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        function = self._function
        if not _is_active():
            return function(*arguments, **options)
        if function in _FRESH or holds_ours((*arguments, *options.values())):
            options.pop("like", None)
            return apply_function(function, arguments, options)
        result = function(*arguments, **options)
        from_list = function is np.asarray and arguments and type(arguments[0]) in (list, tuple)
        if (from_list or function in _FRESH_FROM_DATA) and type(result) is np.ndarray:
            return as_array(result) if is_supported(result.dtype) else result
        return result

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._function

    def __hash__(self) -> int:
        return hash(self._function)


class _Ufunc(_Function):
    """Forwards to a ufunc or a method of one. NumPy dispatches those, but not on lists."""

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        stacked = (
            as_array(x) if type(x) in (list, tuple) and holds_ours(x) else x for x in arguments[:1]
        )
        return self._function(*stacked, *arguments[1:], **options)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._function, name)
        return _Ufunc(value) if name in ("accumulate", "outer", "reduce") else value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._function)


def _length(x: Any, /) -> int:
    """``len``, which Python would force to a plain integer and so to a trace for each size."""
    return x.shape[0] if type(x) is Array and x.ndim else len(x)


class _Class(type):
    """A subclass of a scalar type or ``ndarray`` that passes for it, and also knows our arrays."""

    def __call__(cls, /, *arguments: Any, **options: Any) -> Any:
        original = cls.__bases__[0]
        if original is np.ndarray and _is_active() and _is_plain_array(arguments, options):
            return replacement_for(np.empty)(*arguments, **options)
        if original is np.ndarray or len(arguments) != 1 or not holds_ours(arguments):
            return original(*arguments, **options)
        return finished(copy_of(xp.asarray(arguments[0], np.dtype(original))))

    def __instancecheck__(cls, x: Any) -> bool:
        original = cls.__bases__[0]
        if type(x) is not Array:
            return isinstance(x, original)
        return issubclass(x.dtype.type if x._scalar else np.ndarray, original)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, cls.__bases__[0])

    def __eq__(cls, other: object) -> bool:
        return other is cls or cls.__bases__[0] == other

    def __hash__(cls) -> int:
        return hash(cls.__bases__[0])


def _is_plain_array(arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether a call of ``np.ndarray`` is one of ``np.empty``, with no buffer and no strides."""
    return len(arguments) <= 2 and options.keys() <= {"shape", "dtype", "order"}


class _Indexed:
    """Forwards to ``r_``, ``c_``, ``mgrid`` or ``ogrid``, which are called by indexing."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        items = [_concrete_slice(x) for x in (key if type(key) is tuple else (key,))]
        joins = self._original is np.r_ or self._original is np.c_
        if not joins or not holds_ours(items) or isinstance(items[0], str):
            return self._original[tuple(items) if type(key) is tuple else items[0]]
        parts = [array_or_number(np.r_[x] if type(x) is slice else x) for x in items]
        dtype = promote_types(*map(dtype_or_weak, parts))
        parts = [at_least(xp.asarray(x, dtype=dtype), 1) for x in parts]
        if self._original is np.r_:
            return xp.concat(parts)
        return xp.concat([x[:, None] if x.ndim == 1 else x for x in parts], axis=-1)


def _concrete_slice(item: Any) -> Any:
    if type(item) is not slice:
        return item
    ends = (item.start, item.stop, item.step)
    return slice(*(x.concrete() if issubclass(type(x), SymbolicNumber) else x for x in ends))


def replacement_for(value: Any) -> Any:
    """The stand-in for something of NumPy's, or the thing itself if it needs none."""
    kind = type(value)
    if value is len:
        return _length
    if kind is types.ModuleType:
        return _made(_Module, value) if value.__name__ in _MODULES else value
    if kind in _FUNCTION_TYPES:
        return _made(_Function, value)
    if kind is np.ufunc:
        return _made(_Ufunc, value)
    if kind is type and (value is np.ndarray or value in _SCALAR_TYPES):
        return _made(_subclass, value)
    if any(value is x for x in (np.r_, np.c_, np.mgrid, np.ogrid)):
        return _Indexed(value)
    return value


_SCALAR_TYPES = {kind for kind in np.sctypeDict.values() if is_supported(kind)}


@functools.cache
def _made(make: Any, original: Any) -> Any:
    return make(original)


def _subclass(original: type) -> type:
    return _Class(original.__name__, (original,), {"__module__": original.__module__})
