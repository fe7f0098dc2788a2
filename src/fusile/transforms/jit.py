"""``jit``: trace a function once, and run it as compiled kernels from then on."""

from __future__ import annotations

import functools
import inspect
import math
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fusile.dims import Symbol
from fusile.lazy import trees
from fusile.lazy.array import Array, root_of, wrap, write
from fusile.lazy.concrete import eval, stored_data
from fusile.lazy.values import context, leaf
from fusile.ops.numpy.swapping import numpy_stand_in
from fusile.ops.operands import as_array
from fusile.runtime import buffers
from fusile.runtime.backend import Backend, Program, Runner, current_backend
from fusile.runtime.caches import Cache
from fusile.runtime.counters import count_fallback
from fusile.runtime.dispatch import table
from fusile.transforms.arguments import Outcome, call_on_copies, deliver, take_apart
from fusile.transforms.signature import ArrayForm, Static, describe, describe_quickly
from fusile.transforms.specialization import Specialization

_TRACES_KEPT = 64
# A last axis this short (coordinates, colours) under this many rows gets a trace of its own.
_SHORT_AXIS, _MANY_ROWS = 4, 1024


class _Call(NamedTuple):
    """A trace, ready to run for one set of sizes."""

    trace: Specialization
    program: Program
    symbols: dict[Symbol, int]
    runner: Runner
    gives_numpy: bool


class _Family:
    """The traces for arguments that differ only in their sizes."""

    def __init__(self, sizes: list[Any], open_axes: frozenset[tuple[int, int]]) -> None:
        self.first_sizes = sizes
        self.varying = set(open_axes)
        self.traces: list[tuple[Specialization, Program]] = []

    def note(self, sizes: list[Any]) -> None:
        for position, (first, shape) in enumerate(zip(self.first_sizes, sizes)):
            if type(shape) is tuple:
                axes = (axis for axis, size in enumerate(shape) if size != first[axis])
                self.varying.update((position, axis) for axis in axes)


