"""Recording one operation, lazily or into a trace."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fusile.dims import SymbolicInt, as_size
from fusile.ir import Literal, Params, Primitive, dtypes, primitives, symbols_in
from fusile.lazy.values import Value, context, leaf, user_line
from fusile.runtime.backend import BACKENDS
from fusile.runtime.dispatch import find_rule, table
from fusile.runtime.interpreter import run_rule

# Integer arithmetic on constants up to this size is done while tracing: shapes are made of it.
_FOLDED_SIZE = 64


def record(primitive: Primitive, inputs: tuple[Value, ...], params: Params) -> Value:
    """The value of a primitive on values. Its type rule runs now, and so raises on this line."""
    if context.trace is not None:
        return _record_traced(primitive, inputs, params)
    if primitive is primitives.constant:
        return leaf(params["value"].array)
    spec = primitive.type_rule(*[x.spec for x in inputs], **params)
    value = Value(primitive, inputs, params, spec)
    if primitive.may_fail and _data_can_be_wrong(value):
        value.source = user_line()
    depth = retained = 0
    for x in inputs:
        retained += x.retained
        if x.depth > depth:
            depth = x.depth
    value.depth, value.retained = depth + 1, retained
    return value


def _data_can_be_wrong(value: Value) -> bool:
    if value.primitive is primitives.convert:
        return value.inputs[0].spec.dtype.kind in "OT"
    return value.primitive is not primitives.power or value.spec.dtype.kind == "i"


def _plain(parameter: Any) -> Any:
    if type(parameter) is tuple:
        return tuple([item if type(item) is int else _plain(item) for item in parameter])
    return parameter.dim if type(parameter) is SymbolicInt else parameter


def _record_traced(primitive: Primitive, inputs: tuple[Value, ...], params: Params) -> Value:
    params = {name: _plain(parameter) for name, parameter in params.items()}
    spec = primitive.type_rule(*[x.spec for x in inputs], **params)
    value = Value(primitive, inputs, params, spec, context.trace)
    value.source = user_line()
    return _folded(value) if _is_foldable(value) else value


def _is_foldable(value: Value) -> bool:
    constants = (primitives.constant, primitives.full)
    if not value.inputs or any(x.primitive not in constants for x in value.inputs):
        return False
    specs = [value.spec, *(x.spec for x in value.inputs)]
    if type(value.spec) is tuple or not all(spec.is_static for spec in specs):
        return False
    if ("numpy", value.primitive) not in table.rules or symbols_in(tuple(value.params.values())):
        return False
    return any(spec.dtype.kind == "O" for spec in specs) or all(
        spec.dtype.kind in "biu" and math.prod(spec.shape) <= _FOLDED_SIZE for spec in specs
    )


def _folded(value: Value) -> Value:
    arrays = [np.broadcast_to(x.params["value"].array, x.spec.shape) for x in value.inputs]
    if value.primitive is primitives.convert and SymbolicInt in map(type, arrays[0].flat):
        return record(primitives.convert, (_sizes_as_integers(arrays[0]),), value.params)
    rule = find_rule("numpy", value)
    if rule.overwrites:
        arrays[0] = arrays[0].copy()
    try:
        with np.errstate(all="ignore"):
            data = run_rule(BACKENDS["numpy"], rule, value, arrays, value.params, value.spec)
    except (IndexError, ValueError):
        return value  # It may lie in a branch that never runs.
    return record(primitives.constant, (), {"value": Literal(data.copy())})


def _sizes_as_integers(extents: np.ndarray) -> Value:
    scalars = [record(primitives.size_value, (), {"size": as_size(size)}) for size in extents.flat]
    rows = tuple(record(primitives.reshape, (x,), {"shape": (1,)}) for x in scalars)
    joined = record(primitives.concatenate, rows, {"axis": 0}) if len(rows) > 1 else rows[0]
    assert joined.spec.dtype == dtypes.int64
    return record(primitives.reshape, (joined,), {"shape": extents.shape})
