"""Checking a node's parameters against the annotations of its primitive's type rule.

A type rule trusts that ``axes: tuple[int, ...]`` is one. A graph from a file has to earn that.
"""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.dims import Dim
from fusile.ir.graph import Graph, Params
from fusile.ir.primitive import Primitive
from fusile.ir.spec import Literal, Spec

Test = Callable[[Any], bool]

_TYPES: dict[str, tuple[type, ...]] = {
    "None": (type(None),),
    "bool": (bool,),
    "int": (int,),
    "float": (float, int),
    "str": (str,),
    "Size": (int, Dim),
    "Spec": (Spec,),
    "Literal": (Literal,),
    "Graph": (Graph,),
}
_ALIASES = {"Shape": "tuple[Size, ...]", "Ints": "tuple[int, ...]"}


def check_parameters(primitive: Primitive, params: Params) -> None:
    """Raise ``TypeError`` for a parameter that is not what the type rule's annotation says."""
    tests = _tests_for(primitive)
    for name, value in params.items():
        if name in tests and not tests[name][1](value):
            raise TypeError(f"the parameter {name} must be of type {tests[name][0]}")


@functools.cache
def _tests_for(primitive: Primitive) -> dict[str, tuple[str, Test]]:
    tests = {}
    for name, parameter in inspect.signature(primitive.type_rule).parameters.items():
        annotation = parameter.annotation
        if parameter.kind is parameter.KEYWORD_ONLY and annotation is not parameter.empty:
            text = annotation if type(annotation) is str else inspect.formatannotation(annotation)
            tests[name] = (text, _parse(text))
    return tests


def _parse(annotation: str) -> Test:
    # Annotations often name what is only imported for type checkers, so they are read as text.
    try:
        return _test(ast.parse(annotation, mode="eval").body)
    except SyntaxError:
        return lambda value: True


def _test(annotation: ast.expr) -> Test:
    match annotation:
        case ast.BinOp(left, ast.BitOr(), right):
            first, second = _test(left), _test(right)
            return lambda value: first(value) or second(value)
        case ast.Subscript(ast.Name("tuple"), ast.Tuple([item, ast.Constant(rest)])) if rest is ...:
            each = _test(item)
            return lambda value: type(value) is tuple and all(map(each, value))
        case ast.Subscript(ast.Name("tuple"), ast.Tuple(items)):
            tests = [_test(item) for item in items]
            return lambda value: (
                type(value) is tuple
                and len(value) == len(tests)
                and all(test(item) for test, item in zip(tests, value))
            )
    name = ast.unparse(annotation).rpartition(".")[2]
    if name in _ALIASES:
        return _parse(_ALIASES[name])
    if name in ("DType", "dtype"):
        return lambda value: isinstance(value, np.dtype)
    return lambda value: name not in _TYPES or type(value) in _TYPES[name]
