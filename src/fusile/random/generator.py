"""The generator and its distributions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import fusile as fx
from fusile.dims import TraceError, as_size, require, symbolic
from fusile.ir import DType, dtypes
from fusile.lazy.array import Array
from fusile.lazy.concrete import known_value
from fusile.lazy.tracing import batches_sharing, is_tracing
from fusile.locks import fork_safe_import
from fusile.ops.operands import WEAK, array_or_number, as_array, merge_shapes
from fusile.random import bits

Size: TypeAlias = int | Sequence[int] | None
_Shape: TypeAlias = tuple[int, ...]


def default_rng(seed: Any = None) -> Generator:
    """A generator for a seed: an integer, a sequence of them, or None for fresh entropy.

    A generator is returned as it is. The numbers differ from NumPy's for the same seed.

    >>> default_rng(0).normal(size=(2, 3)).shape
    (2, 3)
    """
    return seed if isinstance(seed, Generator) else Generator(seed)


class Generator:
    """A counter-based random generator, with methods as NumPy's. Make one with `default_rng`.

    Each draw advances a counter array in place, so the generator works inside ``jit``, captured or
    passed. Parameters are checked where their values are known, which under ``jit`` excludes arrays
    computed from the arguments.
    """

    def __init__(self, seed: Any = None) -> None:
        self._key, self._counter = _key_for(seed), fx.zeros((), dtype=fx.uint64)

    def __repr__(self) -> str:
        return "Generator(Threefry)"

    def state_dict(self) -> dict[str, Array]:
        """The generator's own arrays, by name."""
        return {"key": self._key, "counter": self._counter}

    def tree_flatten(self) -> tuple[tuple[Array, Array], None]:
        """The arrays, so that transforms treat a generator as a container."""
        return (self._key, self._counter), None

    @classmethod
    def tree_unflatten(cls, rest: None, arrays: Sequence[Array]) -> Generator:
        """The inverse of `tree_flatten`."""
        generator = object.__new__(cls)
        generator._key, generator._counter = arrays
        return generator

    def _words(self, shape: _Shape) -> bits.Words:
        count = math.prod(shape)
        counters = self._counter + fx.arange(count).astype(fx.uint64)
        for example, examples in batches_sharing(self._counter):
            counters = counters + example * count
            count = count * examples
        self._counter[...] = self._counter + count
        fx.eval(self._counter)  # Otherwise each draw would drag along all earlier increments.
        return bits.threefry(self._key, counters.reshape(shape))

    def spawn(self, n_children: int) -> list[Generator]:
        """New generators that are independent of this one and of each other."""
        keys = bits.joined(self._words(_shape("spawn", n_children)))
        children = [Generator(key) for key in keys]
        fx.eval(children)
        return children

    def random(self, size: Size = None, dtype: Any = np.float64) -> Array:
        """Floats that are uniform in ``[0, 1)``."""
        dtype = dtypes.as_dtype(dtype)
        if dtypes.kind(dtype) != "f":
            raise TypeError(f"random gives floats, not {dtypes.name(dtype)}; see integers")
        return bits.unit_interval(self._words(_shape("random", size)), dtype)

    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, size: Size = None, dtype: Any = np.float64
    ) -> Array:
        """Numbers that are uniform between two bounds; rounded down for an integer dtype."""
        work = _working_dtype("uniform", dtype)
        low, high = _parameter(low, work), _parameter(high, work)
        _check(high - low, lambda width: width >= 0, "uniform: high must not be less than low")
        unit = self.random(_shape("uniform", size, low, high), work)
        return _finish(low + (high - low) * unit, dtype, fx.floor)

    def standard_normal(self, size: Size = None, dtype: Any = np.float64) -> Array:
        """Normal numbers of mean 0 and deviation 1; rounded to nearest for an integer dtype."""
        shape, work = _shape("normal", size), _working_dtype("normal", dtype)
        words = self._words(shape)
        # The Box-Muller transform. One word is enough for a float32, so the other gives the angle.
        others = words[::-1] if work == fx.float32 else self._words(shape)
        radius = fx.sqrt(-2 * fx.log(1 - bits.unit_interval(words, work)))
        angle = bits.unit_interval(others, work) * math.tau
        return _finish(radius * fx.cos(angle), dtype, fx.round)

    def normal(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None, dtype: Any = np.float64
    ) -> Array:
        """Normal numbers of mean ``loc`` and deviation ``scale``; rounded for an integer dtype."""
        work = _working_dtype("normal", dtype)
        loc, scale = _parameter(loc, work), _parameter(scale, work)
        _check(scale, lambda scale: scale >= 0, "normal: scale must not be negative")
        standard = self.standard_normal(_shape("normal", size, loc, scale), work)
        return _finish(loc + scale * standard, dtype, fx.round)

    def exponential(self, scale: Any = 1.0, size: Size = None, dtype: Any = np.float64) -> Array:
        """Exponential numbers of mean ``scale``; rounded down for an integer dtype."""
        work = _working_dtype("exponential", dtype)
        scale = _parameter(scale, work)
        _check(scale, lambda scale: scale >= 0, "exponential: scale must not be negative")
        unit = self.random(_shape("exponential", size, scale), work)
        return _finish(scale * -fx.log1p(-unit), dtype, fx.floor)

    def bernoulli(self, p: Any = 0.5, size: Size = None, dtype: Any = np.bool_) -> Array:
        """True, or one, with probability ``p``, which is resolved to ``2**-32``."""
        p = _parameter(p, fx.float64)
        _check(p, lambda p: (p >= 0) & (p <= 1), "bernoulli: p must lie between 0 and 1")
        word = self._words(_shape("bernoulli", size, p))[0]
        scaled = as_array(p * 2.0**32)
        threshold = fx.minimum(scaled, 2.0**32 - 1).astype(fx.uint32)
        return ((word < threshold) | (scaled >= 2.0**32)).astype(dtype)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Size = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Array:
        """Integers that are uniform from ``low`` up to ``high``, or from 0 up to ``low``."""
        dtype = dtypes.as_dtype(dtype)
        if dtype.kind not in "biu":
            raise TypeError(f"integers needs an integer dtype, not {dtypes.name(dtype)}")
        low, high = map(_integer_bound, (0, low) if high is None else (low, high))
        last = high if endpoint else high - 1
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        _check(low <= high if endpoint else low < high, np.all, "integers: the range is empty")
        _check((low >= least) & (last <= most), np.all, f"integers: a bound does not fit {dtype}")
        shape = _shape("integers", size, low, high)
        # Unsigned arithmetic wraps, so it serves negative bounds too.
        first = as_array(low).astype(fx.uint64)
        count = as_array(last).astype(fx.uint64) - first + 1
        if dtype.itemsize <= 4 or (
            isinstance(low, int) and isinstance(last, int) and last - low < 2**32
        ):
            offsets = bits.below_small(self._words(shape), count)
        else:
            upper, lower = bits.joined(self._words(shape)), bits.joined(self._words(shape))
            offsets = bits.below_large(upper, lower, count)
        return (first + offsets).astype(dtype)

    def categorical(self, logits: Any, size: Size = None, axis: int = -1) -> Array:
        """Class indices, with the probabilities ``softmax(logits, axis)``.

        The result has the other axes of ``logits``, or a ``size`` that they broadcast to.
        """
        logits = fx.moveaxis(as_array(logits), axis, -1)
        shape = _shape("categorical", size, logits[..., 0])
        return fx.argmax(logits + self._gumbel((*shape, logits.shape[-1])), axis=-1)

    def _gumbel(self, shape: _Shape) -> Array:
        """Noise that makes the largest of some logits a sample of their softmax. It is finite."""
        return -fx.log(-fx.log(fx.maximum(self.random(shape), 2.0**-54)))

    def permutation(self, x: Any, axis: int = 0) -> Array:
        """A shuffled copy of an array, or of ``arange(x)`` for an integer."""
        items, count = _population("permutation", x, axis)
        order = fx.argsort(bits.joined(self._words((count,))))
        return order if items is None else fx.take(items, order, axis=axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Shuffle an array or a list in place."""
        if isinstance(x, list):
            x[:] = [x[index] for index in self.permutation(len(x)).tolist()]
        elif isinstance(x, Array | np.ndarray) and x.ndim:
            x[...] = self.permutation(x, axis)
        else:
            raise TypeError("shuffle takes a list or an array with an axis; see permutation")

    def choice(
        self, a: Any, size: Size = None, replace: bool = True, p: Any = None, axis: int = 0
    ) -> Array:
        """Items of an array, or of ``arange(a)`` for an integer, with the probabilities ``p``."""
        items, count = _population("choice", a, axis)
        shape = _shape("choice", size)
        wanted = math.prod(shape)
        if (not replace and wanted > count) or (count == 0 and wanted > 0):
            raise ValueError(f"choice: cannot take {wanted} of {count} items with {replace=}")
        if p is not None:
            p = as_array(p).astype(fx.float64)
            if p.shape != (count,):
                raise ValueError(f"choice: p needs the shape ({count},), not {p.shape}")
            valid = fx.all(p >= 0) & (abs(p.sum() - 1) < 1e-4)
            _check(valid, np.all, "choice: p must not be negative, and must sum to 1")
        if replace and p is None:
            picks = self.integers(0, count or 1, shape)
        elif replace:
            edges = fx.cumulative_sum(p)
            picks = fx.searchsorted(edges / edges[-1], self.random(shape), side="right")
        elif p is None:
            picks = self.permutation(count)[:wanted].reshape(shape)
        else:
            _check((p > 0).sum() >= wanted, np.all, "choice: too few entries of p are above zero")
            picks = fx.argsort(-(fx.log(p) + self._gumbel((count,))))[:wanted].reshape(shape)
        return picks if items is None else items[(*[slice(None)] * (axis % items.ndim), picks)]


def _key_for(seed: Any) -> Array:
    if isinstance(seed, Array) and seed.ndim == 0 and seed.dtype.kind in "iu":
        return seed.astype(fx.uint64)
    if isinstance(seed, int | np.integer) and 0 <= seed < 2**64:
        return as_array(seed).astype(fx.uint64)  # Threefry needs no mixing of similar keys.
    if seed is None and is_tracing():
        raise TraceError(
            "default_rng() inside a traced function would repeat its numbers on every call; "
            "make the generator outside, and pass or capture it"
        )
    try:
        kind = fork_safe_import("numpy.random").SeedSequence
        sequence = seed if isinstance(seed, kind) else kind(seed)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"a seed is None, a non-negative integer or a sequence of them, not {seed!r}"
        ) from None
    return as_array(sequence.generate_state(1, np.uint64)[0])


def _shape(name: str, size: Any, *parameters: Any) -> _Shape:
    """The shape of a draw: ``size``, which the parameters must broadcast to, or else theirs."""
    shapes = [x.shape for x in parameters if isinstance(x, Array)]
    if size is None:
        return fx.broadcast_shapes((), *shapes)
    is_sequence = isinstance(size, Sequence) or getattr(size, "ndim", 0) > 0
    sizes = tuple(map(as_size, size if is_sequence else [size]))
    if not all(require(n, ">=") for n in sizes):
        raise ValueError(f"{name}: the size {size} is negative")
    shape = tuple(map(symbolic, sizes))
    for other in shapes:
        merged = merge_shapes(sizes, tuple(map(as_size, other)))
        if merged is None or tuple(map(symbolic, merged)) != shape:
            raise ValueError(f"{name}: a parameter of shape {other} does not fit the size {size}")
    return shape


def _population(name: str, items: Any, axis: int) -> tuple[Array | None, int]:
    if isinstance(items, int) or as_array(items).ndim == 0:
        return None, _shape(name, items)[0]
    items = as_array(items)
    return items, items.shape[normalize_axis_index(axis, items.ndim, name)]


def _working_dtype(name: str, dtype: Any) -> DType:
    dtype = dtypes.as_dtype(dtype)
    if dtypes.kind(dtype) not in "iuf":
        raise TypeError(f"{name} gives floats or integers, not {dtypes.name(dtype)}")
    return fx.float32 if dtype == fx.float32 or dtypes.is_half(dtype) else fx.float64


def _finish(x: Array, dtype: Any, to_integer: Callable[[Array], Array]) -> Array:
    return (to_integer(x) if dtypes.as_dtype(dtype).kind in "iu" else x).astype(dtype)


def _parameter(value: Any, dtype: DType) -> Any:
    return value if type(value) in WEAK else as_array(value).astype(dtype)


def _integer_bound(value: Any) -> Any:
    value = array_or_number(operator.index(value) if isinstance(value, np.integer) else value)
    if not (isinstance(value, int) or (isinstance(value, Array) and value.dtype.kind in "iu")):
        raise TypeError("integers: the bounds must be integers; see uniform for floats")
    return value


def _check(value: Any, is_valid: Callable[[Any], Any], message: str) -> None:
    if isinstance(value, Array):
        value = known_value(value)
    if value is not None and not np.all(is_valid(value)):
        raise ValueError(message)