class Jitted:
    """A function that compiles itself. See :func:`jit`.

    The ``open_axes``, given as (leaf, axis), are symbolic from the first trace on.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnames: tuple[str, ...],
        open_axes: frozenset[tuple[int, int]] = frozenset(),
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._static_names = function, static_argnames
        self._open_axes = open_axes
        self._static_positions = _positions(function, static_argnames)
        self._families: Cache[_Family] = Cache(_TRACES_KEPT)
        self._calls: Cache[list[_Call]] = Cache(256)
        # Calls that need nothing but to run, found in a few microseconds.
        self._plain_calls: dict[Any, _Call] = {}

    def __repr__(self) -> str:
        return f"jit({self._function!r})"

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        # Machine code stays behind. A decorated function is found again by its name.
        module = inspect.getmodule(self._function)
        name = getattr(self, "__qualname__", "")
        if module and module.__name__ != "__main__" and getattr(module, name, None) is self:
            return name
        return Jitted, (self._function, self._static_names)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if context.trace is not None:
            return self._function(*arguments, **named)
        backend = current_backend()
        key: list[Any] = [backend, table.version]
        found: list[np.ndarray] = []
        is_plain = not named and describe_quickly(arguments, key, found)
        if is_plain and (call := self._plain_calls.get(tuple(key))) is not None:
            return _results(call, [], call.runner(found))
        if not backend.computes:
            return self._run_lazily(arguments, named)
        call, leaves, arrays = self._prepare(backend, arguments, named)
        trace = call.trace
        is_plain = is_plain and not self._static_names and _only_runs(trace, leaves, arrays, found)
        del found  # Or no array would be its owner's alone, to be written in place.
        if trace.captured:
            arrays += [buffers.dense(stored_data(array)) for array in trace.captured]
        if trace.written:
            holders = [leaves[position] for position in trace.sources] + trace.captured
            if _overlap(holders, trace.written):
                count_fallback("jit with overlapping arguments")
                return self._function(*arguments, **named)
            result = _results(call, leaves, _run_and_write(call, holders, arrays))
        else:
            result = _results(call, leaves, call.runner(arrays))
        if type(result) is Outcome:
            return deliver(result, (arguments, named) if named else arguments)
        if is_plain:
            if len(self._plain_calls) >= _TRACES_KEPT:
                self._plain_calls.clear()
            self._plain_calls[tuple(key)] = call
        return result

    def program_for(self, *arguments: Any, **named: Any) -> Program:
        """The program that a call would run."""
        return self._prepare(current_backend(), arguments, named)[0].program

    def _prepare(
        self, backend: Backend, arguments: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[_Call, list[Any], list[np.ndarray]]:
        if self._static_names:
            arguments = tuple(
                Static(x) if i in self._static_positions else x for i, x in enumerate(arguments)
            )
            named = {key: Static(x) if key in self._static_names else x for key, x in named.items()}
        tree = (arguments, named) if named else arguments
        leaves, structure = take_apart(tree, self._function)
        forms, sizes, arrays = describe(leaves)
        key = (backend, table.version, structure, bool(named), *forms, *sizes)
        calls = self._calls.get(key) or self._calls.put(key, [])
        for call in calls:
            if not call.trace.checks or call.trace.passes_checks(call.symbols, leaves):
                return call, leaves, arrays
        call = self._find_or_trace(backend, tree, structure, bool(named), leaves, forms, sizes)
        calls[:] = [*calls[1 - _TRACES_KEPT :], call]
        return call, leaves, arrays

    def _find_or_trace(
        self,
        backend: Backend,
        tree: Any,
        structure: Any,
        has_named: bool,
        leaves: list[Any],
        forms: list[Any],
        sizes: list[Any],
    ) -> _Call:
        classes = [_size_class(size, leaf, self._open_axes) for leaf, size in enumerate(sizes)]
        key = (backend, table.version, structure, has_named, *forms, *classes)
        family = self._families.get(key) or self._families.put(key, _Family(sizes, self._open_axes))
        for trace, program in family.traces:  # noqa: B007
            symbols = trace.match(sizes)
            if symbols is not None and trace.passes_checks(symbols, leaves):
                break
        else:

            def run(copy: Any) -> Any:
                positional, named = copy if has_named else (copy, {})
                with numpy_stand_in(self._function, *positional, *named.values()):
                    return self._function(*positional, **named)

            family.note(sizes)
            call = functools.partial(call_on_copies, run, tree, structure)
            trace = Specialization(call, leaves, forms, sizes, family.varying)
            program, symbols = trace.compile(backend), dict(trace.scope.hints)
            family.traces = [*family.traces[1 - _TRACES_KEPT :], (trace, program)]
        origins = {form.is_numpy for form in forms if type(form) is ArrayForm}
        return _Call(trace, program, symbols, program.bind(symbols), origins == {True})

    def _run_lazily(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        arguments, named = trees.map_leaves(
            lambda x: as_array(x) if isinstance(x, np.ndarray) else x, (arguments, named)
        )
        result = self._function(*arguments, **named)
        eval(result)
        return result


def _positions(function: Callable[..., Any], names: tuple[str, ...]) -> set[int]:
    if not names:
        return set()
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if (unknown := [name for name in names if name not in parameters]) and not takes_any:
        raise ValueError(f"static_argnames has {unknown}, but the arguments are {list(parameters)}")
    return {
        position
        for position, (name, parameter) in enumerate(parameters.items())
        if name in names and parameter.kind is not parameter.KEYWORD_ONLY
    }


def _size_class(size: Any, leaf: int, open_axes: frozenset[tuple[int, int]]) -> Any:
    if type(size) is not tuple:
        return None
    is_short = len(size) > 1 and size[-1] <= _SHORT_AXIS and math.prod(size[:-1]) >= _MANY_ROWS
    # Where the caller has said which axes vary, the others are fixed anyway.
    is_declared = any((leaf, axis) in open_axes for axis in range(len(size)))
    return len(size), size[-1] if is_short and not is_declared else None


def _only_runs(
    trace: Specialization, leaves: list[Any], arrays: list[np.ndarray], found: list[np.ndarray]
) -> bool:
    """Whether a call needs nothing but to run its program on what `describe_quickly` found."""
    return (
        not (trace.captured or trace.written or trace.checks)
        and all(kind != "number" for kind, _ in trace.results)
        and len(leaves) == len(arrays) == len(found)
        and all(x is y or type(item) is float for item, x, y in zip(leaves, arrays, found))
    )


def _overlap(holders: list[Any], written: list[int]) -> bool:
    """Whether an array that is written shares memory with another input, which tracing missed."""
    roots = [id(root_of(x)) for x in holders if type(x) is Array]
    repeated = len(set(roots)) < len(roots)
    for position in written:
        target = holders[position]
        if type(target) is Array and repeated and roots.count(id(root_of(target))) > 1:
            return True
        if (memory := _numpy_memory(target)) is not None and any(
            other != position and isinstance(x, np.ndarray) and np.shares_memory(memory, x)
            for other, x in enumerate(map(_numpy_memory, holders))
        ):
            return True
    return False


def _numpy_memory(holder: Any) -> Any:
    return root_of(holder)._shared if type(holder) is Array else holder


def _run_and_write(call: _Call, holders: list[Any], arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Run a program that writes to its arguments, in place where nothing else can see that."""
    trace = call.trace
    for position in trace.written:
        holder = holders[position]
        if type(holder) is not Array:
            if not holder.flags.writeable:
                raise ValueError(
                    "the function writes to an argument that is read-only; pass a copy"
                )
        elif position in call.program.overwrites and not _owns_alone(holder, arrays, position):
            arrays[position] = buffers.copy_of(arrays[position])
    outputs = call.runner(arrays)
    for position, data in zip(trace.written, outputs[-len(trace.written) :]):
        holder = holders[position]
        is_argument = position < len(trace.sources)
        if is_argument and (axes := trace.forms[trace.sources[position]].axes):
            data = data.transpose(np.argsort(axes))
        if type(holder) is Array:
            write(holder, leaf(data))
        elif data is not holder:
            np.copyto(holder, data)
    return outputs


