"""A model's initializers, as a mapping that can be read and written."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fusile.ir import Literal
from fusile.onnx.errors import InputError
from fusile.onnx.inputs import as_dtype, unknown_name


class Weights(Mapping[str, np.ndarray]):
    """The initializers by name, as read-only NumPy arrays. Assign to a name to replace one."""

    def __init__(self, literals: dict[str, Literal]) -> None:
        self._literals = literals
        # Programs hold their weights, so each is good for one revision only.
        self.revision = 0

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._literals:
            raise KeyError(unknown_name("weight", name, self))
        array = self._literals[name].array.view()
        array.flags.writeable = False
        return array

    def __contains__(self, name: object) -> bool:
        return name in self._literals

    def __iter__(self) -> Iterator[str]:
        return iter(self._literals)

    def __len__(self) -> int:
        return len(self._literals)

    def __repr__(self) -> str:
        return f"<{len(self)} weights>"

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, replacements: Mapping[str, Any]) -> None:
        """Replace several weights with copies of these arrays; all of them, or none on an error."""
        copies = {name: np.array(x) for name, x in self.checked(replacements).items()}
        self._literals.update({name: Literal(array) for name, array in copies.items()})
        self.revision += 1

    def checked(self, replacements: Mapping[str, Any]) -> dict[str, Any]:
        """Arrays that can stand in for the weights of their names, in those weights' dtypes."""
        arrays = {}
        for name, value in replacements.items():
            if name not in self._literals:
                raise InputError(unknown_name("weight", name, self))
            old = self._literals[name]
            arrays[name] = as_dtype(value, old.dtype, f"the weight {name!r}")
            if arrays[name].shape != old.shape:
                raise InputError(
                    f"the weight {name!r} has the shape {old.shape}, not {arrays[name].shape}"
                )
        return arrays
