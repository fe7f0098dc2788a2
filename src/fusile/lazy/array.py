"""The array: a mutable handle on an immutable value."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile.dims import Dim, TraceError, symbolic
from fusile.ir import (
    DType,
    Literal,
    Params,
    Primitive,
    Spec,
    make_spec,
    primitives,
    symbols_in,
    topological_order,
)
from fusile.lazy import views
from fusile.lazy.evaluation import evaluate, flush_if_due
from fusile.lazy.methods import ArrayMethods
from fusile.lazy.recording import record
from fusile.lazy.values import Borrowed, Value, context, leaf, user_line
from fusile.runtime import buffers
from fusile.runtime.dispatch import table


class Array(ArrayMethods):
    """A lazy n-dimensional array that behaves as NumPy's does. Make one with `fusile.asarray`.

    Operations are recorded, and run fused when a result is needed. Writes go through views in both
    directions.
    """

    # An array owns a `_value`; a view has a `_base` that does, and the `_steps` from there.
    # `_shared` is NumPy memory that writes must reach. A `_scalar` stands where NumPy would give
    # an immutable scalar, so `+=` rebinds the name instead of writing.
    __slots__ = ("__weakref__", "_base", "_scalar", "_shared", "_spec", "_steps", "_value")
    _value: Value
    _spec: Spec
    _base: Array | None
    _steps: tuple[views.Step, ...]
    _shared: np.ndarray | None
    _scalar: bool

    def __init__(self, *arguments: Any, **options: Any) -> None:
        raise TypeError("make an array with fusile.asarray, fusile.zeros or the like")

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis. While tracing, a size that can vary is a stand-in for an int."""
        shape = self._spec.shape
        return tuple(map(symbolic, shape)) if Dim in map(type, shape) else shape  # type: ignore[return-value]

    @property
    def dtype(self) -> DType:
        """The element type, as a NumPy dtype."""
        return self._spec.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._spec.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return symbolic(self._spec.size)


def wrap(value: Value) -> Array:
    """A new array that holds a value."""
    array = object.__new__(Array)
    array._value, array._spec, array._steps = value, value.spec, ()
    array._base = array._shared = None
    array._scalar = False
    return array


def from_numpy(data: np.ndarray) -> Array:
    """An array on data of a supported dtype, which nothing may write to afterwards."""
    if context.trace is None:
        return wrap(leaf(data))
    if data.ndim == 0 and data.dtype.kind != "O":
        return bind(primitives.full, value=Literal(data), shape=())
    return bind(primitives.constant, value=Literal(data))


def spec_of(array: Array) -> Spec:
    """The array's type, with sizes as the IR has them."""
    return array._spec


def root_of(array: Array) -> Array:
    """The array that owns what this one shows."""
    return array if array._base is None else array._base


def read(array: Array) -> Value:
    """The value that an array has now."""
    root = array if array._base is None else array._base
    value = root._value
    if value.trace is not context.trace:
        _free_if_constant(root)
        value = root._value if root._value.trace is context.trace else _capture(root).current
    for primitive, params in array._steps:
        value = views.follow(value, primitive, params)
    return value


def write(array: Array, value: Value) -> None:
    """Give an array a new value of the same type. Every view of the same base sees it."""
    root = root_of(array)
    if root._value.trace is not context.trace:
        _free_if_constant(root)
    if root._shared is not None and context.trace is None:
        _write_shared(root, root._shared, array._steps, value)
        return
    if array._steps:
        value = views.write_back(read(root), array._steps, value)
    if root._value.trace is not context.trace:
        _capture(root).current = value
    else:
        root._value = lasting(value)
        flush_if_due(value)


def lasting(value: Value) -> Value:
    """The value, or a copy if it lies in shared memory, which its owner may change."""
    return leaf(buffers.copy_of(value.data)) if type(value) is Borrowed else value


def shown_by(data: np.ndarray, steps: tuple[views.Step, ...]) -> np.ndarray:
    """The part of an array's data that a view with these steps shows."""
    for primitive, params in steps:
        if primitive is primitives.gather:
            params["indices"].read()  # It raises: the indices had values only in their trace.
        data = table.rules["numpy", primitive][-1].function(None, primitive, data, **params)
    return data


