"""``cond``, ``while_loop`` and ``scan``: branches and loops that are compiled once."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile.dims import Size, TraceError, as_size, decide
from fusile.ir import Graph, Node, Spec, dtypes, input_node, make_spec, symbols_in
from fusile.ir import primitives as p
from fusile.lazy import trees
from fusile.lazy.array import Array, bind, spec_of
from fusile.lazy.tracing import Trace
from fusile.ops.operands import WEAK, as_array, cast, conform, fit, merge_shapes, promote_types
from fusile.transforms.boundary import (
    check_callable,
    delivery,
    is_numeric,
    is_scalar,
    numeric_leaves,
    outline,
    snapshot,
    trace_call,
    with_shape,
    write_back,
)


class _Body(NamedTuple):
    """A traced branch or loop body, and the outside arrays that it reads and writes, by ``id``."""

    graph: Graph
    arguments: list[Node]
    results: list[Node]
    captured: dict[int, Array]
    initial: dict[int, Node]
    final: dict[int, Node]
    # Those that Python took a value from.
    consulted: set[int]

    def inputs_for(self, arrays: Sequence[Array]) -> list[Node]:
        return [self.initial.setdefault(id(x), input_node(spec_of(x))) for x in arrays]

    def outputs_for(self, arrays: Sequence[Array]) -> list[Node]:
        return [self.final.get(id(x), node) for x, node in zip(arrays, self.inputs_for(arrays))]

    def closed(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> Graph:
        return Graph(inputs, outputs, guards=self.graph.guards, sizes=self.graph.sizes)


def _trace(name: str, function: Callable[[list[Array]], Any], specs: Sequence[Spec]) -> _Body:
    trace = Trace()
    consulted: set[int] = set()
    trace.on_example = lambda placeholder: consulted.add(id(trace.examples[placeholder]))
    graph, captured, written = trace_call(function, specs, trace=trace)
    count = len(graph.outputs) - len(written)
    results = list(graph.outputs[:count])
    if symbols_in([node.spec for node in results]) & {symbol for symbol, _ in graph.sizes}:
        raise TraceError(
            f"{name}: the size of a result depends on the data, so it could differ between "
            "branches or steps; keep the size fixed and mask with fx.where"
        )
    keys = [None] * len(specs) + [id(x) for x in captured]
    finals = zip([keys[position] for position in written], graph.outputs[count:])
    return _Body(
        graph,
        list(graph.inputs[: len(specs)]),
        results,
        {id(x): x for x in captured},
        {id(x): node for x, node in zip(captured, graph.inputs[len(specs) :])},
        {key: node for key, node in finals if key is not None},
        consulted,
    )


def _outside_arrays(*bodies: _Body) -> tuple[list[Array], list[Array]]:
    """The captured arrays that some body writes to, and the rest."""
    captured = {key: x for body in bodies for key, x in body.captured.items()}
    written = {key for body in bodies for key in body.final}
    return (
        [x for key, x in captured.items() if key in written],
        [x for key, x in captured.items() if key not in written],
    )


def _loop_arrays(name: str, *bodies: _Body) -> tuple[list[Array], list[Array]]:
    written, constants = _outside_arrays(*bodies)
    if any(id(x) in body.consulted for x in written for body in bodies):
        raise TraceError(
            f"{name}: Python reads a value from an array that the loop changes, but the body is "
            "traced only once; use array operations such as fx.where or fx.cond on it"
        )
    return written, constants


def _flag(name: str, condition: Any) -> Array:
    flag = as_array(condition) if is_numeric(condition) else None
    if flag is None or not decide(spec_of(flag).size - 1, "=="):
        described = type(condition).__name__ if flag is None else spec_of(flag)
        raise TypeError(
            f"{name}: the condition must be one truth value, not {described}; reduce it with "
            ".any() or .all(), or choose element by element with fx.where"
        )
    return cast(bind(p.reshape, flag, shape=()) if flag.ndim else flag, dtypes.bool_)


def _finish(results: Sequence[Array], written: Sequence[Array], start: int) -> list[Array]:
    """Apply the writes that lie among the results from ``start`` on, and return the others."""
    for holder, final in zip(written, results[start:]):
        write_back(holder, final)
    others = [*results[:start], *results[start + len(written) :]]
    return [snapshot(x, scalar=not x.ndim) for x in others]


def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """``true_fun(*operands)`` if ``pred`` holds, or else ``false_fun(*operands)``.

    Both are traced and only one runs, so ``pred`` may be a value that Python cannot know. They must
    return the same structure, shapes and dtypes. Only the writes of the one that runs take effect.

    >>> cond(np.True_, lambda x: x + 1, lambda x: x - 1, np.arange(3))
    array([1, 2, 3])
    """
    check_callable("cond", true_fun, false_fun)
    deliver = delivery((pred, operands))
    flag = _flag("cond", pred)
    leaves, structure = trees.flatten(operands)
    arrays = [as_array(x) if isinstance(x, np.ndarray) else x for x in leaves]
    returned: list[tuple[list[Any], Any]] = []

    def trace_branch(branch: Callable[..., Any]) -> _Body:
        def call(_: list[Array]) -> list[Array]:
            tree = branch(*trees.unflatten(structure, arrays))
            returned.append(numeric_leaves("cond", "the results", tree))
            return [as_array(x) for x in returned[-1][0]]

        return _trace("cond", call, [])

    branches = [trace_branch(true_fun), trace_branch(false_fun)]
    (first, nesting), (second, other_nesting) = returned
    if nesting != other_nesting:
        raise TypeError(
            f"cond: the branches must return one structure, not {outline(nesting, len(first))} "
            f"and {outline(other_nesting, len(second))}"
        )
    for position, pair in enumerate(zip(first, second)):
        _unify([branch.results for branch in branches], position, pair)
    written, constants = _outside_arrays(*branches)
    if_true, if_false = (
        body.closed(body.inputs_for(written + constants), body.results + body.outputs_for(written))
        for body in branches
    )
    results: Any = ()
    if if_true.outputs:
        results = bind(p.cond, flag, *written, *constants, if_true=if_true, if_false=if_false)
    results = _finish(results, written, len(first))
    for leaf, array in zip(leaves, arrays):
        if leaf is not array and any(array is x for x in written):
            write_back(leaf, array)
    return deliver(trees.unflatten(nesting, results))


def _unify(results: list[list[Node]], position: int, leaves: tuple[Any, Any]) -> None:
    """Give one result of both branches the same type. A Python number adapts to the other."""
    left, right = (nodes[position].spec for nodes in results)
    types = [WEAK.get(type(x), spec.dtype) for x, spec in zip(leaves, (left, right))]
    strong = [kind for kind in types if isinstance(kind, np.dtype)]
    shape = merge_shapes(left.shape, right.shape, stretch=False)
    if shape is None or len(set(strong)) > 1:
        raise TypeError(
            f"cond: the branches must return one shape and dtype, but result {position} is {left} "
            f"in one and {right} in the other; use astype or fx.broadcast_to to make them alike"
        )
    dtype = promote_types(*types)
    for nodes in results:
        if nodes[position].spec.dtype != dtype:
            nodes[position] = Node(p.convert, [nodes[position]], {"dtype": dtype})
        if nodes[position].spec.shape != shape:
            region = {"starts": (0,) * len(shape), "sizes": shape, "steps": (1,) * len(shape)}
            nodes[position] = Node(p.slice_, [nodes[position]], region)


class _State:
    """What a loop carries from step to step."""

    def __init__(self, name: str, initial: Any) -> None:
        self.name = name
        self.leaves, self.structure = numeric_leaves(name, "the initial state", initial)
        self.specs = [spec_of(as_array(x)) for x in self.leaves]

    def tree(self, placeholders: Sequence[Array]) -> Any:
        """The state as the user's function gets it."""
        for x, leaf in zip(placeholders, self.leaves):
            x._scalar = is_scalar(leaf)
        return trees.unflatten(self.structure, placeholders[: len(self.leaves)])

    def initial(self) -> list[Array]:
        return [
            fit(x, spec.dtype, ()) if type(x) in WEAK else as_array(x)
            for x, spec in zip(self.leaves, self.specs)
        ]

    def renewed(self, tree: Any) -> list[Array]:
        """The next state, from what the body returned."""
        leaves, structure = numeric_leaves(self.name, "the new state", tree)
        if structure != self.structure:
            raise TypeError(
                f"{self.name}: the body must return a state with the structure that it got, "
                f"{outline(self.structure, len(self.leaves))}, "
                f"not {outline(structure, len(leaves))}"
            )
        arrays = []
        for position, (x, spec) in enumerate(zip(leaves, self.specs)):
            if type(x) in WEAK:
                x = fit(x, promote_types(spec.dtype, WEAK[type(x)]), ())
            array = with_shape(x := as_array(x), spec)
            if array is None or (x.dtype != spec.dtype and type(self.leaves[position]) not in WEAK):
                raise self._changes(position, spec_of(x))
            arrays.append(array)
        return arrays

    def _changes(self, position: int, new: Spec) -> TypeError:
        return TypeError(
            f"{self.name}: the state must keep its shapes and dtypes, but the body turns item "
            f"{position} from {self.specs[position]} into {new}; start from a value of that type, "
            "or convert the body's result"
        )

    def trace(self, step: Callable[[list[Array]], list[Array]], rows: Sequence[Spec] = ()) -> _Body:
        """Trace the body. A state that starts as a Python number takes the dtype that it gets."""
        floats = [i for i, x in enumerate(self.leaves) if WEAK.get(type(x)) is float]
        found = {}
        if floats:
            # The narrowest float gives way to any other, as a Python float does.
            self._retype(dict.fromkeys(floats, dtypes.float16))
            with contextlib.suppress(TypeError, ValueError):
                probe = _trace(self.name, step, [*self.specs, *rows]).results
                found = {i: probe[i].spec.dtype for i in floats if probe[i].spec.dtype.itemsize > 2}
            self._retype(dict.fromkeys(floats, dtypes.float64) | found)
        for _ in range(len(self.specs) + 2):
            body = _trace(self.name, step, [*self.specs, *rows])
            pairs = enumerate(zip(self.specs, body.results))
            changed = {i: node.spec.dtype for i, (spec, node) in pairs if node.spec != spec}
            if not changed:
                return body
            self._retype(
                {i: promote_types(new, WEAK[type(self.leaves[i])]) for i, new in changed.items()}
            )
        raise self._changes(min(changed), body.results[min(changed)].spec)

    def _retype(self, new: dict[int, Any]) -> None:
        for position, dtype in new.items():
            self.specs[position] = make_spec((), dtype)


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """Repeat ``state = body_fun(state)`` while ``cond_fun(state)``, and return the last state.

    The body is compiled once. The state is a copy of ``init_val``, and keeps its structure, shapes
    and dtypes. Derivatives work in forward mode only; for `grad`, use `scan`.

    >>> while_loop(lambda x: x.sum() < 100, lambda x: 2 * x, np.array([1, 2]))
    array([ 64, 128])
    """
    check_callable("while_loop", cond_fun, body_fun)
    deliver, state = delivery(init_val), _State("while_loop", init_val)
    body = state.trace(lambda items: state.renewed(body_fun(state.tree(items))))
    test = _trace(
        "while_loop", lambda items: [_flag("while_loop", cond_fun(state.tree(items)))], state.specs
    )
    if len(test.graph.outputs) > 1:
        raise TypeError(
            "while_loop: the condition writes to an array or draws random numbers; do that in "
            "the body, and keep the outcome in the state"
        )
    written, constants = _loop_arrays("while_loop", body, test)
    outside = written + constants
    results = bind(
        p.while_loop,
        *state.initial(),
        *outside,
        condition=test.closed(test.arguments + test.inputs_for(outside), test.results),
        body=body.closed(
            body.arguments + body.inputs_for(outside), body.results + body.outputs_for(written)
        ),
    )
    return deliver(trees.unflatten(state.structure, _finish(results, written, len(state.specs))))


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run ``state, y = f(state, x)`` for each row ``x`` of ``xs``; return the state and all ``y``.

    The body is compiled once, whatever the number of steps, and can be differentiated.

    Args:
        f: One step. It gets copies of the state and of the row.
        init: The first state. It keeps its structure, shapes and dtypes.
        xs: Arrays, perhaps in containers, whose first axes have one length; or None.
        length: The number of steps, needed where ``xs`` is None.
        reverse: Start from the last row. The results stay in the order of the rows.

    >>> scan(lambda total, x: (total + x, total), 0, np.array([1, 2, 3]))
    (np.int64(6), array([0, 1, 3]))
    """
    check_callable("scan", f)
    deliver, state = delivery((init, xs)), _State("scan", init)
    leaves, structure = numeric_leaves("scan", "xs", xs)
    arrays = [as_array(x) for x in leaves]
    steps = _length(arrays, length)
    arrays = [conform(x, (steps, *spec_of(x).shape[1:])) for x in arrays]
    count, nesting = len(state.specs), None

    def step(items: list[Array]) -> list[Array]:
        nonlocal nesting
        for row in items[count:]:
            row._scalar = not row.ndim
        pair = f(state.tree(items), trees.unflatten(structure, items[count:]))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(
                "scan: the function must return a pair (state, y); use None for a y that you do "
                "not need"
            )
        outputs, nesting = numeric_leaves("scan", "the outputs", pair[1])
        return state.renewed(pair[0]) + [as_array(y) for y in outputs]

    body = state.trace(step, [make_spec(spec_of(x).shape[1:], x.dtype) for x in arrays])
    written, constants = _loop_arrays("scan", body)
    inputs = body.arguments[:count] + body.inputs_for(written) + body.arguments[count:]
    outputs = body.results[:count] + body.outputs_for(written) + body.results[count:]
    results = bind(
        p.scan,
        *(*state.initial(), *written, *arrays, *constants),
        body=body.closed(inputs + body.inputs_for(constants), outputs),
        length=steps,
        carried=count + len(written),
        scanned=len(arrays),
        reverse=bool(reverse),
    )
    results = _finish(results, written, count)
    final = trees.unflatten(state.structure, results[:count])
    return deliver((final, trees.unflatten(nesting, results[count:])))


def _length(arrays: Sequence[Array], length: Any) -> Size:
    if any(not x.ndim for x in arrays):
        raise ValueError("scan: xs holds a scalar, which has no rows; pass one array of all steps")
    lengths = [spec_of(x).shape[0] for x in arrays] + ([] if length is None else [as_size(length)])
    if not lengths:
        raise ValueError("scan: give xs to loop over, or the number of steps as length")
    if any(merge_shapes((lengths[0],), (n,), stretch=False) is None for n in lengths):
        raise ValueError(f"scan: xs and length must agree on the number of steps, not {lengths}")
    if decide(lengths[0], ">=") is False:
        raise ValueError(f"scan: the length must not be negative, but is {lengths[0]}")
    return lengths[0]
