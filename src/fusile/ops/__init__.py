"""The array namespace."""

from typing import TYPE_CHECKING

from fusile.ops import (
    constants,
    conversion,
    creation,
    data_types,
    elementwise,
    indexing,
    inspection,
    manipulation,
    methods,  # noqa: F401
    numpy,  # noqa: F401
    padding,
    searching,
    sets,
    sorting,
    statistical,
    utility,
)
from fusile.ops.constants import *  # noqa: F403
from fusile.ops.conversion import *  # noqa: F403
from fusile.ops.creation import *  # noqa: F403
from fusile.ops.data_types import *  # noqa: F403
from fusile.ops.einsum import einsum
from fusile.ops.elementwise import *  # noqa: F403
from fusile.ops.indexing import *  # noqa: F403
from fusile.ops.inspection import *  # noqa: F403
from fusile.ops.linear_algebra import matmul, matrix_transpose, tensordot, vecdot
from fusile.ops.manipulation import *  # noqa: F403
from fusile.ops.padding import *  # noqa: F403
from fusile.ops.searching import *  # noqa: F403
from fusile.ops.sets import *  # noqa: F403
from fusile.ops.sorting import *  # noqa: F403
from fusile.ops.statistical import *  # noqa: F403
from fusile.ops.utility import *  # noqa: F403

if not TYPE_CHECKING:  # A type checker follows the imports above, but not a computed list.
    __all__ = [
        "einsum",
        "matmul",
        "matrix_transpose",
        "tensordot",
        "vecdot",
        *constants.__all__,
        *conversion.__all__,
        *creation.__all__,
        *data_types.__all__,
        *elementwise.__all__,
        *indexing.__all__,
        *inspection.__all__,
        *manipulation.__all__,
        *padding.__all__,
        *searching.__all__,
        *sets.__all__,
        *sorting.__all__,
        *statistical.__all__,
        *utility.__all__,
    ]
