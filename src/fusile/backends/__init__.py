"""The built-in backends. Importing this package registers them."""

from fusile.backends import cpu, numpy, text  # noqa: F401
