"""Turning what users pass into arrays of one dtype and one shape."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile.dims import Shape, Size, SymbolicFloat, SymbolicInt, as_size, decide, require
from fusile.dims.expression import terms_of
from fusile.dims.numbers import fold_float
from fusile.ir import DType, Literal, dtypes, primitives
from fusile.lazy.array import Array, bind, from_numpy, read, wrap
from fusile.lazy.concrete import lost_derivative, size_from_data
from fusile.lazy.recording import record
from fusile.lazy.values import Value, context
from fusile.runtime import buffers

# Python numbers are weak: they take the dtype of the array that they meet.
WEAK: dict[type, type] = {
    bool: bool,
    int: int,
    float: float,
    complex: complex,
    SymbolicInt: int,
    SymbolicFloat: float,
}
_DEFAULTS = {
    bool: dtypes.bool_,
    int: dtypes.int64,
    float: dtypes.float64,
    complex: dtypes.complex128,
}
_FLOAT_OPERATIONS = {
    "neg": primitives.negative,
    "abs": primitives.absolute,
    "add": primitives.add,
    "sub": primitives.subtract,
    "mul": primitives.multiply,
    "truediv": primitives.divide,
    "floordiv": primitives.floor_divide,
    "mod": primitives.remainder,
    "pow": primitives.power,
}


def checked_numpy(data: Any) -> np.ndarray:
    """A NumPy array or scalar as a plain array, or an error that says why fusile cannot take it."""
    if "numpy.ma" in sys.modules and isinstance(data, np.ma.MaskedArray):
        raise TypeError(
            "fusile does not support masked arrays, since it would ignore the mask; "
            "pass array.filled(value), and the mask as an array of its own"
        )
    array = np.asarray(data)
    if array.dtype.kind == "O":
        raise TypeError(
            "fusile does not support object arrays, whose elements can be any Python value; "
            "convert it with .astype(float) or to another number or string dtype"
        )
    return array


def as_array(x: Any) -> Array:
    """An array for any operand. A fusile array is returned as it is; NumPy data is copied."""
    kind = type(x)
    if kind is Array:
        return x
    if kind in WEAK:
        too_large = kind is int and x >= 2**63
        return scalar_array(x, dtypes.uint64 if too_large else _DEFAULTS[WEAK[kind]])
    if isinstance(x, list | tuple) and _holds_traced(x):
        rows = [as_array(item) for item in x]
        dtype = promote_types(*(row.dtype for row in rows))
        shape = common_shape("asarray", rows, stretch=False)
        rows = [cast(conform(row, shape), dtype) for row in rows]
        rows = [bind(primitives.reshape, row, shape=(1, *shape)) for row in rows]
        return bind(primitives.concatenate, *rows, axis=0)
    data = checked_numpy(x)
    return from_numpy(buffers.copy_of(data, dtypes.as_dtype(data.dtype)))


def _holds_traced(items: Sequence[Any]) -> bool:
    kinds = set(map(type, items))
    if not kinds.isdisjoint((Array, SymbolicInt, SymbolicFloat)):
        return True
    return not kinds.isdisjoint((list, tuple)) and any(
        _holds_traced(item) for item in items if isinstance(item, list | tuple)
    )


def scalar_array(number: Any, dtype: DType, shape: Shape = ()) -> Array:
    """A Python number or its stand-in, filling a shape. An integer must fit the dtype."""
    kind = type(number)
    if kind is float and context.trace and (found := context.trace.read_out.get(id(number))):
        raise lost_derivative(found[1])
    if dtype.kind == "O":
        return broadcast(from_numpy(extents(number)), shape)
    if kind is SymbolicInt and _exceeds_64_bits(number.dim):
        return scalar_array(int(number), dtype, shape)
    if kind is SymbolicInt:
        if dtype.kind in "iu" and dtype != dtypes.int64:
            limits = np.iinfo(dtype)
            if not (
                require(number.dim - limits.min, ">=") and require(limits.max - number.dim, ">=")
            ):
                raise OverflowError(f"Python integer {int(number)} out of bounds for {dtype}")
        # As a size, a number from the data would cut the program in two.
        from_data = size_from_data(number.dim)
        integer = wrap(from_data) if from_data else bind(primitives.size_value, size=number.dim)
        return broadcast(cast(integer, dtype), shape)
    if kind is SymbolicFloat:
        known = context.trace.floats if context.trace else {}
        value = fold_float(number, _float_leaf, _float_operation, known)
        return broadcast(cast(wrap(value), dtype), shape)
    if kind is float and dtype.itemsize < 8 and abs(number) > 6e4:
        with np.errstate(over="ignore"):
            return bind(primitives.full, value=Literal(np.array(number, dtype)), shape=shape)
    return bind(primitives.full, value=Literal(np.array(number, dtype)), shape=shape)


def _exceeds_64_bits(size: Size) -> bool:
    """Whether a product of sizes, such as ``n**3`` in a skewness, is too large for a kernel."""
    if all(len(monomial) < 2 for monomial in terms_of(size)):
        return False
    return False in (decide(2**63 - 1 - size, ">="), decide(size + 2**63, ">="))


def _float_leaf(number: Any) -> Value:
    is_argument = type(number) is SymbolicFloat
    return read(number.operands[1] if is_argument else scalar_array(number, dtypes.float64))


def _float_operation(name: str, *operands: Value) -> Value:
    return record(_FLOAT_OPERATIONS[name], operands, {})


def extents(items: Any) -> np.ndarray:
    """Nested integers and symbolic sizes as the data of an extent array."""
    data = np.array(items, object)
    for index, item in np.ndenumerate(data):
        data[index] = item if type(item) is SymbolicInt else operator.index(item)
    return data


def cast(x: Array, dtype: DType) -> Array:
    """``x`` in a dtype; the same array if it has that one."""
    return x if x._spec.dtype == dtype else bind(primitives.convert, x, dtype=dtype)


def dtype_or_weak(x: Any) -> Any:
    """What an operand brings to promotion: its dtype, or a Python type."""
    return x._spec.dtype if type(x) is Array else WEAK[type(x)]


@functools.cache
def promote_types(*types: Any) -> DType:
    """NumPy 2's result type for dtypes and Python types; bfloat16 is treated as float16 is."""
    strong = [t for t in types if isinstance(t, np.dtype)]
    if not strong:
        return np.result_type(*(_DEFAULTS[t] for t in types))
    if dtypes.extent in strong and all(
        t in (int, bool) or t.kind in "biuO" for t in types if t not in (float, complex)
    ):
        return dtypes.float64 if any(t is float for t in types) else dtypes.extent
    halves = {t for t in strong if dtypes.is_half(t)}
    stand_ins = [
        dtypes.float16 if t in halves else dtypes.int64 if t == dtypes.extent else t for t in strong
    ]
    result = np.result_type(*stand_ins, *(t(0) for t in types if not isinstance(t, np.dtype)))
    if result == dtypes.float16 and halves:
        return halves.pop() if len(halves) == 1 else dtypes.float32
    return dtypes.as_dtype(result)


