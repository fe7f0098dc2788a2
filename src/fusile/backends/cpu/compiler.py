"""The stages that take a graph to machine code."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from fusile.backends.cpu.inline import Inline, is_builtin
from fusile.backends.cpu.program import CompiledProgram
from fusile.backends.cpu.target import host_target
from fusile.fusion.groups import Kind
from fusile.fusion.loops import Tuning
from fusile.fusion.merged_writes import merge_writes
from fusile.fusion.one_hot import expand_one_hot
from fusile.fusion.plan import fuse
from fusile.ir import Graph, Node
from fusile.ir import primitives as p
from fusile.passes.attention import recognize_attention
from fusile.passes.column_loops import transpose_column_loops
from fusile.passes.complex_numbers import split_complex
from fusile.passes.contractions import expand_contractions
from fusile.passes.determinants import expand_determinants
from fusile.passes.interleaved_writes import join_interleaved_writes
from fusile.passes.picks import pick_early
from fusile.passes.searches import expand_searches
from fusile.passes.simplify import simplify
from fusile.passes.sorts import expand_sorts
from fusile.runtime.backend import Options
from fusile.runtime.collector import no_collections
from fusile.runtime.constants import fold_constants, precompute

if TYPE_CHECKING:
    from fusile.backends.cpu import CpuBackend

_TEMPLATES = (p.matmul, p.conv, p.attention)


@no_collections()
def compile_graph(backend: CpuBackend, graph: Graph, options: Options) -> CompiledProgram:
    """Simplify, fuse and compile a graph."""
    graph = expand_determinants(split_complex(graph, backend.may_expand), backend.may_expand)
    # The steps of a sort or a search depend on a length, which shapes a kernel only if traced.
    graph = expand_sorts(graph, backend.may_expand) if options.specialize else graph
    graph = _rearrange_writes(backend, simplify(fold_constants(graph)), options)
    if options.specialize:
        graph = precompute(
            graph, backend.may_expand, lambda part: _compile(backend, part, Options()).bind({})([])
        )
    return _compile(backend, graph, options)


def _rearrange_writes(backend: CpuBackend, graph: Graph, options: Options) -> Graph:
    result = join_interleaved_writes(graph, backend.may_expand, options.donated)
    if options.specialize:  # Lazy code would get other kernels from some size on.
        result = merge_writes(result, backend.may_expand)
        result = transpose_column_loops(result, backend.may_expand)
    return graph if result is graph else simplify(result)


def _compile(backend: CpuBackend, graph: Graph, options: Options) -> CompiledProgram:
    rule_of = functools.cache(backend.inline_rule)

    def kind_of(node: Node) -> Kind:
        if rule_of(node) is None:
            return Kind.HOST
        return Kind.TEMPLATE if node.primitive in _TEMPLATES else Kind.FUSED

    def is_template(node: Node) -> bool:
        return node.primitive in _TEMPLATES and kind_of(node) is Kind.TEMPLATE

    def unusual_rule_of(node: Node) -> Inline | None:
        return None if is_builtin(node.primitive, rule_of(node)) else rule_of(node)

    tuning = Tuning(host_target().vector_bytes, options.specialize)
    graph = pick_early(expand_one_hot(graph, backend.may_expand, tuning), backend.may_expand)
    graph = expand_searches(graph) if options.specialize else graph
    if any(map(is_template, graph.nodes)):
        graph = expand_contractions(recognize_attention(graph, is_template), is_template)
    plan = fuse(graph, kind_of, unusual_rule_of, tuning, options.donated, options.renewed)
    return CompiledProgram(backend, plan, graph.output_specs, tuning)
