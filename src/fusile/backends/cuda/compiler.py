"""The stages that take a graph to launches on the GPU."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from fusile.backends.cuda import SORTS
from fusile.backends.cuda.dividing import forms_for
from fusile.backends.cuda.kernels import Kernel, kernel_for
from fusile.backends.cuda.launches import Launch, launch_of
from fusile.backends.cuda.products import product_launches
from fusile.backends.cuda.program import CudaProgram
from fusile.backends.cuda.scatters import Sort, scatter_steps
from fusile.backends.cuda.sorting import argsort, sorting_launches
from fusile.backends.cuda.values import PACK_BYTES
from fusile.dims import Size
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Buffer, Expr, Slot
from fusile.fusion.groups import Kind
from fusile.fusion.kernels import abstract
from fusile.fusion.loops import SHORT, Tuning, revealed
from fusile.fusion.memory import Aliases
from fusile.fusion.plan import fuse
from fusile.fusion.steps import HostStep, LoopStep, Nest, TemplateStep
from fusile.ir import DType, Graph, Node
from fusile.ir import primitives as p
from fusile.passes.complex_numbers import split_complex
from fusile.passes.contractions import only_float_matmuls
from fusile.passes.determinants import expand_determinants
from fusile.passes.picks import pick_early
from fusile.passes.simplify import simplify
from fusile.runtime.backend import Options
from fusile.runtime.collector import no_collections
from fusile.runtime.constants import fold_constants

if TYPE_CHECKING:
    from fusile.backends.cuda import CudaBackend


class _Tuning(Tuning):
    """A compile takes ten times as long as for the CPU, so fewer sizes may shape a lazy kernel."""

    def known(self, size: Size) -> int | None:
        return size if isinstance(size, int) and (self.specialize or size <= SHORT) else None


@no_collections()
def compile_graph(backend: CudaBackend, graph: Graph, options: Options) -> CudaProgram:
    """Simplify and fuse a graph, and write its kernels. This needs no GPU."""
    rule_of = functools.cache(backend.inline_rule)

    def kind_of(node: Node) -> Kind:
        # As NumPy's rules do, sorts take whole arrays in row-major order.
        if rule_of(node) is None or node.primitive in SORTS:
            return Kind.HOST
        return Kind.TEMPLATE if node.primitive is p.matmul else Kind.FUSED

    tuning = _Tuning(PACK_BYTES, options.specialize)
    graph = expand_determinants(split_complex(graph, backend.may_expand), backend.may_expand)
    graph = pick_early(simplify(fold_constants(graph)), backend.may_expand)
    graph = only_float_matmuls(graph, lambda node: rule_of(node) is not None)
    plan = fuse(graph, kind_of, lambda node: None, tuning, options, has_epilogues=False)
    loop_launches = functools.partial(_loop_launches, aliases=plan.aliases, tuning=tuning)
    steps: list[Launch | HostStep] = []
    for step in plan.steps:
        if isinstance(step, LoopStep):
            steps += loop_launches(step)
        elif isinstance(step, TemplateStep):
            steps += product_launches(step, loop_launches)
        elif step.node.primitive in SORTS and rule_of(step.node):
            steps += sorting_launches(step)
        else:
            steps.append(step)
    return CudaProgram(backend, plan, steps, graph.output_specs)


def _loop_launches(step: LoopStep, aliases: Aliases, tuning: Tuning) -> list[Launch]:
    def in_its_memory(x: Expr, operands: list[Expr]) -> Expr | None:
        """Kernels promise that their buffers do not overlap, so an update's two must be one."""
        if type(x.tag) is not Buffer or aliases[x.tag] is x.tag:
            return None
        return type(x)(x.dtype, tuple(operands), x.sizes, x.binds, aliases[x.tag])

    stores = tuple(e.transform(step.nest.stores, in_its_memory))
    nest, buffers, failures = abstract(step.nest._replace(stores=stores))
    parts, temporaries = _parts_of(nest, len(buffers), tuning)
    buffers += [Buffer(dtype, count) for dtype, count in temporaries]
    launches = []
    for part in parts:
        if isinstance(part, Sort):
            places, keys, positions = (buffers[slot.number] for slot in part[:3])
            launches.append(argsort(places, keys, positions, 1, part.count, step.nodes))
        else:
            launches.append(launch_of(part, buffers, failures, step.nodes))
    return launches


@functools.lru_cache(maxsize=512)
def _parts_of(
    nest: Nest, slots: int, tuning: Tuning
) -> tuple[list[Kernel | Sort], list[tuple[DType, Size]]]:
    """The steps that run an abstract nest, and the temporaries that follow its own slots."""
    temporaries: list[tuple[DType, Size]] = []

    def new_slot(dtype: DType, count: Size) -> Slot:
        temporaries.append((dtype, revealed(count)))
        return Slot(slots + len(temporaries) - 1, dtype)

    if nest.ordered:
        return scatter_steps(nest, tuning, new_slot), temporaries
    return [kernel_for(form, tuning) for form in forms_for(nest, tuning, new_slot)], temporaries
