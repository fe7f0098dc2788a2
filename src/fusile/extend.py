"""Adding primitives, rules and whole backends from outside the package.

A primitive is a name and a type rule. Each backend and each transform then gets a rule for it.

>>> softsign = elementwise("softsign", 1)
>>> @rule("numpy", softsign)
... def _(backend, primitive, x):
...     return x / (1 + abs(x))
>>> bind(softsign, [1.0, -3.0]).tolist()
[0.5, -0.75]
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from fusile import ir
from fusile.backends.cpu.inline import inline
from fusile.backends.cpu.vectors import select
from fusile.dims import Dim, SymbolicFloat, SymbolicInt, symbolic
from fusile.ir import Spec, make_spec
from fusile.ir.primitive import primitive_named
from fusile.ir.primitives.elementwise import elementwise as define_elementwise
from fusile.lazy import array as lazy
from fusile.ops import operands as coercion
from fusile.runtime import buffers
from fusile.runtime.backend import Backend
from fusile.runtime.dispatch import find_rule, rule
from fusile.transforms.rules.tables import jvp_rule, transpose_rule, vmap_rule

__all__ = [
    "Backend",
    "Primitive",
    "Spec",
    "bind",
    "elementwise",
    "inline",
    "jvp_rule",
    "numpy_rule",
    "primitive_named",
    "rule",
    "select",
    "transpose_rule",
    "vmap_rule",
]


class Primitive(ir.Primitive):
    """A new operation: a name that no other has, and a type rule.

    ``type_rule(*specs, **params)`` returns the `Spec` of the result, or a tuple of them, and raises
    for operands that make no sense. While tracing, a size that can vary acts as an ``int`` in it.
    """

    __slots__ = ()

    def __init__(self, name: str, type_rule: Callable[..., Any]) -> None:
        _check_name(name)

        @functools.wraps(type_rule)
        def on_plain_sizes(*specs: Spec, **params: Any) -> Any:
            result = type_rule(*_for_user(specs), **{k: _for_user(x) for k, x in params.items()})
            several = isinstance(result, tuple | list) and len(result) > 0
            results = result if several else [result]
            if any(type(spec) is not Spec for spec in results):
                raise TypeError(
                    f"the type rule of {name} must return a Spec or a tuple of them, not {result!r}"
                )
            plain = tuple(Spec(spec.shape, spec.dtype) for spec in results)
            return plain if several else plain[0]

        super().__init__(name, on_plain_sizes, may_fail=True)


def _check_name(name: str) -> None:
    if not (isinstance(name, str) and all(map(str.isidentifier, name.split(".")))):
        raise ValueError(f"a primitive needs a name such as 'cube' or 'mylib.cube', not {name!r}")


def _for_user(value: Any) -> Any:
    """Sizes as stand-ins for integers, whose comparisons record guards."""
    if type(value) is tuple:
        return tuple(map(_for_user, value))
    if type(value) is Spec:
        return make_spec(_for_user(value.shape), value.dtype)
    return symbolic(value) if type(value) is Dim else value


def elementwise(name: str, arity: int, kinds: str = "f") -> ir.Primitive:
    """A new operation on ``arity`` arrays, element by element, that keeps their shape and dtype.

    ``kinds`` holds NumPy's letter for each kind of dtype that it accepts, out of ``"biufc"``.
    """
    _check_name(name)
    if arity < 1 or not kinds or not set(kinds) <= set("biufc"):
        raise ValueError("elementwise needs at least one operand, and kinds out of 'biufc'")
    return define_elementwise(name, arity, kinds)


def bind(primitive: ir.Primitive, /, *operands: Any, **params: Any) -> Any:
    """Apply a primitive, which gives a lazy array or a tuple of them.

    The operands are anything that `fusile.asarray` takes. Those of an elementwise primitive are
    promoted and broadcast. Parameters are part of the program: numbers, strings, dtypes, or tuples
    of those.
    """
    if not isinstance(primitive, ir.Primitive):
        raise TypeError(f"bind takes a Primitive first, not {type(primitive).__name__}")
    params = {name: _parameter(primitive, name, value) for name, value in params.items()}
    if primitive.family != "elementwise" or not operands:
        return lazy.bind(primitive, *map(coercion.as_array, operands), **params)
    items = [coercion.array_or_number(x) for x in operands]
    dtype = coercion.promote_types(*map(coercion.dtype_or_weak, items))
    shape = coercion.common_shape(primitive.name, [x for x in items if type(x) is lazy.Array])
    return lazy.bind(primitive, *(coercion.fit(x, dtype, shape) for x in items), **params)


def _parameter(primitive: ir.Primitive, name: str, value: Any) -> Any:
    if type(value) in (tuple, list):
        return tuple(_parameter(primitive, name, item) for item in value)
    if type(value) is SymbolicFloat:
        return float(value)
    if isinstance(value, np.generic):
        return value.item()
    if type(value) is not SymbolicInt and type(value).__hash__ is None:
        raise TypeError(
            f"the parameter {name} of {primitive.name} is a {type(value).__name__}, which cannot "
            "be hashed; pass arrays as operands, and other things as numbers, strings or tuples"
        )
    return value


def numpy_rule(backend: Backend, primitive: ir.Primitive, /, *inputs: Any, **params: Any) -> Any:
    """Compute a primitive as the ``numpy`` backend does.

    ``rule("mine")(numpy_rule)`` makes it the fallback of a backend that has only a few rules.
    """
    operands = [SimpleNamespace(spec=_spec_of(x)) for x in inputs]
    spec = None if inputs else primitive.type_rule(**params)
    found = find_rule("numpy", SimpleNamespace(primitive=primitive, inputs=operands, spec=spec))
    if found.overwrites:
        inputs = (buffers.copy_of(inputs[0]), *inputs[1:])
    return found.function(backend, primitive, *inputs, **params)


def _spec_of(data: Any) -> Any:
    return tuple(map(_spec_of, data)) if type(data) is tuple else make_spec(data.shape, data.dtype)
