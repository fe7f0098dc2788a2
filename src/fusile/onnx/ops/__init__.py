"""The lowerings, by family. Importing a family adds it to `fusile.onnx.table`."""

from fusile.onnx.ops import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    constants,
    control,
    convolution,
    indexing,
    linear,
    normalization,
    quantization,
    random,
    reductions,
    sequences,
    shapes,
    slicing,
)
