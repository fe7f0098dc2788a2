"""The compiling backend."""

from fusile.runtime.backend import Backend
from fusile.runtime.dispatch import find_rule


class CpuBackend(Backend):
    def rule_for(self, operation):
        return find_rule("numpy", operation)


backend = CpuBackend("cpu")
