"""What can go wrong with a model."""

from __future__ import annotations


class ModelError(ValueError):
    """A file is not a well-formed ONNX model."""

    __module__ = "fusile.onnx"


class InputError(ValueError):
    """The inputs of a call are not what the model expects."""

    __module__ = "fusile.onnx"


class UnsupportedError(NotImplementedError):
    """A model uses an operator, an attribute or a dtype that fusile does not have."""

    __module__ = "fusile.onnx"


def printable(text: object) -> str:
    """A name from a model with its control characters escaped, so that it stays plain text."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
