"""``fusile check``."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import click
import numpy as np

import fusile
from fusile.cli import options, printing
from fusile.cli.inputs import complete_inputs
from fusile.cli.models import Arrays, Model, Step, open_model
from fusile.ir import dtypes

T = TypeVar("T")

# By the bytes in a float.
_TOLERANCES = {2: 3e-2, 4: 1e-3, 8: 1e-8}


class Difference(NamedTuple):
    """How far a value is from its reference, and whether that is close enough."""

    error: float
    agrees: bool


@click.command(short_help="Compare the compiled model with the NumPy reference.")
@options.model
@options.inputs
@options.sizes
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    metavar="ERROR",
    help="The largest error that passes. The default is 1e-3 for float32, 1e-8 for float64, "
    "3e-2 for 16-bit floats, and 0 for all else.",
)
@options.threads
@options.as_json
def check(
    location: str,
    strict: bool,
    inputs: tuple[str, ...],
    sizes: dict[str, int],
    tolerance: float | None,
    as_json: bool,
) -> None:
    """Run MODEL on the cpu backend and on the NumPy reference, and compare the outputs.

    If they differ, name the first node that does, and exit with 1. An element's error is its
    distance from the reference, over the sum of its magnitude and the array's median magnitude.
    Inputs that are not given are made up.

    \b
    Example:
      fusile check model.onnx -i inputs.npz
    """
    model = open_model(location, strict)
    arrays = complete_inputs(model, inputs, sizes)
    actual, expected = _on_both(lambda: model.repeatably(arrays))
    differences = {name: compare(actual[name], expected[name], tolerance) for name in expected}
    agrees = all(difference.agrees for difference in differences.values())
    culprit = None if agrees else _first_difference(model, arrays, tolerance)
    if as_json:
        records = {name: difference._asdict() for name, difference in differences.items()}
        click.echo(
            printing.json_text({"agrees": agrees, "outputs": records, "first_node": culprit})
        )
    else:
        rows = [
            (k, f"{x.error:.2g}", "ok" if x.agrees else "DIFFERS") for k, x in differences.items()
        ]
        printing.table(["output", ">error", "result"], rows)
        if agrees:
            printing.line("The cpu backend agrees with the reference.")
        else:
            printing.line(f"The first node that differs: {culprit or 'none does by itself'}")
    click.get_current_context().exit(0 if agrees else 1)


def _on_both(function: Callable[[], T]) -> tuple[T, T]:
    with fusile.use_backend("cpu"):
        actual = function()
    with fusile.use_backend("numpy"):
        return actual, function()


def compare(actual: Any, expected: Any, tolerance: float | None) -> Difference:
    """The difference between two arrays, sequences of arrays, or empty optionals."""
    if actual is None or expected is None:
        return Difference(0.0, True) if actual is expected else Difference(math.inf, False)
    if isinstance(expected, list):
        parts = [compare(*pair, tolerance) for pair in zip(actual, expected)]
        error = max((part.error for part in parts), default=0.0)
        same_length = len(actual) == len(expected)
        return Difference(error, same_length and all(part.agrees for part in parts))
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return Difference(math.inf, False)
    if tolerance is None:
        inexact = dtypes.kind(expected.dtype) in "fc"
        tolerance = _TOLERANCES[dtypes.real_part(expected.dtype).itemsize] if inexact else 0.0
    error = _error(actual.reshape(-1), expected.reshape(-1))
    return Difference(error, error <= tolerance)


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        differs = (actual != expected) & ((actual == actual) | (expected == expected))
        if not differs.any():
            return 0.0
        if expected.dtype.kind in "TO":
            return math.inf
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        # The median, so that neither zeros nor a mask's huge values set the scale.
        magnitudes = np.abs(expected.astype(wide))
        usual = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
        scale = magnitudes[differs] + (np.median(usual) if usual.size else 1.0)
        errors = np.abs(actual[differs].astype(wide) - expected[differs].astype(wide)) / scale
    # Two large integers can differ by less than a float shows.
    return max(float(np.where(np.isnan(errors), np.inf, errors).max()), math.ulp(0.0))


def _first_difference(model: Model, inputs: Arrays, tolerance: float | None) -> str | None:
    def first_among(steps: Sequence[Step]) -> Step | None:
        owners = {result: step for step in steps for result in step.results}
        actual, expected = _on_both(lambda: model.results(inputs, list(owners)))
        for step, *pair in zip(owners.values(), actual, expected):
            if not compare(pair[0], pair[1], tolerance).agrees:
                return step
        return None

    steps = model.steps()
    if found := first_among(steps):
        return found.label
    # Asking for every value keeps nodes from fusing, which may be just what goes wrong. Asked for
    # one at a time, each is computed by the fused kernels before it.
    index = bisect.bisect(steps, False, key=lambda step: first_among([step]) is not None)
    return steps[index].label if index < len(steps) else None
