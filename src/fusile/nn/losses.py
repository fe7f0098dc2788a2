"""Losses. ``reduction`` is ``"mean"``, ``"sum"`` or ``"none"``."""

from __future__ import annotations

from typing import Any

from numpy.lib.array_utils import normalize_axis_index

import fusile as fx
from fusile.lazy.array import Array
from fusile.nn.activations import softplus
from fusile.ops.operands import as_array, cast, common_shape, promote_types, same_size


def mse_loss(predictions: Any, targets: Any, reduction: str = "mean") -> Array:
    """The squared error."""
    predictions, targets = _alike("mse_loss", predictions, targets)
    return _reduced(fx.square(predictions - targets), reduction)


def l1_loss(predictions: Any, targets: Any, reduction: str = "mean") -> Array:
    """The absolute error."""
    predictions, targets = _alike("l1_loss", predictions, targets)
    return _reduced(abs(predictions - targets), reduction)


def huber_loss(
    predictions: Any, targets: Any, reduction: str = "mean", delta: float = 1.0
) -> Array:
    """Half the squared error up to ``delta``, and linear beyond it."""
    predictions, targets = _alike("huber_loss", predictions, targets)
    error = predictions - targets
    linear = delta * (abs(error) - 0.5 * delta)
    return _reduced(fx.where(abs(error) <= delta, 0.5 * error * error, linear), reduction)


def binary_cross_entropy_with_logits(logits: Any, targets: Any, reduction: str = "mean") -> Array:
    """The cross-entropy of ``sigmoid(logits)`` against probabilities or bools."""
    logits, targets = _alike("binary_cross_entropy_with_logits", logits, targets)
    return _reduced(softplus(logits) - logits * cast(targets, logits.dtype), reduction)


def cross_entropy(
    logits: Any,
    targets: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    axis: int = 1,
) -> Array:
    """The cross-entropy of ``softmax(logits, axis)``, with PyTorch's conventions.

    Args:
        logits: Scores, with the classes along ``axis``.
        targets: Class indices, in the shape of ``logits`` without that axis; or probabilities, in
            the shape of ``logits``.
        weight: A weight for each class.
        ignore_index: Targets with this index count for nothing, in the mean too. If all have it,
            the mean is 0.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``.
        label_smoothing: The share of each target that is spread evenly over all classes.
        axis: The axis of the classes. Use -1 for ``[batch, length, classes]``.
    """
    logits, targets = _widened(logits), as_array(targets)
    axis = normalize_axis_index(0 if logits.ndim == axis == 1 else axis, logits.ndim)
    are_indices = targets.dtype.kind in "iu"
    expected = logits.shape[:axis] + logits.shape[axis + 1 :] if are_indices else logits.shape
    if targets.ndim != len(expected) or not all(map(same_size, targets.shape, expected)):
        raise ValueError(
            f"cross_entropy: logits of shape {logits.shape} with the classes along {axis=} need "
            f"{targets.dtype} targets of shape {expected}, not {targets.shape}; class indices "
            "must be integers"
        )
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"cross_entropy: {label_smoothing=} must lie between 0 and 1")
    surprise, classes = -fx.log_softmax(logits, axis=axis), logits.shape[axis]
    if weight is not None:
        weight = cast(as_array(weight), logits.dtype)
        if weight.shape != (classes,):
            raise ValueError(
                f"cross_entropy: weight needs the shape ({classes},), not {weight.shape}"
            )
        surprise = surprise * weight[(..., *[None] * (logits.ndim - 1 - axis))]
    if are_indices:
        targets = cast(targets, fx.int64)
        counted = targets != ignore_index
        # Any other negative index is moved out of range, or it would count from the end.
        indices = fx.where(counted, fx.where(targets < 0, targets - classes, targets), 0)
        picked = fx.take_along_axis(surprise, fx.expand_dims(indices, axis=axis), axis=axis)
        losses = fx.squeeze(picked, axis=axis)
    else:
        shares = cast(targets, logits.dtype)
        losses = (shares * fx.where(shares == 0, 0, surprise)).sum(axis=axis)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses + label_smoothing * surprise.mean(axis=axis)
    if not are_indices:
        return _reduced(losses, reduction)
    losses = fx.where(counted, losses, 0)
    if reduction != "mean":
        return _reduced(losses, reduction)
    total = cast(counted, logits.dtype) * (1 if weight is None else weight[indices])
    return losses.sum() / fx.where(total.sum() == 0, 1, total.sum())


def _widened(x: Any) -> Array:
    x = as_array(x)
    return cast(x, promote_types(x.dtype, fx.float32))


def _alike(name: str, predictions: Any, targets: Any) -> tuple[Array, Array]:
    # Broadcasting [n, 1] against [n] is a classic way to train on nonsense, so it is refused.
    pair = _widened(predictions), as_array(targets)
    common_shape(name, pair, stretch=False)
    return pair


def _reduced(losses: Array, reduction: str) -> Array:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()
