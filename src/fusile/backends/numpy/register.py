"""Registering a plain function as a rule of the ``numpy`` backend."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fusile.ir import Primitive
from fusile.runtime.dispatch import rule

F = TypeVar("F", bound=Callable[..., Any])


def computes(primitive: Primitive, overwrites: bool = False) -> Callable[[F], F]:
    """Register ``function(*arrays, **params)`` for a primitive."""

    def register(function: F) -> F:
        @rule("numpy", primitive, overwrites=overwrites)
        def call(backend: Any, primitive: Primitive, /, *arrays: Any, **params: Any) -> Any:
            return function(*arrays, **params)

        call.ufunc = function if isinstance(function, np.ufunc) else None  # type: ignore[attr-defined]
        return function

    return register


def is_built_in(function: Callable[..., Any]) -> bool:
    """Whether a rule's function came from :func:`computes`, and so has a ``ufunc`` or None."""
    return getattr(function, "__module__", None) == __name__
