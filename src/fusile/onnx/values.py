"""What flows between a model's nodes, and the forms in which lowerings take it.

An item is an `Array`, a `Literal` for a constant, `Extents` for integers that depend only on sizes,
a list for a sequence, or None for an empty optional.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fusile import ops as xp
from fusile.dims import SymbolicInt, TraceError, as_size, require, symbolic
from fusile.ir import DType, Literal, dtypes, primitives, topological_order
from fusile.lazy.array import Array, bind, read, wrap
from fusile.lazy.concrete import data_size, to_numpy
from fusile.lazy.values import Value, context
from fusile.onnx.ratios import exact_sizes
from fusile.onnx.tensors import supported
from fusile.ops.operands import cast

# Integer constants up to this size may be parts of shapes, and are computed with at once.
FOLDED_SIZE = 64

# A lowering's annotations say how it takes each input; `fusile.onnx.table` does the converting.
Item: TypeAlias = Any
# An `Array`, or a NumPy array where the whole node can be computed while tracing.
Foldable: TypeAlias = Any
# Integers that may be symbolic, and so must not be forced into `int`.
Size: TypeAlias = Any
Sizes: TypeAlias = list[Any]
# Plain integers, such as axes.
Integers: TypeAlias = list[int]


_liftable: ContextVar[frozenset[Value]] = ContextVar("liftable", default=frozenset())


class Extents(NamedTuple):
    """An object array of integers and symbolic sizes, and the dtype that the model gives it."""

    array: np.ndarray
    dtype: DType

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape."""
        return self.array.shape


class NeedsValuesError(TraceError):
    """An operator needs numbers while tracing that follow from the traced ``arguments``."""

    def __init__(self, message: str, arguments: list[Value]) -> None:
        super().__init__(message)
        self.arguments = arguments


@contextmanager
def offering(arguments: Iterable[Value]) -> Iterator[None]:
    """Promise to trace again with these arguments as Python numbers, if sizes come from them."""
    token = _liftable.set(frozenset(arguments))
    try:
        yield
    finally:
        _liftable.reset(token)


def from_folded(result: Any, dtype: DType) -> Literal | Extents:
    """The item for integers or flags that were computed while tracing."""
    array = np.array(result, object) if type(result) is SymbolicInt else np.asarray(result)
    if array.dtype.kind == "O" and SymbolicInt in map(type, array.flat):
        return Extents(array, dtype)
    return Literal(array if array.dtype.kind == "b" else array.astype(dtype, copy=False))


def from_sizes(sizes: Any, dtype: DType = dtypes.int64) -> Literal | Extents:
    """The item for a size or a sequence of them."""
    return from_folded(np.array(sizes, object), dtype)


def is_foldable(item: Item) -> bool:
    """Whether an item is a few integers or flags that are known while tracing."""
    if type(item) is Literal:
        return item.dtype.kind in "biu" and math.prod(item.shape) <= FOLDED_SIZE
    return type(item) is Extents


def settled(item: Item) -> Item:
    """A lowering's result as an item: views are recorded, and folded integers are literals."""
    if type(item) is not Array:
        return item
    value = read(item)
    if value.primitive is primitives.constant and value.spec.dtype.kind in "biu":
        return value.params["value"]
    is_cast = value.primitive is primitives.convert and value.spec.dtype.kind == "i"
    if is_cast and value.trace is not None and (exact := exact_sizes(value)):
        numbers = np.array(list(map(symbolic, exact)), object).reshape(value.spec.shape)
        return from_folded(numbers, value.spec.dtype)
    return wrap(value)


def as_tensor(item: Item) -> Array:
    """An item as an array."""
    kind = type(item)
    if kind is Array:
        return item
    if kind is Literal:
        supported(item.dtype)
        if not item.shape:
            return bind(primitives.full, value=item, shape=())
        return bind(primitives.constant, value=item)
    if kind is Extents:
        scalars = [bind(primitives.size_value, size=as_size(size)) for size in item.array.flat]
        joined = xp.stack(scalars) if len(scalars) > 1 else scalars[0]
        return cast(xp.reshape(joined, item.array.shape), item.dtype)
    raise TypeError(f"it needs a tensor, not {'a sequence' if kind is list else 'nothing'}")


def as_arrays(item: Item) -> Any:
    """An item as an array, a list of arrays or None."""
    if type(item) is list:
        return list(map(as_arrays, item))
    return None if item is None else as_tensor(item)


