"""What every transform does with the arguments and the results of a user's function."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusile.ir import Spec, dtypes
from fusile.lazy import trees
from fusile.lazy.array import Array, read, root_of, wrap, write
from fusile.lazy.concrete import eval, to_numpy
from fusile.lazy.tracing import Trace, Traced, is_tracing, trace_function
from fusile.ops.numpy.swapping import numpy_stand_in
from fusile.ops.operands import WEAK, as_array, conform, merge_shapes


def is_array(x: Any) -> bool:
    """Whether a leaf is a fusile array, or a NumPy array or scalar."""
    return isinstance(x, Array | np.ndarray | np.generic)


def is_numeric(x: Any) -> bool:
    """Whether a leaf is an array or a Python number."""
    return type(x) in WEAK or is_array(x)


def is_float(spec: Spec) -> bool:
    """Whether arrays of this type can have a derivative."""
    return dtypes.kind(spec.dtype) == "f"


def is_scalar(x: Any) -> bool:
    """Whether ``+=`` on a leaf rebinds the name instead of writing."""
    return x._scalar if type(x) is Array else not isinstance(x, np.ndarray)


def snapshot(x: Any, scalar: bool = False) -> Array:
    """A free copy of an operand, which later writes do not reach."""
    copy = wrap(read(as_array(x)))
    copy._scalar = scalar
    return copy


def check_callable(name: str, *functions: Any) -> None:
    """Raise unless a transform was given functions."""
    for function in functions:
        if not callable(function):
            raise TypeError(
                f"{name} takes a function, not {type(function).__name__}; "
                "pass the function itself, without calling it"
            )


def trace_call(
    function: Callable[[list[Array]], Sequence[Array]],
    specs: Sequence[Spec],
    arguments: Sequence[Any] = (),
    trace: Trace | None = None,
    **options: Any,
) -> Traced:
    """`trace_function` for one that calls the user's code, which may be written for NumPy."""
    with contextlib.nullcontext() if is_tracing() else numpy_stand_in(function, *arguments):
        return trace_function(function, specs, trace=trace, **options)


def numeric_leaves(name: str, what: str, tree: Any) -> tuple[list[Any], Any]:
    """The leaves and the structure of a tree that may hold only arrays and numbers."""
    leaves, structure = trees.flatten(tree)
    for x in leaves:
        if not is_numeric(x):
            raise TypeError(
                f"{name}: {what} must be arrays or numbers, perhaps in containers, "
                f"not {type(x).__name__}"
            )
    return leaves, structure


def flatten_like(structure: Any, tree: Any) -> list[Any]:
    """What a tree has at the leaves of a structure, None included; ValueError if it differs."""
    if structure is not None and type(structure) is not int:
        items = structure.flatten_up_to(tree)
    elif structure is None or (type(tree) in (tuple, list) and len(tree) == structure):
        items = [tree] if structure is None else list(tree)
    else:
        raise ValueError("the tree has another structure")
    if any(isinstance(item, tuple | dict) for item in items):
        raise ValueError("the tree has a container in place of a leaf")
    return items


def outline(structure: Any, count: int) -> str:
    """A tree's structure for a message, with a star for each of its ``count`` leaves."""
    if structure is None or type(structure) is int:
        return str(trees.unflatten(structure, ["*"] * count)).replace("'", "")
    return str(structure).removeprefix("PyTreeSpec(").removesuffix(")").split(", namespace=")[0]


def with_shape(x: Array, spec: Spec) -> Array | None:
    """``x`` with its sizes written as in ``spec``, or None if its shape is another."""
    if merge_shapes(x._spec.shape, spec.shape, stretch=False) is None:
        return None
    return conform(x, spec.shape)


def check_apart(name: str, holders: Sequence[Any], written: Sequence[int]) -> None:
    """Raise if an input that is written is also another input, which was traced as its own."""
    for position in written:
        target = holders[position]
        if any(i != position and _is_same_memory(target, x) for i, x in enumerate(holders)):
            raise ValueError(
                f"{name}: the function writes to an argument that it also reaches as another "
                "argument or a captured array, where it would not see the write; pass a copy"
            )


def _is_same_memory(a: Any, b: Any) -> bool:
    if type(a) is Array and type(b) is Array:
        return root_of(a) is root_of(b) and (not a._steps or not b._steps or a._steps == b._steps)
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.shares_memory(a, b)


def write_back(holder: Any, final: Array) -> None:
    """Pass a traced function's write on to the caller's array."""
    if type(holder) is Array:
        write(holder, read(final))
    elif isinstance(holder, np.ndarray):
        if not holder.flags.writeable:
            raise ValueError("the function writes to an argument that is read-only; pass a copy")
        np.copyto(holder, to_numpy(final, "the new contents of a NumPy array", True))


def delivery(arguments: Any) -> Callable[[Any], Any]:
    """What turns results into NumPy arrays if all the arrays among the arguments are NumPy's."""
    if is_tracing():
        return _unchanged
    origins = {type(x) is Array for x in trees.flatten(arguments)[0] if is_array(x)}
    return _as_numpy if origins == {False} else _unchanged


def _unchanged(tree: Any) -> Any:
    return tree


def _as_numpy(tree: Any) -> Any:
    def convert(x: Array) -> Any:
        data = to_numpy(x).copy()
        return data[()] if x._scalar else data

    eval(tree)
    leaves, structure = trees.flatten(tree)
    return trees.unflatten(structure, [convert(x) if type(x) is Array else x for x in leaves])


class Results:
    """The tree that a traced function returned, with its arrays taken out."""

    def __init__(self, tree: Any, is_traced: Callable[[Any], bool] = is_numeric) -> None:
        leaves, self.structure = trees.flatten(tree)
        self.positions = [position for position, x in enumerate(leaves) if is_traced(x)]
        self.arrays = [as_array(leaves[position]) for position in self.positions]
        self._leaves = leaves

    def rebuild(self, arrays: Sequence[Array]) -> Any:
        """The tree, with copies of other arrays in their place."""
        leaves = list(self._leaves)
        for position, array in zip(self.positions, arrays):
            leaves[position] = snapshot(array, is_scalar(leaves[position]) and not array.ndim)
        return trees.unflatten(self.structure, leaves)
