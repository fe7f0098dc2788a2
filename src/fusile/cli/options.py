"""The options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

import fusile
from fusile.ir.text import printable

F = TypeVar("F", bound=Callable[..., Any])

# What a bad model, input or path raises. Anything else is a bug, and keeps its traceback.
MISTAKES = (
    *(OSError, ImportError, MemoryError, NotImplementedError),
    *(ValueError, TypeError, IndexError, ArithmeticError),
)


def describe_error(error: BaseException) -> str:
    """An error's message, safe for a terminal."""
    message = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.filename and error.strerror:
        message = f"{error.filename}: {error.strerror}"
    return "\n".join(map(printable, message.split("\n")))


def _parse_sizes(context: click.Context, option: click.Parameter, items: Any) -> dict[str, int]:
    sizes = {}
    for item in items:
        name, _, value = (part.strip() for part in item.rpartition("="))
        if not name or not value.isdecimal():
            raise click.BadParameter(f"{item!r} is not NAME=NUMBER, as in batch=8")
        sizes[name] = int(value)
    return sizes


def _set_threads(context: click.Context, option: click.Parameter, count: int | None) -> None:
    if count is not None:
        fusile.set_num_threads(count)


def model(function: F) -> F:
    """The MODEL argument, and how to read it."""
    function = click.option(
        "--strict/--no-strict",
        default=True,
        help="Whether an ONNX model's axes of the same name must have the same size.",
    )(function)
    return click.argument("location", metavar="MODEL")(function)


inputs = click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="[NAME=]VALUE",
    help="A .npy, .npz, .safetensors or .json file, inline JSON, or - for standard input. "
    "Without NAME it holds inputs by name, or the model's only input. Repeat it for more.",
)
sizes = click.option(
    "-s",
    "--size",
    "sizes",
    multiple=True,
    metavar="NAME=NUMBER",
    callback=_parse_sizes,
    help="The size of an axis that the model leaves open, as in batch=8. Repeat it for more.",
)
threads = click.option(
    "--threads",
    type=click.IntRange(min=1),
    metavar="N",
    callback=_set_threads,
    expose_value=False,
    help="How many threads kernels use. The default is one for each core.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