def as_sequence(item: Item) -> list[Item]:
    """An item that must be a sequence."""
    if type(item) is not list:
        raise TypeError("it needs a sequence, not a tensor")
    return item


def shape_of(item: Item) -> tuple[Any, ...]:
    """The shape of any tensor."""
    return (item if type(item) in (Literal, Extents) else as_tensor(item)).shape


def dtype_of(item: Item) -> DType:
    """The dtype of any tensor."""
    return (item if type(item) in (Literal, Extents) else as_tensor(item)).dtype


def namespace(x: Foldable) -> Any:
    """The module whose functions take ``x``."""
    return xp if type(x) is Array else np


def known(item: Item) -> np.ndarray:
    """The contents of a tensor. While tracing, the program then serves only these contents."""
    if type(item) is Literal:
        return item.array
    if type(item) is Extents:
        return np.array([int(n) for n in item.array.flat], item.dtype).reshape(item.array.shape)
    array = as_tensor(item)
    try:
        return to_numpy(array)
    except TraceError:
        raise NeedsValuesError(
            f"it needs the values of a {array._spec} tensor that are only known when "
            "the model runs; call the model outside any traced function, or make them constant",
            _arguments_of(read(array)),
        ) from None


def _arguments_of(value: Value) -> list[Value]:
    sources = topological_order([value], lambda x: x.inputs)
    return [x for x in sources if x.primitive is primitives.input_]


def integers(item: Item) -> Integers:
    """The elements of a tensor as plain integers."""
    return [int(n) for n in known(item).reshape(-1).tolist()]


def sizes(item: Item) -> Sizes:
    """The elements of a tensor as sizes. Those that depend on data become new symbols."""
    if type(item) is Extents or (type(item) is Literal and item.array.dtype.kind in "iu"):
        return item.array.reshape(-1).tolist()
    if type(item) is Literal or context.trace is None:
        return integers(item)
    return _traced_sizes(read(as_tensor(item)))


def size(item: Item) -> Size:
    """The only element of a tensor as a size."""
    found = sizes(item)
    if len(found) != 1:
        raise ValueError(f"it needs one integer, not {len(found)}")
    return found[0]


def count(x: Array) -> Size:
    """A 0-d array that cannot be negative, as a size."""
    _prefer_lifting(read(x))
    return data_size(x)


def holds(*sizes: Size) -> bool:
    """Whether no size is negative. Where only the data will tell, the run checks it."""
    return all(require(as_size(size), ">=") for size in sizes)


def _literal_under(x: Array) -> Literal | None:
    value = read(x)
    while value.data is None and value.primitive in (primitives.reshape, primitives.transpose):
        value = value.inputs[0]
    is_literal = value.primitive in (primitives.constant, primitives.full) and value.data is None
    return value.params["value"] if is_literal else None


def is_constant(x: Array) -> bool:
    """Whether an array is a constant, perhaps reshaped or transposed."""
    return _literal_under(x) is not None


def is_zero(x: Array, zero: int = 0) -> bool:
    """Whether an array is a constant that holds nothing but ``zero``."""
    literal = _literal_under(x)
    return literal is not None and bool((literal.array == zero).all())


def is_open(item: Item) -> bool:
    """Whether a traced tensor follows from more than constants and sizes that have examples."""
    if context.trace is None or type(item) is Literal:
        return False
    if _arguments_of(read(as_tensor(item))):
        return True
    try:
        known(item)
    except NeedsValuesError:
        return True
    return False


def _prefer_lifting(value: Value) -> None:
    arguments = _arguments_of(value)
    if arguments and _liftable.get().issuperset(arguments):
        raise NeedsValuesError("it takes a size from an input", arguments)


def _traced_sizes(value: Value) -> Sizes:
    # Look through what only gathers integers, since most elements of a shape are known.
    primitive, spec = value.primitive, value.spec
    if spec.dtype.kind == "i" and (exact := exact_sizes(value)) is not None:
        return list(map(symbolic, exact))
    if primitive is primitives.concatenate and spec.ndim == 1:
        return [n for part in value.inputs for n in _traced_sizes(part)]
    if primitive in (primitives.reshape, primitives.convert) and (
        spec.dtype.kind == value.inputs[0].spec.dtype.kind == "i"
    ):
        return _traced_sizes(value.inputs[0])
    _prefer_lifting(value)
    flat = xp.reshape(cast(wrap(value), dtypes.int64), (-1,))
    return [data_size(flat[position], signed=True) for position in range(flat.shape[0])]
