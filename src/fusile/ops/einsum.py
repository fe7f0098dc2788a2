"""Einstein summation, lowered to matrix products."""

from __future__ import annotations

import operator
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile.dims import Size, current_scope, evaluate, symbols_of
from fusile.ir import dtypes, primitives
from fusile.lazy.array import Array, bind, read, spec_of, wrap
from fusile.ops.arguments import finished
from fusile.ops.linear_algebra import contract, permuted, promoted, reshaped
from fusile.ops.operands import as_array, cast, conform, merge_shapes, same_size

__all__ = ["einsum"]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# The size assumed for a symbol that has no example. It affects only the order of the products.
_TYPICAL_SIZE = 128
# Up to this many operands, every order is tried.
_EXHAUSTIVE = 5


class _Term(NamedTuple):
    """An array with a letter for each axis."""

    array: Array
    labels: str


def einsum(*operands: Any, dtype: Any = None, optimize: Any = True) -> Array:
    """Multiply arrays and sum over the axes that the subscripts leave out, as NumPy's does.

    The products are always taken in a cheap order, whatever ``optimize`` says. The result is never
    a view. ``dtype`` is the one to compute in.

    >>> einsum("ij,j->i", [[1, 2], [3, 4]], [1, 1]).tolist()
    [3, 7]
    """
    if len(operands) < 2:
        raise ValueError("einsum needs subscripts and at least one array")
    subscripts, *arrays = operands if isinstance(operands[0], str) else _from_lists(operands)
    if dtype is not None:
        arrays = [cast(as_array(x), dtypes.as_dtype(dtype)) for x in arrays]
    arrays = promoted("einsum", *arrays)
    inputs, output = _parse(subscripts, arrays)
    terms = [_diagonals(_Term(x, labels)) for x, labels in zip(arrays, inputs)]
    sizes = _sizes(terms)
    terms = [_fitted(term, sizes) for term in terms]
    for group in _order(terms, output, sizes):
        chosen = [terms.pop(position) for position in sorted(group, reverse=True)]
        result = chosen.pop()
        while chosen:
            other = chosen.pop()
            needed = output + "".join(term.labels for term in (*terms, *chosen))
            result = _product(result, other, needed)
        terms.append(result)
    array, labels = _summed(terms[0], output)
    array = permuted(array, [labels.index(label) for label in output])
    return finished(wrap(read(array)))


def _from_lists(operands: Sequence[Any]) -> tuple[Any, ...]:
    """Convert the form ``array, axes, array, axes, [output axes]`` to subscripts and arrays."""

    def spelled(axes: Sequence[Any]) -> str:
        if not all(axis is ... or 0 <= operator.index(axis) < len(_LETTERS) for axis in axes):
            raise ValueError(f"einsum: the labels {axes} must lie between 0 and 51")
        return "".join("..." if axis is ... else _LETTERS[axis] for axis in axes)

    subscripts = ",".join(map(spelled, operands[1::2]))
    if len(operands) % 2:
        return f"{subscripts}->{spelled(operands[-1])}", *operands[:-1:2]
    return subscripts, *operands[::2]


