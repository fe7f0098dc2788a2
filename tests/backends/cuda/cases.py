"""Functions that between them need every kind of kernel, each with sizes that lead to it."""

import ml_dtypes
import numpy as np

import fusile as fx
from fusile import nn

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def whole(*shape, dtype="float32", limit=9):
    """Small whole numbers, whose sums and products are exact in any order."""
    low = 0 if np.dtype(dtype).kind in "ub" else -limit
    return np.random.default_rng(shape).integers(low, limit + 1, shape).astype(dtype)


def real(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def indices(count, limit):
    return np.random.default_rng(count).integers(-limit, limit, count)


def open_specs(arrays):
    """Types in which each size but the shortest is a symbol."""
    return [fx.Spec([n if n < 5 else f"n{n}" for n in x.shape], x.dtype) for x in arrays]


def with_nans(x):
    x.flat[[x.size // 3, x.size // 2]] = np.nan
    return x


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def combined_at(ufunc):
    def function(x, places, updates):
        x = x.copy()
        ufunc.at(x, places, updates)
        return x

    return function


def set_at(x, places, updates):
    x = x.copy()
    x[places] = updates
    return x


def rows_and_their_sums(x):
    y = x * 2
    return y, y.sum(1), y - y.max(1, keepdims=True)


def mean_of_rows(x):
    return x.max(1).sum()


def extremes(x, axis):
    return x.max(axis), x.argmax(axis), x.argmin(axis)


# These must give NumPy's very numbers.
EXACT = {
    "packed": (lambda a, b: a * b - a * b + a, real(256, 256), real(256, 256)),
    "odd": (lambda a, b: a / b + b, real(181, 199), real(199)),
    "bytes": (lambda a: (a // 3 + a[::-1]) ^ 5, whole(1 << 16, dtype="uint8", limit=255)),
    "halves": (
        lambda a, b: (a * a + a, b * b - b),
        real(1 << 15, dtype="float16"),
        real(70, dtype=BFLOAT16),
    ),
    "complex": (lambda z: z * z.conj() + 1j, whole(40_000) + 1j * whole(40_000, limit=4)),
    "stencil": (lambda x: x[:-2, 1:-1] + x[2:, 1:-1] - x[1:-1, 2:], real(190, 200)),
    "padded": (lambda x: np.pad(x, ((1, 2), (4, 4))) + 1, real(200, 200)),
    "joined": (lambda x: np.concatenate([x, x[:, :3] * 2, x], 1), real(130, 132)),
    "flattened_transpose": (lambda x: x.T.reshape(-1)[1:] + 1, real(211, 173)),
    "tiles": (lambda a, b: a + b.T, real(200, 260), real(260, 200)),
    "odd_tiles": (lambda a: a.transpose(2, 0, 1) * 2, real(7, 77, 65, dtype="float64")),
    "rows": (rows_and_their_sums, whole(1030, 200)),
    "long_rows": (lambda x: x - x.sum(1, keepdims=True), whole(70, 9001)),
    "few_long_rows": (lambda x: x - x.max(1, keepdims=True), real(2, 40_000)),
    "short_rows": (lambda x: (x.sum(1), x.argmin(1)), whole(5000, 7)),
    "total": (lambda x: (x.sum(), (x > 8).any(), x.min()), whole(100_003)),
    "several_axes": (lambda x: x.sum((0, 2)), whole(50, 6, 500)),
    "nested": (mean_of_rows, whole(300, 130)),
    "nested_after_a_total": (lambda x: (x - x.min()).max(1), whole(17, 64)),
    "weighted": (
        lambda x, w: (x * w[..., None]).sum(1) - w.sum(1)[:, None],
        whole(3, 70, 90),
        whole(3, 70),
    ),
    "columns": (lambda x: (x.sum(0), x.max(0)), whole(2100, 256)),
    "narrow_columns": (lambda x: x.sum(0), whole(180_000, 3, dtype="int32")),
    "first_extreme_in_rows": (lambda x: extremes(x, 1), with_nans(whole(300, 700))),
    "first_extreme_in_columns": (lambda x: extremes(x, 0), with_nans(whole(3000, 180))),
    "first_extreme_of_all": (lambda x: extremes(x, None), whole(70_001)),
    "all_minus_infinity": (lambda x: extremes(x, None), np.full(50_000, -np.inf)),
    "nearest": (
        lambda a, b: ((a[:, None] - b) ** 2).sum(-1).argmin(1),
        whole(9000, 16),
        whole(64, 16),
    ),
    "product_in_order": (lambda x: x.prod(), np.float32([0] + [1e30] * 999)),
    "scan_rows": (lambda x: np.cumsum(x, 1), whole(300, 1024)),
    "scan_odd_rows": (lambda x: np.maximum.accumulate(x, 1), with_nans(real(33, 4099))),
    "scan_long": (np.cumsum, whole(50_001)),
    "scan_long_bytes": (np.maximum.accumulate, np.sort(whole(1 << 16, dtype="uint8", limit=255))),
    "scan_columns": (lambda x: np.cumsum(x, 0), whole(3000, 180, dtype="int64")),
    "gather_rows": (lambda x, i: x[i] + 1, real(50, 64), indices(700, 50)),
    "gather": (lambda x, i: x[:, i].sum(0), whole(5, 300), indices(900, 300)),
    "scatter_few": (combined_at(np.add), real(4, 40), indices(9, 4), real(9, 40)),
    "scatter_floats": (combined_at(np.add), real(30, 5), indices(2500, 30), real(2500, 5)),
    "scatter_integers": (
        combined_at(np.maximum),
        whole(30, dtype="int32"),
        indices(999, 30),
        whole(999, dtype="int32"),
    ),
    "scatter_counts": (
        combined_at(np.add),
        whole(30, dtype="int64"),
        indices(999, 30),
        whole(999, dtype="int64"),
    ),
    "last_write_wins": (set_at, real(500), indices(3000, 500), real(3000)),
    "sort_rows": (lambda x: (np.sort(x), np.argsort(x, stable=True)), with_nans(whole(70, 37))),
    "sort_long": (lambda x: np.argsort(x, stable=True), whole(2, 2500, dtype="int16", limit=99)),
    "search": (
        lambda a, b: np.searchsorted(a, b, "right"),
        np.sort(whole(99)),
        with_nans(whole(400, limit=11)),
    ),
    "mask": (lambda x: x[x > 3], whole(3000)),
    "matmul": (lambda a, b: (a @ b, b.T @ a.T, a[::2, ::3] @ b[::3]), whole(33, 45), whole(45, 27)),
    "heads": (
        lambda q: q.swapaxes(1, 2) @ q.transpose(0, 2, 3, 1),
        whole(2, 9, 3, 8, dtype="float64"),
    ),
    "matmul_halves": (lambda a: a @ a.mT, whole(3, 20, 17, dtype="float16")),
    "matmul_integers": (
        lambda a, b: a @ b,
        whole(33, 45, dtype="int32"),
        whole(45, 27, dtype="int32"),
    ),
}
# These must be close to NumPy's result in float64.
ROUNDED = {
    "softmax": (softmax, real(1100, 1024)),
    "softmax_of_channels": (lambda x: softmax(x, 1), real(4, 10, 64, 64)),
    "gelu": (lambda x: x * np.tanh(x + 0.04 * x**3), real(200, 200)),
    "variance": (lambda x: x.var(0), real(5000, 120)),
}


def convolutions(x, weights):
    grouped = nn.conv(x, weights[:, :2], padding=1, groups=2)
    return nn.conv(x, weights, stride=2), grouped, nn.conv(x, weights[:4, :1], groups=4)


def loops(x):
    total, rows = fx.scan(lambda total, row: (total + row, total * row), x[0], x)
    doubled = fx.while_loop(lambda y: abs(y).max() < 500, lambda y: y * 2, total)
    return rows, fx.cond(x.sum() > 0, lambda: doubled, lambda: -doubled)


# NumPy has no such functions, so the reference backend says what is right.
OURS = {
    "convolutions": (convolutions, whole(3, 4, 11, 12), whole(12, 4, 3, 3)),
    "loops": (loops, whole(6, 5)),
}
ALL = EXACT | ROUNDED | OURS
