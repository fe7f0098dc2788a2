"""What the operators and methods of `Array` do. `fusile.lazy.methods` declares them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.ir import dtypes, primitives
from fusile.lazy.array import Array, bind, read, view, write
from fusile.lazy.concrete import to_numpy, to_python
from fusile.lazy.methods import IMPLEMENTATIONS
from fusile.ops import (
    data_types,
    elementwise,
    indexing,
    manipulation,
    searching,
    sorting,
    statistical,
    utility,
)
from fusile.ops import python_protocols as protocols
from fusile.ops.arguments import as_tuple, check_device
from fusile.ops.operands import WEAK, as_array, cast, conform, same_size

Binary = Callable[[Any, Any], Any]
_USUAL_OPERANDS = frozenset((Array, *WEAK))


def _is_operand(other: Any) -> bool:
    """Whether an operator should take this, rather than leave it to the other operand's type."""
    if getattr(other, "__array_ufunc__", True) is None:
        return False
    known = np.ndarray | np.generic | list | tuple | range | str | int | float | complex
    return isinstance(other, known)


def _forward(function: Binary) -> Binary:
    def apply(x: Array, other: Any) -> Any:
        if type(other) in _USUAL_OPERANDS or _is_operand(other):
            return function(x, other)
        return NotImplemented

    return apply


def _reflected(function: Binary) -> Binary:
    return _forward(lambda x, other: function(other, x))


def _in_place(name: str, function: Binary) -> Binary:
    def update(x: Array, other: Any) -> Any:
        result = function(x, other)
        if x._scalar or result is NotImplemented:
            return result
        store(f"in-place {name}", x, result)
        return x

    return _forward(update)


def store(name: str, target: Array, result: Array) -> None:
    """Write a result into an array of its shape, casting only within its kind, as ``out=`` does."""
    shape = target._spec.shape
    if result._spec != target._spec:
        if not data_types.can_cast(result.dtype, target.dtype, "same_kind"):
            raise TypeError(
                f"{name}: cannot store the {result._spec} result in {target._spec} without "
                "changing its kind; assign it to a new name, or cast with astype"
            )
        if result.ndim != len(shape) or not all(map(same_size, result._spec.shape, shape)):
            raise ValueError(f"{name}: the {result._spec} result does not fit in {target._spec}")
        result = cast(conform(result, shape), target.dtype)
    write(target, read(result))


_ARITHMETIC: dict[str, Binary] = {
    "add": elementwise.add,
    "sub": elementwise.subtract,
    "mul": elementwise.multiply,
    "truediv": elementwise.divide,
    "floordiv": elementwise.floor_divide,
    "mod": elementwise.remainder,
    "pow": elementwise.pow,
    "and": elementwise.bitwise_and,
    "or": elementwise.bitwise_or,
    "xor": elementwise.bitwise_xor,
    "lshift": elementwise.bitwise_left_shift,
    "rshift": elementwise.bitwise_right_shift,
}
_COMPARISONS: dict[str, Binary] = {
    "eq": elementwise.equal,
    "ne": elementwise.not_equal,
    "lt": elementwise.less,
    "le": elementwise.less_equal,
    "gt": elementwise.greater,
    "ge": elementwise.greater_equal,
}


def _divmod(x: Any, y: Any) -> tuple[Array, Array]:
    return elementwise.floor_divide(x, y), elementwise.remainder(x, y)


def _matmul(x: Any, y: Any) -> Array:
    return IMPLEMENTATIONS["__matmul__"](as_array(x), y)


def _round(x: Array, digits: int | None) -> Any:
    if digits is None and not x.ndim:
        return round(x.item())
    return elementwise.round(x, digits or 0)


def _or_numpy(name: str, function: Callable[..., Array]) -> Callable[..., Any]:
    """A method whose rarer options, such as ``out`` and ``where``, go to NumPy's function."""

    def method(x: Array, *arguments: Any, rare: dict[str, Any], **options: Any) -> Any:
        if rare := {key: value for key, value in rare.items() if value is not None}:
            return getattr(np, name)(x, *arguments, **options, **rare)
        return function(x, *arguments, **options)

    return method


def _flat_by_default(function: Callable[..., Array]) -> Callable[..., Array]:
    def running(x: Array, axis: int | None, dtype: Any) -> Array:
        return function(manipulation.flattened(x) if axis is None else x, axis, dtype)

    return running


def _in_order(name: str, x: Array, order: str) -> Array:
    """``x``, transposed if ``order`` asks for its elements column by column."""
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"{name} of {x._spec}: the order is 'C' or 'F', not {order!r}")
    return manipulation.transpose(x) if order == "F" else x


def _reshape(x: Array, shape: Any, order: str, copy: bool | None) -> Array:
    if order == "F":
        shape = as_tuple(shape)[::-1]
    result = manipulation.reshape(_in_order("reshape", x, order), shape, copy=copy)
    return _in_order("reshape", result, order)


