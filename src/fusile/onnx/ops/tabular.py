"""The preprocessing and linear models of the ``ai.onnx.ml`` domain."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile import ops as xp
from fusile.ir import Literal, dtypes
from fusile.lazy.array import Array
from fusile.onnx.errors import ModelError
from fusile.onnx.ops.common import choose, take
from fusile.onnx.table import lowers
from fusile.ops.operands import cast

Floats = list[float] | None


def _floats(numbers: Any) -> Array:
    return xp.asarray(numbers, dtype=dtypes.float32)


@lowers("ai.onnx.ml.ArrayFeatureExtractor")
def extract_features(x: Array, columns: Array) -> Array:
    return take(x[None] if x.ndim == 1 else x, xp.reshape(columns, (columns.size,)), -1)


@lowers("ai.onnx.ml.Binarizer")
def binarize(x: Array, *, threshold: float = 0.0) -> Array:
    return cast(x > threshold, x.dtype)


@lowers("ai.onnx.ml.Scaler")
def rescale(x: Array, *, offset: Floats = None, scale: Floats = None) -> Array:
    return cast((x - _floats(offset or 0)) * _floats(scale or 1), dtypes.float32)


@lowers("ai.onnx.ml.Normalizer")
def normalize(x: Array, *, norm: str = "MAX") -> Array:
    x = cast(x, dtypes.float32)
    norms = {
        "MAX": xp.max(x, axis=-1),
        "L1": xp.sum(xp.abs(x), axis=-1),
        "L2": xp.sqrt(xp.sum(x * x, axis=-1)),
    }
    divisor = choose(norms, norm, "norm")[..., None]
    return x / xp.where(divisor == 0, 1, divisor)


@lowers("ai.onnx.ml.LinearRegressor")
def regress(
    x: Array,
    *,
    coefficients: list[float],
    intercepts: Floats = None,
    post_transform: str = "NONE",
    targets: int = 1,
) -> Array:
    rows = cast(x[None] if x.ndim == 1 else x, dtypes.float32)
    scores = rows @ xp.reshape(_floats(coefficients), (targets, -1)).mT + _floats(intercepts or 0)
    transforms: Any = {"NONE": xp.positive, "SOFTMAX": xp.softmax, "LOGISTIC": xp.sigmoid}
    return choose(transforms, post_transform, "post_transform")(scores)


@lowers("ai.onnx.ml.LabelEncoder")
def encode_labels(
    x: np.ndarray,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Literal | None = None,
    keys_floats: Floats = None,
    keys_int64s: list[int] | None = None,
    keys_strings: list[str] | None = None,
    keys_tensor: Literal | None = None,
    values_floats: Floats = None,
    values_int64s: list[int] | None = None,
    values_strings: list[str] | None = None,
    values_tensor: Literal | None = None,
) -> Literal:
    keys = _given(keys_tensor, keys_floats, keys_int64s, keys_strings)
    labels = _given(values_tensor, values_floats, values_int64s, values_strings)
    defaults = {"f": default_float, "i": default_int64, "T": default_string}
    default = default_tensor.array.item() if default_tensor else defaults[labels.dtype.kind]

    def hashable(key: Any) -> Any:
        return key if key == key else None  # A NaN is a key like any other.

    table = dict(zip(map(hashable, keys.tolist()), labels.tolist(), strict=True))
    found = [table.get(hashable(key), default) for key in x.reshape(-1).tolist()]
    return Literal(np.array(found, labels.dtype).reshape(x.shape))


def _given(tensor: Literal | None, *lists: list[Any] | None) -> np.ndarray:
    """Whichever form of an attribute the node has."""
    if tensor:
        return tensor.array
    for items, dtype in zip(lists, (dtypes.float32, dtypes.int64, dtypes.string)):
        if items:
            return np.array(items, dtype)
    raise ModelError("it needs keys and values")
