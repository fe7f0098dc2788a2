"""Ways to steer a derivative: ``stop_gradient``, ``checkpoint`` and ``custom_vjp``."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

from fusile.ir import Graph, symbols_in
from fusile.ir import primitives as p
from fusile.lazy import trees
from fusile.lazy.array import Array, bind, spec_of
from fusile.lazy.tracing import is_tracing
from fusile.transforms.boundary import (
    Results,
    check_callable,
    flatten_like,
    is_float,
    numeric_leaves,
    snapshot,
    trace_call,
    write_back,
)
from fusile.transforms.graphs import more_derivatives, pending_derivatives, replay, split
from fusile.transforms.rules.build import fitted, zeros


def stop_gradient(x: Any) -> Any:
    """A copy of an array, or of a tree of them, that derivatives treat as a constant."""

    def stopped(leaf: Any) -> Any:
        if type(leaf) is not Array:
            return leaf
        return snapshot(bind(p.stop_gradient, leaf) if is_tracing() else leaf, leaf._scalar)

    leaves, structure = trees.flatten(x)
    return trees.unflatten(structure, [stopped(leaf) for leaf in leaves])


def _is_fusile(x: Any) -> bool:
    return type(x) is Array


def checkpoint(fun: Callable[..., Any]) -> Callable[..., Any]:
    """Trade time for memory: the backward pass computes ``fun``'s intermediates again.

    Only the arrays that go into it are kept. Its writes happen once, and it sees the same random
    numbers both times. Where no derivative is taken, this changes nothing.
    """
    check_callable("checkpoint", fun)

    @functools.wraps(fun, updated=())
    def checkpointed(*arguments: Any, **named: Any) -> Any:
        if not pending_derivatives():
            return fun(*arguments, **named)
        results = Results(None)

        def call(_: list[Array]) -> list[Array]:
            nonlocal results
            results = Results(fun(*arguments, **named), _is_fusile)
            return results.arrays

        graph, captured, written = trace_call(call, [])
        # A size that is found inside a subgraph cannot leave it.
        if not graph.outputs or symbols_in(graph.output_specs) & dict(graph.sizes).keys():
            outputs = replay(graph, [snapshot(x) for x in captured])
        else:
            outputs = bind(p.checkpoint, *captured, body=graph)
        values, finals = split(outputs, len(results.arrays))
        for position, final in zip(written, finals):
            write_back(captured[position], final)
        return results.rebuild(values)

    return checkpointed


class custom_vjp:
    """A function with a derivative of your own, which `defvjp` supplies.

    ``nondiff_argnums`` names arguments that have no derivative, such as functions and options.

    >>> @custom_vjp
    ... def rounded(x):
    ...     return x // 1
    >>> rounded.defvjp(lambda x: (rounded(x), None), lambda residuals, cotangent: (cotangent,))
    >>> fx.grad(lambda x: rounded(x).sum())(np.array([0.3]))
    array([1.])
    """

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        check_callable("custom_vjp", fun)
        functools.update_wrapper(self, fun, updated=())
        self._function, self._fixed = fun, sorted(nondiff_argnums)
        self._name = getattr(fun, "__name__", "the custom_vjp function")
        self._rules: tuple[Callable[..., Any], ...] = ()

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """Give the two halves of the derivative.

        ``fwd(*arguments)`` returns ``(result, residuals)``. ``bwd(*nondiff_arguments, residuals,
        cotangent)`` returns a tuple with a cotangent, or None for zero, for each other argument.
        """
        check_callable("defvjp", fwd, bwd)
        self._rules = fwd, bwd

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if not pending_derivatives():
            return self._function(*arguments, **named)
        if not self._rules:
            raise TypeError(f"{self._name} has no derivative yet; call its defvjp(fwd, bwd) first")
        arguments = self._positional(arguments, named)
        places = [i for i in range(len(arguments)) if i not in self._fixed]
        leaves, structure = trees.flatten(tuple(arguments[place] for place in places))
        holders = [x for x in leaves if type(x) is Array]
        inputs = [snapshot(x) for x in holders]
        results = saved = Results(None)

        def forward(placeholders: list[Array]) -> list[Array]:
            nonlocal results, saved
            for x, holder in zip(placeholders, holders):
                x._scalar = holder._scalar
            remaining = iter(placeholders)
            items = [next(remaining) if type(x) is Array else x for x in leaves]
            replaced = dict(zip(places, trees.unflatten(structure, items)))
            pair = self._rules[0](*[replaced.get(i, x) for i, x in enumerate(arguments)])
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(f"the fwd of {self._name} must return (result, residuals)")
            numeric_leaves("custom_vjp", "the results", pair[0])
            results, saved = Results(pair[0]), Results(pair[1], _is_fusile)
            return results.arrays + saved.arrays

        # This rule stands in for one derivative, so only the others see into `fwd`. With no
        # others, it may hand values to code that fusile cannot follow.
        with more_derivatives(-1):
            examples = inputs if pending_derivatives() else stop_gradient(inputs)
            graph, captured, written = trace_call(
                forward, [spec_of(x) for x in inputs], examples=examples
            )
        closed_over = [snapshot(x) for x in captured]
        outputs = replay(graph, inputs + closed_over)
        values, residuals, finals = split(outputs, len(results.arrays), len(saved.arrays))

        def backward(items: list[Array]) -> list[Array]:
            cotangents, kept = split(items, len(values))
            fixed = [x for i, x in enumerate(arguments) if i not in places]
            returned = self._rules[1](*fixed, saved.rebuild(kept), results.rebuild(cotangents))
            return self._cotangents(returned, [arguments[place] for place in places])

        rule, extras = _trace_backward(self._name, backward, values, residuals)
        hidden = [x for x in closed_over if is_float(spec_of(x))]
        operands = (*values, *inputs, *hidden, *residuals, *extras)
        counts = {"results": len(values), "hidden": len(hidden)}
        marked = bind(p.custom_vjp, *operands, backward=rule, **counts) if values else ()
        for position, final in zip(written, finals):
            write_back((holders + captured)[position], final)
        return results.rebuild(marked)

    def _positional(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        try:
            signature = inspect.signature(self._function)
        except ValueError:  # Some built-in functions have none.
            signature = inspect.signature(lambda *arguments: None)
        bound = signature.bind(*arguments, **named)
        bound.apply_defaults()
        if named.keys() & bound.kwargs.keys():
            raise TypeError(f"{self._name}: custom_vjp takes no keyword-only arguments")
        return bound.args

    def _cotangents(self, returned: Any, arguments: list[Any]) -> list[Array]:
        """What ``bwd`` returned, as one array for each fusile array among the arguments."""
        origin = f"the bwd of {self._name}"
        if not isinstance(returned, tuple | list) or len(returned) != len(arguments):
            raise TypeError(
                f"{origin} must return a tuple with one cotangent for each of its "
                f"{len(arguments)} arguments, as in `return (cotangent,)`"
            )
        arrays = []
        for argument, tree in zip(arguments, returned):
            leaves, structure = trees.flatten(argument)
            try:
                items = [None] * len(leaves) if tree is None else flatten_like(structure, tree)
            except ValueError:
                raise TypeError(
                    f"{origin} must give each cotangent the structure of its argument"
                ) from None
            pairs = [(x, spec_of(leaf)) for x, leaf in zip(items, leaves) if type(leaf) is Array]
            arrays += [zeros(spec) if x is None else fitted(x, spec, origin) for x, spec in pairs]
        return arrays


def _trace_backward(
    name: str,
    backward: Callable[[list[Array]], list[Array]],
    values: list[Array],
    residuals: list[Array],
) -> tuple[Graph, list[Array]]:
    """The graph of a backward function, and the arrays that it closes over."""
    specs = [spec_of(x) for x in values + residuals]
    with more_derivatives(-1):
        known = residuals if pending_derivatives() else stop_gradient(residuals)
        graph, captured, written = trace_call(
            backward, specs, examples=[*[None] * len(values), *known]
        )
    if any(position >= len(specs) for position in written):
        raise TypeError(f"the bwd of {name} writes to an array from outside; return values instead")
    # It may change its own arguments, which are copies.
    outputs = graph.outputs[: len(graph.outputs) - len(written)]
    return Graph(graph.inputs, outputs, guards=graph.guards, sizes=graph.sizes), captured
