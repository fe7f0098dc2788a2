"""Short ways to record primitives in rules. They skip what would do nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from fusile.dims import Shape, Size
from fusile.ir import Primitive, Spec, dtypes
from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind, read, spec_of, wrap
from fusile.ops import operands
from fusile.ops.operands import as_array, cast, fit, scalar_array
from fusile.transforms.boundary import with_shape
from fusile.transforms.rules.tables import Rule, jvp_rule, vmap_rule


def shape_of(x: Array | Spec) -> Shape:
    """The sizes of an array, or of a tangent that a transpose rule knows by its `Spec`."""
    return x.shape if type(x) is Spec else x._spec.shape  # type: ignore[union-attr]


def zeros(spec: Spec) -> Array:
    """Zeros of a type."""
    return scalar_array("" if spec.dtype.kind == "T" else 0, spec.dtype, spec.shape)


def or_zeros(x: Array | None, spec: Spec) -> Array:
    """A tangent as an array, even if it is zero."""
    return zeros(spec) if x is None else x


def fitted(x: Any, spec: Spec, origin: str) -> Array:
    """What a rule returned, in the type that it must have."""
    if type(x) is Array and x._spec == spec:
        return x
    array = with_shape(as_array(x), spec)
    if array is None:
        raise TypeError(f"{origin} gave {spec_of(as_array(x))} where {spec} is needed")
    return cast(array, spec.dtype)


def constant_of(x: Array) -> Any:
    """The number that fills an array, or None if it is not known to be one."""
    value = read(x)
    if value.primitive is p.full and value.params and dtypes.kind(x.dtype) in "fc":
        return value.params["value"].array.item()
    return None


def times(x: Array, y: Array) -> Array:
    """The product of two arrays of one type."""
    if constant_of(x) == 1:
        return y
    return x if constant_of(y) == 1 else bind(p.multiply, x, y)


def plus(*terms: Array | None) -> Any:
    """The sum of the tangents that are not None, or None."""
    result = None
    for term in terms:
        if term is not None:
            result = term if result is None else bind(p.add, result, term)
    return result


def where(condition: Array, x: Any, y: Any, like: Array | None = None) -> Array:
    """Choose between arrays or numbers, in the type of the first array among the rest."""
    spec = next(spec_of(item) for item in (like, x, y) if type(item) is Array)
    x, y = (fit(item, spec.dtype, spec.shape) for item in (x, y))
    return bind(p.select, operands.broadcast(condition, spec.shape), x, y)


def reshape(x: Array, shape: Iterable[Size]) -> Array:
    """The same elements in another shape."""
    return _rearranged(p.reshape, x, tuple(shape))


def broadcast(x: Array, shape: Iterable[Size]) -> Array:
    """An array stretched to a shape."""
    return _rearranged(p.broadcast, x, tuple(shape))


def _rearranged(primitive: Primitive, x: Array, shape: Shape) -> Array:
    if shape == shape_of(x):
        return x
    if (number := constant_of(x)) is not None:
        return scalar_array(number, x.dtype, shape)
    return bind(primitive, x, shape=shape)


def transpose(x: Array, axes: Iterable[int]) -> Array:
    """An array with its axes in another order."""
    axes = tuple(axes)
    value = read(x)
    if value.primitive is p.transpose and value.inputs:
        x, axes = wrap(value.inputs[0]), tuple(value.params["axes"][axis] for axis in axes)
    return x if axes == tuple(range(x.ndim)) else bind(p.transpose, x, axes=axes)


def move_axis(x: Array, source: int, destination: int) -> Array:
    """An array with one axis in another place."""
    axes = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    axes.insert(destination % x.ndim, source % x.ndim)
    return transpose(x, axes)


def swap(x: Array) -> Array:
    """The transpose of each matrix."""
    return move_axis(x, -1, -2)


def changed(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    """A tuple with one item replaced."""
    return tuple(item if i == axis % len(items) else old for i, old in enumerate(items))


def cut(x: Array, axis: int, start: Size, size: Size, step: int = 1) -> Array:
    """A slice along one axis."""
    if (start, size, step) == (0, shape_of(x)[axis], 1):
        return x
    starts, steps = changed((0,) * x.ndim, axis, start), changed((1,) * x.ndim, axis, step)
    return bind(p.slice_, x, starts=starts, sizes=changed(shape_of(x), axis, size), steps=steps)


def flip(x: Array, axis: int) -> Array:
    """An array reversed along an axis."""
    size = shape_of(x)[axis]
    return cut(x, axis, size - 1, size, -1)


def pad(x: Array, before: Iterable[Size], after: Iterable[Size], value: Any = 0) -> Array:
    """An array surrounded by a number."""
    before, after = tuple(before), tuple(after)
    if set(before + after) <= {0}:
        return x
    return bind(p.pad, x, scalar_array(value, x.dtype), before=before, after=after)


def pad_axis(x: Array, axis: int, before: Size, after: Size, value: Any = 0) -> Array:
    """An array padded along one axis."""
    none = (0,) * x.ndim
    return pad(x, changed(none, axis, before), changed(none, axis, after), value)


def sum_over(x: Array, axes: Iterable[int]) -> Array:
    """The sum along axes."""
    axes = tuple(sorted(axis % x.ndim for axis in axes))
    return bind(p.reduce, x, axes=axes, operator="add") if axes else x


def unreduce(x: Array, axes: Sequence[int], shape: Shape) -> Array:
    """The result of a reduction, stretched to its operand's shape."""
    return broadcast(reshape(x, (1 if i in axes else n for i, n in enumerate(shape))), shape)


