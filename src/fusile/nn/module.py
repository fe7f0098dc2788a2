"""The base class of models, and the walks over what a model holds."""

from __future__ import annotations

import copy
import dataclasses
import reprlib
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

import fusile as fx
from fusile.ir import dtypes
from fusile.lazy.array import Array
from fusile.lazy.tracing import is_tracing, watch
from fusile.nn.closures import Closures, is_closure, links_of
from fusile.nn.state import assign_all
from fusile.transforms.jit import Jitted
from fusile.transforms.signature import Same, Static


class Module:
    """A model or a layer. Set arrays and other modules as attributes, and define ``forward``.

    Its float arrays are its *parameters*, also those inside lists, tuples, dicts and dataclasses.
    To transforms a module is a container of just these, so ``fx.grad`` gives a module of gradients.
    Everything else (buffers, integer arrays, generators) is shared with the copies that transforms
    make. Change it in place, as in ``self.count += 1``.

    >>> class Scale(Module):
    ...     def __init__(self):
    ...         self.factor = fx.ones(3, dtype=fx.float32)
    ...     def forward(self, x):
    ...         return x * self.factor
    >>> list(Scale().state_dict())
    ['factor']
    """

    _training: bool
    _frozen: bool
    _buffers: frozenset[str]

    def __new__(cls, *arguments: Any, **named: Any) -> Self:
        # Set here, so that nothing breaks when a subclass does not call `super().__init__()`.
        module = super().__new__(cls)
        vars(module).update(_training=True, _frozen=False, _buffers=frozenset())
        return module

    def __init__(self) -> None:
        pass

    def __setattr__(self, name: str, value: Any) -> None:
        value, old = fx.asarray(value) if type(value) is np.ndarray else value, vars(self).get(name)
        is_state = isinstance(old, Array) and (name in self._buffers or old.dtype.kind in "biu")
        if is_state and value is not old and is_tracing():
            # This may be a transform's copy of the module, where a new attribute would be lost.
            if not isinstance(value, Array) or value.shape != getattr(old, "shape", None):
                raise fx.TraceError(
                    f"inside a traced function, {type(self).__name__}.{name} must stay an array of "
                    "the same shape; make it at its full size beforehand"
                )
            vars(self)[name][...] = value
        else:
            super().__setattr__(name, value)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.forward(*arguments, **named)

    def _forward_is_missing(self, *arguments: Any, **named: Any) -> Any:
        """Compute the result; calling the module calls this. Each subclass defines it."""
        raise NotImplementedError(f"{type(self).__name__} must define a method forward(self, x)")

    forward: Callable[..., Any] = _forward_is_missing

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        fields = [f"{name}={_brief(x)}" for name, x in vars(self).items() if name[0] != "_"]
        if len(list(self.modules())) == 1:
            return f"{type(self).__name__}({', '.join(fields)})"
        lines = "".join(f"\n{field}," for field in fields).replace("\n", "\n    ")
        return f"{type(self).__name__}({lines}\n)"

    @property
    def training(self) -> bool:
        """Whether the module is in training mode, as it is at first. ``jit`` notices a change."""
        return watch(lambda: self._training)

    def train(self, mode: bool = True) -> Self:
        """Put this module and all inside it in training mode, or take them out of it."""
        for module in self.modules():
            module._training = bool(mode)
        return self

    def eval(self) -> Self:
        """Turn dropout off, and have batch norms use their running statistics."""
        return self.train(False)

    def freeze(self, frozen: bool = True) -> Self:
        """Stop treating the arrays in here as parameters. Do it before making an optimizer."""
        for module in self.modules():
            module._frozen = bool(frozen)
        return self

    def register_buffer(self, name: str, array: Any) -> None:
        """Set an attribute to an array that is saved with the module but not trained."""
        self._buffers |= {name}
        setattr(self, name, array)

    def modules(self) -> Iterator[Module]:
        """This module and every module inside it."""
        return (x for _, x in walk(self) if isinstance(x, Module))

    def parameters(self) -> list[Array]:
        """The arrays to train. One that is used in several places is listed once."""
        return self.tree_flatten()[0]

    def named_parameters(self) -> list[tuple[str, Array]]:
        """The parameters with their dotted names."""
        return list(first_names(self, self.parameters()).items())

    def state_dict(self) -> dict[str, Array]:
        """The module's own arrays (not copies), parameters and others, by dotted name."""
        return first_names(self, list(named_arrays(self).values()))

    def load_state_dict(self, arrays: Mapping[str, Any], strict: bool = True) -> None:
        """Copy arrays into the module. An error names every mismatch, and nothing is changed.

        Without ``strict``, missing and extra names are ignored.
        """
        assign_all(named_arrays(self), arrays, strict, "the state dict")

    def astype(self, dtype: Any) -> Self:
        """A copy whose float arrays, buffers included, have another dtype."""
        floats = (x for x in self.state_dict().values() if dtypes.kind(x.dtype) == "f")
        return copy.deepcopy(self, {id(x): x.astype(dtype) for x in floats})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Python would share a lambda, which would go on using the layers of the original.
        duplicate = memo[id(self)] = object.__new__(type(self))
        seen: dict[int, int] = {}
        functions: list[Any] = []
        _describe(self, True, [], seen, functions)
        functions = [function for function in functions if id(function) not in memo]
        closures = Closures([links_of(function, seen) for function in functions])
        memo.update({id(function): closures.copy(function) for function in functions})
        vars(duplicate).update(copy.deepcopy(vars(self), memo))
        closures.fill([memo.get(identity) for identity in seen])
        return duplicate

    def tree_flatten(self) -> tuple[list[Any], Any]:
        """The parameters, and a hashable description of everything else."""
        parameters: list[Any] = []
        seen: dict[int, int] = {}
        closures: list[Any] = []
        form = _describe(self, True, parameters, seen, closures)
        return parameters, (form, tuple(links_of(function, seen) for function in closures))

    @classmethod
    def tree_unflatten(cls, description: Any, parameters: Sequence[Any]) -> Self:
        """The inverse of `tree_flatten`."""
        form, links = description
        seen: list[Any] = []
        closures = Closures(links)
        module = _rebuild(form, iter(parameters), seen, closures)
        closures.fill(seen)
        return module


