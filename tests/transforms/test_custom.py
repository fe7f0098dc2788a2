"""``custom_vjp``, ``checkpoint``, and rules that users bring."""

import math

import numpy as np
import pytest

import fusile as fx
from fusile import extend
from tests.transforms.checks import assert_close, check_derivatives, check_vmap

X = np.array([0.5, -2.0, 3.0])


def _clipped(limit, x):
    return x


clip_gradient = fx.custom_vjp(_clipped, nondiff_argnums=(0,))
clip_gradient.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (fx.clip(g, -limit, limit),))


def squares(x):
    return (clip_gradient(2, x=x) ** 2).sum()


def test_the_rule_holds_under_every_transform(backend):
    expected = np.array([1, -2, 2])
    for gradient in (
        fx.grad(squares),
        fx.jit(fx.grad(squares)),
        fx.grad(fx.jit(squares)),
        fx.vmap(fx.grad(squares)),
        fx.grad(lambda x: fx.vmap(squares)(x).sum()),
        fx.grad(fx.checkpoint(squares)),
        fx.grad(lambda xs: fx.scan(lambda total, x: (total + squares(x), None), 0.0, xs)[0]),
        fx.grad(lambda x: fx.cond(x[0] > 0, squares, fx.sum, x)),
    ):
        assert_close(gradient(X), expected)


def test_saved_graphs_give_the_same_values_and_keep_the_rule(tmp_path):
    for function in (squares, fx.grad(squares), fx.value_and_grad(fx.checkpoint(squares))):
        graph = fx.capture(function, X)
        graph.save(tmp_path / "graph.fusile")
        assert_close(fx.load_graph(tmp_path / "graph.fusile")(X), function(X))
    fx.capture(squares, X).save(tmp_path / "graph.fusile")
    assert_close(fx.grad(fx.load_graph(tmp_path / "graph.fusile"))(X), np.array([1, -2, 2]))


def test_a_rule_can_wrap_a_loop_or_foreign_code():
    @fx.custom_vjp
    def root(a):
        return fx.while_loop(lambda x: abs(x * x - a) > 1e-12, lambda x: (x + a / x) / 2, a)

    root.defvjp(lambda a: (y := root(a), y), lambda y, g: (g / (2 * y),))
    assert_close([fx.grad(root)(4.0), fx.hessian(root)(4.0)], [0.25, -1 / 32])
    assert_close(fx.grad(fx.grad(root))(4.0), -1 / 32)

    sine = fx.custom_vjp(lambda x: math.sin(x))
    sine.defvjp(lambda x: (sine(x), x), lambda x, g: (g * math.cos(x),))
    assert_close(fx.value_and_grad(lambda x: sine(2 * x))(1.0), (math.sin(2), 2 * math.cos(2)))


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda _, g: g, "a tuple with one cotangent"),
        (lambda _, g: (g[1:],), r"gave float64\[2\] where float64\[3\] is needed"),
        (lambda _, g: ((g, g),), "structure of its argument"),
    ],
)
def test_a_wrong_backward_function(backward, message):
    function = fx.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), backward)
    with pytest.raises(TypeError, match=message):
        fx.vjp(function, X)


def test_closing_over_the_variable_is_refused():
    def outer(scale):
        function = fx.custom_vjp(lambda x: x * scale)
        function.defvjp(lambda x: (x * scale, None), lambda _, g: (g * scale,))
        return function(fx.ones(()))

    with pytest.raises(TypeError, match="pass that value as an argument"):
        fx.grad(outer)(2.0)


def test_checkpoint_computes_again_what_it_does_not_keep():
    def block(x):
        return fx.tanh(fx.tanh(x))

    def text(function):
        return str(fx.capture(fx.value_and_grad(lambda x: function(x).sum()), X))

    assert text(block).count("= tanh(") == 2
    recomputing = text(fx.checkpoint(block))
    assert recomputing.count("= tanh(") == 4 and "= barrier(" in recomputing


def test_checkpoint_draws_once(backend):
    generator, twin = fx.random.default_rng(5), fx.random.default_rng(5)
    noisy = fx.checkpoint(lambda x: (x * generator.uniform(size=3)).sum())
    assert_close(fx.jit(fx.grad(noisy))(X), twin.uniform(size=3))
    assert generator.uniform().item() == twin.uniform().item()


def test_a_primitive_brings_its_own_rules():
    rotate = extend.Primitive("rotate_for_rules", lambda x, by: x)
    extend.rule("numpy", rotate)(lambda backend, primitive, x, by: np.roll(x, by, -1))
    extend.jvp_rule(rotate)(
        lambda primals, tangents, result, by: extend.bind(rotate, tangents[0], by=by)
    )
    extend.vmap_rule(rotate)(lambda operands, batched, by: extend.bind(rotate, operands[0], by=by))

    def function(x):
        return [extend.bind(rotate, x * x, by=1) * x]

    with pytest.raises(NotImplementedError, match=r"rotate_for_rules.*transpose_rule"):
        fx.jacrev(function)(X)
    extend.transpose_rule(rotate)(
        lambda cotangent, operands, by: [extend.bind(rotate, cotangent, by=-by)]
    )
    check_derivatives(function, [X])
    check_vmap(function, [X], [True])


@pytest.mark.parametrize("size", [3, 5000])
def test_python_branches_and_masks_around_the_rules(backend, size):
    def branching(x):
        y = fx.checkpoint(lambda x: 2 * x if x[0] > 0 else x)(clip_gradient(3, x))
        return (y * y).sum() if y[0] > 0 else y.sum()

    def masked(x):
        kept = fx.checkpoint(lambda x: x[x > 0] ** 2)(x)
        return clip_gradient(2, 5 * kept).sum() + fx.checkpoint(lambda x: x[x < 0].sum())(x)

    x = np.resize(X, size)
    assert_close(fx.grad(branching)(x), np.clip(8 * x, -3, 3))
    assert_close(fx.jit(fx.grad(masked))(x), np.where(x > 0, 10 * x, 1))
