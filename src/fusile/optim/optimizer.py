"""What all optimizers share: their arrays, the learning rate, and the walk over parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import fusile as fx
import fusile.nn  # Ahead of its module, or two threads could lock them in opposite orders.
from fusile.ir import dtypes
from fusile.lazy import trees
from fusile.lazy.array import Array
from fusile.lazy.tracing import is_tracing, watch
from fusile.nn.module import first_names, named_arrays
from fusile.ops.operands import as_array, cast, promote_types, same_size
from fusile.optim.schedules import Schedule, rate_at
from fusile.transforms.signature import Static

_ARRAYS = ("steps", "_rate", "_slots")


class Optimizer:
    """The base of optimizers. All that changes is held in arrays, so `step` works under ``jit``.

    To write one, name the arrays that it keeps for each parameter, and define `update`.

    Args:
        parameters: A module or any tree of float arrays. Only their names and shapes are kept.
        lr: The learning rate, or a function from the 0-d array of steps taken so far to one.
        slots: The names of the arrays for each parameter. They start as zeros.

    Attributes:
        steps: The number of steps taken, as a 0-d array.
    """

    def __init__(self, parameters: Any, lr: float | Schedule, slots: Sequence[str] = ()) -> None:
        leaves = _parameters_of(parameters)
        named = first_names(parameters, leaves)
        if len(named) < len(leaves):
            raise ValueError("a parameter is listed twice; list it once, or tie it inside a Module")
        self._shapes = tuple((name, x.shape) for name, x in named.items())
        self._slot_names = tuple(slots)
        self._slots = [[fx.zeros(x.shape, dtype=_wide(x)) for _ in slots] for x in leaves]
        self.steps, self._rate = fx.zeros((), dtype=fx.int64), fx.zeros(())
        self.lr = lr

    @property
    def lr(self) -> Any:
        """The learning rate of the next step, as a 0-d array. Setting a number compiles nothing."""
        schedule = watch(lambda: self._schedule)
        return self._rate.copy() if schedule is None else as_array(rate_at(schedule, self.steps))

    @lr.setter
    def lr(self, lr: Any) -> None:
        if not callable(lr):
            if isinstance(lr, int | float) and not lr >= 0:
                raise ValueError(f"the learning rate must not be negative, as {lr} is")
            self._rate[...] = lr
        self._schedule: Schedule | None = lr if callable(lr) else None

    def step(self, parameters: Any, gradients: Any) -> None:
        """Update the parameters in place. ``gradients`` is a tree like them, as from ``grad``."""
        leaves = _parameters_of(parameters)
        slopes = [as_array(x) for x in trees.flatten(gradients)[0]]
        is_keyed = isinstance(parameters, dict) and isinstance(gradients, dict)
        if is_keyed and parameters.keys() != gradients.keys():
            raise ValueError(f"step got gradients for {list(gradients)}, not {list(parameters)}")
        self._check("parameters", leaves)
        self._check("gradients", slopes)
        watch(self._settings)
        rate = self.lr
        self.steps[...] = self.steps + 1
        # Nothing is written until all is computed, since a gradient may be a view of a parameter.
        updated = []
        for x, slope, slots in zip(leaves, slopes, self._slots):
            x, slope, lr = (cast(array, _wide(x)) for array in (x, slope, rate))
            updated.append(self.update(x, slope, lr, *slots))
        for x, value in zip(leaves, updated):
            x[...] = value
        if not is_tracing():
            updated = slopes = []  # What is still held gets stored, instead of fused away.
            fx.eval(self, leaves, list(named_arrays(parameters).values()))

    def update(self, parameter: Array, gradient: Array, lr: Array, *slots: Array) -> Array:
        """Return one parameter's new value, and change its slots in place."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def _check(self, what: str, arrays: list[Array]) -> None:
        if len(arrays) != len(self._shapes):
            raise ValueError(
                f"step got {len(arrays)} {what}, but the optimizer was made for "
                f"{len(self._shapes)} parameters; call step(model, gradients)"
            )
        for x, (name, shape) in zip(arrays, self._shapes):
            if x.ndim != len(shape) or not all(map(same_size, x.shape, shape)):
                raise ValueError(f"step: among the {what}, {name!r} is {x.shape}, not {shape}")

    def state_dict(self) -> dict[str, Array]:
        """The optimizer's own arrays, by name."""
        arrays = {"steps": self.steps, "lr": self._rate}
        for (name, _), slots in zip(self._shapes, self._slots):
            arrays |= {f"{slot}.{name}": x for slot, x in zip(self._slot_names, slots)}
        return arrays

    def _settings(self) -> Static:
        return Static({name: x for name, x in vars(self).items() if name not in _ARRAYS})

    def tree_flatten(self) -> tuple[list[Any], Static]:
        """The arrays and the settings, so that transforms treat an optimizer as a container."""
        return [getattr(self, name) for name in _ARRAYS], self._settings()

    @classmethod
    def tree_unflatten(cls, settings: Static, arrays: Sequence[Any]) -> Self:
        """The inverse of `tree_flatten`."""
        optimizer = object.__new__(cls)
        vars(optimizer).update(settings.value, **dict(zip(_ARRAYS, arrays)))
        return optimizer


def _wide(x: Array) -> Any:
    return promote_types(x.dtype, fx.float32)


def _parameters_of(tree: Any) -> list[Array]:
    leaves = trees.flatten(tree)[0]
    if not leaves:
        raise ValueError("there are no parameters to optimize; is the whole model frozen?")
    for x in leaves:
        if not isinstance(x, Array) or dtypes.kind(x.dtype) != "f":
            what = f"an array of {x.dtype}" if isinstance(x, Array) else type(x).__name__
            raise TypeError(
                f"parameters must be fusile arrays of floats, not {what}; pass the model first, "
                "as in Adam(model, lr=0.001), and convert NumPy arrays with fx.asarray"
            )
    return leaves
