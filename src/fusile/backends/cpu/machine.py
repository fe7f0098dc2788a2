"""From LLVM IR to code that can be called."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import itertools
import sys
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


def object_code(module: Module) -> bytes:
    """The module compiled for its target, which need not be this machine."""
    with _lock:
        parsed = _parse(str(module))
        try:
            return _target_machine(module.target).emit_object(parsed)
        finally:
            parsed.close()


def load(module: Module, imports: dict[str, int] | None = None, counts: bool = True) -> Code:
    """Compile a module for this machine, or find it in a cache, and link it.

    ``imports`` gives the address of each outside function besides the C library's. ``counts`` says
    whether it is a kernel, for `fusile.stats`.
    """
    text, target = str(module), module.target
    with _lock:
        # The text and the target are all that the code depends on, with LLVM itself.
        context = (_llvm().llvm_version_info, target.level, sorted(target.features), sys.platform)
        key = hashlib.sha256(f"{context}\n{text}".encode()).hexdigest()
        if (code := _loaded.get(key)) is not None:
            return code
        while _retired:
            _retired.pop().close()
        if (image := disk_cache.load(key)) is None:
            image = object_code(module)
            totals.compiles += counts
            disk_cache.store(key, image)
        library = _llvm().JITLibraryBuilder().add_object_img(image).add_current_process()
        for name, address in (imports or {}).items():
            library.import_symbol(name, address)
        for name in module.functions:
            library.export_symbol(name)
        tracker = library.link(_linker(), f"fusile{next(_library_numbers)}")
        return _loaded.put(key, Code(tracker, list(module.functions), text, target))