def _parse(subscripts: str, arrays: Sequence[Array]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with unused letters for the ellipsis."""

    def problem(text: str) -> ValueError:
        return ValueError(f"einsum {subscripts!r}: {text}")

    left, arrow, output = subscripts.replace(" ", "").replace("...", "\0").partition("->")
    inputs = left.split(",")
    for part in (*inputs, output):
        if not set(part) <= {*_LETTERS, "\0"} or part.count("\0") > 1:
            raise problem("each part may hold only letters and one '...'")
    if len(inputs) != len(arrays):
        raise problem(f"it describes {len(inputs)} operands, but {len(arrays)} were given")
    hidden = [x.ndim - len(part.replace("\0", "")) for part, x in zip(inputs, arrays)]
    for part, x, count in zip(inputs, arrays, hidden):
        if count < 0 or (count and "\0" not in part):
            raise problem(f"{spec_of(x)} needs one letter for each axis, or '...' for the rest")
    counts = Counter(left.replace(",", "").replace("\0", ""))
    if not arrow:
        output = "\0" + "".join(sorted(label for label in counts if counts[label] == 1))
    if len(set(output)) < len(output) or not set(output) <= {*counts, "\0"}:
        raise problem("each letter of the result must appear once there, and in an operand")
    if max(hidden) and "\0" not in output:
        raise problem("the result needs '...' too, for the axes that it stands for")
    spare = "".join(label for label in _LETTERS if label not in counts)[: max(hidden)]
    if len(spare) < max(hidden):
        raise problem(f"it has more than {len(_LETTERS)} distinct axes")
    inputs = [part.replace("\0", spare[len(spare) - n :]) for part, n in zip(inputs, hidden)]
    return inputs, output.replace("\0", spare)


def _diagonals(term: _Term) -> _Term:
    """Take the diagonal wherever a label is repeated."""
    x, labels = term
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            pair = [labels.index(label), labels.rindex(label)]
            rest = [axis for axis in range(x.ndim) if axis not in pair]
            x = permuted(x, rest + pair)
            *batch, size, other = spec_of(x).shape
            if not same_size(size, other):
                raise ValueError(
                    f"einsum: the repeated label {label!r} has the sizes {size} and {other}"
                )
            positions = bind(primitives.iota, size=size)
            x = bind(primitives.gather, x, positions, positions, axes=(len(batch), len(batch) + 1))
            labels = label + "".join(labels[axis] for axis in rest)
    return _Term(x, labels)


def _sizes(terms: Sequence[_Term]) -> dict[str, Size]:
    sizes: dict[str, Size] = {}
    for x, labels in terms:
        for label, size in zip(labels, spec_of(x).shape):
            merged = merge_shapes((sizes.get(label, size),), (size,))
            if merged is None:
                described = " and ".join(str(spec_of(term.array)) for term in terms)
                raise ValueError(
                    f"einsum of {described}: axes with one label have the sizes {sizes[label]} "
                    f"and {size}, which cannot be broadcast together"
                )
            [sizes[label]] = merged
    return sizes


def _fitted(term: _Term, sizes: dict[str, Size]) -> _Term:
    """Drop the axes of size one that would be stretched, and write the other sizes alike."""
    kept = {
        label: size
        for label, size in zip(term.labels, spec_of(term.array).shape)
        if size == sizes[label] or (size != 1 and same_size(size, sizes[label]))
    }
    x = reshaped(term.array, tuple(kept.values()))
    return _Term(conform(x, tuple(sizes[label] for label in kept)), "".join(kept))


def _order(terms: Sequence[_Term], output: str, sizes: dict[str, Size]) -> list[tuple[int, ...]]:
    """The positions of the terms to multiply in each step, whose product then goes last."""
    if len(terms) < 3:
        return [tuple(range(len(terms)))]
    scope = current_scope()
    hints = scope.hints if scope else {}

    def estimate(size: Size) -> int:
        # Reading an example without a guard is sound: any order is right for every size.
        values = {symbol: hints.get(symbol, _TYPICAL_SIZE) for symbol in symbols_of(size)}
        return max(1, evaluate(size, values))

    models = [np.broadcast_to(0, [estimate(sizes[x]) for x in term.labels]) for term in terms]
    subscripts = ",".join(term.labels for term in terms) + "->" + output
    search = ("optimal" if len(terms) <= _EXHAUSTIVE else "greedy", 2**62)
    return np.einsum_path(subscripts, *models, optimize=search)[0][1:]


def _summed(term: _Term, needed: str) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    if not axes:
        return term
    total = bind(primitives.reduce, term.array, axes=axes, operator="add")
    return _Term(total, "".join(label for label in term.labels if label in needed))


def _product(left: _Term, right: _Term, needed: str) -> _Term:
    left, right = _summed(left, needed + right.labels), _summed(right, needed + left.labels)
    common = [label for label in left.labels if label in right.labels]
    shared = [label for label in common if label in needed]
    summed = [label for label in common if label not in needed]

    def axes(labels: list[str]) -> list[list[int]]:
        return [[term.labels.index(label) for label in labels] for term in (left, right)]

    free = [label for label in left.labels + right.labels if label not in common]
    result = contract(left.array, right.array, axes(summed), axes(shared))
    return _Term(result, "".join(shared + free))
