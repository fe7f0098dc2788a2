"""Primitives that join arrays, and that read or write parts of them."""

from __future__ import annotations

from fusile.dims import Shape, Size
from fusile.ir import dtypes
from fusile.ir.primitive import are_axes, ill_typed, primitive
from fusile.ir.primitives.creation import checked_shape
from fusile.ir.primitives.views import check_region
from fusile.ir.spec import Spec, make_spec

COMBINERS = ("set", "add", "multiply", "minimum", "maximum")


@primitive()
def concatenate(first: Spec, *others: Spec, axis: int) -> Spec:
    """Join arrays along an axis that they have."""
    if not are_axes((axis,), len(first.shape)):
        raise ill_typed("concatenate", f"there is no axis {axis}", first)
    before, total, after = first.shape[:axis], first.shape[axis], first.shape[axis + 1 :]
    for x in others:
        rest = (x.dtype, len(x.shape), x.shape[:axis], x.shape[axis + 1 :])
        if rest != (first.dtype, len(first.shape), before, after):
            raise ill_typed("concatenate", f"they may differ only along axis {axis}", first, x)
        total = total + x.shape[axis]
    return make_spec((*before, total, *after), first.dtype)


@primitive()
def pad(x: Spec, value: Spec, *, before: Shape, after: Shape) -> Spec:
    """Surround an array with copies of a 0-d value."""
    widths = (len(checked_shape("pad", before)), len(checked_shape("pad", after)))
    if value != make_spec((), x.dtype) or widths != (len(x.shape),) * 2:
        raise ill_typed("pad", "it needs two widths an axis, and a scalar of its dtype", x, value)
    return make_spec(tuple(map(sum, zip(before, x.shape, after))), x.dtype)


@primitive()
def update_slice(x: Spec, update: Spec, *, starts: Shape, steps: tuple[int, ...]) -> Spec:
    """A copy of ``x`` with a strided region replaced."""
    if x.dtype != update.dtype:
        raise ill_typed("update_slice", "the dtypes differ", x, update)
    check_region("update_slice", x, starts, update.shape, steps)
    return x


def _selected_shape(name: str, x: Spec, indices: tuple[Spec, ...], axes: tuple[int, ...]) -> Shape:
    if not indices or not are_axes(axes, len(x.shape)) or len(axes) != len(indices):
        raise ill_typed(name, f"each of the axes {axes} needs one array of indices", x, *indices)
    if any(index.dtype.kind not in "iu" or index.shape != indices[0].shape for index in indices):
        raise ill_typed(name, "the indices must be integer arrays of one shape", x, *indices)
    rest = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return checked_shape(name, indices[0].shape + rest)


@primitive(may_fail=True)
def gather(x: Spec, *indices: Spec, axes: tuple[int, ...]) -> Spec:
    """Index ``axes`` with integer arrays. The result has their shape, then the other axes.

    A negative index counts from the end; one out of range raises ``IndexError``.
    """
    return make_spec(_selected_shape("gather", x, indices, axes), x.dtype)


@primitive(may_fail=True)
def scatter(x: Spec, updates: Spec, *indices: Spec, axes: tuple[int, ...], combine: str) -> Spec:
    """A copy of ``x`` with updates combined, in order, into the places that `gather` would read."""
    expected = make_spec(_selected_shape("scatter", x, indices, axes), x.dtype)
    if updates != expected or combine not in COMBINERS:
        raise ill_typed("scatter", f"it needs {expected} updates and one of {COMBINERS}", updates)
    return x


@primitive(may_fail=True)
def nonzero(mask: Spec, *, count: Size) -> Spec:
    """The positions of the ``count`` true elements of a 1-d bool array."""
    if mask.dtype != dtypes.bool_ or len(mask.shape) != 1:
        raise ill_typed("nonzero", "it takes a 1-d bool array", mask)
    return make_spec(checked_shape("nonzero", (count,)), dtypes.int64)
