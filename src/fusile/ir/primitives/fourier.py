"""Discrete Fourier transforms along the last axis. None of them scales its result."""

from __future__ import annotations

from fusile.dims import Size, require
from fusile.ir import dtypes
from fusile.ir.dtypes import DType
from fusile.ir.primitive import ill_typed, is_size, primitive
from fusile.ir.spec import Spec, make_spec

COMPLEX_OF: dict[DType, DType] = {
    dtypes.float32: dtypes.complex64,
    dtypes.float64: dtypes.complex128,
}


def _length(name: str, x: Spec, allowed: list[DType]) -> Size:
    if not x.shape or x.dtype not in allowed or not require(x.shape[-1] - 1, ">="):
        kinds = " or ".join(map(str, allowed))
        raise ill_typed(name, f"it takes {kinds} with a last axis that is not empty", x)
    return x.shape[-1]


@primitive(may_fail=True)
def fft(x: Spec, *, inverse: bool) -> Spec:
    """The transform of complex numbers; ``inverse`` makes the exponent positive."""
    _length("fft", x, [*COMPLEX_OF.values()])
    if type(inverse) is not bool:
        raise ill_typed("fft", f"inverse must be True or False, not {inverse!r}", x)
    return x


@primitive(may_fail=True)
def rfft(x: Spec) -> Spec:
    """The frequencies of a real signal that are not negative."""
    length = _length("rfft", x, [*COMPLEX_OF])
    return make_spec((*x.shape[:-1], length // 2 + 1), COMPLEX_OF[x.dtype])


@primitive(may_fail=True)
def irfft(x: Spec, *, size: Size) -> Spec:
    """The real signal of ``size`` points that has these frequencies."""
    length = _length("irfft", x, [*COMPLEX_OF.values()])
    if not (is_size(size) and require(size - 1, ">=") and require(size // 2 + 1 - length, "==")):
        raise ill_typed("irfft", f"a signal of {size!r} points has other frequencies", x)
    return make_spec((*x.shape[:-1], size), dtypes.real_part(x.dtype))
