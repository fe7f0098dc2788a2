"""Things that a service does, each meant for a process of its own. They assert their outcome."""

import multiprocessing
import os
import pickle
import resource
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import fusile as fx
from fusile import locks
from fusile.backends.cpu import machine
from fusile.runtime.checking import checking

ROWS = np.arange(600_000, dtype=np.float32).reshape(-1, 100) % 7


@fx.jit
def row_totals(x, scale):
    return (x * scale).sum(axis=1)


def is_right(scale=2.0):
    return bool((row_totals(ROWS, scale) == ROWS.sum(axis=1) * scale).all())


def _work_in_child():
    lazy = np.asarray(fx.asarray(ROWS).max(axis=0) + 1)
    os._exit(0 if is_right() and (lazy == 7).all() else 1)


def _fork_and_work():
    child = multiprocessing.get_context("fork").Process(target=_work_in_child)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def workers(method):
    fx.set_num_threads(3)
    assert is_right()
    with multiprocessing.get_context(method).Pool(2) as pool:
        results = pool.starmap_async(row_totals, [(ROWS, 1.0), (ROWS[:77], 3.0)]).get(100)
    assert (results[0] == ROWS.sum(axis=1)).all()
    assert (results[1] == ROWS[:77].sum(axis=1) * 3).all()
    assert is_right()


def fork_while_compiling():
    """Forks land in the first imports, in traces, in LLVM, in lazy evaluation and in kernels."""
    done, results = threading.Event(), []

    def compile_for_ever(lazily):
        while not done.is_set():
            count = len(results) + 1

            def function(x, count=count):
                return sum(x[i : 5000 + i] for i in range(count)).sum()

            total = function(fx.asarray(ROWS)) if lazily else fx.jit(function)(ROWS)
            results.append(abs(float(total) / function(ROWS) - 1) < 1e-4)

    others = [threading.Thread(target=compile_for_ever, args=(x,), daemon=True) for x in (0, 1)]
    for thread in others:
        thread.start()
    for pause in (0.002, 0.02, 0.05, 0.01):
        time.sleep(pause)
        _fork_and_work()
    done.set()
    for thread in others:
        thread.join()
    assert results and all(results)


def first_imports_keep_forks_out():
    """A child forked in the middle of an import would wait for that module for ever."""
    is_locked = {}

    class Watcher:
        def find_spec(self, name, path, target=None):
            is_locked[name] = any(lock._is_owned() for lock in locks._locks)

    sys.meta_path.insert(0, Watcher())
    assert is_right()
    assert (np.asarray(fx.asarray(ROWS).max(axis=0) + 1) == 7).all()
    _use_late_parts()
    unlocked = [name for name, held in is_locked.items() if not held]
    assert "safetensors" in is_locked and not unlocked, unlocked


def first_imports_on_two_threads():
    """One thread is held up inside the import of a package that the other one's needs."""

    def pause(frame, event, argument):
        is_import = frame.f_code.co_name == "module_from_spec"
        if is_import and frame.f_locals["spec"].name == "fusile.nn":
            time.sleep(0.3)

    threading.settrace(pause)
    with ThreadPoolExecutor(3) as threads:
        uses = [threads.submit(getattr, fx, name) for name in ("nn", "optim", "distributed")]
        assert all(use.result().__all__ for use in uses)


def _use_late_parts():
    square = np.eye(70, dtype="float32")

    def loss(x):
        noise = fx.random.default_rng(0).normal(size=70)
        solved = np.linalg.solve(x @ x, np.sort(x, axis=0)) + np.fft.fft(x).real + noise
        start = x[0, 0] * noise[0]
        return fx.scan(lambda total, row: (total + np.median(row), row), start, solved)[0]

    with fx.profile() as report, checking():
        assert np.isfinite(fx.jit(fx.grad(loss))(square)).all()
    graph = fx.capture(lambda x: np.unique(x).astype(fx.bfloat16), square)
    assert str(report) and graph.to_dot() and pickle.loads(pickle.dumps(graph))(square).size == 2
    assert fx.nn.Linear(70, 2, rng=fx.random.default_rng(0))(square).shape == (70, 2)
    assert fx.onnx.backend and fx.optim and fx.extend


