"""A backend that prints each operation as a typed SSA line instead of computing it."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from fusile.ir import Primitive
from fusile.ir.text import format_line
from fusile.runtime.backend import Backend
from fusile.runtime.dispatch import rule


class Named(NamedTuple):
    """What stands for an array on this backend."""

    name: str
    spec: Any


class TextBackend(Backend):
    """Writes to standard output, and leaves the arrays as they were."""

    computes = False
    numbers = itertools.count()


backend = TextBackend("text")


@rule("text")
def _write_line(
    backend: TextBackend, primitive: Primitive, /, *inputs: Named, **params: Any
) -> Named:
    spec = primitive.type_rule(*(x.spec for x in inputs), **params)
    name = f"%{next(backend.numbers)}"
    print(format_line(name, spec, primitive, [x.name for x in inputs], params))
    return Named(name, spec)
