"""Small uses of every primitive, as functions of float64 arrays, for the tests of their rules."""

from collections import defaultdict

import numpy as np

import fusile as fx
from fusile.ir import primitives as p
from fusile.ir.primitive import PRIMITIVES
from fusile.lazy.array import bind

rng = np.random.default_rng(0)
# By primitive: (function, arguments). Every float argument is differentiated, and any is mapped.
CASES = defaultdict(list)


def normal(*shape):
    return rng.normal(size=shape)


def between(low, high, shape=(2, 3)):
    return rng.uniform(low, high, shape)


def case(primitive, *arguments, through=None, **params):
    CASES[primitive].append((through or (lambda *xs: bind(primitive, *xs, **params)), arguments))


def parts(z):
    return fx.real(z), fx.imag(z)


def complex_case(primitive, *shapes, **params):
    def function(*xs):
        results = bind(primitive, *[x[0] + 1j * x[1] for x in xs], **params)
        return [parts(z) for z in (results if type(results) is tuple else [results])]

    case(primitive, *[normal(2, *shape) for shape in shapes], through=function)


def _elementwise_cases():
    anywhere = "negative absolute sign floor ceil trunc rint cbrt exp exp2 expm1 sin cos atan sinh"
    for name in f"{anywhere} cosh tanh asinh erf sigmoid barrier isnan isinf isfinite".split():
        case(PRIMITIVES[name], normal(2, 3))
    for name in ["sqrt", "log", "log2", "log10", "log1p", "acosh"]:
        case(PRIMITIVES[name], between(1.3, 3))
    for name in ["tan", "asin", "acos", "atanh", "signbit"]:
        case(PRIMITIVES[name], between(-0.7, 0.7))
    binary = "add subtract multiply divide floor_divide remainder fmod maximum minimum atan2 hypot"
    for name in f"{binary} logaddexp copysign equal not_equal less less_equal".split():
        case(PRIMITIVES[name], 3 * normal(2, 3), between(0.5, 2) * np.sign(normal(2, 3)))
    for name in ["trunc_divide", "gcd", "bitwise_and", "bitwise_or", "bitwise_xor"]:
        case(PRIMITIVES[name], rng.integers(-9, 9, 4), rng.integers(1, 5, 4))
    for shift in (p.left_shift, p.right_shift):
        case(shift, rng.integers(-9, 9, 4), rng.integers(1, 5, 4))
    case(p.invert, rng.integers(-9, 9, 4))
    case(p.nextafter, normal(3), normal(3))
    case(p.power, between(0.5, 2), normal(2, 3))
    for exponent in (0, 1, 2, 3, -1.5):
        case(p.power, between(1, 2, 3), through=lambda x, e=exponent: _power(x, e))
    case(p.select, normal(4) > 0, normal(4), normal(4))
    case(p.convert, normal(3), through=lambda x: parts(x.astype(fx.complex128) * (2 + 1j)))
    case(p.convert, normal(3), dtype=fx.int32)
    case(p.bitcast, normal(3), dtype=fx.int64)
    case(p.make_complex, normal(3), normal(3), through=lambda *xs: parts(bind(p.make_complex, *xs)))
    for name in ["real", "imag", "conjugate", "absolute", "sign", "exp", "log", "sqrt", "acosh"]:
        complex_case(PRIMITIVES[name], (3,))
    for name in ["multiply", "divide", "power"]:
        complex_case(PRIMITIVES[name], (3,), (3,))


def _power(x, exponent):
    return bind(p.power, x, fx.full(x.shape, float(exponent)))


