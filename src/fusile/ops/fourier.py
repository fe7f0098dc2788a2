"""Discrete Fourier transforms. NumPy's FFT does the heavy part; padding and scaling are fused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from fusile import dims
from fusile import ops as xp
from fusile.ir import dtypes, primitives
from fusile.lazy.array import Array, bind, read, spec_of, wrap
from fusile.ops.linear_algebra import permuted, promoted
from fusile.ops.operands import as_array, cast, promote_types, scalar_array

Axes = Sequence[int] | None


def _signal(name: str, x: Any, real: bool = False) -> Array:
    """``x`` in the real or complex dtype that its transform is computed from."""
    [x] = promoted(name, x)
    if real and x.dtype.kind == "c":
        raise TypeError(f"{name} of {spec_of(x)}: it takes real numbers; use fft or fftn")
    dtype = x.dtype if dtypes.kind(x.dtype) in "fc" else dtypes.float64
    return cast(x, promote_types(dtype, dtypes.float32 if real else dtypes.complex64))


def _swapped(x: Array, axis: int) -> Array:
    """Exchange an axis with the last."""
    order, axis = list(range(x.ndim)), normalize_axis_index(axis, x.ndim)
    order[axis], order[-1] = order[-1], order[axis]
    return permuted(x, order)


def _points(name: str, n: Any) -> Any:
    if not dims.require(dims.as_size(n) - 1, ">="):
        raise ValueError(f"{name}: the number of points must be positive, not {n}")
    return dims.symbolic(dims.as_size(n))


def _resized(x: Array, length: Any) -> Array:
    """Cut the last axis, or extend it with zeros."""
    *batch, old = spec_of(x).shape
    new, none = dims.as_size(length), (0,) * len(batch)
    if new == old:
        return x
    if (missing := dims.maximum(new - old, 0)) != 0:
        zero = scalar_array(0, x.dtype)
        x = bind(primitives.pad, x, zero, before=(*none, 0), after=(*none, missing))
    return bind(primitives.slice_, x, starts=(*none, 0), sizes=(*batch, new), steps=(1,) * x.ndim)


def _scaled(x: Array, points: Any, norm: str | None, inverse: bool) -> Array:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    if norm == "ortho":
        return x * points**-0.5
    return x * (1 / points) if inverse != (norm == "forward") else x


def _complex_transform(name: str, x: Any, n: Any, axis: int, norm: str, inverse: bool) -> Array:
    x = _swapped(_signal(name, x), axis)
    n = _points(name, x.shape[-1] if n is None else n)
    result = bind(primitives.fft, _resized(x, n), inverse=inverse)
    return _swapped(_scaled(result, n, norm, inverse), axis)


def _from_real(name: str, x: Any, n: Any, axis: int, norm: str, inverse: bool) -> Array:
    x = _swapped(_signal(name, x, real=True), axis)
    n = _points(name, x.shape[-1] if n is None else n)
    result = _scaled(bind(primitives.rfft, _resized(x, n)), n, norm, inverse)
    return _swapped(bind(primitives.conjugate, result) if inverse else result, axis)


def _to_real(name: str, x: Any, n: Any, axis: int, norm: str, inverse: bool) -> Array:
    x = _swapped(_signal(name, x), axis)
    n = _points(name, 2 * (x.shape[-1] - 1) if n is None else n)
    x = _resized(x if inverse else bind(primitives.conjugate, x), n // 2 + 1)
    result = bind(primitives.irfft, x, size=dims.as_size(n))
    return _swapped(_scaled(result, n, norm, inverse), axis)


def fft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Array:
    """The transform along an axis, which is first cut or padded to ``n`` points.

    ``norm`` says which direction is divided by ``n``; ``"ortho"`` divides both by its root.

    >>> fft([1, 1]).tolist()
    [(2+0j), 0j]
    """
    return _complex_transform("fft", x, n, axis, norm, inverse=False)


def ifft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Array:
    """The inverse of `fft`."""
    return _complex_transform("ifft", x, n, axis, norm, inverse=True)


def rfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Array:
    """The transform of a real signal: the ``n // 2 + 1`` frequencies that are not negative."""
    return _from_real("rfft", x, n, axis, norm, inverse=False)


def irfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Array:
    """The inverse of `rfft`. The signal has ``n`` points, by default an even number."""
    return _to_real("irfft", x, n, axis, norm, inverse=True)


def hfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Array:
    """The real transform of a Hermitian signal of ``n`` points, given by its first half."""
    return _to_real("hfft", x, n, axis, norm, inverse=False)


def ihfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Array:
    """The inverse of `hfft`."""
    return _from_real("ihfft", x, n, axis, norm, inverse=True)


def _plan(name: str, x: Array, s: Axes, axes: Axes) -> list[tuple[Any, int]]:
    """The number of points, or None for the default, for each axis to transform."""
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    if s is None:
        return [(None, axis) for axis in axes]
    if len(s) != len(axes):
        raise ValueError(f"{name}: s has {len(s)} sizes, but there are {len(axes)} axes")
    return [
        (x.shape[normalize_axis_index(axis, x.ndim)] if n == -1 else n, axis)
        for n, axis in zip(s, axes)
    ]


def _along(
    transform: Callable[..., Array], x: Array, plan: Sequence[tuple[Any, int]], norm: str
) -> Array:
    for n, axis in plan:
        x = transform(x, n=n, axis=axis, norm=norm)
    return wrap(read(x))


def fftn(x: Any, /, *, s: Axes = None, axes: Axes = None, norm: str = "backward") -> Array:
    """The transform along several axes, by default all, with ``s`` points along each."""
    x = _signal("fftn", x)
    return _along(fft, x, _plan("fftn", x, s, axes)[::-1], norm)


def ifftn(x: Any, /, *, s: Axes = None, axes: Axes = None, norm: str = "backward") -> Array:
    """The inverse of `fftn`."""
    x = _signal("ifftn", x)
    return _along(ifft, x, _plan("ifftn", x, s, axes)[::-1], norm)


def rfftn(x: Any, /, *, s: Axes = None, axes: Axes = None, norm: str = "backward") -> Array:
    """`fftn` of a real signal, with only half of the last axis that is transformed."""
    x = _signal("rfftn", x, real=True)
    if not (plan := _plan("rfftn", x, s, axes)):
        raise ValueError("rfftn needs at least one axis to transform")
    return _along(fft, _along(rfft, x, plan[-1:], norm), plan[-2::-1], norm)


def irfftn(x: Any, /, *, s: Axes = None, axes: Axes = None, norm: str = "backward") -> Array:
    """The inverse of `rfftn`."""
    x = _signal("irfftn", x)
    if not (plan := _plan("irfftn", x, s, axes)):
        raise ValueError("irfftn needs at least one axis to transform")
    return _along(irfft, _along(ifft, x, plan[:-1], norm), plan[-1:], norm)


def _frequencies(cycles: Array, n: Any, d: Any, dtype: Any) -> Array:
    dtype = dtypes.float64 if dtype is None else dtypes.as_dtype(dtype)
    if dtypes.kind(dtype) != "f":
        raise ValueError(f"frequencies need a real floating-point dtype, not {dtype}")
    return cast(cycles * (1.0 / (n * d)), dtype)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each point of `fft`, for ``n`` samples that lie ``d`` apart."""
    cycles = xp.arange(_points("fftfreq", n), device=device)
    return _frequencies(xp.where(cycles < (n + 1) // 2, cycles, cycles - n), n, d, dtype)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each point of `rfft`, for ``n`` samples that lie ``d`` apart."""
    return _frequencies(xp.arange(_points("rfftfreq", n) // 2 + 1, device=device), n, d, dtype)


def _shifted(x: Any, axes: Any, direction: int) -> Array:
    x = as_array(x)
    axes = range(x.ndim) if axes is None else axes if isinstance(axes, Sequence) else [axes]
    for axis in axes:
        half = x.shape[normalize_axis_index(axis, x.ndim)] // 2
        x = xp.roll(x, direction * half, axis=axis)
    return wrap(read(x))


def fftshift(x: Any, /, *, axes: int | Axes = None) -> Array:
    """Move the zero frequency to the centre of some axes, by default all."""
    return _shifted(x, axes, 1)


def ifftshift(x: Any, /, *, axes: int | Axes = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)
