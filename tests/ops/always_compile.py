"""A pytest plugin that sends even the smallest graph through the compiler.

Load it with ``-p tests.ops.always_compile``.
"""

from fusile.backends import cpu

cpu.backend.interprets_up_to = -1
