"""Matrix products, alone and with their neighbours."""

from benchmarks.array_function import Array, ArrayFunction, Input, Namespace, floats
from benchmarks.definitions import ARRAY_ENGINES, Section, Work
from benchmarks.suites.fused import gelu, softmax


def product(xp: Namespace, left: Array, right: Array) -> Array:
    """A plain matrix product."""
    return left @ right


def linear_gelu(xp: Namespace, x: Array, weights: Array, bias: Array) -> Array:
    """A dense layer with its activation."""
    return gelu(xp, x @ weights + bias)


def attention(xp: Namespace, queries: Array, keys: Array, values: Array) -> Array:
    """Attention written out, for heads of 64 channels."""
    return softmax(xp, queries @ keys.mT * 0.125) @ values


def product_work(rows: int, depth: int, columns: int, batch: int = 1) -> Work:
    """Return the work of `batch` float32 products."""
    elements = rows * depth + depth * columns + rows * columns
    return Work(4 * batch * elements, 2 * batch * rows * depth * columns)


def gemm(size: int) -> ArrayFunction:
    """Return the float32 product of two square matrices."""
    work = product_work(size, size, size)
    return ArrayFunction(f"gemm_{size}", product, [floats(size, size)] * 2, work)


FUNCTIONS = [
    gemm(1024),
    ArrayFunction(
        "gemm_f64",
        product,
        [Input((1024, 1024), "float64")] * 2,
        Work(24 * 1024**2, 2 * 1024**3, "float64"),
    ),
    ArrayFunction(
        "linear_gelu",
        linear_gelu,
        [floats(128, 384), floats(384, 1536), floats(1536)],
        product_work(128, 384, 1536),
    ),
    ArrayFunction(
        "gemv", product, [floats(1, 2048), floats(2048, 8192)], product_work(1, 2048, 8192)
    ),
    ArrayFunction("batched", product, [floats(256, 32, 32)] * 2, product_work(32, 32, 32, 256)),
    ArrayFunction(
        "attention",
        attention,
        [floats(12, 512, 64)] * 3,
        Work(16 * 12 * 512 * 64, 4 * 12 * 512 * 512 * 64),
    ),
]

SUITE = (
    Section(
        "Matmul",
        ARRAY_ENGINES,
        tuple(function.case() for function in FUNCTIONS),
        summary_target=1.2,
        worst_target=0.9,
    ),
)
