"""The operators and methods of `Array`. Each forwards to a function that `fusile.ops` supplies."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# By method name. `fusile.ops` lies above this layer, so it fills the table in when imported.
IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {}


class ArrayMethods:
    """Declares what `fusile.ops.methods` attaches."""

    __slots__ = ()
