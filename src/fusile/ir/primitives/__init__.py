"""Every built-in primitive, by family. None of them broadcasts or promotes."""

from fusile.ir.primitives.contractions import *  # noqa: F403
from fusile.ir.primitives.control import *  # noqa: F403
from fusile.ir.primitives.creation import *  # noqa: F403
from fusile.ir.primitives.derivatives import *  # noqa: F403
from fusile.ir.primitives.elementwise import *  # noqa: F403
from fusile.ir.primitives.fourier import *  # noqa: F403
from fusile.ir.primitives.indexing import *  # noqa: F403
from fusile.ir.primitives.linalg import *  # noqa: F403
from fusile.ir.primitives.reductions import *  # noqa: F403
from fusile.ir.primitives.views import *  # noqa: F403
