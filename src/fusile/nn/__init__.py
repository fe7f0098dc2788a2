"""Neural networks: layers, activations, losses and checkpoints."""

from fusile.ops.attention import attention
from fusile.ops.convolution import avg_pool, conv, conv_transpose, max_pool

__all__ = ["attention", "avg_pool", "conv", "conv_transpose", "max_pool"]
