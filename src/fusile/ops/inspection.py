"""What the namespace says about itself."""

from __future__ import annotations

from typing import Any

from fusile.ir import DType, dtypes
from fusile.ir.primitives.creation import MAX_RANK
from fusile.ops.arguments import DEVICE, check_device
from fusile.ops.data_types import isdtype

__all__ = ["__array_api_version__", "__array_namespace_info__"]

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
__array_api_version__ = API_VERSIONS[-1]


class NamespaceInfo:
    """The capabilities, devices and dtypes of fusile, in the standard's terms."""

    def capabilities(self) -> dict[str, Any]:
        """Which optional parts of the standard work."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        """The device of new arrays."""
        return DEVICE

    def devices(self) -> tuple[str, ...]:
        """Every device."""
        return (DEVICE,)

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """The dtypes that Python numbers and indices get."""
        check_device("default_dtypes", device)
        return {
            "real floating": dtypes.float64,
            "complex floating": dtypes.complex128,
            "integral": dtypes.int64,
            "indexing": dtypes.int64,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes by name, all of them or those of a kind."""
        check_device("dtypes", device)
        standard = (dtype for dtype in dtypes.NUMBERS if dtype != dtypes.float16)
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """An object that answers questions about fusile's capabilities, devices and dtypes."""
    return NamespaceInfo()