def positions(shape: Shape, axis: int) -> Array:
    """Each element's index along an axis."""
    row = bind(p.iota, size=shape[axis])
    return broadcast(reshape(row, changed((1,) * len(shape), axis, shape[axis])), shape)


def batch_size(arrays: Sequence[Array], batched: Sequence[bool]) -> Size:
    """The length of the batch axis."""
    return shape_of(arrays[list(batched).index(True)])[0]


def with_batch(x: Array, is_batched: bool, size: Size) -> Array:
    """An array with the batch axis, repeated along it if it had none."""
    return x if is_batched else broadcast(x, (size, *shape_of(x)))


def all_batched(arrays: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    """The operands of a vmap rule, each with the batch axis."""
    size = batch_size(arrays, batched)
    return [with_batch(x, flag, size) for x, flag in zip(arrays, batched)]


def forward_rule(primitive: Primitive) -> Any:
    """Register a forward rule that takes None for zero."""
    return jvp_rule(primitive, symbolic_zeros=True)


def linear_rule(primitive: Primitive) -> Rule:
    """The forward rule of a primitive that is linear in all its float operands together."""

    def rule(primals: list[Array], tangents: list[Any], result: Array, **params: Any) -> Array:
        arrays = [
            or_zeros(t, spec_of(x)) if dtypes.kind(x.dtype) in "fc" else x
            for x, t in zip(primals, tangents)
        ]
        return bind(primitive, *arrays, **params)

    return rule


def define_linear(*primitives: Primitive) -> None:
    """Give primitives `linear_rule` as their forward rule."""
    for primitive in primitives:
        forward_rule(primitive)(linear_rule(primitive))


def define_stacked(*primitives: Primitive) -> None:
    """Give primitives that work on stacks, along any leading axes, their vmap rule."""
    for primitive in primitives:

        def rule(
            arrays: list[Array], batched: list[bool], _of: Primitive = primitive, **params: Any
        ) -> Any:
            return bind(_of, *all_batched(arrays, batched), **params)

        vmap_rule(primitive)(rule)


def not_linear(name: str) -> TypeError:
    """The error for a forward rule that cannot be transposed."""
    return TypeError(
        f"a jvp rule uses {name} on its tangents in a way that is not linear, so reverse mode "
        "cannot transpose it; multiply each tangent by a factor made from the primals alone"
    )
