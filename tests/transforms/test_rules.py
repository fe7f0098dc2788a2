"""Every primitive's rules, against finite differences and loops."""

import itertools

import numpy as np
import pytest

import fusile as fx
from fusile.ir import primitives as p
from fusile.ir.primitive import Primitive
from fusile.lazy.array import bind
from fusile.transforms import batching, forward
from fusile.transforms.rules.tables import JVP_RULES, VMAP_RULES
from tests.transforms.checks import arrays, assert_close, check_derivatives, check_vmap, floats_only
from tests.transforms.primitive_cases import CASES

# These have no array operands, or appear only after the transforms have run.
NO_RULES = {p.input_, p.constant, p.full, p.iota, p.size_value, p.result, p.lost, p.attention}
NEVER_FLOAT = {
    *(p.invert, p.bitwise_and, p.bitwise_or, p.bitwise_xor, p.left_shift, p.right_shift),
    *(p.equal, p.not_equal, p.less, p.less_equal, p.signbit, p.isnan, p.isinf, p.isfinite),
    *(p.trunc_divide, p.gcd, p.nonzero, p.arg_reduce, p.argsort, p.searchsorted),
}
BUILT_IN = {x for x in vars(p).values() if isinstance(x, Primitive)}
# `stop_gradient` disagrees with finite differences on purpose.
WALKED = sorted(BUILT_IN - NO_RULES - {p.stop_gradient}, key=str)
DIFFERENTIABLE = [primitive for primitive in WALKED if primitive not in NEVER_FLOAT]


@pytest.fixture(autouse=True)
def _on_numpy():
    with fx.use_backend("numpy"):
        yield


def cases_of(primitive):
    assert CASES[primitive], f"{primitive} has no case in primitive_cases.py"
    return CASES[primitive]


@pytest.mark.parametrize("primitive", DIFFERENTIABLE, ids=str)
def test_first_and_second_derivatives(primitive):
    assert primitive in JVP_RULES | forward.GRAPH_RULES, f"{primitive} has no jvp rule"
    for function, arguments in cases_of(primitive):
        check_derivatives(*floats_only(function, arguments), reverse=primitive is not p.while_loop)


@pytest.mark.parametrize("primitive", DIFFERENTIABLE, ids=str)
def test_each_operand_alone(primitive):
    for function, arguments in cases_of(primitive):
        partial, primals = floats_only(function, arguments)
        for i in range(len(primals)) if len(primals) > 1 else ():
            check_derivatives(
                lambda x: partial(*primals[:i], x, *primals[i + 1 :]),  # noqa: B023
                [primals[i]],
                order=1,
                reverse=primitive is not p.while_loop,
            )


@pytest.mark.parametrize("primitive", WALKED, ids=str)
def test_vmap_against_a_loop(primitive):
    has_rule = primitive.family == "elementwise" or primitive in VMAP_RULES | batching.GRAPH_RULES
    assert has_rule, f"{primitive} has no vmap rule"
    for function, arguments in cases_of(primitive):
        for mapped in list(itertools.product([False, True], repeat=len(arguments)))[1:]:
            check_vmap(function, arguments, mapped)


def gradient_of(function):
    def total(*xs):
        return sum((fx.sin(y).sum() for y in function(*xs)), 0.0)

    return lambda *xs: fx.grad(total, tuple(range(len(xs))))(*xs)


@pytest.mark.parametrize("primitive", [p.cond, p.scan, p.checkpoint, p.custom_vjp], ids=str)
def test_vmap_inside_and_outside_a_derivative(primitive):
    for function, arguments in CASES[primitive]:
        partial, primals = floats_only(function, arguments)
        for i, x in enumerate(primals):
            mapped = [j == i for j in range(len(primals))]
            check_vmap(gradient_of(partial), primals, mapped)
            inner = fx.vmap(partial, tuple(0 if flag else None for flag in mapped))
            check_derivatives(inner, [*primals[:i], np.stack([x, x / 2]), *primals[i + 1 :]], 1)


@pytest.mark.parametrize(
    "primitives",
    [
        [p.tanh, p.erf, p.power, p.maximum, p.divide, p.logaddexp, p.select, p.barrier],
        [p.broadcast, p.slice_, p.windows, p.concatenate, p.pad, p.update_slice],
        [p.gather, p.scatter, p.reduce, p.accumulate, p.sort],
        [p.matmul, p.conv, p.solve, p.det, p.rfft],
        [p.cond, p.scan, p.checkpoint, p.custom_vjp],
    ],
    ids=lambda primitives: primitives[0].name,
)
def test_compiled_gradients_match_the_reference(primitives):
    cases = [floats_only(*CASES[x][i]) for x in primitives for i in range(len(CASES[x]))[:2]]

    def gradients(all_primals):
        return [gradient_of(function)(*xs) for (function, _), xs in zip(cases, all_primals)]

    expected = [[np.asarray(x) for x in xs] for xs in gradients([arrays(*xs) for _, xs in cases])]
    with fx.use_backend("cpu"):
        assert_close(fx.jit(gradients)([xs for _, xs in cases]), expected)


def test_a_missing_rule_is_named():
    primitive = Primitive("without_any_rule", lambda x: x)
    with pytest.raises(NotImplementedError, match=r"without_any_rule has no derivative.*jvp_rule"):
        fx.grad(lambda x: bind(primitive, x))(1.0)
    with pytest.raises(NotImplementedError, match=r"without_any_rule has no rule.*vmap_rule"):
        fx.vmap(lambda x: bind(primitive, x))(np.ones(2))
