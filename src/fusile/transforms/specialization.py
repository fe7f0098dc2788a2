"""One trace of a jitted function: its program, and the calls that it serves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusile.dims import Scope, Symbol, SymbolicFloat, SymbolicNumber, symbolic
from fusile.dims.numbers import has_example, value_of
from fusile.ir import Graph, dtypes, make_spec, primitives, replace_sizes, symbols_in
from fusile.lazy import trees
from fusile.lazy.array import Array, from_numpy, view
from fusile.lazy.tracing import Trace, trace_function
from fusile.lazy.values import Value
from fusile.ops.operands import as_array
from fusile.runtime.backend import Backend, Options, Program
from fusile.runtime.collector import no_collections
from fusile.runtime.counters import totals
from fusile.transforms.signature import ArrayForm, Static


class Specialization:
    """A function traced for arguments of given forms.

    Axes in ``varying``, given as (leaf, axis), and all integer arguments are symbols.
    """

    def __init__(
        self,
        call: Callable[[list[Any]], Any],
        leaves: list[Any],
        forms: list[Any],
        sizes: list[Any],
        varying: set[tuple[int, int]],
    ) -> None:
        totals.traces += 1
        self.forms = forms
        # For each leaf: its shape or integer value with symbols in it, or None.
        self.patterns: list[Any] = []
        # The leaf behind each input of the graph, but for the captured arrays that follow them.
        self.sources = [
            i for i, form in enumerate(forms) if form is float or type(form) is ArrayForm
        ]
        scope = Scope()
        for position, (form, size) in enumerate(zip(forms, sizes)):
            if form is int:
                size = _symbol(scope, f"k{position}", size, signed=True)
            elif form is float:
                scope.scalars[position] = leaves[position]
            elif size is not None:
                size = tuple(
                    _symbol(scope, f"n{position}_{axis}", n) if (position, axis) in varying else n
                    for axis, n in enumerate(size)
                )
            self.patterns.append(size)
        self.graph = self._trace(call, leaves, scope)
        self.guards, self.checks = list(scope.guards), scope.checks
        self.scope = scope

    def _trace(self, call: Callable[[list[Any]], Any], leaves: list[Any], scope: Scope) -> Graph:
        trace = Trace(scope, sees_captures=False)
        # Python may branch on whatever follows from a Python float or a NumPy scalar.
        scalars = [self.forms[i] is float or self.forms[i].is_scalar for i in self.sources]
        examples = [
            from_numpy(np.array(leaves[position])) if is_scalar else None
            for position, is_scalar in zip(self.sources, scalars)
        ]
        inputs: list[Value] = []

        def guard_scalar(placeholder: Value) -> None:
            position = self.sources[inputs.index(placeholder)]
            bits = np.array(leaves[position]).tobytes()
            scope.checks.append((lambda values: np.array(values[position]).tobytes(), bits))

        def flat_function(placeholders: list[Array]) -> list[Array]:
            inputs.extend(x._value for x in placeholders)
            by_position = dict(zip(self.sources, placeholders))
            arguments = [self._argument(i, by_position.get(i)) for i in range(len(self.forms))]
            results, self.structure = trees.flatten(call(arguments))
            # An argument that was updated and then returned comes back as the caller's own object.
            updated = {
                id(arguments[position]): position
                for position, x, original in zip(self.sources, placeholders, inputs)
                if x._value is not original
            }
            self.results: list[tuple[str, Any]] = []
            outputs: list[Array] = []
            for result in results:
                if id(result) in updated:
                    self.results.append(("argument", updated[id(result)]))
                elif issubclass(type(result), SymbolicNumber) and not has_example(result):
                    outputs.append(as_array(result))  # It depends on data.
                    self.results.append(("item", len(outputs) - 1))
                elif isinstance(result, Array | np.ndarray):
                    outputs.append(as_array(result))
                    self.results.append(
                        ("scalar" if outputs[-1]._scalar else "array", len(outputs) - 1)
                    )
                else:
                    is_symbolic = issubclass(type(result), SymbolicNumber)
                    self.results.append(("number" if is_symbolic else "constant", result))
            return outputs

        trace.on_example = guard_scalar
        specs = [
            make_spec(self.patterns[i], getattr(self.forms[i], "dtype", dtypes.float64))
            for i in self.sources
        ]
        graph, self.captured, self.written = trace_function(
            flat_function, specs, examples=examples, trace=trace
        )
        return graph

    def _argument(self, position: int, placeholder: Any) -> Any:
        form = self.forms[position]
        if type(form) is Static:
            return form.value
        if form is int:
            return symbolic(self.patterns[position])
        if form is float:
            return SymbolicFloat("argument", position, placeholder)
        placeholder._scalar = form.is_scalar
        if form.axes is None:
            return placeholder
        inverse = tuple(map(form.axes.index, range(len(form.axes))))
        return view(placeholder, primitives.transpose, axes=inverse)

    @no_collections()
    def compile(self, backend: Backend) -> Program:
        """The program. Sizes that the guards make equal are merged first, so that more fuses."""
        equalities = self.scope.equalities()
        graph = replace_sizes(self.graph, equalities) if equalities else self.graph
        written = tuple(self.written)
        return backend.program(graph, Options(donated=frozenset(written), renewed=written))

    def match(self, sizes: Sequence[Any]) -> dict[Symbol, int] | None:
        """The symbols' values for a call with these sizes, or None if this trace is not for it."""
        values: dict[Symbol, int] = {}
        for pattern, size in zip(self.patterns, sizes):
            if pattern == size:
                continue
            for expected, actual in (
                zip(pattern, size) if type(size) is tuple else [(pattern, size)]
            ):
                if type(expected) is not int:
                    [symbol] = symbols_in(expected)
                    values[symbol] = actual
                elif expected != actual:
                    return None
        return values if all(guard.holds(values) for guard in self.guards) else None

    def passes_checks(self, symbols: dict[Symbol, int], leaves: list[Any]) -> bool:
        """Whether Python would take the branches that it took when tracing."""
        values: dict[Any, Any] = {**symbols, **dict(enumerate(leaves))}
        try:
            return all(check(values) == expected for check, expected in self.checks)
        except ArithmeticError:
            return False

    def number(self, result: Any, symbols: dict[Symbol, int], leaves: list[Any]) -> Any:
        """The value of a symbolic number that the function returned."""
        return value_of(result, {**symbols, **dict(enumerate(leaves))})


def _symbol(scope: Scope, name: str, hint: int, signed: bool = False) -> Any:
    symbol = Symbol(name, signed)
    scope.hints[symbol] = hint
    return symbol.dim
