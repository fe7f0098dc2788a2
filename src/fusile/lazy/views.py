"""The way from an array to a view of it, and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from fusile.dims import Shape, Size, as_size, product
from fusile.ir import Params, Primitive, Spec, make_spec, primitives
from fusile.lazy.recording import record
from fusile.lazy.values import Value

Step: TypeAlias = tuple[Primitive, Params]
_SIZES = ("shape", "starts", "sizes")


class Indices:
    """The 0-d integers of a gather step, which stands for ``x[i]`` with a traced ``i``.

    They are read anew on each use, since the view may be used inside another trace.
    """

    __slots__ = ("read", "values")

    def __init__(self, values: tuple[Value, ...], read: Callable[[], list[Value]]) -> None:
        self.values, self.read = values, read

    def __hash__(self) -> int:
        return hash(self.values)

    def __eq__(self, other: object) -> bool:
        return type(other) is Indices and self.values == other.values


def follow(value: Value, primitive: Primitive, params: Params) -> Value:
    """What one step shows of a value."""
    if primitive is primitives.gather:
        return record(primitive, (value, *params["indices"].read()), {"axes": params["axes"]})
    # A write through a reshaped view ends by shaping its result back. Gradients should see the
    # write itself, or each round of a loop would add up whole arrays.
    reshapes_again = primitive is value.primitive is primitives.reshape and value.trace is not None
    if reshapes_again and value.inputs[0].spec.shape == params["shape"]:
        return value.inputs[0]
    return record(primitive, (value,), params)


def plain_params(params: dict[str, Any]) -> Params:
    """A view's parameters with sizes as the IR has them."""
    for name, value in params.items():
        if name in _SIZES:
            params[name] = tuple(map(as_size, value))
        elif name in ("count", "size"):
            params[name] = as_size(value)
    return params


def extend(
    steps: tuple[Step, ...], before: Spec, after: Spec, primitive: Primitive, params: Params
) -> tuple[Step, ...]:
    """The steps with one more, merged with the last where possible so that chains stay short."""
    if primitive is primitives.reshape and before.shape == after.shape:
        return steps
    if steps and primitive is primitives.slice_ and steps[-1][0] is primitives.transpose:
        # Cut first, so that a write has only its own part to turn back.
        axes = steps[-1][1]["axes"]
        region = {
            name: tuple(items[axes.index(axis)] for axis in range(len(axes)))
            for name, items in params.items()
        }
        return (*extend(steps[:-1], before, after, primitive, region), steps[-1])
    if not steps or steps[-1][0] is not primitive or primitive is primitives.windows:
        return (*steps, (primitive, params))
    last = steps[-1][1]
    if primitive is primitives.transpose:
        params = {"axes": tuple(last["axes"][axis] for axis in params["axes"])}
    elif primitive is primitives.slice_:
        starts = zip(last["starts"], params["starts"], last["steps"])
        params = {
            "starts": tuple(outer + inner * step for outer, inner, step in starts),
            "sizes": params["sizes"],
            "steps": tuple(a * b for a, b in zip(last["steps"], params["steps"])),
        }
    return (*steps[:-1], (primitive, params))


def write_back(base: Value, steps: tuple[Step, ...], value: Value) -> Value:
    """The base, changed so that the view through ``steps`` shows ``value``."""
    parents = [base]
    for primitive, params in steps[:-1]:
        parents.append(follow(parents[-1], primitive, params))
    for primitive, params in reversed(steps):
        parent = parents.pop()
        if primitive is primitives.slice_:
            region = {"starts": params["starts"], "steps": params["steps"]}
            value = record(primitives.update_slice, (parent, value), region)
        elif primitive is primitives.gather:
            options = {"axes": params["axes"], "combine": "set"}
            value = record(primitives.scatter, (parent, value, *params["indices"].read()), options)
        elif primitive is primitives.transpose:
            inverse = tuple(map(params["axes"].index, range(len(params["axes"]))))
            value = record(primitive, (value,), {"axes": inverse})
        elif primitive is primitives.reshape:
            value = record(primitive, (value,), {"shape": parent.spec.shape})
        elif primitive is primitives.real or primitive is primitives.imag:
            parts = {x: record(x, (parent,), {}) for x in (primitives.real, primitives.imag)}
            parts[primitive] = value
            value = record(primitives.make_complex, tuple(parts.values()), {})
        else:
            raise ValueError(
                f"assignment destination is read-only: a {primitive.name} view shows some "
                "elements several times; write to a copy of it, or to its base"
            )
    return value


def reshape_copies(base: Spec, steps: tuple[Step, ...], shape: Shape) -> bool:
    """Whether NumPy would have to copy to reshape the view of a C-ordered base."""
    if not steps:
        return False
    spec, strides = base, _dense_strides(base.shape)
    for primitive, params in steps:
        if primitive is primitives.gather:
            left = [axis for axis in range(spec.ndim) if axis not in params["axes"]]
            spec = make_spec(tuple(spec.shape[axis] for axis in left), spec.dtype)
            strides = [strides[axis] for axis in left]
            continue
        before, spec = spec, primitive.type_rule(spec, **params)
        if primitive is primitives.slice_:
            strides = [stride * step for stride, step in zip(strides, params["steps"])]
        elif primitive is primitives.transpose:
            strides = [strides[axis] for axis in params["axes"]]
        elif primitive is primitives.reshape:
            if (reshaped := _reshaped_strides(before.shape, strides, spec.shape)) is None:
                return True
            strides = reshaped
        elif primitive is primitives.broadcast:
            kept = [0 if size == 1 else stride for size, stride in zip(before.shape, strides)]
            strides = [0] * (spec.ndim - before.ndim) + kept
        elif primitive is primitives.windows:
            strides = [*strides, strides[params["axis"]] * params["dilation"]]
            strides[params["axis"]] *= params["step"]
    return _reshaped_strides(spec.shape, strides, shape) is None


def _dense_strides(shape: Shape) -> list[Size]:
    return [product(shape[axis + 1 :]) for axis in range(len(shape))]


def _reshaped_strides(old: Shape, strides: list[Size], new: Shape) -> list[Size] | None:
    if 0 in old:
        return _dense_strides(new)
    # Runs of axes that are dense among themselves, innermost first, as (elements, stride).
    runs: list[tuple[Size, Size]] = []
    for size, stride in zip(old[::-1], strides[::-1]):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = (runs[-1][0] * size, runs[-1][1])
        elif size != 1:
            runs.append((size, stride))
    result: list[Size] = []
    taken: Size = 1
    for size in new[::-1]:
        result.append(runs[0][1] * taken if runs else 1)
        taken = taken * size
        if runs and taken == runs[0][0]:
            runs, taken = runs[1:], 1
    return result[::-1] if len(runs) <= 1 else None
