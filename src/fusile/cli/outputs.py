"""Writing a model's outputs to a file."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fusile.cli.printing import json_text
from fusile.ir import dtypes
from fusile.ir.files import write_atomically

Outputs = Mapping[str, np.ndarray]


def flatten(outputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """One array for each name: a sequence's items are numbered, an empty optional dropped."""
    arrays: dict[str, np.ndarray] = {}
    for name, value in outputs.items():
        if isinstance(value, list):
            arrays |= flatten({f"{name}.{index}": item for index, item in enumerate(value)})
        elif value is not None:
            array = np.asarray(value)
            arrays[name] = array.astype(np.int64) if array.dtype == dtypes.extent else array
    return arrays


def _for_numpy(array: np.ndarray) -> np.ndarray:
    """The same values in a dtype that NumPy's files hold without pickling."""
    if array.dtype.kind == "T":
        return np.array(array.tolist(), str).reshape(array.shape)
    return array.astype(np.float32) if dtypes.is_bfloat16(array.dtype) else array


def _write_npy(arrays: Outputs, path: Path) -> None:
    if len(arrays) != 1:
        raise ValueError(
            f"a .npy file holds one array, but there are {len(arrays)} outputs; "
            "write an .npz file, or pick one with --only"
        )
    with path.open("wb") as file:
        np.save(file, _for_numpy(*arrays.values()), allow_pickle=False)


def _write_npz(arrays: Outputs, path: Path) -> None:
    # `np.savez` would take an output named "file" for its own argument.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, _for_numpy(array), allow_pickle=False)


def _write_safetensors(arrays: Outputs, path: Path) -> None:
    for name, array in arrays.items():
        if array.dtype.kind in "Tc":
            kind = dtypes.name(array.dtype)
            raise ValueError(
                f"safetensors cannot hold the {kind} output {name!r}; use an .npz file"
            )
    path.write_bytes(
        safetensors.numpy.save({k: np.asarray(x, order="C") for k, x in arrays.items()})
    )


def _write_json(arrays: Outputs, path: Path) -> None:
    path.write_text(json_text(dict(arrays)) + "\n")


WRITERS = {
    ".npy": _write_npy,
    ".npz": _write_npz,
    ".safetensors": _write_safetensors,
    ".json": _write_json,
}


def write_outputs(arrays: Outputs, path: Path) -> None:
    """Write arrays in the format that the path's suffix names."""
    write_atomically(path, lambda temporary: WRITERS[path.suffix.lower()](arrays, temporary))
