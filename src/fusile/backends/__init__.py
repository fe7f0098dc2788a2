"""The built-in backends. Importing this package registers them."""

from fusile.backends import cpu, cuda, numpy, text  # noqa: F401
