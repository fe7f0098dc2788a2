"""Whole Jacobians and Hessians: a derivative mapped over all unit vectors at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from fusile.dims import Size, symbolic
from fusile.ir import Spec
from fusile.lazy import trees
from fusile.lazy.array import Array
from fusile.ops.operands import cast
from fusile.transforms.boundary import check_callable, delivery, is_float
from fusile.transforms.differentiated import Differentiated, with_respect_to
from fusile.transforms.forward import Mode, Tangents
from fusile.transforms.rules.build import cut, move_axis, or_zeros, positions, reshape
from fusile.transforms.vectorize import vmap

Function = Callable[..., Any]


def jacfwd(fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The Jacobian, in forward mode: the better choice for few inputs and many outputs.

    Its shape is the result's followed by the argument's. For containers, each leaf of the result
    becomes a tree like the argument. The parameters are those of `grad`.

    >>> jacfwd(lambda x: x * x.sum())(np.array([1.0, 2.0]))
    array([[4., 1.],
           [2., 5.]])
    """
    return _jacobian("jacfwd", Mode.LINEAR, fun, argnums, has_aux)


def jacrev(fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """As `jacfwd`, in reverse mode: the better choice for many inputs and few outputs."""
    return _jacobian("jacrev", Mode.REVERSE, fun, argnums, has_aux)


def hessian(fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """All second derivatives. The parameters are those of `grad`.

    >>> hessian(lambda x: x[0] * x[1] ** 2)(np.array([1.0, 3.0]))
    array([[0., 6.],
           [6., 2.]])
    """
    first = _jacobian("hessian", Mode.REVERSE, fun, argnums, has_aux)
    return _jacobian("hessian", Mode.LINEAR, first, argnums, has_aux)


def _jacobian(name: str, mode: Mode, fun: Function, argnums: Any, has_aux: bool) -> Function:
    check_callable(name, fun)

    @functools.wraps(fun, updated=())
    def jacobian(*arguments: Any, **named: Any) -> Any:
        call = Differentiated(name, *with_respect_to(name, fun, argnums, arguments, named), has_aux)
        call.require_real_outputs()
        if call.output_specs and not any(map(is_float, call.output_specs)):
            raise TypeError(
                f"{name} needs a function that returns floats, not {call.output_specs[0]}; "
                "integers and booleans have no derivative"
            )
        tape = call.tape(mode)
        if mode is Mode.REVERSE:
            blocks = _blocks(tape.backward, call.output_specs, call.specs, 0)
        else:
            columns = _blocks(tape.forward, call.specs, call.output_specs, -1)
            blocks = [[column[i] for column in columns] for i in range(len(call.output_specs))]
        rows = [call.like_arguments(row) for row in blocks]
        tree = trees.unflatten(
            call.results.structure, rows if isinstance(argnums, Sequence) else [r[0] for r in rows]
        )
        return delivery((arguments, named))((tree, call.aux) if has_aux else tree)

    return jacobian


def _blocks(
    linear: Callable[[Tangents], Tangents], sources: list[Spec], targets: list[Spec], side: int
) -> list[list[Array]]:
    """A linear map's matrix, by source and target. A source's axes go first, or last for -1."""
    starts: list[Size] = [0]
    for spec in sources:
        starts.append(starts[-1] + spec.size)
    count = starts.pop()
    units = []
    for spec, start in zip(sources, starts):
        grid = (count, spec.size)
        ones = positions(grid, 0) - positions(grid, 1) == symbolic(start)
        units.append(reshape(cast(ones, spec.dtype), (count, *spec.shape)))

    def images(vectors: list[Array]) -> list[Array]:
        return list(map(or_zeros, linear(vectors), targets))

    stacks = vmap(images, axis_size=symbolic(count))(units)

    def block(stack: Array, target: Spec, source: Spec, start: Size) -> Array:
        shape = target.shape + source.shape if side else source.shape + target.shape
        return reshape(move_axis(cut(stack, 0, start, source.size), 0, side), shape)

    return [
        [block(stack, target, source, start) for stack, target in zip(stacks, targets)]
        for source, start in zip(sources, starts)
    ]
