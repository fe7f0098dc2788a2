"""The generated list of operators."""

import onnx
import pytest

from fusile.onnx.support import NEWEST_OPSET
from tools.onnx_operators import PAGE, page


@pytest.mark.skipif(
    onnx.defs.onnx_opset_version() < NEWEST_OPSET, reason="this onnx lacks the newest operators"
)
def test_the_page_is_current():
    assert PAGE.read_text() == page(), "run: python -m tools.onnx_operators"
