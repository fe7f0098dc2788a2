"""NumPy's protocols, so that code written with ``np.`` runs on fusile arrays.

Only the hooks are set up here. The functions behind them load on first use.
"""

from __future__ import annotations

import functools
from typing import Any

from fusile.dims import SymbolicNumber
from fusile.lazy.methods import IMPLEMENTATIONS
from fusile.locks import fork_safe_import


@functools.cache
def loaded(module: str) -> Any:
    """A module of this package, imported when it is first needed."""
    return fork_safe_import(f"{__name__}.{module}")


def _array_ufunc(self: Any, ufunc: Any, method: str, /, *inputs: Any, **options: Any) -> Any:
    return loaded("ufuncs").apply_ufunc(ufunc, method, inputs, options)


def _array_function(self: Any, function: Any, types: Any, arguments: Any, options: Any) -> Any:
    dispatch = loaded("dispatch")
    if any(dispatch.is_foreign(kind, "__array_function__") for kind in types):
        return NotImplemented
    return dispatch.apply_function(function, arguments, options)


IMPLEMENTATIONS.update(__array_ufunc__=_array_ufunc, __array_function__=_array_function)
IMPLEMENTATIONS["flat"] = lambda x: loaded("selection").Flat(x)
SymbolicNumber.__array_ufunc__ = _array_ufunc