def _write_shared(
    root: Array, memory: np.ndarray, steps: tuple[views.Step, ...], value: Value
) -> None:
    if not memory.flags.writeable:
        raise ValueError("this array shares read-only memory; write to a copy of it instead")
    part = shown_by(memory, steps)
    if not (part.flags.writeable and np.may_share_memory(part, memory)):
        part, value = memory, views.write_back(root._value, steps, value)
    evaluate([value])
    if not buffers.is_only_holder(root, "_value"):
        root._value.data = buffers.copy_of(memory)  # Pending readers must see the old contents.
    np.copyto(part, value.data)
    root._value = leaf(memory, Borrowed)


def _free_if_constant(root: Array) -> None:
    """Let a constant outlive its trace, as a table that NumPy code caches on first use must."""
    owner, current = root._value.trace, context.trace
    if owner is None or not owner.is_over():
        return
    sources = topological_order([root._value], lambda x: x.inputs)
    if any(x.primitive is primitives.input_ or symbols_in((*x.params.values(),)) for x in sources):
        return
    copies: dict[Value, Value] = {}
    context.trace = None
    try:
        for x in sources:
            copies[x] = record(x.primitive, tuple(copies[y] for y in x.inputs), x.params)
    finally:
        context.trace = current
    root._value = copies[root._value]


def _capture(root: Array) -> Any:
    owner = root._value.trace
    if context.trace is None or (owner is not None and not context.trace.is_inside(owner)):
        raise TraceError(
            f"{user_line()}: this array was made inside a traced function and has no value out "
            "here. Return it from the function, or write it into an existing array with "
            "`array[...] = value`, instead of storing it on the side."
        )
    return context.trace.capture(root)


def bind(primitive: Primitive, /, *operands: Array, **params: Any) -> Any:
    """Apply a primitive to arrays, with no broadcasting or promotion.

    The result is a new array, or a tuple of them where the primitive has several results.
    """
    value = record(primitive, tuple([read(x) for x in operands]), params)
    if type(value.spec) is tuple:
        picks = [{"index": index} for index in range(len(value.spec))]
        return tuple(wrap(record(primitives.result, (value,), pick)) for pick in picks)
    flush_if_due(value)
    return wrap(value)


def view(array: Array, primitive: Primitive, /, **params: Any) -> Array:
    """Apply a view primitive so that the result shares its contents with ``array``.

    A reshape that NumPy could only do by copying gives a copy here too.
    """
    root = root_of(array)
    plain: Params = views.plain_params(params)
    spec = primitive.type_rule(array._spec, **plain)
    if primitive is primitives.reshape and views.reshape_copies(
        root._spec, array._steps, spec.shape
    ):
        return bind(primitive, array, **plain)
    return _view_of(root, views.extend(array._steps, array._spec, spec, primitive, plain), spec)


def rows_of(root: Array, rows: range, keep_axis: bool) -> Array:
    """A view of rows that are known to lie in an array which is no view itself."""
    rest = root._spec.shape[1:]
    shape = (len(rows), *rest)
    starts, strides = (rows.start, *[0] * len(rest)), (rows.step, *[1] * len(rest))
    cut = (primitives.slice_, {"starts": starts, "sizes": shape, "steps": strides})
    steps = (cut,) if keep_axis else (cut, (primitives.reshape, {"shape": rest}))
    return _view_of(root, steps, make_spec(shape if keep_axis else rest, root._spec.dtype))


def indexed_view(array: Array, indices: list[Array], axes: tuple[int, ...]) -> Array:
    """A view of ``array`` at 0-d integer indices whose values are not known yet."""
    values = tuple(map(read, indices))
    copies = list(map(wrap, values))
    spec = primitives.gather.type_rule(array._spec, *map(spec_of, indices), axes=axes)
    params = {"axes": axes, "indices": views.Indices(values, lambda: list(map(read, copies)))}
    return _view_of(root_of(array), (*array._steps, (primitives.gather, params)), spec)


def _view_of(root: Array, steps: tuple[views.Step, ...], spec: Spec) -> Array:
    result = object.__new__(Array)
    result._spec, result._base, result._steps = spec, root, steps
    result._shared, result._scalar = None, False
    return result
