"""The compiling backend: fused SIMD kernels on every core."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

from fusile.backends.cpu import elementwise  # noqa: F401
from fusile.backends.cpu.fallbacks import run_quickly
from fusile.backends.cpu.inline import BUILT_IN, Inline, inline, is_builtin, is_compiled
from fusile.backends.numpy.register import is_built_in
from fusile.ir import DType, Graph, Node, Primitive
from fusile.ir import primitives as p
from fusile.locks import fork_safe_import, fork_safe_lock
from fusile.runtime.backend import Backend, Options, Program
from fusile.runtime.checking import is_set
from fusile.runtime.counters import count_fallback
from fusile.runtime.dispatch import Rule, find_rule, rule, table

_LOOPS = (p.while_loop, p.scan)
_CONTROL = (p.cond, *_LOOPS)
_ANY_DTYPE = (p.input_, p.constant, p.result)
# Kernels meet complex numbers only to load their parts, and to store those side by side.
_PAIRS = (p.real, p.imag, p.make_complex)
# Each piece of a concatenation is a launch to plan; past this many, NumPy's copy is better.
_MOST_PIECES = 256
# Expressions are interned, and a fork must not catch the compiler half imported.
_compiling = fork_safe_lock()


def _to_numpy(backend: Backend, primitive: Primitive, /, *inputs: Any, **params: Any) -> Any:
    raise AssertionError("`CpuBackend.rule_for` finds the NumPy rule that this one stands for")


def _repeat(
    reference: Any, backend: Backend, loop: Primitive, /, *inputs: Any, **params: Any
) -> Any:
    results = fork_safe_import("fusile.backends.cpu.repeating").run_loop(loop, inputs, params)
    return reference(backend, loop, *inputs, **params) if results is None else results


rule("cpu")(_to_numpy)
for _primitive in (
    *(p.full, p.iota, p.size_value, p.broadcast, p.transpose, p.reshape, p.slice_, p.windows),
    *(p.concatenate, p.pad, p.update_slice, p.gather, p.scatter),
    *(p.reduce, p.arg_reduce, p.accumulate, p.matmul, p.conv, p.attention),
    *(*_PAIRS, p.conjugate),
):
    rule("cpu", _primitive)(Inline())
inline(p.barrier)(lambda x: x)
BUILT_IN.update(primitive for name, primitive in table.rules if name == "cpu" and primitive)


class CpuBackend(Backend):
    """Compiles what it has inline rules for, and hands the rest to NumPy."""

    interprets_up_to = -1 if is_set("FUSILE_ALWAYS_COMPILE") else 2048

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
        if function is _to_numpy:
            references = table.rules.get(("numpy", node.primitive), ())
            return all(is_built_in(reference.function) for reference in references)
        return is_builtin(node.primitive, function) and len(node.inputs) <= _MOST_PIECES

    def rule_for(self, operation: Any) -> Rule:
        own = find_rule(self.name, operation)
        if own.function is not _to_numpy and type(own.function) is not Inline:
            return own
        reference = find_rule("numpy", operation)
        # Tiny lazy graphs run on NumPy by choice, and the bodies of control flow are compiled.
        by_choice = type(own.function) is Inline and type(operation) is not Node
        if operation.primitive in _LOOPS and is_built_in(reference.function):
            return reference._replace(function=functools.partial(_repeat, reference.function))
        if by_choice or operation.primitive in _CONTROL or operation.primitive in _ANY_DTYPE:
            return reference

        def counted(backend: Backend, primitive: Primitive, /, *inputs: Any, **params: Any) -> Any:
            count_fallback(primitive.name)
            return run_quickly(reference.function, backend, primitive, *inputs, **params)

        return reference._replace(function=counted)

    def anticipate(self, primitives: Collection[Primitive], dtype: DType) -> None:
        with _compiling:
            from fusile.backends.cpu.templates.anticipation import start_compiling

            start_compiling(primitives, dtype)

    def compile(self, graph: Graph, options: Options) -> Program:
        with _compiling:
            from fusile.backends.cpu.compiler import compile_graph

            return compile_graph(self, graph, options)


backend = CpuBackend("cpu")
