"""From LLVM IR to object code, on several threads while Python goes on.

Only code generation, the one long step, runs on other threads: each return from LLVM may wait
milliseconds for the GIL. Modules share no context and threads no target machine, so that step needs
no lock, and is called past the one that llvmlite has for everything.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections import deque
from typing import Any

from fusile.backends.cpu.target import Target
from fusile.locks import fork_safe_lock

# llvmlite has a global lock of its own that a fork would inherit held, so all calls go under ours.
lock = fork_safe_lock()
_MOST_THREADS, _MOST_WAITING = 4, 24
# After so many seconds a job counts as lost to a Ctrl-C, and is done again.
_PATIENCE = 60


@functools.cache
def llvm() -> Any:
    """llvmlite's binding, ready to generate code for this machine."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    return binding


@functools.cache
def _target_machine(target: Target, seat: int) -> Any:
    if target.triple != llvm().get_process_triple():
        llvm().initialize_all_targets()
        llvm().initialize_all_asmprinters()
    features = ",".join(f"+{name}" for name in sorted(target.features))
    return (
        llvm()
        .Target.from_triple(target.triple)
        .create_target_machine(
            cpu=target.level, features=features, opt=2, reloc="pic", codemodel="small"
        )
    )


def _parse(text: str) -> Any:
    # A context of its own, because a shared one keeps every constant that it has ever seen.
    module = llvm().parse_assembly(text, llvm().create_context())
    module.verify()
    return module


def object_code(text: str, target: Target) -> bytes:
    """Compile IR now, for a target that need not be this machine."""
    with lock, _parse(text) as parsed:
        return _target_machine(target, -1).emit_object(parsed)


def assembly(text: str, target: Target) -> str:
    """The assembly that IR compiles to."""
    with lock, _parse(text) as parsed:
        return _target_machine(target, -1).emit_assembly(parsed)


class Job:
    """IR that is being compiled by up to so many threads, the callers' included."""

    def __init__(self, text: str, target: Target, threads: int) -> None:
        self.text, self.target = text, target
        self._buffer: Any = None
        self._image: bytes | None = None
        self._done = threading.Event()
        seats = _seats[: min(threads, _MOST_THREADS)]
        with lock:
            _collect()
            self._parsed, self._error = _parse(text), ctypes.c_char_p()
            self._machines = [_target_machine(target, seat.number) for seat in _seats]
            _waiting.append(self)
            for seat in seats[1 : 1 + len(_waiting)]:
                seat.start()
        while len(_waiting) > _MOST_WAITING:
            _seats[0].take_job()

    def result(self) -> bytes:
        """The object code. Until it is there, the caller takes jobs too."""
        while not self._done.is_set() and _seats[0].take_job():
            pass
        self._done.wait(_PATIENCE)
        with lock:
            _collect()
        # What failed is done again in the ordinary way, which raises LLVM's error.
        return self._image or object_code(self.text, self.target)

    def _run(self, seat: int) -> None:
        emit = llvm().ffi.lib.LLVMPY_TargetMachineEmitToMemory
        try:
            unlocked = getattr(emit, "_cfn", emit)
            self._buffer = unlocked(
                self._machines[seat], self._parsed, 1, ctypes.byref(self._error)
            )
        finally:
            _finished.append(self)
            self._done.set()


class _Seat:
    """A place for one thread to compile in. A fork waits for the job in each."""

    def __init__(self, number: int) -> None:
        self.number, self._lock = number, fork_safe_lock()
        self._thread: threading.Thread | None = None

    def take_job(self) -> bool:
        """Do the oldest job that is waiting, if there is one."""
        with self._lock:
            try:
                job = _waiting.popleft()
            except IndexError:
                return False
            job._run(self.number)
        return True

    def wait(self) -> None:
        """Return once the job that is being done here, if any, is done."""
        with self._lock:
            pass

    def start(self) -> None:
        """Have a thread take jobs here until there are none."""
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(None, self._work, "fusile-compiler", daemon=False)
            with contextlib.suppress(RuntimeError):  # No more threads are allowed.
                self._thread.start()

    def _work(self) -> None:
        while self.take_job():
            pass


_waiting: deque[Job] = deque()
_finished: deque[Job] = deque()
_seats = [_Seat(number) for number in range(_MOST_THREADS)]


def finish_jobs() -> None:
    """Help with the jobs there are, and wait for them."""
    while _seats[0].take_job():
        pass
    for seat in _seats:
        seat.wait()
    with lock:
        _collect()


def _collect() -> None:
    """Copy out the code of finished jobs, and free what LLVM holds for them."""
    library = llvm().ffi.lib
    while _finished:
        job = _finished.popleft()
        if job._buffer:
            start = library.LLVMPY_GetBufferStart(job._buffer)
            job._image = ctypes.string_at(start, library.LLVMPY_GetBufferSize(job._buffer))
            library.LLVMPY_DisposeMemoryBuffer(job._buffer)
        job._parsed.close()
        job._parsed = None
