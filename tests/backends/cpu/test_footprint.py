"""Memory that compiling has touched is given back, and compiling still works afterwards."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import footprint
from tests.processes import run


def mapped_megabytes():
    return int(re.search(r"RssFile:\s+(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


def compile_and_shrink():
    for power in (2, 3):
        result = fx.jit(lambda x, power=power: (x**power).sum())(np.arange(4.0))
        before = mapped_megabytes()
        footprint.shrink()
        print(result, before - mapped_megabytes() > 10)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives pages back")
def test_llvm_is_unmapped_and_comes_back(tmp_path):
    printed = run(__name__, "compile_and_shrink()", FUSILE_CACHE_DIR=tmp_path)
    assert printed.split() == ["14.0", "True", "36.0", "True"]
