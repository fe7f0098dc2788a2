"""One call of a user's function, traced so that it can be differentiated."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from fusile.ir import Spec, dtypes
from fusile.lazy import trees
from fusile.lazy.array import Array, read, spec_of
from fusile.lazy.concrete import lost_derivative
from fusile.lazy.examples import origin_of
from fusile.lazy.values import context
from fusile.ops.operands import WEAK, as_array, cast, fit
from fusile.transforms.boundary import (
    Results,
    check_apart,
    flatten_like,
    is_array,
    is_float,
    is_numeric,
    is_scalar,
    numeric_leaves,
    outline,
    snapshot,
    trace_call,
    with_shape,
    write_back,
)
from fusile.transforms.forward import Mode, Tangents
from fusile.transforms.graphs import more_derivatives, split
from fusile.transforms.rules import builtin  # noqa: F401
from fusile.transforms.rules.build import or_zeros, zeros
from fusile.transforms.tape import Tape


def with_respect_to(
    name: str, f: Callable[..., Any], argnums: Any, arguments: Sequence[Any], named: dict[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """``f`` as a function of the arguments at ``argnums`` alone, and those arguments."""
    places = [operator.index(i) for i in (argnums if isinstance(argnums, Sequence) else [argnums])]
    if not all(-len(arguments) <= place < len(arguments) for place in places):
        raise TypeError(
            f"{name}: argnums is {argnums}, but the call has {len(arguments)} positional "
            "arguments; pass those to differentiate by position"
        )
    places = [place % len(arguments) for place in places]
    if not places or len(set(places)) < len(places):
        raise ValueError(f"{name}: argnums must name one argument or more, each once: {argnums}")

    def partial(*values: Any) -> Any:
        replaced = dict(zip(places, values))
        return f(*[replaced.get(place, x) for place, x in enumerate(arguments)], **named)

    return partial, tuple(arguments[place] for place in places)


def _is_float_leaf(x: Any) -> bool:
    return dtypes.kind(x.dtype) == "f" if is_array(x) else WEAK.get(type(x)) is float


def _check_argument(name: str, argument: Any) -> None:
    leaves = trees.flatten(argument)[0]
    for x in leaves:
        if is_numeric(x) and (x.dtype.kind == "c" if is_array(x) else type(x) is complex):
            raise TypeError(
                f"{name} cannot differentiate with respect to complex numbers; pass the real and "
                "the imaginary part as two arrays, and join them inside the function"
            )
    if leaves and not any(map(_is_float_leaf, leaves)):
        x = leaves[0]
        described = dtypes.name(x.dtype) if is_array(x) else x.__class__.__name__
        raise TypeError(
            f"{name} differentiates with respect to floats, not {described}; write 1.0 for 1, "
            "convert arrays with .astype(float), or choose other arguments with argnums"
        )


def _check_nothing_was_cut_off(results: list[Array]) -> None:
    """Raise if numbers were read out and no result varies, as in ``return 2 * x.item()``."""
    if not (trace := context.trace) or not trace.read_out:
        return
    if not any(origin_of(trace, read(x)).carries_gradient for x in results):
        raise lost_derivative(next(iter(trace.read_out.values()))[1])


class Differentiated:
    """``f(*arguments)`` as a graph. The float leaves of the arguments are what varies."""

    def __init__(
        self, name: str, f: Callable[..., Any], arguments: Sequence[Any], has_aux: bool
    ) -> None:
        for argument in arguments:
            _check_argument(name, argument)
        self.name = name
        self.leaves, self.structure = trees.flatten(tuple(arguments))
        self.positions = [i for i, x in enumerate(self.leaves) if _is_float_leaf(x)]
        holders = [self.leaves[position] for position in self.positions]
        primals = [snapshot(x) for x in holders]
        self.specs = [spec_of(x) for x in primals]

        def call(placeholders: list[Array]) -> list[Array]:
            leaves = list(self.leaves)
            for position, x in zip(self.positions, placeholders):
                x._scalar, leaves[position] = is_scalar(leaves[position]), x
            with more_derivatives(1):
                returned = f(*trees.unflatten(self.structure, leaves))
            if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
                raise TypeError(f"{name}: with has_aux=True, the function must return (value, aux)")
            value, aux = returned if has_aux else (returned, None)
            numeric_leaves(name, "the function's results", value)
            self.results, self._aux = Results(value), Results(aux, lambda x: type(x) is Array)
            _check_nothing_was_cut_off(self.results.arrays)
            return self.results.arrays + self._aux.arrays

        self.graph, captured, written = trace_call(
            call, self.specs, arguments, examples=primals, differentiated=True
        )
        check_apart(name, holders + captured, written)
        self.inputs = primals + [snapshot(x) for x in captured]
        self._written = [(holders + captured)[position] for position in written]
        count = len(self.results.arrays)
        self.wanted = [position < count for position in range(len(self.graph.outputs))]
        self.output_specs = list(self.graph.output_specs[:count])

    def tape(self, mode: Mode) -> Tape:
        """Run the call, and keep its derivative."""
        varying = [position < len(self.specs) for position in range(len(self.inputs))]
        tape = Tape(self.graph, self.inputs, varying, self.wanted, mode)
        self.finish(tape.outputs)
        return tape

    def finish(self, outputs: Sequence[Array]) -> None:
        """Take the graph's outputs: set ``value`` and ``aux``, and pass the writes on."""
        values, aux, finals = split(outputs, len(self.output_specs), len(self._aux.arrays))
        self.output_specs = [spec_of(x) for x in values]
        self.value, self.aux = self.results.rebuild(values), self._aux.rebuild(aux)
        for holder, final in zip(self._written, finals):
            write_back(holder, final)

    def require_real_outputs(self) -> None:
        """Raise if a result is complex, for which a cotangent would need a convention."""
        if any(spec.dtype.kind == "c" for spec in self.output_specs):
            raise TypeError(
                f"{self.name} cannot differentiate a complex result; return its real and "
                "imaginary parts, or its magnitude"
            )

    def tangents_from(self, tangents: Sequence[Any]) -> list[Array | None]:
        """A tangent for each input of the graph, from trees that look like the arguments."""
        leaves = self._matching("tangents", tuple(tangents), self.structure, len(self.leaves))
        arrays = [self._fitted(leaves[i], spec) for i, spec in zip(self.positions, self.specs)]
        return arrays + [None] * (len(self.inputs) - len(arrays))

    def cotangents_from(self, tree: Any) -> list[Array | None]:
        """A cotangent for each result, from a tree that looks like them."""
        leaves = self._matching("cotangent", tree, self.results.structure, len(self.output_specs))
        pairs = zip(leaves, self.output_specs)
        return [self._fitted(x, spec) if is_float(spec) else None for x, spec in pairs]

    def _matching(self, what: str, tree: Any, structure: Any, count: int) -> list[Any]:
        try:
            return flatten_like(structure, tree)
        except ValueError:
            leaves, own = trees.flatten(tree)
            raise TypeError(
                f"{self.name}: the {what} must have the structure {outline(structure, count)}, "
                f"not {outline(own, len(leaves))}"
            ) from None

    def _fitted(self, x: Any, spec: Spec) -> Array | None:
        if x is None:
            return None
        given = fit(x, spec.dtype, ()) if WEAK.get(type(x)) in (int, float) else as_array(x)
        if given.dtype.kind == "c" or (array := with_shape(given, spec)) is None:
            raise TypeError(
                f"{self.name}: a tangent or cotangent must be like its value, {spec}, "
                f"not {spec_of(given)}"
            )
        return cast(array, spec.dtype)

    def like_results(self, tangents: Tangents) -> Any:
        """The results' tangents in their tree."""
        return self.results.rebuild(list(map(or_zeros, tangents, self.output_specs)))

    def like_arguments(self, arrays: Tangents) -> tuple[Any, ...]:
        """Derivatives in the trees of the arguments.

        An array that is no float gets zeros, and any other leaf None.
        """
        found = dict(zip(self.positions, map(or_zeros, arrays, self.specs)))
        leaves = []
        for position, leaf in enumerate(self.leaves):
            x = found.get(position)
            if x is None and is_array(leaf):
                x = zeros(Spec(leaf.shape, leaf.dtype))
            leaves.append(None if x is None else snapshot(x, is_scalar(leaf) and not x.ndim))
        return trees.unflatten(self.structure, leaves)
