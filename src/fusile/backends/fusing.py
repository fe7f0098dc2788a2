"""What the backends that compile have in common: inline rules, and NumPy behind them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fusile.backends.numpy.register import is_built_in
from fusile.ir import Node, Primitive, dtypes
from fusile.ir import primitives as p
from fusile.runtime.backend import Backend
from fusile.runtime.dispatch import find_rule, rule, table
from fusile.runtime.locks import fork_safe_lock

CONTROL = (p.cond, p.while_loop, p.scan)
ANY_DTYPE = (p.input_, p.constant, p.result)
# Kernels meet complex numbers only to load their parts, and to store those side by side.
_PAIRS = (p.real, p.imag, p.make_complex)
_KNOWN_TO_FUSION = (
    *(p.full, p.iota, p.size_value, p.broadcast, p.transpose, p.reshape, p.slice_, p.windows),
    *(p.concatenate, p.pad, p.update_slice, p.gather, p.scatter),
    *(p.reduce, p.arg_reduce, p.accumulate, p.matmul, p.conv, *_PAIRS, p.conjugate),
)
# Each piece of a concatenation is a launch to plan; past this many, NumPy's copy is better.
_MOST_PIECES = 256
# Expressions are interned, and a fork must not catch the compiler half imported.
compiling = fork_safe_lock()


def is_compiled(dtype: Any) -> bool:
    """Whether kernels handle this dtype. Complex numbers are split first."""
    return dtypes.kind(dtype) in "biuf"


class Inline:
    """A rule whose primitive is fused into kernels.

    On the CPU, ``emit(*vectors, **params)`` builds the code of an elementwise primitive. Other
    primitives need no function, since the fusion stage knows them.
    """

    def __init__(self, emit: Callable[..., Any] | None = None) -> None:
        self.emit = emit

    def __call__(self, *arguments: Any, **params: Any) -> Any:
        raise TypeError("an inline rule generates code, and cannot be called on arrays")


def to_numpy(backend: Backend, primitive: Primitive, /, *inputs: Any, **params: Any) -> Any:
    """The rule for what a backend does not compile."""
    raise AssertionError("the backend's `rule_for` finds the NumPy rule that this one stands for")


class FusingBackend(Backend):
    """Compiles what it has inline rules for, and hands the rest to NumPy."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        rule(name)(to_numpy)
        for primitive in _KNOWN_TO_FUSION:
            rule(name, primitive)(Inline())

    def is_builtin(self, primitive: Primitive, function: Any) -> bool:
        """Whether a rule's function is the one that this backend came with."""
        return any(x.function is function for x in table.rules.get((self.name, primitive), [])[-1:])

    def inline_rule(self, node: Node) -> Inline | None:
        """The rule by which a node is compiled, or None if it runs on arrays."""
        function = find_rule(self.name, node).function
        if type(function) is not Inline or len(node.inputs) > _MOST_PIECES:
            return None
        if node.primitive in _PAIRS:
            return function
        return function if all(is_compiled(x.spec.dtype) for x in (node, *node.inputs)) else None

    def may_expand(self, node: Node) -> bool:
        """Whether a pass may write a node out in simpler ones, since no user has a rule for it."""
        function = find_rule(self.name, node).function
        if function is to_numpy:
            references = table.rules.get(("numpy", node.primitive), ())
            return all(is_built_in(reference.function) for reference in references)
        return self.is_builtin(node.primitive, function) and len(node.inputs) <= _MOST_PIECES
