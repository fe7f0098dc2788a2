"""The table from operators to their lowerings.

A lowering is a function over arrays. Its positional parameters are the operator's inputs, and
their annotations say in what form it takes them (see `fusile.onnx.values`). Its keywords are the
attributes, under ONNX's names. So one parameter serves an attribute that a later opset turned into
an input. With a keyword ``call`` it also gets the node, and the means to run nested graphs.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from fusile.dims import TraceError
from fusile.ir import Literal, dtypes
from fusile.onnx import values
from fusile.onnx.values import Item

Function = TypeVar("Function", bound=Callable[..., Any])

_CONVERTERS: dict[str, Callable[[Item], Any]] = {
    "Array": values.as_tensor,
    "Foldable": values.as_tensor,
    "Integers": values.integers,
    "Item": lambda item: item,
    "Size": values.size,
    "Sizes": values.sizes,
    "list[Item]": values.as_sequence,
    "np.ndarray": values.known,
}


class Lowering:
    """How to compute one operator."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @functools.cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function).parameters)

    @functools.cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        return [x for x in self._parameters.values() if x.kind < x.KEYWORD_ONLY]

    @functools.cached_property
    def _forms(self) -> list[str]:
        return [x.annotation.removesuffix(" | None") for x in self._inputs]

    @functools.cached_property
    def takes_call(self) -> bool:
        """Whether the function has the keyword ``call``."""
        return "call" in self._parameters

    def accepts(self, attribute: str) -> bool:
        """Whether the lowering knows an attribute. Ignoring one could give wrong results."""
        return attribute in self._parameters and attribute != "call"

    def takes(self, count: int) -> bool:
        """Whether the lowering knows so many inputs."""
        return count <= len(self._inputs) or any(x.kind is x.VAR_POSITIONAL for x in self._inputs)

    def __call__(self, items: Sequence[Item], attributes: dict[str, Any]) -> Any:
        forms = self._forms
        if len(items) > len(forms):
            if not self.takes(len(items)):
                raise ValueError(f"it takes at most {len(forms)} inputs, not {len(items)}")
            forms = [*forms, *itertools.repeat(forms[-1], len(items) - len(forms))]
        if "Foldable" in forms and (folded := self._fold(forms, items, attributes)) is not None:
            return folded
        inputs = [None if x is None else _CONVERTERS[form](x) for form, x in zip(forms, items)]
        return self.function(*inputs, **attributes)

    def _fold(self, forms: list[str], items: Sequence[Item], attributes: dict[str, Any]) -> Any:
        """Compute a part of a shape with NumPy, which keeps symbolic sizes in view."""
        inputs, dtype = [], dtypes.bool_
        for form, item in zip(forms, items):
            if form == "Foldable" and values.is_foldable(item):
                inputs.append(item.array)
                dtype = values.dtype_of(item) if dtype.kind == "b" else dtype
            elif form != "Foldable" and (item is None or type(item) is Literal):
                inputs.append(None if item is None else _CONVERTERS[form](item))
            else:
                return None
        try:
            with np.errstate(all="ignore"):
                result = self.function(*inputs, **attributes)
        except (TraceError, ZeroDivisionError, OverflowError):
            return None  # The run will settle what the sizes do not.
        if type(result) is tuple:
            return tuple(values.from_folded(part, dtype) for part in result)
        return values.from_folded(result, dtype)


LOWERINGS: dict[str, Lowering] = {}


def lowers(*operators: str) -> Callable[[Function], Function]:
    """Register a function as the lowering of these operators. Several results are a tuple."""

    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(operators, Lowering(function)))
        return function

    return register
