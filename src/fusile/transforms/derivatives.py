"""Gradients, and products with Jacobians."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from fusile.ops.operands import scalar_array
from fusile.transforms.boundary import check_callable, delivery, is_float, outline
from fusile.transforms.differentiated import Differentiated, with_respect_to
from fusile.transforms.forward import Mode, push_forward

Function = Callable[..., Any]


def grad(fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The gradient of a function that returns one float.

    Args:
        fun: The function. Outside `jit` it may branch on its values. What it writes to arguments
            and captured arrays is applied once.
        argnums: The position of the argument to differentiate, or a tuple of positions. Such an
            argument is a float, an array of floats, or a container or module that holds some.
        has_aux: ``fun`` returns ``(value, aux)``, and the result is ``(gradient, aux)``.

    >>> grad(lambda x: (x**3).sum())(np.array([1.0, 2.0]))
    array([ 3., 12.])
    """
    check_callable("grad", fun)

    @functools.wraps(fun, updated=())
    def gradient(*arguments: Any, **named: Any) -> Any:
        call, gradients = _gradients("grad", fun, argnums, has_aux, arguments, named)
        return delivery((arguments, named))((gradients, call.aux) if has_aux else gradients)

    return gradient


def value_and_grad(
    fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Function:
    """Like `grad`, but gives ``(value, gradient)``, or ``((value, aux), gradient)``.

    >>> value_and_grad(lambda x: (x**2).sum())(np.array([1.0, 2.0]))
    (np.float64(5.0), array([2., 4.]))
    """
    check_callable("value_and_grad", fun)

    @functools.wraps(fun, updated=())
    def both(*arguments: Any, **named: Any) -> Any:
        call, gradients = _gradients("value_and_grad", fun, argnums, has_aux, arguments, named)
        value = (call.value, call.aux) if has_aux else call.value
        return delivery((arguments, named))((value, gradients))

    return both


def _gradients(
    name: str,
    fun: Function,
    argnums: Any,
    has_aux: bool,
    arguments: Sequence[Any],
    named: dict[str, Any],
) -> tuple[Differentiated, Any]:
    call = Differentiated(name, *with_respect_to(name, fun, argnums, arguments, named), has_aux)
    if call.results.structure is not None:
        raise TypeError(
            f"{name} needs a function that returns one scalar, not "
            f"{outline(call.results.structure, len(call.output_specs))}; return (loss, extras) "
            "with has_aux=True, or use fx.vjp or fx.jacrev"
        )
    [spec] = call.output_specs
    call.require_real_outputs()
    if spec.shape:
        raise TypeError(
            f"{name} needs a function that returns a scalar, not {spec}; reduce it with .sum() "
            "or .mean(), or use fx.vjp or fx.jacrev"
        )
    if not is_float(spec):
        raise TypeError(
            f"{name} needs a function that returns a float, not {spec}; integers and booleans "
            "have no derivative, so compute the result in floats"
        )
    gradients = call.like_arguments(call.tape(Mode.REVERSE).backward([scalar_array(1, spec.dtype)]))
    return call, gradients if isinstance(argnums, Sequence) else gradients[0]


def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """``fun(*primals)`` and its derivative along ``tangents``, in forward mode.

    Both are tuples with an item for each argument. With ``has_aux``, ``aux`` comes third.

    >>> jvp(lambda x: x * x, (np.array([3.0]),), (np.array([1.0]),))
    (array([9.]), array([6.]))
    """
    check_callable("jvp", fun)
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp takes its primals and tangents as tuples, as in jvp(f, (x,), (t,))")
    call = Differentiated("jvp", fun, primals, has_aux)
    changes = call.tangents_from(tangents)
    outputs, changes = push_forward(call.graph, call.inputs, changes, Mode.FORWARD, call.wanted)
    call.finish(outputs)
    results = (call.value, call.like_results(changes), call.aux)
    return delivery((primals, tangents))(results if has_aux else results[:2])


def linearize(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """``fun(*primals)``, and the function from tangents to the derivative there.

    It does what `jvp` does, but many tangents share the work that depends on the primals alone.
    With ``has_aux``, ``aux`` comes third.
    """
    check_callable("linearize", fun)
    call = Differentiated("linearize", fun, primals, has_aux)
    tape = call.tape(Mode.LINEAR)

    def derivative(*tangents: Any) -> Any:
        changes = call.like_results(tape.forward(call.tangents_from(tangents)))
        return delivery((primals, tangents))(changes)

    value, aux = delivery(primals)((call.value, call.aux))
    return (value, derivative, aux) if has_aux else (value, derivative)


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """``fun(*primals)``, and the function that takes a cotangent of it back, in reverse mode.

    That function returns a tuple with a cotangent for each primal, and can be called many times.
    With ``has_aux``, ``aux`` comes third.

    >>> value, pull_back = vjp(lambda x: x * x, np.array([1.0, 2.0]))
    >>> pull_back(np.array([1.0, 10.0]))
    (array([ 2., 40.]),)
    """
    check_callable("vjp", fun)
    call = Differentiated("vjp", fun, primals, has_aux)
    call.require_real_outputs()
    tape = call.tape(Mode.REVERSE)

    def pull_back(cotangent: Any) -> Any:
        cotangents = call.like_arguments(tape.backward(call.cotangents_from(cotangent)))
        return delivery((primals, cotangent))(cotangents)

    value, aux = delivery(primals)((call.value, call.aux))
    return (value, pull_back, aux) if has_aux else (value, pull_back)
