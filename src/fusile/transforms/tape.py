"""The linear part of a derivative, which runs forward as it is and backward when transposed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fusile.ir import Graph, Node, Params, Primitive, Spec
from fusile.ir.primitive import PRIMITIVES
from fusile.lazy.array import Array, bind, spec_of
from fusile.lazy.tracing import run_graph, trace_function
from fusile.lazy.values import labelled
from fusile.transforms.forward import Mode, Tangents, push_forward
from fusile.transforms.graphs import apply, chosen, present, split, spread
from fusile.transforms.rules.build import fitted, or_zeros
from fusile.transforms.rules.cotangents import total
from fusile.transforms.rules.tables import TRANSPOSE_RULES

# A linear map that is known only by its transpose. It never gets beyond a tape, so backends and
# files need not know of it.
_opaque = Primitive("opaque_linear_map", lambda *operands, specs, **params: specs)
del PRIMITIVES[_opaque.name]


def known_by_transpose(
    transpose: Callable[..., Tangents],
    tangents: Tangents,
    residuals: Sequence[Array],
    results: Sequence[Array],
    params: Params,
) -> Sequence[Array]:
    """In reverse mode, the tangents of ``results``.

    ``transpose(cotangents, residuals, varying, **params)`` is called on the way back. It gives a
    cotangent or None for each item of ``tangents``; ``varying`` says which ones are of use.
    """
    varying = present(tangents)
    options = {"transpose": transpose, "varying": tuple(varying), "params": params}
    specs = tuple(map(spec_of, results))
    return bind(_opaque, *chosen(tangents, varying), *residuals, specs=specs, **options)


class _Linear:
    """An array on a tape, which is a linear function of the tape's inputs."""

    __slots__ = ("spec",)

    def __init__(self, spec: Spec) -> None:
        self.spec = spec


class _Step(NamedTuple):
    primitive: Primitive
    operands: list[Any]
    params: Params
    result: Any
    source: str | None


class Tape:
    """A graph's derivative at a point. Making one computes the graph's ``outputs`` there.

    The forward rules are traced, and that graph is replayed: what depends on no tangent is
    recorded as usual, and the rest, which is linear, is kept here.
    """

    def __init__(
        self,
        graph: Graph,
        primals: Sequence[Array],
        varying: Sequence[bool],
        wanted: Sequence[bool],
        mode: Mode,
    ) -> None:
        nonzero: list[bool] = []

        def with_tangents(items: list[Array]) -> list[Array]:
            values, changes = split(items, len(primals))
            outputs, tangents = push_forward(graph, values, spread(changes, varying), mode, wanted)
            nonzero.extend(present(tangents))
            return outputs + chosen(tangents, nonzero)

        specs = [spec_of(x) for x in primals]
        joint, captured, _ = trace_function(with_tangents, specs + chosen(specs, varying))
        self._steps: list[_Step] = []
        self._inputs = [_Linear(spec) if flag else None for spec, flag in zip(specs, varying)]
        self._has_new_sizes = bool(joint.sizes)
        items = run_graph(
            joint, [*primals, *chosen(self._inputs, varying), *captured], self._record
        )
        self.outputs, tangents = split(items, len(graph.outputs))
        self._results = [x if type(x) is _Linear else None for x in spread(tangents, nonzero)]

    def _record(self, node: Node, operands: list[Any], params: Params) -> Any:
        if _Linear not in map(type, operands) and node.primitive is not _opaque:
            return apply(node.primitive, operands, params)
        spec = node.spec
        if self._has_new_sizes:
            specs = [x.spec if type(x) is _Linear else spec_of(x) for x in operands]
            spec = node.primitive.type_rule(*specs, **params)
        result = tuple(map(_Linear, spec)) if type(spec) is tuple else _Linear(spec)
        self._steps.append(_Step(node.primitive, operands, params, result, node.source))
        return result

    def forward(self, tangents: Tangents) -> list[Array | None]:
        """The outputs' tangents, from those of the inputs."""
        values: dict[Any, Array] = {
            x: or_zeros(tangent, x.spec) for x, tangent in zip(self._inputs, tangents) if x
        }
        for primitive, operands, params, result, source in self._steps:
            arrays = [values[x] if type(x) is _Linear else x for x in operands]
            with labelled(source):
                value = apply(primitive, arrays, params)
            values.update(zip(result, value) if type(result) is tuple else [(result, value)])
        return [values.get(x) for x in self._results]

    def backward(self, cotangents: Tangents, onto: Tangents = ()) -> list[Array | None]:
        """The inputs' cotangents, from those of the outputs. They are added ``onto`` these."""
        parts: dict[_Linear, list[Any]] = {
            x: [start] for x, start in zip(self._inputs, onto) if x and start is not None
        }

        def take(x: _Linear | None) -> Array | None:
            return total(parts.pop(x), x.spec) if x in parts else None

        for x, cotangent in zip(self._results, cotangents):
            if x is not None and cotangent is not None:
                parts.setdefault(x, []).append(cotangent)
        for step in reversed(self._steps):
            several = type(step.result) is tuple
            if parts.keys().isdisjoint(step.result if several else (step.result,)):
                continue
            with labelled(step.source):
                incoming = tuple(map(take, step.result)) if several else take(step.result)
                for x, part in zip(step.operands, _transposed(step, incoming)):
                    if type(x) is _Linear and part is not None:
                        if type(part) is Array:
                            part = fitted(part, x.spec, f"the transpose of {step.primitive.name}")
                        parts.setdefault(x, []).append(part)
        return [take(x) for x in self._inputs]


def _transposed(step: _Step, cotangent: Any) -> Sequence[Any]:
    primitive, operands, params = step[:3]
    if primitive is _opaque:
        varying = params["varying"]
        residuals = operands[sum(varying) :]
        return chosen(
            params["transpose"](cotangent, residuals, varying, **params["params"]), varying
        )
    if primitive not in TRANSPOSE_RULES:
        raise NotImplementedError(
            f"a jvp rule applies {primitive.name} to a tangent, and reverse mode has no transpose "
            "for that. Make the rule linear in its tangents, or if the primitive is linear, "
            "register a fusile.extend.transpose_rule for it"
        )
    if type(cotangent) is tuple:
        cotangent = tuple(or_zeros(c, x.spec) for c, x in zip(cotangent, step.result))
    described = [x.spec if type(x) is _Linear else x for x in operands]
    parts = TRANSPOSE_RULES[primitive](cotangent, described, **params)
    if not isinstance(parts, list | tuple) or len(parts) != len(operands):
        raise TypeError(
            f"the transpose rule of {primitive.name} must return a list with one item for each "
            f"of its {len(operands)} operands"
        )
    return parts


def pull_back(
    graph: Graph,
    primals: Sequence[Array],
    varying: Sequence[bool],
    cotangents: Tangents,
    onto: Tangents = (),
) -> list[Array | None]:
    """The cotangents of a graph's ``varying`` inputs, with its forward pass run again."""
    return Tape(graph, primals, varying, present(cotangents), Mode.REVERSE).backward(
        cotangents, onto
    )