def broadcast(x: Array, shape: Shape) -> Array:
    """``x`` stretched to a shape that it is known to fit."""
    if x._spec.shape == shape:
        return x
    own = x._spec.shape
    # A size that is one, or equal to the target, only by a guard gets the form that the IR needs.
    fitted = tuple(
        old if old in (new, 1) else 1 if not decide(old - new, "==") and _is_one(old) else new
        for old, new in zip(own, shape[len(shape) - len(own) :])
    )
    x = conform(x, fitted)
    return x if fitted == shape else bind(primitives.broadcast, x, shape=shape)


def conform(x: Array, shape: Shape) -> Array:
    """``x`` with its sizes written as in ``shape``, which the caller has required to be equal."""
    if x._spec.shape == shape:
        return x
    return bind(
        primitives.slice_, x, starts=(0,) * len(shape), sizes=shape, steps=(1,) * len(shape)
    )


def same_size(left: Any, right: Any) -> bool:
    """Require two sizes to be equal; False if they are not. Follow it with :func:`conform`."""
    return require(as_size(left) - as_size(right), "==")


def common_shape(name: str, operands: Sequence[Array], stretch: bool = True) -> Shape:
    """The shape that arrays broadcast to, or without ``stretch`` the one that they all have."""
    shape = operands[0]._spec.shape if operands else ()
    for x in operands[1:]:
        other = x._spec.shape
        if other != shape:
            merged = merge_shapes(shape, other, stretch)
            if merged is None:
                described = " and ".join(str(operand._spec) for operand in operands[:8])
                problem = "cannot be broadcast together" if stretch else "must have one shape"
                raise ValueError(f"{name}: the operands {described} {problem}")
            shape = merged
    return shape


def merge_shapes(left: Shape, right: Shape, stretch: bool = True) -> Shape | None:
    """The shape that two shapes broadcast to, or None."""
    if len(left) != len(right) and not stretch:
        return None
    rank = max(len(left), len(right))
    merged = []
    for a, b in zip((1,) * (rank - len(left)) + left, (1,) * (rank - len(right)) + right):
        if a == b or (stretch and b == 1):
            merged.append(a)
        elif stretch and a == 1:
            merged.append(b)
        elif stretch and decide(a - b, "==") is None and (_is_one(a) or _is_one(b)):
            merged.append(b if _is_one(a) else a)  # The other size depends on data.
        elif require(a - b, "=="):
            merged.append(b if type(b) is int else a)
        elif stretch and (stretched := decide(a - 1, "==") or decide(b - 1, "==")):
            merged.append(b if stretched and decide(a - 1, "==") else a)
        else:
            return None
    return tuple(merged)


def _is_one(size: Any) -> bool:
    return bool(decide(size - 1, "=="))


def fit(x: Any, dtype: DType, shape: Shape) -> Array:
    """An array or a Python number, cast and stretched."""
    if type(x) is Array:
        return broadcast(cast(x, dtype), shape)
    return scalar_array(x, dtype, shape)


def array_or_number(x: Any) -> Any:
    """An operand as an array, unless it is a Python number, which stays weak."""
    kind = type(x)
    return x if kind is Array or kind in WEAK else as_array(x)
