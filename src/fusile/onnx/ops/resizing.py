"""Resize and Upsample, one axis after another."""

from __future__ import annotations

import dataclasses
import math
from fractions import Fraction
from typing import Any

import numpy as np

from fusile import ops as xp
from fusile.dims import as_size, exact_divide
from fusile.ir import dtypes
from fusile.lazy.array import Array
from fusile.onnx import values
from fusile.onnx.interpreter import Call
from fusile.onnx.ops.common import along, axis_of, choose, positions, repeated, take, widened
from fusile.onnx.table import lowers
from fusile.onnx.values import Item, Size, Sizes
from fusile.ops.operands import cast

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda x: xp.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: xp.floor(x + 0.5),
    "floor": xp.floor,
    "ceil": xp.ceil,
}
# With these, enlarging by a whole factor just repeats each element.
_REPEATING = {
    ("asymmetric", "floor"),
    *((f"{x}half_pixel", f"round_prefer_{y}") for x in ("", "pytorch_") for y in ("floor", "ceil")),
}


@dataclasses.dataclass
class _Axis:
    """An axis that goes from ``old`` to ``new`` elements, at a scale of ``grown / shrunk``."""

    old: Size
    new: Size
    grown: Size
    shrunk: Size
    region: tuple[float, float] = (0.0, 1.0)

    def sources(self, mode: str) -> Array:
        """Where each new element lies among the old ones."""
        steps = cast(positions(self.new), dtypes.float64)
        # Multiplying before dividing keeps the ties exact, on which the nearest element depends.
        centres = (steps + 0.5) * self.shrunk / self.grown
        width = xp.asarray(self.old, dtype=dtypes.float64) * self.grown / self.shrunk
        is_single = xp.asarray(self.new) == 1
        start, end = self.region
        across = steps * (self.old - 1) / xp.where(is_single, 1, self.new - 1)
        cropped = start * (self.old - 1) + across * (end - start)
        options = {
            "half_pixel": centres - 0.5,
            "half_pixel_symmetric": centres - 0.5 + (1 - self.new / width) * self.old / 2,
            "pytorch_half_pixel": xp.where(is_single, 0, centres - 0.5),
            "tf_half_pixel_for_nn": centres,
            "align_corners": across,
            "asymmetric": steps * self.shrunk / self.grown,
            "tf_crop_and_resize": xp.where(is_single, (start + end) / 2 * (self.old - 1), cropped),
        }
        return choose(options, mode, "coordinate_transformation_mode")


def cubic_weight(distance: Array, a: float) -> Array:
    """Keys' cubic convolution kernel."""
    d = xp.abs(distance)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return xp.where(d <= 1, near, xp.where(d < 2, far, 0))


def _interpolated(
    x: Array, axis: int, sources: Array, a: float | None, squeeze: float, exclude_outside: int
) -> Array:
    """Weigh the neighbours linearly, or cubically given ``a``. A ``squeeze`` takes in more."""
    reach, size = math.ceil((1 if a is None else 2) / squeeze), x.shape[axis]
    taps = [xp.floor(sources) + offset for offset in range(1 - reach, 1 + reach)]
    distances = [(tap - sources) * squeeze for tap in taps]
    weights = [xp.maximum(1 - xp.abs(d), 0) if a is None else cubic_weight(d, a) for d in distances]
    if exclude_outside:
        weights = [xp.where((i >= 0) & (i < size), w, 0) for i, w in zip(taps, weights)]
    if exclude_outside or squeeze < 1:
        total = sum(weights[1:], weights[0])
        weights = [weight / xp.where(total == 0, 1, total) for weight in weights]
    terms = [
        take(x, xp.clip(cast(tap, dtypes.int64), 0, size - 1), axis)
        * along(cast(weight, x.dtype), axis, x.ndim)
        for tap, weight in zip(taps, weights)
    ]
    return sum(terms[1:], terms[0])


def _scaled(old: Size, scale: float) -> _Axis:
    if not 0 < scale < math.inf:
        raise ValueError(f"a scale must be positive, not {scale}")
    # The float32 nearest to 0.7 is below it, yet ten elements are meant to become seven.
    ratio = Fraction(scale).limit_denominator(10_000)
    ratio = ratio if np.float32(ratio) == np.float32(scale) else Fraction(scale)
    return _Axis(old, old * ratio.numerator // ratio.denominator, *ratio.as_integer_ratio())


def _plan(olds: Sizes, scales: Any, sizes: Sizes | None, policy: str) -> list[_Axis]:
    if not sizes:
        if scales is None:
            raise ValueError("it needs scales or sizes")
        factors = scales if type(scales) is list else values.known(scales).tolist()
        return [_scaled(old, scale) for old, scale in zip(olds, factors, strict=True)]
    axes = [_Axis(old, new, new, old) for old, new in zip(olds, sizes, strict=True)]
    if pick := choose({"stretch": None, "not_larger": min, "not_smaller": max}, policy, "policy"):
        scale = pick(Fraction(int(axis.new), int(axis.old)) for axis in axes)
        up, down = scale.numerator, scale.denominator
        return [_Axis(old, (2 * old * up + down) // (2 * down), up, down) for old in olds]
    return axes


@lowers("Resize", "Upsample")
def resize(
    x: Array,
    roi: Item | None = None,
    scales: Item | None = None,
    sizes: Sizes | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    call: Call,
) -> Array:
    placement, is_legacy = coordinate_transformation_mode, call.version < 11
    if is_legacy:
        scales, placement = roi if scales is None else scales, "asymmetric"
    axes = [axis_of(axis, x.ndim) for axis in axes or range(x.ndim)]
    plan = _plan([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    if crops := placement == "tf_crop_and_resize":
        corners = values.known(roi).tolist()
        for along_axis, region in zip(plan, zip(corners, corners[len(axes) :]), strict=True):
            along_axis.region = region
    a = choose({"nearest": None, "linear": None, "cubic": cubic_coeff_a}, mode, "mode")
    is_float = dtypes.kind(x.dtype) == "f"
    y = x if mode == "nearest" else widened(x) if is_float else cast(x, dtypes.float64)
    outside: Any = False
    for axis, change in zip(axes, plan):
        if as_size(change.new) == as_size(change.old) and change.region == (0, 1):
            continue
        if is_legacy:
            nearest_mode = "floor" if change.grown >= change.shrunk else "ceil"
        times = exact_divide(as_size(change.grown), as_size(change.shrunk))
        if mode == "nearest" and type(times) is int and (placement, nearest_mode) in _REPEATING:
            y = repeated(y, axis, times, change.new)
            continue
        sources = change.sources(placement)
        if crops:
            outside = outside | along((sources < 0) | (sources > change.old - 1), axis, x.ndim)
        if mode == "nearest":
            nearest = cast(choose(_ROUNDINGS, nearest_mode, "nearest_mode")(sources), dtypes.int64)
            y = take(y, xp.clip(nearest, 0, change.old - 1), axis)
        else:
            squeeze = min(float(change.grown / change.shrunk), 1.0) if antialias else 1.0
            y = _interpolated(y, axis, sources, a, squeeze, exclude_outside)
    y = xp.where(outside, extrapolation_value, y) if crops else y
    if not is_float and y.dtype != x.dtype:
        y = xp.clip(xp.round(y), int(np.iinfo(x.dtype).min), int(np.iinfo(x.dtype).max))
    return cast(y, x.dtype)
