"""From LLVM IR to code that can be called."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import itertools
import sys
import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Any

from fusile.backends.cpu import disk_cache
from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.target import Target
from fusile.runtime.caches import Cache
from fusile.runtime.counters import totals
from fusile.runtime.locks import fork_safe_lock

# llvmlite has a global lock of its own that a fork would inherit held, so all calls go under ours.
_lock = fork_safe_lock()
_library_numbers = itertools.count()
_loaded: Cache[Code] = Cache(2048)
_retired: list[Any] = []
# Objects that `compile_ahead` has made, until they are loaded.
_ready: dict[str, bytes] = {}


class Code:
    """A loaded module. Its addresses are good for as long as this object lives."""

    def __init__(self, tracker: Any, names: list[str], text: str, target: Target) -> None:
        self._tracker, self.text, self.target = tracker, text, target
        self.addresses: dict[str, int] = {name: tracker[name] for name in names}

    def __del__(self, retired: list[Any] = _retired) -> None:
        # The collector may run in the middle of a call to LLVM, so the next load frees the code.
        retired.append(self._tracker)

    def function(self, name: str, parameters: int, returns: Any = None) -> Any:
        """A Python callable on 64-bit integers and addresses. It releases the GIL."""
        callable_ = ctypes.CFUNCTYPE(returns, *[ctypes.c_int64] * parameters)(self.addresses[name])
        callable_.code = self  # type: ignore[attr-defined]
        return callable_

    def assembly(self) -> str:
        """The module's assembly, for reading."""
        with _lock:
            return _target_machine(self.target).emit_assembly(_parse(self.text))


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    return llvm


@functools.cache
def _target_machine(target: Target) -> Any:
    llvm = _llvm()
    if target.triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    features = ",".join(f"+{name}" for name in sorted(target.features))
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.level, features=features, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def _linker() -> Any:
    return _llvm().create_lljit_compiler(suppress_errors=True)


def _parse(text: str) -> Any:
    # A context of its own, because a shared one keeps every constant that it has ever seen.
    module = _llvm().parse_assembly(text, _llvm().create_context())
    module.verify()
    return module


def _emit(text: str, target: Target) -> bytes:
    with _parse(text) as parsed:
        return _target_machine(target).emit_object(parsed)


def object_code(module: Module) -> bytes:
    """The module compiled for its target, which need not be this machine."""
    with _lock:
        return _emit(str(module), module.target)


def _key(text: str, target: Target) -> str:
    # The text and the target are all that the code depends on, with LLVM itself.
    context = (_llvm().llvm_version_info, target.level, sorted(target.features), sys.platform)
    return hashlib.sha256(f"{context}\n{text}".encode()).hexdigest()


def compile_ahead(modules: Iterable[Module]) -> None:
    """Compile, on another thread, modules that will probably be loaded soon."""
    with _lock:
        _llvm()
    thread, waiting = None, SimpleQueue[tuple[str, str, Target] | None]()
    try:
        for module in modules:
            key = _key(text := str(module), module.target)
            if key not in _ready and not _loaded.get(key) and disk_cache.load(key) is None:
                waiting.put((key, text, module.target))
                if thread is None:
                    thread = threading.Thread(None, _compile_all, "fusile-compiler", [waiting.get])
                    with contextlib.suppress(RuntimeError):  # No more threads are allowed.
                        thread.start()
    finally:
        waiting.put(None)


def _compile_all(take: Callable[[], tuple[str, str, Target] | None]) -> None:
    for key, text, target in iter(take, None):
        with _lock:
            if not _loaded.get(key):
                _ready[key] = _emit(text, target)


def load(module: Module, imports: dict[str, int] | None = None, counts: bool = True) -> Code:
    """Compile a module for this machine, or find it in a cache, and link it.

    ``imports`` gives the address of each outside function besides the C library's. ``counts`` says
    whether it is a kernel, for `fusile.stats`.
    """
    text, target = str(module), module.target
    with _lock:
        key = _key(text, target)
        if (code := _loaded.get(key)) is not None:
            return code
        while _retired:
            _retired.pop().close()
        if (image := disk_cache.load(key)) is None:
            image = _ready.pop(key, None) or object_code(module)
            totals.compiles += counts
            disk_cache.store(key, image)
        library = _llvm().JITLibraryBuilder().add_object_img(image).add_current_process()
        for name, address in (imports or {}).items():
            library.import_symbol(name, address)
        for name in module.functions:
            library.export_symbol(name)
        tracker = library.link(_linker(), f"fusile{next(_library_numbers)}")
        return _loaded.put(key, Code(tracker, list(module.functions), text, target))
