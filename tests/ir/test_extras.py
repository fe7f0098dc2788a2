"""Optional imports."""

import os

import pytest

from fusile.ir.extras import require


def test_a_missing_package_names_its_extra():
    assert require("os.path", "none") is os.path
    with pytest.raises(ImportError, match=r"'not_installed'.*fusile\[onnx\]"):
        require("not_installed.part", "onnx")
