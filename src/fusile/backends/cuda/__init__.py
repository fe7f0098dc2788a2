"""The backend for NVIDIA's GPUs: the same fused loop nests, as CUDA kernels.

This file only registers it. The rest is imported, and the GPU is opened, on first use.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile.backends.fusing import ANY_DTYPE, FusingBackend, Inline, compiling, to_numpy
from fusile.ir import Graph, Primitive
from fusile.ir import primitives as p
from fusile.ir.primitive import PRIMITIVES
from fusile.runtime import devices
from fusile.runtime.backend import Backend, Options, Program
from fusile.runtime.counters import count_fallback
from fusile.runtime.dispatch import Rule, find_rule, rule, table
from fusile.runtime.locks import fork_safe_import

# These have kernels of their own, which take whole arrays.
SORTS = (p.sort, p.argsort, p.searchsorted)


class CudaBackend(FusingBackend):
    """Compiles through NVRTC, multiplies matrices with cuBLAS, and keeps results on the GPU."""

    device = devices.GPU
    interprets_up_to = -1

    def __init__(self, name: str) -> None:
        super().__init__(name)
        # Each has a function of its name in ``library/elementwise.cuh``.
        elementwise = (x for x in PRIMITIVES.values() if x.family == "elementwise")
        for primitive in (*elementwise, *SORTS):
            if (name, primitive) not in table.rules:
                rule(name, primitive)(Inline())

    def retire(self) -> None:
        # A user's own backend of this name has no use for rules that generate code.
        for (name, _), rules in table.rules.items():
            if name == self.name:
                rules[:] = [x for x in rules if not _is_ours(x)]
        table.version += 1

    def activate(self) -> None:
        if not devices.state.in_use:
            fork_safe_import("fusile.backends.cuda.driver").gpu()
            devices.state.in_use = True

    def upload(self, array: np.ndarray) -> Any:
        return fork_safe_import("fusile.backends.cuda.memory").upload(array)

    def rule_for(self, operation: Any) -> Rule:
        """The rule for a step that runs on NumPy's arrays."""
        if not _is_ours(own := find_rule(self.name, operation)):
            return own
        reference = find_rule("numpy", operation)

        def counted(backend: Backend, primitive: Primitive, /, *inputs: Any, **params: Any) -> Any:
            count_fallback(primitive.name)
            return reference.function(backend, primitive, *inputs, **params)

        return (
            reference if operation.primitive in ANY_DTYPE else reference._replace(function=counted)
        )

    def compile(self, graph: Graph, options: Options) -> Program:
        with compiling:
            from fusile.backends.cuda.compiler import compile_graph

            return compile_graph(self, graph, options)


def _is_ours(found: Rule) -> bool:
    return found.function is to_numpy or type(found.function) is Inline


backend = CudaBackend(devices.GPU)
