"""Random numbers that compile, fuse, and are the same for any number of threads."""

from fusile.random.generator import Generator, default_rng

__all__ = ["Generator", "default_rng"]
