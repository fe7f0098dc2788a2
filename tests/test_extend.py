"""Primitives, rules and backends that are added from outside the package."""

import itertools
import pickle

import numpy as np
import pytest

import fusile as fx
from fusile import extend

_numbers = itertools.count()


def fresh(stem):
    return f"test_extend.{stem}{next(_numbers)}"


def labelling_primitive():
    """A primitive, and a way to register rules that fill its result with a label."""
    primitive = extend.Primitive(fresh("label"), lambda x: extend.Spec((), fx.int64))

    def register(label, **narrowing):
        extend.rule("numpy", primitive, **narrowing)(lambda *_: np.array(label, np.int64))

    return (lambda x: extend.bind(primitive, x)), register


def test_fixed_sizes_come_before_dtypes_and_those_before_the_generic_rule(backend):
    label, register = labelling_primitive()
    register(1, sizes=[2, 3])
    register(2, dtypes=[fx.float32])
    register(3)
    register(4, sizes=[7], axis=0, dtypes=["int8"])
    cases = [((5, 3), "float32"), ((5, 4), "float32"), ((5, 4), "int8"), ((7, 2), "int8")]
    for run in (label, lambda x: fx.jit(label)(x)):
        assert [run(np.zeros(*case)).item() for case in cases] == [1, 2, 3, 4]


def test_a_later_rule_replaces_an_earlier_one_in_compiled_functions_too(backend):
    label, register = labelling_primitive()
    jitted = fx.jit(label)
    for number in (1, 2):
        register(number)
        assert jitted(np.zeros(2)) == label(np.zeros(2)).item() == number


def test_a_missing_rule_names_the_backend_the_primitive_and_the_dtype():
    label, register = labelling_primitive()
    register(1, dtypes=[fx.float32])
    with fx.use_backend("numpy"), pytest.raises(NotImplementedError, match=r"numpy.*label.*int16"):
        label(np.zeros(2, np.int16)).item()


def test_the_text_backend_prints_a_primitive_that_has_no_rules(capsys):
    primitive = extend.Primitive(fresh("shown"), lambda x, *, times: x)
    with fx.use_backend("text"):
        fx.eval(extend.bind(primitive, np.zeros((2, 3), np.float32), times=4))
    last = capsys.readouterr().out.splitlines()[-1]
    assert f": float32[2, 3] = {primitive.name}(%" in last
    assert last.endswith("times=4)")


def test_an_elementwise_primitive_promotes_differentiates_and_maps(backend):
    cube_times = extend.elementwise(fresh("cube_times"), 2)
    extend.rule("numpy", cube_times)(lambda backend, primitive, x, y: x**3 * y)

    @extend.jvp_rule(cube_times)
    def _(primals, tangents, result):
        (x, y), (dx, dy) = primals, tangents
        return 3 * x * x * y * dx + x * x * x * dy

    def f(x, y):
        return extend.bind(cube_times, x, y)

    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert f(x, 2).dtype == np.float32
    np.testing.assert_allclose(fx.jit(lambda x: f(x + 1, x[0]) - 1)(x), (x + 1) ** 3 * x[0] - 1)
    np.testing.assert_allclose(fx.grad(lambda x: f(x, 2.0).sum())(x), 6 * x**2)
    np.testing.assert_allclose(fx.vmap(f, in_axes=(0, None))(x, x[1]), x**3 * x[1])
    with pytest.raises(TypeError, match=r"cube_times.*int64"):
        f([1], [2])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_an_inline_rule_fuses_with_its_neighbours(dtype):
    leaky = extend.elementwise(fresh("leaky"), 1)
    extend.inline(leaky)(lambda x: extend.select(x > 0, x, x / 4))

    def f(x):
        return extend.bind(leaky, x - 20) * 2

    x = np.arange(43, dtype=dtype)
    with fx.use_backend("cpu"):
        assert fx.explain(f, x).startswith("1 kernel, 0 fallbacks")
        np.testing.assert_array_equal(fx.jit(f)(x), np.maximum(x - 20, (x - 20) / 4) * 2)


