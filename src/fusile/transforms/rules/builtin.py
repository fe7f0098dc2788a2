"""Importing this fills the tables with the rules of every built-in primitive."""

from fusile.transforms.rules import (  # noqa: F401
    contractions,
    control_batching,
    control_derivatives,
    elementwise,
    indexing,
    linalg,
    reductions,
    views,
    windows,
)
