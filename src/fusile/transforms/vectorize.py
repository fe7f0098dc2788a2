"""``vmap``: a function of one example, run on a whole batch at once."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.dims import Size, as_size, symbolic
from fusile.ir import dtypes, primitives
from fusile.lazy import trees
from fusile.lazy.array import Array, bind, spec_of
from fusile.lazy.tracing import Trace
from fusile.ops.operands import as_array, cast, conform, same_size, scalar_array
from fusile.transforms.batching import row_spec, run_batched
from fusile.transforms.boundary import (
    Results,
    check_apart,
    check_callable,
    delivery,
    is_array,
    numeric_leaves,
    trace_call,
    write_back,
)
from fusile.transforms.graphs import split
from fusile.transforms.rules import builtin  # noqa: F401
from fusile.transforms.rules.build import move_axis, shape_of, with_batch


def vmap(
    fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[..., Any]:
    """Map a function over an axis of its arguments, with array operations instead of a loop.

    Args:
        fun: The function of one example. It is traced once, so it cannot branch on what is mapped.
        in_axes: The axis to map over, or None for what all examples share. A tuple gives one for
            each positional argument, and may follow their containers. Keyword arguments are mapped
            over their first axis.
        out_axes: Where the mapped axis goes in the results, in the same way.
        axis_size: The size of the batch, needed where no argument is mapped.

    >>> vmap(lambda x, y: (x * y).sum(), in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
    array([3., 4.])
    """
    check_callable("vmap", fun)
    in_axes = tuple(in_axes) if type(in_axes) is list else in_axes

    @functools.wraps(fun, updated=())
    def mapped(*arguments: Any, **named: Any) -> Any:
        leaves, structure = trees.flatten((arguments, named))
        axes = _axes_for("in_axes", in_axes, arguments)
        axes += [0] * (len(leaves) - len(axes))
        places = [position for position, axis in enumerate(axes) if axis is not None]
        batches = [_batch_first(leaves[position], axes[position]) for position in places]
        size = _common_size(batches, axis_size)
        batches = [conform(x, (size, *shape_of(x)[1:])) for x in batches]
        # NumPy could not index its own arrays with a mapped index.
        shared = [
            as_array(x) if axis is None and type(x) is np.ndarray and x.dtype.kind in "biufc" else x
            for x, axis in zip(leaves, axes)
        ]
        originals = {id(array): leaf for array, leaf in zip(shared, leaves)}
        results, targets = Results(None), []

        def call(rows: list[Array]) -> list[Array]:
            nonlocal results, targets
            items = list(shared)
            for position, row in zip(places, rows):
                row._scalar, items[position] = not row.ndim, row
            positional, keywords = trees.unflatten(structure, items)
            returned = fun(*positional, **keywords)
            numeric_leaves("vmap", "the function's results", returned)
            results, targets = Results(returned), _axes_for("out_axes", out_axes, returned)
            return results.arrays

        # A generator that the examples share asks which one is drawing, so that they all differ.
        trace, example = Trace(), scalar_array(0, dtypes.uint64)
        trace.batch = (example, symbolic(size))
        specs = [row_spec(x) for x in batches]
        graph, captured, written = trace_call(call, specs, arguments, trace)
        holders = [leaves[place] for place in places] + [originals.get(id(x), x) for x in captured]
        check_apart("vmap", holders, written)
        flags = [True] * len(batches) + [x is example for x in captured]
        captured = [_numbers_below(size) if x is example else x for x in captured]
        outputs = list(zip(*run_batched(graph, batches + captured, flags)))
        values, finals = split(outputs, len(targets))
        placed = [_placed(x, has, size, axis) for (x, has), axis in zip(values, targets)]
        tree = results.rebuild(placed)
        if any(has and not flags[position] for position, (_, has) in zip(written, finals)):
            raise ValueError(
                "vmap: the function writes a different value for each example into an array that "
                "they all share; map over that array too, or return the value"
            )
        for position, (final, has) in zip(written, finals):
            if flags[position]:
                place = places[position]
                write_back(leaves[place], _placed(final, has, size, axes[place]))
            else:
                write_back(holders[position], final)
        return delivery(leaves)(tree)

    return mapped


def _numbers_below(size: Size) -> Array:
    return cast(bind(primitives.iota, size=size), dtypes.uint64)


def _axes_for(name: str, axes: Any, tree: Any) -> list[int | None]:
    """An axis or None for each leaf of a tree, from a description that may stop short of them."""
    try:
        parts = trees.flatten_up_to(axes, tree)
    except ValueError as error:
        raise ValueError(
            f"vmap: {name} is {axes!r}, which does not match the "
            f"{'arguments' if name == 'in_axes' else 'results'}; give one axis, or one for each "
            f"of them in the same containers ({str(error).splitlines()[0][:120]})"
        ) from None
    if not all(axis is None or hasattr(axis, "__index__") for axis, _ in parts):
        raise TypeError(f"vmap: {name} must hold integers and None, not {axes!r}")
    return [
        None if axis is None else operator.index(axis)
        for axis, part in parts
        for _ in trees.flatten(part)[0]
    ]


def _batch_first(leaf: Any, axis: Any) -> Array:
    if not is_array(leaf) or not -leaf.ndim <= axis < leaf.ndim:
        described = spec_of(as_array(leaf)) if is_array(leaf) else leaf.__class__.__name__
        raise ValueError(
            f"vmap cannot map over axis {axis} of an argument that is {described}; pass an array "
            "with that axis, or put None for it in in_axes"
        )
    return move_axis(as_array(leaf), axis, 0)


def _common_size(batches: list[Array], axis_size: Any) -> Size:
    sizes = [shape_of(x)[0] for x in batches] + ([] if axis_size is None else [as_size(axis_size)])
    if not sizes:
        raise ValueError("vmap has nothing to map over; give an axis in in_axes, or axis_size")
    if not all(same_size(size, sizes[0]) for size in sizes):
        raise ValueError(
            f"vmap: the mapped axes must have one size, not {sizes}; put None in in_axes for "
            "arguments that all examples share"
        )
    return sizes[0]


def _placed(x: Array, is_batched: bool, size: Size, axis: int | None) -> Array:
    if axis is None:
        if is_batched:
            raise ValueError("vmap: out_axes is None for a result that differs between examples")
        return x
    x = with_batch(x, is_batched, size)
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"vmap: out_axes is {axis} for a result with only {x.ndim} axes")
    return move_axis(x, 0, axis)
