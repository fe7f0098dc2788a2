"""From LLVM IR to code that can be called."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import itertools
import sys
from collections.abc import Mapping
from typing import Any

from fusile.backends.cpu import disk_cache, emitting
from fusile.backends.cpu.builder import Listing, Module
from fusile.backends.cpu.emitting import llvm, lock
from fusile.runtime.caches import Cache
from fusile.runtime.counters import totals

_library_numbers = itertools.count()
_loaded: Cache[Code] = Cache(2048)
_retired: list[Any] = []


class Code:
    """A module's code, which may still be compiling until an address is asked for.

    Its addresses are good for as long as this object lives. Among a launch's sizes, it stands for
    its `entry`.
    """

    _tracker: Any = None

    def __init__(self, listing: Listing, imports: Mapping[str, int | Code], counts: bool) -> None:
        from fusile.backends.cpu.threads import get_num_threads

        self.text, self.target, self._names = listing.text, listing.target, listing.functions
        self._key, self._imports, self._counts = _key_on_disk(listing), imports, counts
        self._addresses: dict[str, int] = {}
        self._source: bytes | emitting.Job | None = disk_cache.load(self._key) or emitting.Job(
            self.text, self.target, get_num_threads()
        )

    def __del__(self, retired: list[Any] = _retired) -> None:
        # The collector may run in the middle of a call to LLVM, so the next load frees the code.
        if self._tracker is not None:
            retired.append(self._tracker)

    @property
    def addresses(self) -> dict[str, int]:
        """The address of each function."""
        if (source := self._source) is not None:
            self._link(source)
        return self._addresses

    @property
    def entry(self) -> int:
        """The address of the first function."""
        return self.addresses[self._names[0]]

    def _link(self, source: bytes | emitting.Job) -> None:
        image = source if isinstance(source, bytes) else source.result()
        imports = {
            name: x if isinstance(x, int) else x.addresses[name]
            for name, x in self._imports.items()
        }
        with lock:
            if self._source is None:  # Another thread was quicker.
                return
            if image is not source:
                totals.compiles += self._counts
                disk_cache.store(self._key, image)
            while _retired:
                _retired.pop().close()
            library = llvm().JITLibraryBuilder().add_object_img(image).add_current_process()
            for name, address in imports.items():
                library.import_symbol(name, address)
            for name in self._names:
                library.export_symbol(name)
            self._tracker = library.link(_linker(), f"fusile{next(_library_numbers)}")
            self._addresses = {name: self._tracker[name] for name in self._names}
            self._source = None

    def function(self, name: str, parameters: int, returns: Any = None) -> Any:
        """A Python callable on 64-bit integers and addresses. It releases the GIL."""
        # ctypes converts a Python integer to a pointer twice as fast as to an integer.
        callable_ = ctypes.CFUNCTYPE(returns, *[ctypes.c_void_p] * parameters)(self.addresses[name])
        callable_.code = self  # type: ignore[attr-defined]
        return callable_

    def assembly(self) -> str:
        """The module's assembly, for reading."""
        return emitting.assembly(self.text, self.target)


@functools.cache
def _linker() -> Any:
    # The older linker maps code and its constants apart, and aborts if 2 GiB come between them.
    return llvm().create_lljit_compiler(use_jit_link=sys.platform != "win32", suppress_errors=True)


def object_code(module: Module) -> bytes:
    """The module compiled for its target, which need not be this machine."""
    return emitting.object_code(str(module), module.target)


def load(
    listing: Listing, imports: Mapping[str, int | Code] | None = None, counts: bool = True
) -> Code:
    """Find a module's code in a cache, or start to compile it for this machine.

    ``imports`` gives each outside function besides the C library's. ``counts`` says whether it is a
    kernel, for `fusile.stats`.
    """
    key = (listing.digest, listing.target)
    return _loaded.get(key) or _loaded.put(key, Code(listing, imports or {}, counts))


def _key_on_disk(listing: Listing) -> str:
    target = listing.target
    with lock:
        # The text and the target are all that the code depends on, with LLVM itself.
        context = (llvm().llvm_version_info, target.level, sorted(target.features), sys.platform)
    return hashlib.sha256(f"{context}\n{listing.digest}".encode()).hexdigest()
