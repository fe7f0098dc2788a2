"""The operators and methods of `Array`. Each forwards to a function that `fusile.ops` supplies."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from fusile.lazy.array import Array

# By method name. `fusile.ops` lies above this layer, so it fills the table in when imported.
IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {}
_DLPACK_CPU = 1


def _operator(name: str) -> Callable[[Any, Any], Array]:
    def method(self: Any, other: Any, /) -> Array:
        return IMPLEMENTATIONS[name](self, other)

    method.__name__ = method.__qualname__ = name
    return method


def _operators(stem: str) -> tuple[Callable[[Any, Any], Array], ...]:
    """An operator's plain, reflected and in-place methods."""
    return tuple(_operator(f"__{form}{stem}__") for form in ("", "r", "i"))


def _as_in_numpy(name: str) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        return getattr(np, name)(self, *arguments, **options)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"`numpy.{name}` of this array."
    return method


class ArrayProtocols:
    """The operators, and what Python, NumPy and DLPack ask of an array."""

    __slots__ = ()

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("mul")
    __truediv__, __rtruediv__, __itruediv__ = _operators("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floordiv")
    __mod__, __rmod__, __imod__ = _operators("mod")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("and")
    __or__, __ror__, __ior__ = _operators("or")
    __xor__, __rxor__, __ixor__ = _operators("xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("lshift")
    __rshift__, __rrshift__, __irshift__ = _operators("rshift")
    __eq__, __ne__ = _operator("__eq__"), _operator("__ne__")  # type: ignore[assignment]
    __lt__, __le__ = _operator("__lt__"), _operator("__le__")
    __gt__, __ge__ = _operator("__gt__"), _operator("__ge__")
    __getitem__ = _operator("__getitem__")

    def __setitem__(self, key: Any, values: Any, /) -> None:
        IMPLEMENTATIONS["__setitem__"](self, key, values)

    def __divmod__(self, other: Any, /) -> tuple[Array, Array]:
        return IMPLEMENTATIONS["__divmod__"](self, other)

    def __rdivmod__(self, other: Any, /) -> tuple[Array, Array]:
        return IMPLEMENTATIONS["__rdivmod__"](self, other)

    def __neg__(self) -> Array:
        return IMPLEMENTATIONS["__neg__"](self)

    def __pos__(self) -> Array:
        return IMPLEMENTATIONS["__pos__"](self)

    def __abs__(self) -> Array:
        return IMPLEMENTATIONS["__abs__"](self)

    def __invert__(self) -> Array:
        return IMPLEMENTATIONS["__invert__"](self)

    def __copy__(self) -> Array:
        return IMPLEMENTATIONS["__copy__"](self)

    def __deepcopy__(self, memo: Any) -> Array:
        return IMPLEMENTATIONS["__copy__"](self)

    def __reduce__(self) -> tuple[Any, ...]:
        return IMPLEMENTATIONS["__reduce__"](self)

    def __round__(self, digits: int | None = None, /) -> Any:
        return IMPLEMENTATIONS["__round__"](self, digits)

    def __bool__(self) -> bool:
        return IMPLEMENTATIONS["__bool__"](self)

    def __int__(self) -> int:
        return IMPLEMENTATIONS["__int__"](self)

    def __float__(self) -> float:
        return IMPLEMENTATIONS["__float__"](self)

    def __complex__(self) -> complex:
        return IMPLEMENTATIONS["__complex__"](self)

    def __index__(self) -> int:
        return IMPLEMENTATIONS["__index__"](self)

    def __hash__(self) -> int:
        return IMPLEMENTATIONS["__hash__"](self)

    def __len__(self) -> int:
        return IMPLEMENTATIONS["__len__"](self)

    def __iter__(self) -> Iterator[Array]:
        return IMPLEMENTATIONS["__iter__"](self)

    def __repr__(self) -> str:
        return IMPLEMENTATIONS["__repr__"](self)

    def __str__(self) -> str:
        return IMPLEMENTATIONS["__str__"](self)

    def __contains__(self, value: Any, /) -> bool:
        return IMPLEMENTATIONS["__contains__"](self, value)

    def __format__(self, specification: str, /) -> str:
        return IMPLEMENTATIONS["__format__"](self, specification)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return IMPLEMENTATIONS["__array__"](self, dtype, copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        return IMPLEMENTATIONS["__array_ufunc__"](self, ufunc, method, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return IMPLEMENTATIONS["__array_function__"](self, function, types, arguments, options)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        return IMPLEMENTATIONS["__array_namespace__"](self, api_version)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        return IMPLEMENTATIONS["__dlpack__"](self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0


class ArrayMethods(ArrayProtocols):
    """NumPy's attributes and methods. Options such as ``out`` and ``where`` go by keyword."""

    __slots__ = ()

    @property
    def device(self) -> str:
        """Where the array lives: always ``"cpu"``."""
        return "cpu"

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize  # type: ignore[attr-defined]

    @property
    def nbytes(self) -> int:
        """The bytes of all elements."""
        return self.size * self.itemsize  # type: ignore[attr-defined]

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return IMPLEMENTATIONS["transpose"](self)

    @property
    def mT(self) -> Array:
        """A view with the last two axes exchanged."""
        return IMPLEMENTATIONS["mT"](self)

    @property
    def real(self) -> Array:
        """The real part."""
        return IMPLEMENTATIONS["real"](self)

    @real.setter
    def real(self, values: Any) -> None:
        self.real[...] = values

    @property
    def imag(self) -> Array:
        """The imaginary part."""
        return IMPLEMENTATIONS["imag"](self)

    @imag.setter
    def imag(self, values: Any) -> None:
        IMPLEMENTATIONS["set_imag"](self, values)

    @property
    def flat(self) -> Any:
        """The elements in row-major order, to iterate over, index and assign to."""
        return IMPLEMENTATIONS["flat"](self)

    @flat.setter
    def flat(self, values: Any) -> None:
        self.flat[:] = values

    def to_device(self, device: Any, /, *, stream: Any = None) -> Array:
        """This array, since there is one device."""
        return IMPLEMENTATIONS["to_device"](self, device, stream)

    def item(self, *position: Any) -> Any:
        """The only element, or the one at a position, as a Python number."""
        return IMPLEMENTATIONS["item"](self, *position)

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return IMPLEMENTATIONS["tolist"](self)

    def tobytes(self, order: str = "C") -> bytes:
        """The raw bytes of the elements."""
        return IMPLEMENTATIONS["tobytes"](self, order)

    def copy(self, order: str = "C") -> Array:
        """A copy. No data moves until one of the two is written to."""
        return IMPLEMENTATIONS["__copy__"](self)

    def astype(
        self, dtype: Any, order: str = "K", casting: str = "unsafe", *, copy: bool = True
    ) -> Array:
        """The elements cast to another dtype."""
        return IMPLEMENTATIONS["astype"](self, dtype, casting, copy)

    def view(self, dtype: Any = None) -> Array:
        """A view of the whole array; with another dtype, a read-only copy of its bits."""
        return IMPLEMENTATIONS["view"](self, dtype)

    def fill(self, value: Any) -> None:
        """Set every element to a value."""
        self[...] = value

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
        """The same elements under another shape, given as a tuple or as separate sizes."""
        return IMPLEMENTATIONS["reshape"](self, shape[0] if len(shape) == 1 else shape, order, copy)

    def ravel(self, order: str = "C") -> Array:
        """The elements in one row; a view where possible."""
        return IMPLEMENTATIONS["ravel"](self, order)

    def flatten(self, order: str = "C") -> Array:
        """A copy of the elements in one row."""
        return self.ravel(order).copy()

    def transpose(self, *axes: Any) -> Array:
        """A view with the axes in the given order, or reversed."""
        return IMPLEMENTATIONS["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> Array:
        """A view with two axes exchanged."""
        return IMPLEMENTATIONS["swapaxes"](self, axis1, axis2)

    def squeeze(self, axis: Any = None) -> Array:
        """A view without axes of size one."""
        return IMPLEMENTATIONS["squeeze"](self, axis)

    def repeat(self, repeats: Any, axis: int | None = None) -> Array:
        """Each element repeated along an axis."""
        return IMPLEMENTATIONS["repeat"](self, repeats, axis)

    def take(self, indices: Any, axis: int | None = None, **options: Any) -> Array:
        """The elements at these positions along an axis."""
        return IMPLEMENTATIONS["take"](self, indices, axis, rare=options)

    def nonzero(self) -> tuple[Array, ...]:
        """The coordinates of the elements that are not zero."""
        return IMPLEMENTATIONS["nonzero"](self)

    def searchsorted(self, v: Any, side: str = "left", sorter: Any = None) -> Array:
        """Where values would go in this sorted array."""
        return IMPLEMENTATIONS["searchsorted"](self, v, side, sorter)

    def sort(self, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
        """Sort in place along an axis."""
        IMPLEMENTATIONS["sort"](self, axis)

    def partition(self, kth: Any, axis: int = -1, kind: Any = None) -> None:
        """Rearrange in place, so that the elements at ``kth`` are where sorting would put them."""
        self[...] = np.partition(self, kth, axis)

    def argsort(self, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
        """The positions that sort an axis, keeping the order of equal elements."""
        return IMPLEMENTATIONS["argsort"](self, axis)

    def conj(self) -> Array:
        """The complex conjugate."""
        return IMPLEMENTATIONS["conj"](self)

    conjugate = conj

    def clip(self, min: Any = None, max: Any = None, **options: Any) -> Array:
        """The values limited to a range."""
        return IMPLEMENTATIONS["clip"](self, min, max, rare=options)

    def round(self, decimals: int = 0, **options: Any) -> Array:
        """The values rounded to a number of decimals."""
        return IMPLEMENTATIONS["round"](self, decimals, rare=options)

    def dot(self, other: Any, /) -> Array:
        """The dot product, as `numpy.dot` defines it."""
        return IMPLEMENTATIONS["dot"](self, other)

    def sum(
        self, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, **options: Any
    ) -> Array:
        """The sum along axes, by default all."""
        return IMPLEMENTATIONS["sum"](self, axis, dtype, keepdims=keepdims, rare=options)

    def prod(
        self, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, **options: Any
    ) -> Array:
        """The product along axes, by default all."""
        return IMPLEMENTATIONS["prod"](self, axis, dtype, keepdims=keepdims, rare=options)

    def mean(
        self, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, **options: Any
    ) -> Array:
        """The average along axes, by default all."""
        return IMPLEMENTATIONS["mean"](self, axis, dtype, keepdims=keepdims, rare=options)

    def var(
        self, axis: Any = None, *, ddof: float = 0, keepdims: bool = False, **options: Any
    ) -> Array:
        """The variance along axes, by default all."""
        return IMPLEMENTATIONS["var"](self, axis, ddof=ddof, keepdims=keepdims, rare=options)

    def std(
        self, axis: Any = None, *, ddof: float = 0, keepdims: bool = False, **options: Any
    ) -> Array:
        """The standard deviation along axes, by default all."""
        return IMPLEMENTATIONS["std"](self, axis, ddof=ddof, keepdims=keepdims, rare=options)

    def max(self, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Array:
        """The largest value along axes, by default all."""
        return IMPLEMENTATIONS["max"](self, axis, keepdims=keepdims, rare=options)

    def min(self, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Array:
        """The smallest value along axes, by default all."""
        return IMPLEMENTATIONS["min"](self, axis, keepdims=keepdims, rare=options)

    def all(self, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Array:
        """Whether every element is true along axes."""
        return IMPLEMENTATIONS["all"](self, axis, keepdims=keepdims, rare=options)

    def any(self, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Array:
        """Whether some element is true along axes."""
        return IMPLEMENTATIONS["any"](self, axis, keepdims=keepdims, rare=options)

    def argmax(self, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Array:
        """The position of the first maximum, along an axis or when flattened."""
        return IMPLEMENTATIONS["argmax"](self, axis, keepdims=keepdims, rare=options)

    def argmin(self, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Array:
        """The position of the first minimum, along an axis or when flattened."""
        return IMPLEMENTATIONS["argmin"](self, axis, keepdims=keepdims, rare=options)

    def cumsum(self, axis: int | None = None, dtype: Any = None, **options: Any) -> Array:
        """The running sum, along an axis or when flattened."""
        return IMPLEMENTATIONS["cumsum"](self, axis, dtype, rare=options)

    def cumprod(self, axis: int | None = None, dtype: Any = None, **options: Any) -> Array:
        """The running product, along an axis or when flattened."""
        return IMPLEMENTATIONS["cumprod"](self, axis, dtype, rare=options)

    def compress(self, condition: Any, axis: int | None = None) -> Array:
        """The slices along an axis for which a condition holds."""
        return np.compress(condition, self, axis)  # type: ignore[return-value]

    argpartition = _as_in_numpy("argpartition")
    choose = _as_in_numpy("choose")
    diagonal = _as_in_numpy("diagonal")
    put = _as_in_numpy("put")
    trace = _as_in_numpy("trace")
