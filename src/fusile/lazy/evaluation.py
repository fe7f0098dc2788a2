"""Turning pending values into data."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile.ir import Graph, Node, Primitive, input_node, make_spec, primitives, topological_order
from fusile.ir.graph import params_key
from fusile.lazy.values import Value
from fusile.locks import fork_safe_lock
from fusile.runtime import buffers
from fusile.runtime.backend import Backend, Options, Runner, current_backend
from fusile.runtime.caches import Cache
from fusile.runtime.dispatch import Rule, find_rule, table
from fusile.runtime.interpreter import bind_params, run_rule

# A loop that never asks for a result is flushed at this depth, or when it pins this many bytes.
DEPTH_LIMIT = 128
RETAINED_LIMIT = 1 << 27
# A loop over rows writes to a new place each time, so its plans are never used again. Where a
# write covers one part in this many or less, operations this many times larger stay on NumPy.
_SPARSE_FACTOR = 32
# A graph of more operations than this is wide, and this many describe a place in a chain.
_WIDE, _RECENT = 2048, 12

_UPDATES = (primitives.update_slice, primitives.scatter)
_CONTROL = (primitives.cond, primitives.while_loop, primitives.scan)
_inputs_of = operator.attrgetter("inputs")
_depth_of = operator.attrgetter("depth")
_plans: Cache[tuple[Runner, frozenset[int]]] = Cache(512)
_lock = fork_safe_lock()


def evaluate(roots: Sequence[Value]) -> None:
    """Give each of these values its data."""
    backend = current_backend()
    with _lock:
        roots = [root for root in roots if root.data is None]
        order: list[Any] = topological_order(roots, _inputs_of)
        if not backend.computes:
            _walk(backend, order)
        elif _is_small(order, roots, backend.interprets_up_to):
            _interpret(backend, order)
        elif earlier := _updates_at_risk(order):
            order.clear()  # What it holds could not be overwritten.
            earlier.reverse()
            while earlier:
                evaluate([earlier.pop()])
            evaluate(roots)
        else:
            _compile_and_run(backend, order)


def flush_if_due(value: Value) -> None:
    """Evaluate a value if too much has piled up behind it, so that unread work stays bounded."""
    if (value.depth <= DEPTH_LIMIT and value.retained <= RETAINED_LIMIT) or value.data is not None:
        return
    if (
        (value.primitive.family == "view" and not _ends_a_write(value))
        or type(value.spec) is tuple
        or not current_backend().computes
    ):
        return
    if value.depth <= DEPTH_LIMIT or not _is_place_to_cut(value):
        if value.retained <= RETAINED_LIMIT:
            return
        # The running estimate counts shared values twice, and those that the user holds anyway.
        with _lock:
            order = topological_order([value], _inputs_of)
            held = held_elsewhere(order)
            value.retained = sum(x.retained for x in order if x.data is not None and x not in held)
        del order, held
        if value.retained <= RETAINED_LIMIT:
            return
    evaluate([value])


def _is_place_to_cut(value: Value) -> bool:
    """Whether a long chain is best cut here.

    A loop should be cut at the same point of its body each time, or each cut would give other
    kernels. That is the point whose recent operations, read backwards, sort first by name.
    """
    if value.depth > 2 * DEPTH_LIMIT or _elements(value.spec) <= current_backend().interprets_up_to:
        return True
    names: list[str] = []
    while value.inputs and len(names) < DEPTH_LIMIT:
        if value.primitive.family != "view" and type(value.spec) is not tuple:
            names.append(value.primitive.name)
            if len(names) > _RECENT and names[-_RECENT:] < names[:_RECENT]:
                return False
        value = max(value.inputs, key=_depth_of)
    return True


def _elements(spec: Any) -> int:
    return sum(map(_elements, spec)) if type(spec) is tuple else math.prod(spec.shape)


def _is_update(value: Value) -> bool:
    return value.primitive in _UPDATES and value.data is None


def _is_sparse_update(value: Value) -> bool:
    if not _is_update(value):
        return False
    return _elements(value.inputs[1].spec) * _SPARSE_FACTOR <= _elements(value.spec)


def _ends_a_write(view: Value) -> bool:
    """Whether a pending view gives its shape back to an array that was written in another."""
    return view.primitive is primitives.reshape and view.inputs[0].primitive in _UPDATES


def _is_small(order: list[Value], roots: Sequence[Value], limit: float) -> bool:
    """Whether no operation is worth a compile. Only sizes decide, so the bits never vary."""
    if any(_is_sparse_update(value) for value in order if value.primitive in _UPDATES):
        limit *= _SPARSE_FACTOR
    # Planning costs something for each operation, so a wide graph can afford a few larger ones.
    allowance = limit * len(order) / 8 if len(order) > _WIDE else 0
    for value in order:
        primitive = value.primitive
        if value.data is not None or primitive is primitives.full:
            continue
        if primitive.family == "elementwise":
            work = math.prod(value.spec.shape)
        elif primitive.family == "view":
            is_free = value not in roots or _ends_a_write(value)
            work = 0 if is_free else math.prod(value.spec.shape)
        elif primitive in _CONTROL:
            work = sys.maxsize
        elif primitive is primitives.update_slice:
            continue  # A plain copy, which a kernel would do no better.
        elif primitive is primitives.scatter:
            work = _elements(value.inputs[1].spec)
        else:
            read = () if primitive is primitives.gather else value.inputs
            work = max([_elements(x.spec) for x in (value, *read)])
        if work > limit and (allowance := allowance - work) < 0:
            return False
    return True


def _walk(backend: Backend, order: list[Value]) -> None:
    outputs: dict[Value, Any] = {}
    for value in order:
        step: Any = value if value.data is None else input_node(value.spec)
        inputs = [outputs[x] for x in value.inputs]
        rule = find_rule(backend.name, step)
        outputs[value] = rule.function(backend, step.primitive, *inputs, **step.params)


def _interpret(backend: Backend, order: list[Any]) -> None:
    """Run the values one by one, dropping each as soon as the rest can do without it."""
    views: list[Value] = []
    order.reverse()
    rules = _rules_of(backend, table.version)
    with np.errstate(all="ignore"):
        while order:
            value = order.pop()
            if value.data is not None:
                continue
            rule, params = (
                rules.get(value.primitive) or _rule_for(backend, value, rules),
                value.params,
            )
            # Most operations are one ufunc, which needs none of the care below.
            if (
                not params
                and value.source is None
                and (ufunc := getattr(rule.function, "ufunc", None))
            ):
                data = ufunc(*[x.data for x in value.inputs])
                if type(data) is np.ndarray and data.dtype is value.spec.dtype:
                    value.settle(data)
                    del data
                    continue
            if params and Graph in map(type, params.values()):
                params = bind_params(backend, params, {})
            if rule.overwrites:
                _detach(views)
            inputs = [x.data for x in value.inputs]
            if rule.overwrites and not (
                buffers.is_only_holder(value.inputs, 0) and _can_overwrite(value.inputs[0], inputs)
            ):
                inputs[0] = buffers.copy_of(inputs[0])
            value.settle(run_rule(backend, rule, value, inputs, params, value.spec))
            del inputs
            if value.primitive.family == "view" or value.primitive is primitives.full:
                views.append(value)
    _detach(views, everything=True)


@functools.lru_cache(maxsize=8)
def _rules_of(backend: Backend, version: int) -> dict[Primitive, Rule]:
    return {}


def _rule_for(backend: Backend, value: Value, known: dict[Primitive, Rule]) -> Rule:
    """Look a rule up, and remember it unless others for the primitive are narrower."""
    rule = backend.rule_for(value)
    if not table.narrowed.intersection((value.primitive, None)):
        known[value.primitive] = rule
    return rule


def _can_overwrite(value: Value, inputs: list[np.ndarray]) -> bool:
    inputs[0] = None  # type: ignore[call-overload]
    alone = _has_memory_to_itself(value)
    inputs[0] = value.data
    return alone


def _has_memory_to_itself(value: Value) -> bool:
    """Whether the data is an array that nothing else can reach, or the last view of all of one."""
    if not buffers.is_only_holder(value, "data"):
        return False
    return buffers.owns_memory(value.data) or (
        type(value.data.base) is np.ndarray
        and value.data.flags.carray
        and value.data.nbytes == value.data.base.nbytes
        and buffers.is_only_holder(value.data, "base")
        and buffers.owns_memory(value.data.base)
    )


def _detach(views: list[Value], everything: bool = False) -> None:
    """Give views that are still in use data of their own, so that they pin no larger array."""
    while views:
        if not buffers.is_only_holder(views, -1) and not _has_memory_to_itself(views[-1]):
            view = views[-1]
            base = view.data.base
            if everything or (type(base) is np.ndarray and view.data.size < base.size):
                view.settle(buffers.copy_of(view.data))
            del view, base
        views.pop()


def held_elsewhere(order: list[Value], besides: int = 0) -> set[Value]:
    """The values with more than so many references ``besides`` those from within ``order``."""
    uses = Counter([id(x) for value in order for x in value.inputs])
    order.append(object())  # type: ignore[arg-type]
    *counts, unheld = map(sys.getrefcount, order)
    order.pop()
    unheld += besides
    return {value for value, count in zip(order, counts) if count - uses[id(value)] > unheld}


def _take_dense_slices(order: list[Value]) -> set[int]:
    """Take dense slices of data now, so one plan serves a loop over batches. Gives their ids."""
    if any(map(_is_update, order)):
        return set()  # The slice would keep its base from being updated in place.
    taken = set()
    for value in order[:-1]:
        if (
            value.primitive is primitives.slice_
            and value.inputs
            and value.inputs[0].data is not None
        ):
            rule = find_rule("numpy", value).function
            data = rule(None, value.primitive, value.inputs[0].data, **value.params)
            if buffers.is_dense(data):
                value.settle(data)
                taken.add(id(value))
    return taken


def _choose_outputs(order: list[Value]) -> tuple[list[Value], set[Value]]:
    """The values to store, and those that must stay readable afterwards.

    Whatever the user still holds is stored, or it would be computed again and again. The exception
    is a broadcast that is larger than all the data around it.
    """
    held = held_elsewhere(order)
    consumed = {x for value in order for x in value.inputs}
    ends = [value for value in order if value.data is not None or value not in consumed]
    largest = max(_elements(value.spec) for value in ends)
    outputs = []
    surviving: set[Value] = set()
    for value in reversed(order):
        if value not in held and value not in surviving:
            continue
        cheap = not value.inputs or value.primitive.family == "view" or type(value.spec) is tuple
        inflated = value.primitive.family == "elementwise" and _elements(value.spec) > largest
        if value.data is None and (value not in consumed or not (cheap or inflated)):
            outputs.append(value)
        else:
            surviving.update((value, *value.inputs))
    return outputs[::-1], surviving


def _updates_at_risk(order: list[Value]) -> list[Value]:
    """The updated arrays that must be computed apart, since something else here may fail.

    Updates overwrite their base, so a plan that stopped halfway would lose them.
    """
    if not any(x.source and x.inputs for x in order) or not any(map(_is_update, order)):
        return []
    held = held_elsewhere(order)
    # For each value, a bit for each operation up to it that may fail.
    risks: dict[Value, int] = {}
    updated: set[Value] = set()
    count = 0
    for value in order:
        risks[value] = functools.reduce(operator.or_, map(risks.__getitem__, value.inputs), 0)
        if value.source and value.inputs:
            risks[value] |= 1 << count
            count += 1
        if _is_update(value) or not updated.isdisjoint(value.inputs):
            updated.add(value)
    updated &= held
    return [x for x in order if x in updated and risks[x].bit_count() < count]


def _compile_and_run(backend: Backend, order: list[Value]) -> None:
    roots = set(order) - {x for value in order for x in value.inputs}
    if taken := _take_dense_slices(order):
        order[:] = topological_order([value for value in order if value in roots], _inputs_of)
    outputs, surviving = _choose_outputs(order)
    # A slice that lives on must neither pin its base nor see later writes to shared memory.
    for value in surviving if taken else ():
        if id(value) in taken:
            value.settle(buffers.copy_of(value.data))
    if not outputs:
        return
    updates = any(map(_is_update, order))
    number: dict[Value, int] = {}
    form: list[Any] = []
    arrays: list[np.ndarray] = []
    donated: dict[int, Value] = {}
    for value in order:
        number[value] = len(form)
        if type(value.data) is tuple:
            form.append(None)
        elif value.primitive is primitives.result and value.inputs and value.inputs[0].data:
            form.append(value.spec)
            arrays.append(buffers.dense(value.inputs[0].data[value.params["index"]]))
        elif value.data is not None:
            dead = updates and value not in surviving and buffers.is_only_holder(value, "data")
            if dead and buffers.owns_memory(value.data):
                donated[len(arrays)] = value
            form.append(value.spec)
            arrays.append(buffers.dense(value.data))
        elif value.primitive is primitives.full:
            # Scalars are arguments, so that a new value compiles nothing.
            form.append((value.primitive, value.spec))
            arrays.append(value.params["value"].array)
        else:
            operands = tuple([number[x] for x in value.inputs])
            form.append(
                (
                    value.primitive,
                    operands,
                    value.source,
                    params_key(value.params),
                    *value.params.items(),
                )
            )
    positions = tuple(number[value] for value in outputs)
    options = Options(frozenset(donated), specialize=False)
    key = (backend, table.version, tuple(form), positions, options)
    if (plan := _plans.get(key)) is None:
        program = backend.program(_graph_of(form, positions), options)
        plan = _plans.put(key, (program.bind({}), program.overwrites))
    runner, overwrites = plan
    try:
        for value, data in zip(outputs, runner(arrays)):
            value.settle(data)
    except BaseException as error:
        for position in overwrites:
            _mark_lost(donated[position], error)
        raise


def _graph_of(form: list[Any], positions: tuple[int, ...]) -> Graph:
    nodes: list[Any] = []
    inputs = []
    for entry in form:
        if entry is None:
            nodes.append(None)
        elif type(entry) is not tuple:
            inputs.append(input_node(entry))
            nodes.append(inputs[-1])
        elif entry[0] is primitives.full:
            inputs.append(input_node(make_spec((), entry[1].dtype)))
            nodes.append(Node(primitives.broadcast, inputs[-1:], {"shape": entry[1].shape}))
        else:
            primitive, operands, source, _, *params = entry
            nodes.append(Node(primitive, [nodes[x] for x in operands], dict(params), None, source))
    return Graph(inputs, [nodes[position] for position in positions])


def _mark_lost(value: Value, error: BaseException) -> None:
    """A failed plan may have half overwritten this value, so reading it must fail too."""
    value.data, value.primitive = None, primitives.lost
    value.params = {"spec": value.spec, "reason": f"{type(error).__name__}: {error}"}