def _brief(item: Any) -> str:
    if isinstance(item, Array):
        return f"{dtypes.name(item.dtype)}{list(item.shape)}"
    return f"[{', '.join(map(_brief, item))}]" if type(item) is list else repr(item)


def _members(item: Any) -> Mapping[Any, Any] | None:
    """What a container holds, by attribute, key or position; None for anything else."""
    if isinstance(item, Module):
        return vars(item)
    if isinstance(item, dict):
        return item
    if isinstance(item, list | tuple):
        return dict(enumerate(item))
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    # A copy of a model must call its own layers, or their gradients would be zero.
    if isinstance(item, types.MethodType) and isinstance(item.__self__, Module):
        return {"function": item.__func__, "module": item.__self__}
    if isinstance(item, Jitted) and _members(item._function) is not None:
        return {"function": item._function, "static_argnames": item._static_names}
    return None


def walk(tree: Any, name: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Everything in a tree with its dotted name, also inside objects with a ``state_dict``."""
    yield name, tree
    members = _members(tree)
    if members is None and hasattr(type(tree), "state_dict"):
        members = tree.state_dict()
    above = (*above, id(tree))
    for key, member in (members or {}).items():
        if id(member) not in above:  # A layer may refer back to its model.
            yield from walk(member, f"{name}.{key}" if name else str(key), above)


def named_arrays(tree: Any) -> dict[str, Any]:
    """Every array in a tree, under each of the names that it has."""
    arrays: dict[str, Any] = {}
    for name, x in walk(tree):
        if isinstance(x, Array | np.ndarray) and arrays.setdefault(name, x) is not x:
            raise ValueError(f"two arrays are both named {name!r}; rename a key")
    return arrays


def first_names(tree: Any, arrays: Sequence[Any]) -> dict[str, Any]:
    """Some arrays of a tree, in their order, each under the first name that it has there."""
    names = {id(x): name for name, x in reversed(named_arrays(tree).items())}
    return {names.get(id(x), str(position)): x for position, x in enumerate(arrays)}


def _describe(
    item: Any, trainable: bool, parameters: list[Any], seen: dict[int, int], closures: list[Any]
) -> Any:
    """A hashable form of ``item``, whose parameters are moved out to a list.

    A parameter is None, a module or parameter met before is its number in ``seen``, a container is
    its type, keys and members, and the rest is wrapped. Functions that may refer to the module are
    listed in ``closures`` too.
    """
    if id(item) in seen:
        return seen[id(item)]
    if isinstance(item, Array | np.ndarray):
        if not trainable or dtypes.kind(item.dtype) not in "fc":
            return Same(item)
        seen[id(item)] = len(seen)
        parameters.append(item)
        return None
    if (members := _members(item)) is None:
        if is_closure(item):
            closures.append(item)
        return Static(item) if isinstance(item, Hashable) else Same(item)
    buffers: frozenset[str] = frozenset()
    if isinstance(item, Module):
        seen[id(item)] = len(seen)
        trainable, buffers = not item._frozen, item._buffers
    forms = [
        _describe(member, trainable and key not in buffers, parameters, seen, closures)
        for key, member in members.items()
    ]
    return type(item), tuple(members), tuple(forms)


def _rebuild(form: Any, parameters: Iterator[Any], seen: list[Any], closures: Closures) -> Any:
    if form is None:
        seen.append(next(parameters))
        return seen[-1]
    if type(form) is int:
        return seen[form]
    if type(form) is not tuple:
        return closures.copy(form.value) if is_closure(form.value) else form.value
    kind, keys, forms = form
    members = (_rebuild(member, parameters, seen, closures) for member in forms)
    if issubclass(kind, dict):
        return dict(zip(keys, members))
    if issubclass(kind, list | tuple):
        make: Any = getattr(kind, "_make", kind)  # A named tuple takes its fields one by one.
        return make(members)
    if kind in (types.MethodType, Jitted):
        return kind(*members)
    item = object.__new__(kind)
    if issubclass(kind, Module):
        seen.append(item)
    for key, member in zip(keys, members):
        object.__setattr__(item, key, member)
    return item
