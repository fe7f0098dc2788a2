"""Data-parallel training on MPI. Start the script with ``mpiexec -n 2 python train.py``.

Importing this module joins the job. From then on an uncaught error on one rank ends all ranks, and
a rank that exits early, or makes another call than the rest, is an error instead of a hang.
"""

from __future__ import annotations

import atexit
import functools
import hashlib
import operator
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import fusile as fx
import fusile.nn  # Ahead of its module, or two threads could lock them in opposite orders.
from fusile.dims import TraceError
from fusile.ir import dtypes
from fusile.ir.extras import require
from fusile.lazy import trees
from fusile.lazy.tracing import is_tracing
from fusile.nn.module import first_names, named_arrays

__all__ = ["average", "broadcast", "rank", "size"]

# Small arrays travel together in messages of this size, and large ones are cut to it.
_MESSAGE_BYTES = 32 << 20
_LEAVING = 0


class _Job:
    """This process's membership of the MPI job."""

    def __init__(self) -> None:
        self.mpi = require("mpi4py.MPI", "mpi")
        self.world = self.mpi.COMM_WORLD.Dup()  # Our messages never mix with the user's own.
        self.departed: list[int] = []
        self._process, self._report = os.getpid(), sys.excepthook
        if self.world.size > 1:
            sys.excepthook = self._abort
            atexit.register(self._leave)

    def _is_active(self) -> bool:
        return os.getpid() == self._process and not self.mpi.Is_finalized()

    def _abort(self, *error: Any) -> None:
        try:
            self._report(*error)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(0.5)  # An abort also ends the launcher's forwarding of that report.
        finally:
            if self._is_active():
                self.mpi.COMM_WORLD.Abort(1)

    def _leave(self) -> None:
        if self._is_active() and not self.departed:
            self._exchange(_LEAVING)

    def _exchange(self, token: int) -> list[int]:
        tokens = np.empty(self.world.size, np.uint64)
        self.world.Allgather(np.array([token], np.uint64), tokens)
        return tokens.tolist()

    def agree(self, call: str, arrays: Sequence[np.ndarray]) -> None:
        """Raise on every rank unless all are in the same call, with the same shapes and dtypes."""
        if not self.departed:
            form = repr((call, [(x.shape, x.dtype.str) for x in arrays]))
            token = int.from_bytes(hashlib.sha256(form.encode()).digest()[:8]) | 1
            tokens = self._exchange(token)
            self.departed = [other for other, x in enumerate(tokens) if x == _LEAVING]
        if self.departed:
            raise RuntimeError(
                f"rank {self.departed[0]} exited while rank {self.world.rank} waited in {call}; "
                "every rank must take the same number of steps"
            )
        if len(set(tokens)) > 1:
            raise ValueError(
                f"the ranks disagree: rank {self.world.rank} is in {call} with {len(arrays)} "
                "arrays; every rank must make the same call with the same shapes and dtypes"
            )


_job = functools.cache(_Job)
# The others would wait for ever on a rank that fails before it joins, so under a launcher that
# cannot be left to the first call.
if "PMI_RANK" in os.environ or "PMIX_RANK" in os.environ:
    _job()


def rank() -> int:
    """This process's number, from 0."""
    return _job().world.rank


def size() -> int:
    """The number of processes; 1 without ``mpiexec``."""
    return _job().world.size


def broadcast(tree: Any, root: int = 0) -> None:
    """Overwrite every array in a tree, such as a model or an optimizer, with that of rank ``root``.

    That includes buffers and generators. Seed dropout afterwards if the ranks should differ in it.
    """
    job, root = _job(), operator.index(root)
    if not 0 <= root < size():
        raise ValueError(f"broadcast: there is no rank {root} among {size()}")
    for leaf in trees.flatten(tree)[0]:
        if not isinstance(leaf, fx.Array | np.ndarray):
            raise TypeError(f"broadcast writes into arrays, so it cannot take {leaf!r}")
    named = first_names(tree, list(named_arrays(tree).values()))
    targets = [named[name] for name in sorted(named)]
    arrays = _values("broadcast", targets, "biufc")
    job.agree(f"broadcast from rank {root}", arrays)
    received = _transfer(arrays, lambda message: job.world.Bcast(message.view(np.uint8), root))
    if rank() != root:
        for target, data in zip(targets, received):
            target[...] = data


def average(tree: Any) -> Any:
    """A tree like this one, with each float array replaced by its mean over all ranks.

    Call it between a jitted function that gives the gradients and one that applies them.
    """
    job, (leaves, structure) = _job(), trees.flatten(tree)
    arrays = _values("average", leaves, "fc")
    job.agree("average", arrays)

    def mean(message: np.ndarray) -> None:
        message /= size()
        job.world.Allreduce(job.mpi.IN_PLACE, message)

    # MPI cannot add 16-bit floats.
    wide = [x.astype(np.float32) if dtypes.is_half(x.dtype) else x for x in arrays]
    means = [x.astype(old.dtype, copy=False) for x, old in zip(_transfer(wide, mean), arrays)]
    results = [fx.asarray(x) if isinstance(old, fx.Array) else x for x, old in zip(means, leaves)]
    return trees.unflatten(structure, results)


def _values(call: str, leaves: list[Any], kinds: str) -> list[np.ndarray]:
    if is_tracing():
        raise TraceError(
            f"distributed.{call} cannot be traced; call it outside jit and grad, between the "
            "function that computes the gradients and the one that applies them"
        )
    fx.eval(leaves)
    arrays = [np.asarray(x) for x in leaves]
    for x in arrays:
        if dtypes.kind(x.dtype) not in kinds:
            raise TypeError(f"distributed.{call} cannot take {x.dtype}; cast it to a float")
    return arrays


def _transfer(arrays: list[np.ndarray], send: Callable[[np.ndarray], Any]) -> list[np.ndarray]:
    """Pack the arrays of each dtype, have ``send`` change the messages in place, and unpack."""
    results = list(arrays)
    for dtype in dict.fromkeys(x.dtype for x in arrays):
        places = [place for place, x in enumerate(arrays) if x.dtype == dtype]
        packed = np.concatenate([arrays[place].ravel() for place in places])
        step = _MESSAGE_BYTES // dtype.itemsize
        for start in range(0, packed.size, step):
            send(packed[start : start + step])
        ends = np.cumsum([arrays[place].size for place in places])
        for place, part in zip(places, np.split(packed, ends[:-1])):
            results[place] = part.reshape(arrays[place].shape)
    return results
