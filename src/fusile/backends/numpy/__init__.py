"""The reference backend: one NumPy call for each primitive."""

from fusile.backends.numpy import (  # noqa: F401
    control,
    elementwise,
    fourier,
    linalg,
    movement,
    reductions,
)
from fusile.runtime.backend import Backend

backend = Backend("numpy")
