"""Generated programs, their data, and their Python text."""

import functools
import re
import zlib
from typing import NamedTuple

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
LAYOUTS = ("rows", "columns", "strided")


class Step(NamedTuple):
    """One line. ``{0}``, ``{1}``... in ``code`` stand for the operands.

    ``rule`` names the way in which the reference bounds its error. ``controls`` are indices and
    masks, which must be known exactly. The ``code`` of an input is its shape, dtype and layout.
    """

    name: str
    rule: str
    code: str
    operands: tuple = ()
    controls: tuple = ()
    detail: object = None

    @property
    def text(self):
        """The line as Python."""
        code = self.code.format(*self.operands)
        return f"{self.name} = {code}" if self.name else code

    @property
    def reads(self):
        """The variables that it mentions."""
        return set(re.findall(r"\b[vx]\d+\b", self.code.format(*self.operands)))


class Variant(NamedTuple):
    """What a program is run on: three sizes, a Python float and integer, and a seed for data."""

    a: int
    b: int
    c: int
    s: float = 0.5
    k: int = 1
    seed: int = 0


class Program(NamedTuple):
    """A function of arrays. ``takes_numpy`` says which kind of arrays ``jit`` is given."""

    steps: tuple
    outputs: tuple
    takes_numpy: bool = True

    @property
    def inputs(self):
        """The steps that make its arguments."""
        return [step for step in self.steps if step.rule == "input"]

    @property
    def text(self):
        """Its definition as Python, for a namespace ``xp``."""
        arguments = ", ".join([*(step.name for step in self.inputs), "s", "k"])
        lines = [step.text for step in self.steps if step.rule != "input"]
        body = [*lines, f"return [{', '.join(self.outputs)}]"]
        return "\n    ".join([f"def program({arguments}):", *body])

    def function(self, xp):
        """The function itself."""
        namespace = {"xp": xp, "np": np, "data": data}
        exec(compile(self.text, "<generated>", "exec"), namespace)
        return namespace["program"]


def is_float(dtype):
    """Whether a dtype is a float, bfloat16 included."""
    return dtype.kind in "fV"


@functools.cache
def limits(dtype):
    """A float dtype's epsilon, largest number and smallest normal number."""
    info = ml_dtypes.finfo(dtype)
    return float(info.eps), float(info.max), float(info.tiny)


def data(shape, dtype, *seeds):
    """Mostly small whole numbers, whose sums are exact in any order; at times special values."""
    rng, dtype = np.random.default_rng(zlib.crc32(repr(seeds).encode())), np.dtype(dtype)
    style = rng.random()
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < (0.5 if style < 0.7 else 0.03))
    span = 4 if style < 0.6 else 100
    values = np.asarray(rng.integers(0 if dtype.kind == "u" else -span, span, shape))
    if is_float(dtype):
        values = np.asarray(rng.standard_normal(shape)) if style > 0.75 else values
        _, largest, tiny = limits(dtype)
        special = [np.nan, np.inf, -np.inf, -0.0, largest, -largest, tiny / 4]
    else:
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, np.iinfo(dtype).max // 2 + 1]
    values = values.astype(dtype)
    if values.size and rng.random() < 0.15:
        count = rng.integers(1, 4)
        values.flat[rng.integers(0, values.size, count)] = rng.choice(
            np.array(special, dtype), count
        )
    return values


def laid_out(array, layout):
    """A copy that lies in memory in one of the `LAYOUTS`."""
    if layout != "strided" or not array.ndim:
        return np.array(array, order="F" if layout == "columns" else "C")
    return np.repeat(array, 2, axis=-1)[..., ::2]
