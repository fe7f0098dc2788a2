"""Importing the packages that only some features need."""

from __future__ import annotations

from types import ModuleType

from fusile.locks import fork_safe_import

__all__ = ["require"]


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or raise an ImportError that names the extra to install."""
    package = module.partition(".")[0]
    try:
        return fork_safe_import(module)
    except ModuleNotFoundError as error:
        if (error.name or package).partition(".")[0] != package:
            raise  # The package is there but broken, and its own message says how.
        raise ModuleNotFoundError(
            f"this needs the package '{package}'; install it with: pip install 'fusile[{extra}]'",
            name=package,
        ) from None