def test_a_linear_primitive_with_transpose_and_vmap_rules(backend):
    shift = extend.Primitive(fresh("shift"), lambda x, *, by: x)
    extend.rule("numpy", shift)(lambda backend, primitive, x, *, by: np.roll(x, by, -1))
    extend.jvp_rule(shift)(lambda primals, tangents, _, by: extend.bind(shift, *tangents, by=by))
    extend.transpose_rule(shift)(lambda cotangent, _, by: [extend.bind(shift, cotangent, by=-by)])
    extend.vmap_rule(shift)(lambda operands, _, by: extend.bind(shift, *operands, by=by))
    jacobian = fx.jacrev(lambda x: extend.bind(shift, x, by=1))(np.zeros(4))
    np.testing.assert_array_equal(jacobian, np.roll(np.eye(4), 1, 0))


def test_a_type_rule_compares_sizes_that_vary_and_gives_several_results(backend):
    def both_type(x, y, *, scale: float):
        if x.shape != y.shape:
            raise ValueError("the shapes differ")
        return x, extend.Spec((2 * x.shape[0],), x.dtype)

    both = extend.Primitive(fresh("both"), both_type)
    extend.rule("numpy", both)(lambda _, p, x, y, scale: (scale * (x + y), np.append(x, y)))
    jitted = fx.jit(lambda x, y, scale: extend.bind(both, x, y, scale=scale))
    traces = fx.stats().traces
    for n in range(2, 8):
        total, joined = jitted(np.ones(n), np.zeros(n), 3.0)
        assert (total.tolist(), joined.tolist()) == ([3] * n, [1] * n + [0] * n)
    assert fx.stats().traces == traces + 2
    with pytest.raises(ValueError, match="shapes differ"):
        jitted(np.ones(2), np.ones(3), 3.0)

    graph = fx.capture(lambda x: extend.bind(both, x, x, scale=0.5), fx.Spec(("n",), fx.float64))
    assert pickle.loads(pickle.dumps(graph))(np.array([4.0]))[1].tolist() == [4, 4]


def test_a_rule_that_breaks_its_type_is_caught(backend):
    wrong = extend.Primitive(fresh("wrong"), lambda x: x)
    extend.rule("numpy", wrong)(lambda backend, primitive, x: x[1:])
    with pytest.raises(TypeError, match=r"gave float64\[2\] where its type rule says float64\[3\]"):
        fx.jit(lambda x: extend.bind(wrong, x) + 1)(np.zeros(3))


def test_mistakes_in_definitions_are_named():
    with pytest.raises(ValueError, match="exists already"):
        extend.Primitive("add", lambda x: x)
    with pytest.raises(ValueError, match="needs a name"):
        extend.elementwise("two words", 1)
    with pytest.raises(TypeError, match="must return a Spec"):
        extend.bind(extend.Primitive(fresh("untyped"), lambda x: x.shape), [1])
    with pytest.raises(TypeError, match="pass arrays as operands"):
        extend.bind(extend.Primitive(fresh("table"), lambda x, table: x), [1], table=np.ones(2))


def test_a_backend_with_one_rule_of_its_own():
    name = fresh("backend")
    extend.Backend(name)
    extend.rule(name)(extend.numpy_rule)
    extend.rule(name, extend.primitive_named("exp"))(lambda backend, primitive, x: 1 + x)

    def f(x):
        y = fx.exp(x)
        y[0] = -1
        return fx.cond(x.sum() > 0, lambda: y + x, lambda: y)

    x = np.arange(3.0)
    with fx.use_backend(name):
        assert f(fx.asarray(x)).tolist() == fx.jit(f)(x).tolist() == [-1, 3, 5]
    assert x.tolist() == [0, 1, 2]