def _movement_cases():
    case(p.broadcast, normal(3, 1), shape=(2, 3, 4))
    case(p.broadcast, normal(), shape=(1, 2))
    case(p.transpose, normal(2, 3, 4), axes=(1, 2, 0))
    case(p.transpose, normal(2, 3), normal(4, 3), through=lambda x, w: x @ w.T)
    case(p.reshape, normal(2, 6), shape=(3, 4))
    case(p.slice_, normal(4, 7), starts=(1, 2), sizes=(2, 3), steps=(1, 1))
    case(p.slice_, normal(4, 7), starts=(3, 6), sizes=(4, 3), steps=(-1, -2))
    case(p.slice_, normal(6, 2), through=lambda x: x[:2] * x[2:4] + x[4:] * x[:2])
    case(p.slice_, normal(7, 2), through=lambda x: x[1:2] * x[4:6] + x[9:].sum())
    case(p.slice_, normal(6), through=lambda x: x[1:] * x[:-1] + (x[::2] * x[1::2]).sum() * x[3])
    case(p.slice_, normal(5, 4), through=lambda x: sum(x[i // 4, i % 4] * i for i in range(19)))
    shapes = [(4, 2, 2, 1), (3, 2, 3, 1), (4, 3, 2, 1), (6, 3, 1, 1), (2, 3, 2, 2), (1, 9, 1, 1)]
    for count, size, step, dilation in shapes:
        options = {"count": count, "size": size, "step": step, "dilation": dilation}
        case(p.windows, normal(2, 9, 2), axis=1, **options)
    case(p.windows, normal(2, 22), axis=1, count=3, size=20, step=1, dilation=1)
    case(p.concatenate, normal(2, 1), normal(2, 3), normal(2, 2), axis=1)
    case(p.pad, normal(2, 3), normal(), before=(1, 0), after=(2, 1))
    case(p.update_slice, normal(4, 5), normal(2, 2), starts=(1, 4), steps=(1, -2))
    rows, columns = np.array([[0, 2], [-1, 0]]), np.array([[1, 3], [3, 0]])
    case(p.gather, normal(2, 3), rows, axes=(1,))
    case(p.gather, normal(3, 2, 4), rows, columns, axes=(0, 2))
    case(p.gather, normal(3, 2), np.array(1), axes=(0,))
    for combine in p.COMBINERS:
        case(p.scatter, normal(2, 3), normal(2, 2, 2), rows, axes=(1,), combine=combine)
        case(p.scatter, normal(4, 3), normal(2, 2), rows, columns, axes=(1, 0), combine=combine)
    case(p.nonzero, np.array([True, False, True, False]), count=2)


def _reduction_cases():
    for operator in p.OPERATORS:
        case(p.reduce, normal(2, 3, 2), axes=(0, 2), operator=operator)
        case(p.accumulate, normal(2, 4, 2), axis=1, operator=operator)
    with_zeros = np.array([[2.0, 0, 3, -1], [0, 2, 0, 3], [0, 0, 2, 0]])
    case(p.reduce, with_zeros, axes=(1,), operator="multiply")
    case(p.accumulate, with_zeros, axis=1, operator="multiply")
    indices = np.array([0, 0, 1, 2, 2, 2])
    updates = np.array([0.0, 3, 0, 0, 2, 0])
    case(p.scatter, np.array([2.0, 0, 0]), updates, indices, axes=(0,), combine="multiply")
    case(p.arg_reduce, normal(2, 3), axis=1, operator="maximum")
    case(p.sort, normal(2, 4))
    case(p.argsort, normal(2, 4))
    case(
        p.searchsorted, normal(5), normal(2, 3), through=lambda a, v: fx.searchsorted(fx.sort(a), v)
    )


def _contraction_cases():
    case(p.matmul, normal(2, 3), normal(3, 4))
    case(p.matmul, normal(2, 2, 3), normal(2, 3, 1))
    complex_case(p.matmul, (2, 3), (3, 2))
    for x, weight, strides, padding, dilations, groups in [
        ((2, 2, 5, 4), (3, 2, 3, 2), (1, 1), ((1, 1), (0, 1)), (1, 1), 1),
        ((2, 4, 8, 6), (6, 2, 3, 2), (2, 3), ((1, 0), (0, 1)), (1, 2), 2),
        ((1, 3, 9), (3, 1, 2), (3,), ((4, 3),), (2,), 3),
        ((1, 2, 6), (2, 2, 1), (4,), ((0, 0),), (1,), 1),
        ((1, 1, 3, 4, 3), (2, 1, 2, 2, 2), (1, 2, 1), ((0, 0),) * 3, (1, 1, 2), 1),
    ]:
        options = {"strides": strides, "padding": padding, "dilations": dilations}
        case(p.conv, normal(*x), normal(*weight), groups=groups, **options)


def _linalg_cases():
    def definite():
        return 0.3 * normal(2, 3, 3) + np.diag([2.0, 4.0, 6.0])

    case(p.solve, definite(), normal(2, 3, 2))
    for primitive in (p.inv, p.cholesky, p.det, p.slogdet, p.eigvalsh):
        case(primitive, definite())
    case(p.det, np.array([[[1.0, 2, 3], [2, 4, 6], [1, 0, 1]], np.eye(3)]))
    complex_case(p.solve, (2, 2), (2, 1))
    for primitive in (p.inv, p.det, p.slogdet):
        complex_case(primitive, (2, 2))
    case(p.eigvals, definite(), through=lambda x: fx.sort(fx.real(bind(p.eigvals, x))))
    turning = np.array([[1, -3, 0.2], [1, 1, 0.1], [0.3, 0, 4]])
    case(p.eig, turning, through=lambda x: [parts(z * z) for z in bind(p.eig, x)])
    # Squares, since the sign of each vector is arbitrary.
    case(p.eigh, definite(), through=lambda x: [y * y for y in bind(p.eigh, x)])
    for shape in [(2, 3, 3), (4, 2), (2, 4)]:
        case(p.svd, normal(*shape), through=lambda x: [y * y for y in bind(p.svd, x, full=False)])
        case(p.qr, normal(*shape), full=False)
        case(p.svdvals, normal(*shape))
    for size in (4, 5):
        complex_case(p.fft, (2, size), inverse=size == 4)
        complex_case(p.irfft, (2, 3), size=size)
        case(p.rfft, normal(2, size), through=lambda x: parts(bind(p.rfft, x)))


@fx.custom_vjp
def _scaled_exp(x, scale):
    return fx.exp(x * scale)


_scaled_exp.defvjp(
    lambda x, scale: (y := _scaled_exp(x, scale), (x, scale, y)),
    lambda saved, g: (g * saved[2] * saved[1], (g * saved[2] * saved[0]).sum()),
)


def _control_cases():
    def branches(flag, x, y):
        return fx.cond(flag, lambda: (fx.sin(x) * y, y), lambda: (x * x, fx.ones(3)))

    def loop(limit, x, scale):
        def body(state):
            return state[0] + 1, fx.sin(state[1]) * scale, state[1]

        return fx.while_loop(lambda state: state[0] < limit, body, (0, x, fx.zeros(3)))

    def recurrence(h, xs, w, reverse):
        def step(state, x):
            count, h, earlier = state
            return (count + 1, fx.tanh(h @ w + x), h), (earlier * x, count)

        return fx.scan(step, (0, h, fx.zeros(2)), xs, reverse=reverse)

    for flag in (True, False):
        case(p.cond, np.array(flag), normal(3), normal(3), through=branches)
        arguments = normal(2), normal(4, 2), normal(2, 2)
        case(p.scan, *arguments, through=lambda *xs, flag=flag: recurrence(*xs, flag))
    case(p.while_loop, np.array(3), normal(3), normal(3), through=loop)
    case(p.checkpoint, normal(3), normal(3), through=fx.checkpoint(lambda x, y: (fx.sin(x * y), y)))
    case(p.custom_vjp, normal(3), normal(), through=_scaled_exp)


_elementwise_cases()
_movement_cases()
_reduction_cases()
_contraction_cases()
_linalg_cases()
_control_cases()
