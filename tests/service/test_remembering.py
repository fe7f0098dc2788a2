"""A new process takes its kernels' IR from the disk, but only where it would write the same."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import fusile as fx
from fusile import extend
from fusile.backends.cpu import builder, remembering, sources
from fusile.dims import Symbol
from fusile.ir import Literal
from tests.compiling import compare, run_compiled, whole_numbers
from tests.processes import run

X, W, IDS = whole_numbers(96, 128), whole_numbers(128, 80), np.arange(200) % 96
# Neighbours differ in one thing that a key could overlook.
FUNCTIONS = [
    lambda x: np.signbit(x * 0.0),
    lambda x: np.signbit(x * -0.0),
    lambda x: x[1:] - x[:-1],
    lambda x: x[:-1] - x[1:],
    lambda x: x[:, 2:100] + 1,
    lambda x: x[:, 3:101] + 1,
    lambda x: x.astype("int16") >> 1,
    lambda x: x.astype("int16").astype("uint16") >> 1,
    lambda x: x.max(1),
    lambda x: x.min(1),
    lambda x: x[:, :96].cumsum(0),
    lambda x: x[:, :96].cumsum(1),
    lambda x: x.T + 2,
    lambda x: x.reshape(-1).sum(keepdims=True),
    lambda x: x[IDS],
    lambda x: np.maximum(x @ W + 1, 0),
    lambda x: np.maximum(x @ W + 2, 0),
]


def count_modules(work):
    """Do some work that checks itself, and print for how many modules IR was written."""
    made, original = [], builder.Module.__init__
    builder.Module.__init__ = lambda *x: (made.append(x), original(*x))[1]
    work()
    print(len(made))


def many_forms():
    for function in FUNCTIONS:
        jitted = fx.jit(function)
        compare(function, X, jitted=jitted)
        compare(function, np.vstack([X, X[:3]]), jitted=jitted)
    scores = np.exp(X @ X.T.astype(float) / 99)
    found = run_compiled(lambda x: fx.softmax(x @ x.T / 99, axis=-1) @ x, X)
    np.testing.assert_allclose(found, scores @ X / scores.sum(1, keepdims=True), atol=1e-4)
    with pytest.raises(IndexError, match="index 96 is out of bounds"):
        fx.jit(lambda x, ids: x[ids] * 2)(X, IDS + 1)


def modules(call, folder, **environment):
    call = f"count_modules(lambda: {call})"
    return int(run(__name__, call, FUSILE_CACHE_DIR=folder, **environment))


def test_a_second_process_writes_no_ir(tmp_path):
    assert modules("many_forms()", tmp_path, PYTHONHASHSEED=1) > len(FUNCTIONS)
    assert modules("many_forms()", tmp_path, PYTHONHASHSEED=2) == 0


def scale_by_rule(primitive, factor):
    extend.inline(primitive)(lambda x: x * factor)
    found = run_compiled(lambda x: (extend.bind(primitive, x), extend.bind(primitive, x @ W)), X)
    np.testing.assert_array_equal(found[0], X * factor)
    np.testing.assert_array_equal(found[1], X @ W * factor)


@pytest.mark.parametrize(
    "primitive", ["extend.elementwise('own', 1)", "extend.primitive_named('sin')"]
)
def test_a_users_rule_may_differ_in_the_next_process(tmp_path, primitive):
    first, second = (modules(f"scale_by_rule({primitive}, {x})", tmp_path) for x in (2, 3))
    assert first > second == 2


def subtract():
    print(fx.jit(lambda x: x - 1)(np.full(9, 5.0))[0], bool(sources.fingerprint()))


def subtract_during_an_upgrade(link, new_version):
    os.unlink(link)
    os.symlink(new_version, link)
    subtract()


def test_ir_from_another_version_of_the_compiler_is_not_used(tmp_path):
    old, new, link = (tmp_path / name for name in ("old", "new", "current"))
    for version in (old, new):
        shutil.copytree(Path(fx.__file__).parent, version / "fusile")
    # The new version differs in what it computes, but not in a file's size or time of writing.
    rules = new / "fusile" / "backends" / "cpu" / "elementwise.py"
    before = rules.stat()
    rules.write_text(rules.read_text().replace("operator.sub", "operator.add"))
    os.utime(rules, ns=(before.st_atime_ns, before.st_mtime_ns))
    shutil.rmtree(rules.parent / "__pycache__", ignore_errors=True)
    link.symlink_to(old)
    time.sleep(1.1)  # Newer files count as changed under the process.
    environment = {"FUSILE_CACHE_DIR": tmp_path, "PYTHONPATH": link, "PYTHONPYCACHEPREFIX": ""}
    assert run(__name__, "subtract()", **environment) == "4.0 True\n"
    upgrade = f"subtract_during_an_upgrade({str(link)!r}, {str(new)!r})"
    assert run(__name__, upgrade, **environment) == "4.0 False\n"
    assert run(__name__, "subtract()", **environment) == "6.0 True\n"


def lazy_sizes(first):
    for size in range(first, first + 20):
        assert (fx.asarray(np.ones(size)) * 2).sum().item() == 2 * size


def test_lazy_code_adds_no_entry_for_a_new_size(tmp_path):
    counts = []
    for first in (5000, 6000):
        modules(f"lazy_sizes({first})", tmp_path)
        counts.append(len(os.listdir(tmp_path / "kernels")))
    assert counts[0] == counts[1] > 0


def test_values_that_print_or_compare_alike_have_keys_of_their_own(monkeypatch):
    monkeypatch.setattr(sources, "fingerprint", lambda: "fixed")
    symbols = [Symbol("i"), Symbol("i", True), Symbol("i", limit=4), Symbol("i", limit=5)]
    zeros = [np.array(0.0), np.array(-0.0), np.array(0), np.array([0]), np.array(0, "uint64")]
    values = [1, True, "1", (1,), frozenset([1]), np.dtype("f2"), np.dtype(fx.bfloat16)]
    values += [*symbols, *(x.dim // 2 for x in symbols), *map(Literal, zeros)]
    keys = {remembering._key(remembering._write, (value,)) for value in values}
    assert len(keys - {None}) == len(values)
