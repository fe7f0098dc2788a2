"""Elementwise chains, reductions and scans that should each become one kernel."""

from benchmarks.array_function import Array, ArrayFunction, Input, Namespace, floats
from benchmarks.definitions import ARRAY_ENGINES, Section, Work


def axpy(xp: Namespace, a: Array, b: Array, c: Array) -> Array:
    """A product and a scaled sum."""
    return a * b + 2 * c


def gelu(xp: Namespace, x: Array) -> Array:
    """GELU in its tanh form."""
    return 0.5 * x * (1 + xp.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def haversine(
    xp: Namespace, latitude: Array, longitude: Array, end_latitude: Array, end_longitude: Array
) -> Array:
    """Great-circle distances in kilometres."""
    north = xp.sin((end_latitude - latitude) / 2) ** 2
    east = xp.cos(latitude) * xp.cos(end_latitude) * xp.sin((end_longitude - longitude) / 2) ** 2
    return 2 * 6371.0 * xp.asin(xp.sqrt(north + east))


def softmax(xp: Namespace, x: Array) -> Array:
    """Softmax along the last axis."""
    exponentials = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return exponentials / xp.sum(exponentials, axis=-1, keepdims=True)


def layernorm(xp: Namespace, x: Array, scale: Array, shift: Array) -> Array:
    """Layer normalisation along the last axis."""
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    variance = xp.mean(centred * centred, axis=-1, keepdims=True)
    return centred / xp.sqrt(variance + 1e-5) * scale + shift


def stencil(xp: Namespace, x: Array) -> Array:
    """The mean of each cell's four neighbours."""
    return (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) * 0.25


def nearest(xp: Namespace, points: Array, centres: Array) -> Array:
    """The index of each point's nearest centre."""
    return xp.argmin(xp.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=-1), axis=1)


def functions(scale: int = 1) -> list[ArrayFunction]:
    """Return the cases, with the leading axis `scale` times its usual length."""
    million, rows, side, points = 2**20 * scale, 4096 * scale, 2048 * scale, 20000 * scale
    wide, square = rows * 2048, side * 2048
    return [
        ArrayFunction("axpy", axpy, [floats(8 * million)] * 3, Work(128 * million, 24 * million)),
        ArrayFunction("gelu", gelu, [floats(4 * million)], Work(32 * million, 36 * million)),
        ArrayFunction(
            "haversine",
            haversine,
            [Input((2 * million,), "float64")] * 4,
            Work(80 * million, 32 * million, "float64"),
        ),
        ArrayFunction(
            "softmax", softmax, [floats(rows, 1024)], Work(8 * rows * 1024, 5 * rows * 1024)
        ),
        ArrayFunction(
            "layernorm",
            layernorm,
            [floats(rows, 768), floats(768), floats(768)],
            Work(8 * rows * 768, 7 * rows * 768),
        ),
        ArrayFunction(
            "sum", lambda xp, x: xp.sum(x), [floats(16 * million)], Work(64 * million, 16 * million)
        ),
        ArrayFunction(
            "column_max",
            lambda xp, x: xp.max(x, axis=0),
            [floats(rows, 2048)],
            Work(4 * wide, wide),
        ),
        ArrayFunction(
            "argmax", lambda xp, x: xp.argmax(x, axis=1), [floats(rows, 2048)], Work(4 * wide, wide)
        ),
        ArrayFunction(
            "cumsum",
            lambda xp, x: xp.cumulative_sum(x, axis=1),
            [floats(rows, 1024)],
            Work(8 * rows * 1024, rows * 1024),
        ),
        ArrayFunction(
            "transpose_add",
            lambda xp, a, b: a + b.T,
            [floats(side, 2048), floats(2048, side)],
            Work(12 * square, square),
        ),
        ArrayFunction("stencil", stencil, [floats(side, 2048)], Work(8 * square, 4 * square)),
        ArrayFunction(
            "nearest",
            nearest,
            [floats(points, 16), floats(64, 16)],
            Work(points * (16 * 4 + 8), points * 64 * 16 * 3),
            wrong_share=1e-4,
        ),
    ]


SUITE = (
    Section(
        "Fused",
        ARRAY_ENGINES,
        tuple(function.case() for function in functions()),
        summary_target=1.5,
        worst_target=0.95,
    ),
)
