"""Primitives that work element by element on operands of one shape and one dtype."""

from __future__ import annotations

from collections.abc import Callable

from fusile.ir import dtypes
from fusile.ir.dtypes import DType
from fusile.ir.primitive import Primitive, ill_typed, primitive
from fusile.ir.spec import Spec, make_spec

# The kinds of dtype that a primitive accepts, in the letters of `dtypes.kind`.
FLOAT, INEXACT, REAL, NUMBER, BITS, ANY = "f", "fc", "iufO", "iufcO", "biu", "biufcOT"


def elementwise(
    name: str,
    arity: int,
    kinds: str,
    result: Callable[[DType], DType] | None = None,
    may_fail: bool = False,
) -> Primitive:
    """Define an elementwise primitive. Its result has the operands' dtype, or ``result`` of it."""

    def type_rule(*operands: Spec) -> Spec:
        if len(operands) != arity:
            raise ill_typed(name, f"it takes {arity} operands", *operands)
        first = operands[0]
        for other in operands[1:]:
            if other.shape != first.shape or other.dtype != first.dtype:
                raise ill_typed(name, "the operands must have one shape and dtype", *operands)
        if dtypes.kind(first.dtype) not in kinds:
            raise TypeError(f"{name} is not defined for {first}; cast it with astype first")
        return first if result is None else make_spec(first.shape, result(first.dtype))

    return Primitive(name, type_rule, "elementwise", may_fail)


def _boolean(dtype: DType) -> DType:
    return dtypes.bool_


def _complex_of(dtype: DType) -> DType:
    return dtypes.complex128 if dtype == dtypes.float64 else dtypes.complex64


negative = elementwise("negative", 1, NUMBER)
absolute = elementwise("absolute", 1, "b" + NUMBER, dtypes.real_part)
sign = elementwise("sign", 1, NUMBER)
invert = elementwise("invert", 1, BITS)
floor = elementwise("floor", 1, FLOAT)
ceil = elementwise("ceil", 1, FLOAT)
trunc = elementwise("trunc", 1, FLOAT)
rint = elementwise("rint", 1, INEXACT)
signbit = elementwise("signbit", 1, FLOAT, _boolean)
isnan = elementwise("isnan", 1, INEXACT, _boolean)
isinf = elementwise("isinf", 1, INEXACT, _boolean)
isfinite = elementwise("isfinite", 1, INEXACT, _boolean)

sqrt = elementwise("sqrt", 1, INEXACT)
cbrt = elementwise("cbrt", 1, FLOAT)
exp = elementwise("exp", 1, INEXACT)
exp2 = elementwise("exp2", 1, INEXACT)
expm1 = elementwise("expm1", 1, INEXACT)
log = elementwise("log", 1, INEXACT)
log2 = elementwise("log2", 1, INEXACT)
log10 = elementwise("log10", 1, INEXACT)
log1p = elementwise("log1p", 1, INEXACT)
sin = elementwise("sin", 1, INEXACT)
cos = elementwise("cos", 1, INEXACT)
tan = elementwise("tan", 1, INEXACT)
asin = elementwise("asin", 1, INEXACT)
acos = elementwise("acos", 1, INEXACT)
atan = elementwise("atan", 1, INEXACT)
sinh = elementwise("sinh", 1, INEXACT)
cosh = elementwise("cosh", 1, INEXACT)
tanh = elementwise("tanh", 1, INEXACT)
asinh = elementwise("asinh", 1, INEXACT)
acosh = elementwise("acosh", 1, INEXACT)
atanh = elementwise("atanh", 1, INEXACT)
erf = elementwise("erf", 1, FLOAT)
sigmoid = elementwise("sigmoid", 1, FLOAT)

add = elementwise("add", 2, ANY)
subtract = elementwise("subtract", 2, NUMBER)
multiply = elementwise("multiply", 2, "b" + NUMBER)
divide = elementwise("divide", 2, INEXACT)
floor_divide = elementwise("floor_divide", 2, REAL)
trunc_divide = elementwise("trunc_divide", 2, "iu")
remainder = elementwise("remainder", 2, REAL)
fmod = elementwise("fmod", 2, "iuf")
gcd = elementwise("gcd", 2, "iu")
# A negative integer exponent is an error, as in NumPy.
power = elementwise("power", 2, NUMBER, may_fail=True)
maximum = elementwise("maximum", 2, ANY)
minimum = elementwise("minimum", 2, ANY)
atan2 = elementwise("atan2", 2, FLOAT)
hypot = elementwise("hypot", 2, FLOAT)
logaddexp = elementwise("logaddexp", 2, FLOAT)
copysign = elementwise("copysign", 2, FLOAT)
nextafter = elementwise("nextafter", 2, FLOAT)

bitwise_and = elementwise("bitwise_and", 2, BITS)
bitwise_or = elementwise("bitwise_or", 2, BITS)
bitwise_xor = elementwise("bitwise_xor", 2, BITS)
left_shift = elementwise("left_shift", 2, "iu")
right_shift = elementwise("right_shift", 2, "iu")

equal = elementwise("equal", 2, ANY, _boolean)
not_equal = elementwise("not_equal", 2, ANY, _boolean)
less = elementwise("less", 2, ANY, _boolean)
less_equal = elementwise("less_equal", 2, ANY, _boolean)

real = elementwise("real", 1, "c", dtypes.real_part)
imag = elementwise("imag", 1, "c", dtypes.real_part)
conjugate = elementwise("conjugate", 1, "c")
make_complex = elementwise("make_complex", 2, FLOAT, _complex_of)

# The identity, which derivatives treat as a constant.
stop_gradient = elementwise("stop_gradient", 1, ANY)


@primitive("elementwise")
def select(condition: Spec, if_true: Spec, if_false: Spec) -> Spec:
    """Choose between two arrays."""
    if condition.dtype != dtypes.bool_ or if_true != if_false or condition.shape != if_true.shape:
        raise ill_typed(
            "select", "it takes a bool array and two alike", condition, if_true, if_false
        )
    return if_true


@primitive("elementwise", may_fail=True)
def convert(x: Spec, *, dtype: DType) -> Spec:
    """Cast to another dtype, as ``astype`` does."""
    return make_spec(x.shape, dtypes.as_dtype(dtype))


@primitive("elementwise")
def bitcast(x: Spec, *, dtype: DType) -> Spec:
    """Read the same bits as another integer or float dtype of the same width."""
    kinds = {dtypes.kind(x.dtype), dtypes.kind(dtype)}
    if x.dtype.itemsize != dtype.itemsize or not kinds <= set("iuf"):
        raise ill_typed("bitcast", f"{dtype} is not an integer or float of that width", x)
    return make_spec(x.shape, dtype)
