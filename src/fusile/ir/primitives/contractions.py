"""Matrix products and convolutions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fusile.dims import Size, require
from fusile.ir import dtypes
from fusile.ir.dtypes import DType
from fusile.ir.primitive import ill_typed, primitive
from fusile.ir.primitives.creation import checked_shape
from fusile.ir.spec import Spec, make_spec

if TYPE_CHECKING:
    from fusile.ir.graph import Graph


@primitive()
def matmul(left: Spec, right: Spec) -> Spec:
    """Products of matrices in the last two axes. The leading axes and the dtypes are the same."""
    if (
        min(len(left.shape), len(right.shape)) < 2
        or left.shape[:-2] != right.shape[:-2]
        or left.shape[-1] != right.shape[-2]
        or left.dtype != right.dtype
    ):
        raise ill_typed(
            "matmul", "they must be [..., m, k] and [..., k, n] of a dtype", left, right
        )
    _check_numbers("matmul", left.dtype)
    return make_spec((*left.shape[:-1], right.shape[-1]), left.dtype)


def _check_numbers(name: str, dtype: DType) -> None:
    if dtypes.kind(dtype) not in "biufc":
        raise TypeError(f"{name} is not defined for {dtypes.name(dtype)}; cast it to a number")


@primitive()
def conv(
    x: Spec,
    weight: Spec,
    *,
    strides: tuple[int, ...],
    padding: tuple[tuple[Size, Size], ...],
    dilations: tuple[int, ...],
    groups: int,
) -> Spec:
    """Cross-correlate ``[batch, in, *space]`` with ``[out, in / groups, *window]``.

    ``padding`` holds the zeros before and after each spatial axis.
    """
    rank = len(x.shape) - 2
    if rank < 1 or len(weight.shape) != len(x.shape) or x.dtype != weight.dtype:
        raise ill_typed("conv", "they need one dtype and one rank, of three or more", x, weight)
    _check_numbers("conv", x.dtype)
    if not len(strides) == len(padding) == len(dilations) == rank or not all(
        type(value) is int and value > 0 for value in (*strides, *dilations, groups)
    ):
        raise ill_typed("conv", "strides, dilations and groups must be positive", x, weight)
    if not (
        require(x.shape[1] - weight.shape[1] * groups, "==")
        and require(weight.shape[0] % groups, "==")
    ):
        raise ill_typed("conv", f"the channels do not match with groups={groups}", x, weight)
    space = []
    for size, window, stride, widths, dilation in zip(
        x.shape[2:], weight.shape[2:], strides, padding, dilations
    ):
        before, after = checked_shape("conv", widths)
        slack = before + size + after - (window - 1) * dilation - 1
        if not (require(slack, ">=") and require(window - 1, ">=")):
            raise ill_typed(
                "conv", "the window is empty or larger than the padded input", x, weight
            )
        space.append(slack // stride + 1)
    return make_spec((x.shape[0], weight.shape[0], *space), x.dtype)


@primitive()
def attention(
    query: Spec, keys: Spec, values: Spec, *extras: Spec, scores: Graph, empty_rows: str
) -> Spec:
    """``softmax(scores(query @ keys, *extras)) @ values``, for an elementwise graph ``scores``.

    Only the compiler makes this, from the form written out. A row whose scores are all minus
    infinity gives NaN, or zeros if ``empty_rows`` is ``"zero"``. With ``"nan_to_zero"``, so does
    any row whose weights would be NaN.
    """
    logits = matmul.type_rule(query, keys)
    elementwise = all(
        x.primitive.family == "elementwise" for x in scores.nodes[len(scores.inputs) :]
    )
    if (
        scores.input_specs != (logits, *extras)
        or scores.output_specs != (logits,)
        or not elementwise
    ):
        raise ill_typed("attention", "its scores must be an elementwise function", logits, *extras)
    if empty_rows not in ("nan", "zero", "nan_to_zero"):
        raise ill_typed("attention", f"{empty_rows!r} is no way to treat an empty row")
    return matmul.type_rule(logits, values)
