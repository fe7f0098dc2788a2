"""The array namespace."""

__all__: list[str] = []