def fork_among_nested_locks():
    """Threads are always inside a chain of locks, which were made from the innermost outward."""
    chain, done = [locks.fork_safe_lock() for _ in range(3)], threading.Event()

    def nest(depth):
        with chain[depth]:
            time.sleep(0.003)
            if depth:
                nest(depth - 1)

    def nest_for_ever(depth):
        while not done.is_set():
            nest(depth)
            time.sleep(0.0001)

    for depth in (2, 2, 1, 1, 0):
        threading.Thread(target=nest_for_ever, args=(depth,), daemon=True).start()
    time.sleep(0.05)
    for _ in range(5):
        if (child := os.fork()) == 0:
            os._exit(0 if all(lock.acquire(blocking=False) for lock in chain) else 1)
        assert os.waitpid(child, 0)[1] == 0
    done.set()


def await_interrupt(function, *arguments):
    # A job that a shell starts in the background inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        print("running", flush=True)
        function(*arguments)
    except KeyboardInterrupt:
        print("interrupted", flush=True)
    assert is_right()


def endless_loop():
    """A compiled loop that never ends, for the parent to interrupt."""
    count_up = fx.jit(lambda x, limit: fx.while_loop(lambda x: x < limit, lambda x: x + 1, x))
    assert count_up(np.float32(0), np.float32(9)) == 9
    await_interrupt(count_up, np.float32(0), np.float32(np.inf))


def long_plan():
    """Minutes of kernels in one call, for the parent to interrupt."""

    @fx.jit
    def powers(x):
        for _ in range(500):
            x = x @ x
        return x

    for size in (64, 65):
        powers(np.eye(size))
    await_interrupt(powers, np.eye(1500))


def idle():
    fx.set_num_threads(4)
    assert is_right() and threading.active_count() == 4
    time.sleep(0.5)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.02
    assert is_right()


def crowded():
    """Eight threads on one core take not much more processor time than one thread."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    seconds = []
    for count in (1, 8):
        fx.set_num_threads(count)
        assert is_right()
        start = time.process_time()
        for _ in range(300):
            row_totals(ROWS, 2.0)
        seconds.append(time.process_time() - start)
    assert seconds[1] < 5 * seconds[0], seconds


def exit_while_busy():
    def call_for_ever():
        while True:
            row_totals(ROWS, 2.0)

    fx.set_num_threads(3)
    assert is_right()
    for _ in range(2):
        threading.Thread(target=call_for_ever, daemon=True).start()
    time.sleep(0.05)


def compiles():
    """Print how many kernels this process had to build."""
    assert is_right()
    print(fx.stats().compiles)


def compiles_with_a_full_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    compiles()


def resident_megabytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() / 2**20


def _assert_flat(step, count):
    """Once caches have filled, nothing grows but the allocator's own noise."""
    for index in range(count // 3):
        step(index)
    before = resident_megabytes()
    for index in range(count // 3, count):
        step(index)
    print(f"{before:.1f} MiB, then {resident_megabytes():.1f} MiB")
    assert resident_megabytes() - before < 2


def changing_calls(count):
    @fx.jit
    def function(x, scale, shift):
        y = np.tanh(x * scale) + shift
        return y / y.sum(axis=1, keepdims=True)

    rng = np.random.default_rng(0)

    def step(index):
        rows, columns = rng.integers(5, 150, 2)
        function(ROWS[:rows, :columns], index * 0.001, index)

    _assert_flat(step, count)
    assert fx.stats().traces <= 4


def lazy_loop(count):
    state = [fx.zeros(5000), fx.zeros(())]

    def step(index):
        state[0] = state[0] * 0.5 + index
        state[1] += 1

    _assert_flat(step, count)
    assert (state[0][0].item(), state[1].item()) == (2 * count - 4, count)


def executable_bytes():
    """The size of all generated code: executable memory that maps no file."""
    with open("/proc/self/maps") as file:
        spans = [words[0] for words in map(str.split, file) if "x" in words[1] and len(words) == 5]
    return sum(int(end, 16) - int(start, 16) for start, end in (x.split("-") for x in spans))


def many_kernels():
    machine._loaded.capacity = 4
    sizes = []
    for number in range(40):
        assert fx.jit(lambda x, number=number: x + number)(np.zeros(3))[0] == number
        sizes.append(executable_bytes())
    assert 0 < sizes[-1] <= sizes[15] + 4 * resource.getpagesize(), sizes