def _astype(x: Array, dtype: Any, casting: str, copy: bool) -> Array:
    if not data_types.can_cast(x.dtype, dtype, casting):
        target = dtypes.name(dtypes.as_dtype(dtype))
        raise TypeError(f"astype of {x._spec}: casting={casting!r} does not allow {target}")
    return data_types.astype(x, dtype, copy=copy)


def _view(x: Array, dtype: Any) -> Array:
    dtype = x.dtype if dtype is None else dtypes.as_dtype(dtype)
    if dtype == x.dtype:
        return x[...]
    if {dtype, x.dtype} in ({dtypes.bool_, dtypes.uint8}, {dtypes.bool_, dtypes.int8}):
        bits = cast(x, dtype)
    elif dtype.itemsize == x.dtype.itemsize and "c" not in (dtype.kind, x.dtype.kind):
        bits = bind(primitives.bitcast, x, dtype=dtype)
    else:
        bits = as_array(to_numpy(x, drops_gradient=True).view(dtype))
    # A write could not reach `x`, so it is refused: a broadcast view is read-only.
    return view(bits, primitives.broadcast, shape=bits._spec.shape)


def _set_imag(x: Array, values: Any) -> None:
    if x.dtype.kind != "c":
        raise TypeError(f"{x._spec} has no imaginary part to set")
    x.imag[...] = values


def _matrix_transpose(x: Array) -> Array:
    if x.ndim < 2:
        raise ValueError(f"mT of {x._spec}: it needs at least two axes")
    return manipulation.swapaxes(x, -1, -2)


def _to_device(x: Array, device: Any, stream: Any) -> Array:
    check_device("to_device", device)
    if stream is not None:
        raise ValueError("to_device: the CPU has no streams")
    return x


for _name, _function in _ARITHMETIC.items():
    IMPLEMENTATIONS[f"__{_name}__"] = _forward(_function)
    IMPLEMENTATIONS[f"__r{_name}__"] = _reflected(_function)
    IMPLEMENTATIONS[f"__i{_name}__"] = _in_place(_function.__name__, _function)
for _name, _function in _COMPARISONS.items():
    IMPLEMENTATIONS[f"__{_name}__"] = _forward(_function)

_WITH_RARE_OPTIONS: dict[str, Callable[..., Array]] = {
    "all": utility.all,
    "any": utility.any,
    "argmax": searching.argmax,
    "argmin": searching.argmin,
    "clip": elementwise.clip,
    "cumprod": _flat_by_default(statistical.cumulative_prod),
    "cumsum": _flat_by_default(statistical.cumulative_sum),
    "max": statistical.max,
    "mean": statistical.mean,
    "min": statistical.min,
    "prod": statistical.prod,
    "round": elementwise.round,
    "std": statistical.std,
    "sum": statistical.sum,
    "take": indexing.take,
    "var": statistical.var,
}
IMPLEMENTATIONS.update({name: _or_numpy(name, f) for name, f in _WITH_RARE_OPTIONS.items()})
IMPLEMENTATIONS.update(
    __abs__=elementwise.abs,
    __invert__=elementwise.bitwise_invert,
    __neg__=elementwise.negative,
    __pos__=elementwise.positive,
    __divmod__=_forward(_divmod),
    __rdivmod__=_reflected(_divmod),
    __rmatmul__=_reflected(_matmul),
    __imatmul__=_in_place("matmul", _matmul),
    __round__=_round,
    __getitem__=indexing.getitem,
    __setitem__=indexing.setitem,
    __contains__=lambda x, value: bool(utility.any(x == value)),
    __bool__=protocols.to_bool,
    __int__=protocols.to_int,
    __float__=protocols.to_float,
    __complex__=protocols.to_complex,
    __index__=protocols.to_index,
    __hash__=protocols.to_hash,
    __len__=protocols.length,
    __iter__=protocols.iterate,
    __repr__=protocols.to_repr,
    __str__=protocols.to_str,
    __format__=protocols.to_format,
    __copy__=protocols.duplicate,
    __reduce__=protocols.to_pickle,
    __array__=protocols.to_array,
    __dlpack__=protocols.to_dlpack,
    __array_namespace__=protocols.namespace,
    item=protocols.item,
    tolist=lambda x: to_python(x, "a list", np.ndarray.tolist),
    tobytes=lambda x, order: to_numpy(x, "bytes").tobytes(order),
    to_device=_to_device,
    mT=_matrix_transpose,
    real=elementwise.real,
    imag=elementwise.imag,
    set_imag=_set_imag,
    conj=elementwise.conj,
    astype=_astype,
    view=_view,
    reshape=_reshape,
    ravel=lambda x, order: manipulation.ravel(_in_order("ravel", x, order)),
    transpose=manipulation.transpose,
    swapaxes=manipulation.swapaxes,
    squeeze=manipulation.squeeze,
    repeat=manipulation.repeat,
    nonzero=searching.nonzero,
    searchsorted=searching.searchsorted,
    argsort=sorting.argsort,
    sort=lambda x, axis: write(x, read(sorting.sort(x, operator.index(axis)))),
)
