"""The code in the manual and in the docstrings runs, and all that is public is documented."""

import contextlib
import doctest
import importlib
import inspect
import re
import sys
import types

import numpy as np
import pytest

import fusile as fx
from tests.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "src").rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]
SUBPACKAGES = ["distributed", "extend", "fft", "linalg", "nn", "onnx", "optim", "random"]
PUBLIC_MODULES = ["fusile", "fusile.onnx.backend", *(f"fusile.{name}" for name in SUBPACKAGES)]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda x: x.name
)
def test_the_blocks_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    text, script = page.read_text("utf-8"), types.ModuleType("manual_page")
    monkeypatch.setitem(sys.modules, script.__name__, script)
    with contextlib.chdir(tmp_path):
        for block in BLOCK.finditer(text):
            # With these blank lines, a traceback shows the page's own line.
            code = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            exec(compile(code, str(page), "exec"), vars(script))


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_the_examples_in_docstrings(name, tmp_path):
    module = importlib.import_module(name)
    with contextlib.chdir(tmp_path):
        assert doctest.testmod(module, verbose=False, extraglobs={"fx": fx, "np": np}).failed == 0


def documentable(module):
    """A module's public functions and classes, and the public methods of those classes."""
    for name in module.__all__:
        if callable(item := getattr(module, name)):  # Constants and dtypes cannot have docstrings.
            yield name, item.__doc__
        for attribute, member in inspect.getmembers(item) if inspect.isclass(item) else ():
            if attribute[0] != "_" and isinstance(member, types.FunctionType | property):
                yield f"{name}.{attribute}", inspect.getdoc(member)


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_every_public_name_has_a_docstring(name):
    module = importlib.import_module(name)
    assert module.__doc__
    assert [name for name, docstring in documentable(module) if not docstring] == []


def test_dir_lists_only_what_is_public():
    listed = {name for name in dir(fx) if not name.startswith("__")}
    assert listed == {name for name in fx.__all__ if name[0] != "_"} | {"bfloat16", *SUBPACKAGES}


def test_every_example_is_listed_and_is_imported_by_a_test():
    index = (ROOT / "docs" / "index.md").read_text("utf-8")
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    for example in (ROOT / "examples").glob("*.py"):
        assert f"| `{example.name}" in index
        assert re.search(rf"^from examples import .*\b{example.stem}\b", tests, re.MULTILINE)
