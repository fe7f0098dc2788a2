"""NumPy's indexing, for reading and writing."""

from fusile.ops.indexing.reading import getitem, take, take_along_axis  # noqa: F401
from fusile.ops.indexing.writing import scatter, setitem  # noqa: F401

__all__ = ["take", "take_along_axis"]
