"""Fourier transforms and filter banks. A last axis of two holds real and imaginary parts."""

from __future__ import annotations

import numpy as np

from fusile import ops as xp
from fusile.dims import as_size
from fusile.ir import Literal, primitives
from fusile.lazy.array import Array, bind
from fusile.onnx.interpreter import Call
from fusile.onnx.ops.common import axis_of, widened
from fusile.onnx.table import lowers
from fusile.onnx.tensors import dtype_for
from fusile.onnx.values import Integers, Size
from fusile.ops import fourier
from fusile.ops.operands import cast


def _joined(x: Array) -> Array:
    x = widened(x)
    return x[..., 0] if x.shape[-1] == 1 else bind(primitives.make_complex, x[..., 0], x[..., 1])


def _parted(y: Array, like: Array) -> Array:
    parts = [xp.real(y), xp.imag(y)] if y.dtype.kind == "c" else [y]
    return cast(xp.stack(parts, axis=-1), like.dtype)


@lowers("DFT")
def dft(
    x: Array,
    length: Size | None = None,
    axis: Integers | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    call: Call,
) -> Array:
    if axis is None:
        axis = [-2 if call.version >= 20 else 1]
    where = axis_of(axis if isinstance(axis, int) else axis[0], x.ndim)
    transforms = (fourier.rfft, fourier.irfft) if onesided else (fourier.fft, fourier.ifft)
    return _parted(transforms[bool(inverse)](_joined(x), n=length, axis=where), x)


@lowers("STFT")
def stft(
    signal: Array,
    steps: Integers,
    window: Array | None = None,
    length: Size | None = None,
    *,
    onesided: int = 1,
) -> Array:
    samples, [step] = signal if signal.ndim == 2 else _joined(signal), steps
    if length is None:
        length = samples.shape[1] if window is None else window.shape[0]
    count = (samples.shape[1] - length) // step + 1
    sizes = {"count": as_size(count), "size": as_size(length)}
    frames = bind(primitives.windows, samples, axis=1, step=step, dilation=1, **sizes)
    frames = widened(frames if window is None else frames * window)
    return _parted((fourier.rfft if onesided else fourier.fft)(frames), signal)


@lowers("MelWeightMatrix")
def mel_weights(
    bands: np.ndarray,
    length: np.ndarray,
    rate: np.ndarray,
    lowest: np.ndarray,
    highest: np.ndarray,
    *,
    output_datatype: int = 1,
) -> Literal:
    low, high = (2595 * np.log10(1 + edge.item() / 700) for edge in (lowest, highest))
    mels = np.linspace(low, high, bands.item() + 2, endpoint=False)
    edges = (length.item() + 1) * 700 * (10 ** (mels / 2595) - 1) // rate.item()
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    bins = np.arange(length.item() // 2 + 1)[:, None]
    rising = (bins - left) / np.maximum(centre - left, 1)
    falling = (right - bins) / np.maximum(right - centre, 1)
    weights = np.where(bins == centre, 1, np.maximum(np.minimum(rising, falling), 0))
    return Literal(weights.astype(dtype_for(output_datatype)))
