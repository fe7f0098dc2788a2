"""Saving and restoring the arrays of a training run as one safetensors file."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

import fusile as fx
from fusile.ir import dtypes
from fusile.ir.files import write_atomically
from fusile.lazy import trees
from fusile.nn.module import first_names, named_arrays
from fusile.nn.state import assign_all

_VERSION = "1"
_VERSION_KEY, _METADATA_KEY = "fusile.checkpoint", "fusile.metadata"


def save_checkpoint(
    path: str | os.PathLike[str], tree: Any, metadata: Mapping[str, Any] | None = None
) -> None:
    """Save every array in a tree, under its dotted name. A failure leaves the old file whole.

    Args:
        path: The safetensors file to write.
        tree: A module, or for instance ``{"model": model, "optimizer": optimizer, "rng": rng}``.
        metadata: Anything that JSON can hold, such as the epoch. `load_checkpoint` returns it.
    """
    arrays = first_names(tree, list(_arrays_of(tree).values()))
    for name, x in arrays.items():
        if dtypes.kind(x.dtype) not in "biuf":
            raise TypeError(f"a checkpoint cannot hold {name!r}, of {x.dtype}; only real numbers")
    header = {_VERSION_KEY: _VERSION, _METADATA_KEY: json.dumps(dict(metadata or {}))}
    fx.eval(list(arrays.values()))
    tensors = {name: np.asarray(x, order="C") for name, x in arrays.items()}
    write_atomically(path, lambda file: safetensors.numpy.save_file(tensors, file, header))


def load_checkpoint(path: str | os.PathLike[str], tree: Any, strict: bool = True) -> dict[str, Any]:
    """Fill the arrays of a tree, in place, from a safetensors file, and return its metadata.

    An error names every missing, extra or misshapen tensor before anything is changed. Without
    ``strict``, missing and extra ones are ignored. Floats are converted to the dtypes in the tree.
    """
    targets, path = _arrays_of(tree), os.fspath(path)
    with open(path, "rb"):
        pass  # Python's errors for a missing or unreadable file are the clearer ones.
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header, names = file.metadata() or {}, file.keys()
            if (version := header.get(_VERSION_KEY, _VERSION)) != _VERSION:
                raise ValueError(
                    f"{path} is a checkpoint of format {version}, but this release of fusile "
                    f"reads format {_VERSION}; upgrade fusile"
                )
            if any(file.get_slice(name).get_dtype() == "BF16" for name in names):
                dtypes.bfloat16()  # This teaches NumPy the dtype's name.
            tensors = {name: file.get_tensor(name) for name in names}
        metadata = json.loads(header.get(_METADATA_KEY, "{}"))
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is damaged, or not a safetensors file: {error}") from None
    assign_all(targets, tensors, strict, path)
    return metadata


def _arrays_of(tree: Any) -> dict[str, Any]:
    for leaf in trees.flatten(tree)[0]:
        if not isinstance(leaf, fx.Array | np.ndarray) and not hasattr(leaf, "state_dict"):
            raise TypeError(
                f"a checkpoint restores arrays in place, which it cannot do for {leaf!r}; "
                "save plain values with metadata={...}"
            )
    return named_arrays(tree)
