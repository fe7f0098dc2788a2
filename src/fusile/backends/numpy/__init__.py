"""The reference backend: one NumPy call for each primitive."""

from fusile.backends.numpy import control, elementwise, movement, reductions  # noqa: F401
from fusile.runtime.backend import Backend

backend = Backend("numpy")
