"""``__array_ufunc__``: calls, and the methods ``reduce``, ``accumulate``, ``outer`` and ``at``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusile.ir import dtypes
from fusile.lazy.array import Array
from fusile.ops.arguments import finished
from fusile.ops.indexing import scatter
from fusile.ops.numpy.dispatch import is_foreign, run_in_numpy, store
from fusile.ops.numpy.elementwise import COMPOSED, DIRECT
from fusile.ops.numpy.reductions import accumulate, fold
from fusile.ops.numpy.registry import NotCoveredError
from fusile.ops.operands import (
    array_or_number,
    as_array,
    cast,
    common_shape,
    dtype_or_weak,
    fit,
    promote_types,
)

# Options about memory, which a lazy result does not have yet.
_IGNORED = ("order", "subok")
_COMBINERS = ("add", "multiply", "minimum", "maximum")


def apply_ufunc(ufunc: Any, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    """Carry out a call of a ufunc or of one of its methods."""
    outs = options.pop("out", ())
    if any(is_foreign(type(x), "__array_ufunc__") for x in (*inputs, *outs)):
        return NotImplemented
    if method == "at":
        return _at(ufunc, *inputs)
    # Elements that `where` leaves out keep the contents of `out`, or else are unspecified.
    where = options.pop("where", True) if method in ("__call__", "outer") else True
    for name in _IGNORED:
        options.pop(name, None)
    try:
        result = _covered(ufunc, method, inputs, options)
    except NotCoveredError as error:
        result = run_in_numpy(
            _name(ufunc, method), getattr(ufunc, method), inputs, options, str(error)
        )
    if not outs:
        return result
    casting = options.get("casting", "same_kind" if method in ("__call__", "outer") else "unsafe")
    stored = tuple(
        x if out is None else store(out, x, casting, where)
        for out, x in zip(outs, result if ufunc.nout > 1 else (result,))
    )
    return stored if ufunc.nout > 1 else stored[0]


def _name(ufunc: Any, method: str) -> str:
    name = ufunc.__name__
    name = f"numpy.{name}" if getattr(np, name, None) is ufunc else f"the ufunc {name}"
    return name if method == "__call__" else f"{name}.{method}"


def _covered(ufunc: Any, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if method == "__call__":
        return _call(ufunc, *inputs, **options)
    if method == "outer":
        left, right = map(as_array, inputs)
        return _call(ufunc, left[(..., *[None] * right.ndim)], right, **options)
    if method in ("reduce", "accumulate"):
        function: Callable[..., Array] = fold if method == "reduce" else accumulate
        return function(ufunc.__name__, as_array(inputs[0]), **{"axis": 0, **options})
    raise NotCoveredError


def _call(
    ufunc: Any, *inputs: Any, dtype: Any = None, casting: str = "same_kind", **others: Any
) -> Any:
    name = ufunc.__name__
    if name not in DIRECT and name not in COMPOSED:
        raise NotCoveredError
    if others and (name, *others) != ("vecdot", "axis"):
        raise NotCoveredError(", ".join(others))
    if name in DIRECT and dtype is None and casting == "same_kind":
        return DIRECT[name](*inputs, **others)
    operands = [array_or_number(x) for x in inputs]
    loop = _loop_dtypes(ufunc, operands, dtype, casting)
    if ufunc.signature:
        return DIRECT[name](*map(cast, map(as_array, operands), loop), **others)
    shape = common_shape(name, [x for x in operands if type(x) is Array])
    result = (DIRECT.get(name) or COMPOSED[name])(
        *(fit(x, t, shape) for x, t in zip(operands, loop))
    )
    return tuple(map(finished, result)) if ufunc.nout > 1 else finished(result)


def _loop_dtypes(ufunc: Any, operands: Sequence[Any], dtype: Any, casting: str) -> Sequence[Any]:
    """The dtype that NumPy would bring each operand to."""
    kinds = [dtypes.bool_ if kind is bool else kind for kind in map(dtype_or_weak, operands)]
    if dtype is None and dtypes.is_bfloat16(common := promote_types(*kinds)):
        return [common] * ufunc.nin
    outputs = (None,) * ufunc.nout
    fixed = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    return ufunc.resolve_dtypes((*kinds, *outputs), casting=casting, **fixed)[: ufunc.nin]


def _at(ufunc: Any, target: Any, index: Any, *operands: Any) -> None:
    """Update the indexed elements in place, once for each time that they are named."""
    x = as_array(target)
    try:
        updated = _scattered(ufunc.__name__, x, index, *operands)
    except NotCoveredError:

        def update(data: np.ndarray, *arguments: Any) -> np.ndarray:
            data = np.array(data)
            ufunc.at(data, *arguments)
            return data

        updated = run_in_numpy(_name(ufunc, "at"), update, (x, index, *operands), {})
    store(target, updated)


def _scattered(name: str, x: Array, index: Any, *operands: Any) -> Array:
    if name not in (*_COMBINERS, "subtract") or x.dtype.kind in "TO":
        raise NotCoveredError
    values = array_or_number(operands[0])
    wide = promote_types(x.dtype, dtype_or_weak(values))
    if dtypes.kind(wide) != dtypes.kind(x.dtype) and not {wide.kind, x.dtype.kind} <= set("iu"):
        raise NotCoveredError  # Each step would round to the array's dtype.
    values = fit(values, x.dtype, ()) if type(values) is not Array else cast(values, x.dtype)
    if name == "subtract":
        return scatter(x, index, -values, "add")
    return scatter(x, index, values, name)
