"""Copying named arrays into a model: all of them, or none."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fusile.ir import dtypes
from fusile.lazy.array import Array


def assign_all(
    targets: Mapping[str, Any], sources: Mapping[str, Any], strict: bool, origin: str
) -> None:
    """Write each source into the target of its name, once all are known to fit.

    A target with several names needs only one of them. Floats are converted to the target's dtype.
    """
    given = {
        name: x if isinstance(x, Array) else np.asarray(x)
        for name, x in sources.items()
        if name in targets
    }
    problems = []
    if strict:
        filled = {id(targets[name]) for name in given}
        problems += [f"missing: {name}" for name, x in targets.items() if id(x) not in filled]
        problems += [f"extra: {name}" for name in sources if name not in targets]
    for name, source in given.items():
        target = targets[name]
        if source.shape != target.shape:
            problems.append(f"misshapen: {name} is {source.shape}, expected {target.shape}")
        elif source.dtype != target.dtype and {dtypes.kind(x.dtype) for x in (source, target)} != {
            "f"
        }:
            problems.append(f"wrong dtype: {name} is {source.dtype}, expected {target.dtype}")
    if problems:
        raise ValueError("\n  ".join([f"{origin} does not fit, so nothing was loaded:", *problems]))
    # Converted first, since a source may itself be one of the targets.
    converted = {
        name: source.astype(targets[name].dtype, copy=isinstance(source, Array))
        for name, source in given.items()
    }
    while converted:
        name, source = converted.popitem()
        targets[name][...] = source