def _owns_alone(array: Array, arrays: list[Any], position: int) -> bool:
    if array._base is not None or arrays[position] is not array._value.data:
        return False
    arrays[position] = None
    alone = buffers.is_only_holder(array, "_value") and buffers.is_only_holder(array._value, "data")
    arrays[position] = array._value.data
    return alone and buffers.owns_memory(arrays[position])


def _results(call: _Call, leaves: list[Any], outputs: list[np.ndarray]) -> Any:
    if call.trace.structure is None and call.trace.results[0][0] == "array":
        return outputs[0] if call.gives_numpy else wrap(leaf(outputs[0]))
    results = []
    for kind, item in call.trace.results:
        if kind == "array":
            item = outputs[item] if call.gives_numpy else wrap(leaf(outputs[item]))
        elif kind == "scalar" and call.gives_numpy:
            item = outputs[item][()]
        elif kind == "scalar":
            item = wrap(leaf(outputs[item]))
            item._scalar = True
        elif kind == "item":
            item = outputs[item].item()
        elif kind == "argument":
            item = leaves[item]
        elif kind == "number":
            item = call.trace.number(item, call.symbols, leaves)
        results.append(item)
    return trees.unflatten(call.trace.structure, results)


def jit(f: Callable[..., Any] | None = None, static_argnames: str | Iterable[str] = ()) -> Any:
    """Compile a function of arrays into fused kernels. It then behaves as ``f`` does.

    NumPy arrays in give NumPy arrays out; fusile arrays give fusile arrays. Arguments may be nested
    in tuples, lists, dicts, dataclasses, modules and objects of your own classes. Writes to
    arguments reach the caller, and so do changes to these containers. A result is a new array even
    where ``f`` returns a view, unless it is an argument that ``f`` wrote to.

    The function is traced on its first call, and once more when a size first changes; that trace
    then serves all sizes. Python numbers are run-time values. Fusile arrays that ``f`` closes over
    are read on every call, but other Python values and NumPy arrays only while tracing.

    Args:
        f: The function.
        static_argnames: Arguments that are part of the program, with a trace for each value.

    >>> double = jit(lambda x: 2 * x)
    >>> double(np.arange(3))
    array([0, 2, 4])
    """
    names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
    if f is None:
        return functools.partial(jit, static_argnames=names)
    if not callable(f):
        raise TypeError(f"jit takes a function, not {type(f).__name__}")
    return Jitted(f, names)
