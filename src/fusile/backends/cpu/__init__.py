"""The compiling backend: fused SIMD kernels on every core."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

from fusile.backends.cpu import elementwise  # noqa: F401
from fusile.backends.cpu.fallbacks import run_quickly
from fusile.backends.cpu.inline import inline
from fusile.backends.fusing import ANY_DTYPE, CONTROL, FusingBackend, Inline, compiling, to_numpy
from fusile.backends.numpy.register import is_built_in
from fusile.ir import DType, Graph, Node, Primitive
from fusile.ir import primitives as p
from fusile.runtime.backend import Backend, Options, Program
from fusile.runtime.checking import is_set
from fusile.runtime.counters import count_fallback
from fusile.runtime.dispatch import Rule, find_rule, rule
from fusile.runtime.locks import fork_safe_import

_LOOPS = (p.while_loop, p.scan)


def _repeat(
    reference: Any, backend: Backend, loop: Primitive, /, *inputs: Any, **params: Any
) -> Any:
    results = fork_safe_import("fusile.backends.cpu.repeating").run_loop(loop, inputs, params)
    return reference(backend, loop, *inputs, **params) if results is None else results


class CpuBackend(FusingBackend):
    """Compiles through LLVM. Tiny lazy graphs run on NumPy."""

    interprets_up_to = -1 if is_set("FUSILE_ALWAYS_COMPILE") else 2048

    def rule_for(self, operation: Any) -> Rule:
        own = find_rule(self.name, operation)
        if own.function is not to_numpy and type(own.function) is not Inline:
            return own
        reference = find_rule("numpy", operation)
        # Tiny lazy graphs run on NumPy by choice, and the bodies of control flow are compiled.
        by_choice = type(own.function) is Inline and type(operation) is not Node
        if operation.primitive in _LOOPS and is_built_in(reference.function):
            return reference._replace(function=functools.partial(_repeat, reference.function))
        if by_choice or operation.primitive in CONTROL or operation.primitive in ANY_DTYPE:
            return reference

        def counted(backend: Backend, primitive: Primitive, /, *inputs: Any, **params: Any) -> Any:
            count_fallback(primitive.name)
            return run_quickly(reference.function, backend, primitive, *inputs, **params)

        return reference._replace(function=counted)

    def anticipate(self, primitives: Collection[Primitive], dtype: DType) -> None:
        with compiling:
            from fusile.backends.cpu.templates.anticipation import start_compiling

            start_compiling(primitives, dtype)

    def compile(self, graph: Graph, options: Options) -> Program:
        with compiling:
            from fusile.backends.cpu.compiler import compile_graph

            return compile_graph(self, graph, options)


backend = CpuBackend("cpu")
rule("cpu", p.attention)(Inline())
inline(p.barrier)(lambda x: x)
