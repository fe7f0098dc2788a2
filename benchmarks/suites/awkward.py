"""Functions that are awkward for a vectoriser."""

from benchmarks.array_function import Array, ArrayFunction, Input, Namespace, floats
from benchmarks.definitions import ARRAY_ENGINES, Section, Work
from benchmarks.suites.fused import softmax


def normalize_3(xp: Namespace, x: Array) -> Array:
    """Unit vectors in three dimensions: an inner axis shorter than any register."""
    return x / xp.sqrt(xp.sum(x * x, axis=-1, keepdims=True))


def cross_product(xp: Namespace, a: Array, b: Array) -> Array:
    """Strided loads and interleaved stores."""
    pairs = ((1, 2), (2, 0), (0, 1))
    return xp.stack([a[:, i] * b[:, j] - a[:, j] * b[:, i] for i, j in pairs], axis=1)


def odd_broadcast(xp: Namespace, x: Array, column: Array, row: Array) -> Array:
    """Prime sizes, with a broadcast along each of two axes."""
    return xp.tanh(x * column[:, None] + row)


def standardize(xp: Namespace, x: Array) -> Array:
    """Two reductions over the leading axis of a tall, narrow table."""
    centred = x - xp.mean(x, axis=0)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=0))


def channel_softmax(xp: Namespace, x: Array) -> Array:
    """Softmax over a middle axis."""
    exponentials = xp.exp(x - xp.max(x, axis=1, keepdims=True))
    return exponentials / xp.sum(exponentials, axis=1, keepdims=True)


def channel_energy(xp: Namespace, x: Array) -> Array:
    """A reduction over the axes on both sides of the kept one."""
    return xp.mean(x * x, axis=(0, 2, 3))


def pairwise_distance(xp: Namespace, a: Array, b: Array) -> Array:
    """A pairwise broadcast that is reduced over each point's coordinates."""
    return xp.sqrt(xp.sum((a[:, None, :] - b[None, :, :]) ** 2, axis=-1))


def pairwise_dots(xp: Namespace, a: Array, b: Array) -> Array:
    """A matrix product that is written as a broadcast."""
    return xp.sum(a[:, None, :] * b[None, :, :], axis=-1)


def box_overlap(xp: Namespace, a: Array, b: Array) -> Array:
    """The area shared by each pair of boxes, which are given as a corner and a size."""
    low = xp.maximum(a[:, None, :2], b[None, :, :2])
    high = xp.minimum((a[:, :2] + xp.abs(a[:, 2:]))[:, None], (b[:, :2] + xp.abs(b[:, 2:]))[None])
    sides = xp.clip(high - low, 0.0, 2.0)
    return sides[:, :, 0] * sides[:, :, 1]


def grayscale(xp: Namespace, image: Array) -> Array:
    """Interleaved 8-bit channels, widened, weighted and narrowed."""
    wide = xp.astype(image, xp.int32)
    luma = 77 * wide[:, :, 0] + 150 * wide[:, :, 1] + 29 * wide[:, :, 2]
    return xp.astype(luma >> 8, xp.uint8)


def image_to_planes(xp: Namespace, image: Array, mean: Array) -> Array:
    """An 8-bit image to centred float planes: a transpose with an axis of three."""
    return xp.permute_dims(xp.astype(image, xp.float32) / 255 - mean, (2, 0, 1))


def pool_2x2(xp: Namespace, x: Array) -> Array:
    """A reduction over two axes of length two."""
    return xp.max(xp.reshape(x, (x.shape[0] // 2, 2, x.shape[1] // 2, 2)), axis=(1, 3))


def integer_hash(xp: Namespace, x: Array) -> Array:
    """Wrapping 64-bit products, shifts and exclusive ors."""
    x = (x ^ (x >> 30)) * 0x3F58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x14D049BB133111EB
    return x ^ (x >> 31)


def clock_digits(xp: Namespace, seconds: Array) -> Array:
    """Floor division and remainders, which have no vector instruction."""
    return seconds // 3600 % 24 * 10000 + seconds // 60 % 60 * 100 + seconds % 60


def rotary(xp: Namespace, x: Array, cosine: Array, sine: Array) -> Array:
    """Rotary positions: a concatenation inside an elementwise chain."""
    return x * cosine + xp.concat([-x[:, :, 32:], x[:, :, :32]], axis=-1) * sine


def join_columns(xp: Namespace, a: Array, b: Array, c: Array) -> Array:
    """A concatenation of narrow pieces."""
    return xp.concat([a * 2, xp.abs(b), c + 1], axis=1)


def embedding_bag(xp: Namespace, table: Array, indices: Array) -> Array:
    """Gathered rows, summed in bags of twenty."""
    return xp.sum(xp.reshape(xp.take(table, indices, axis=0), (-1, 20, table.shape[1])), axis=1)


def table_lookup(xp: Namespace, table: Array, indices: Array, x: Array) -> Array:
    """A gather of single elements."""
    return xp.take(table, indices, axis=0) * x


def masked_mean(xp: Namespace, x: Array, weights: Array) -> Array:
    """A sum down a middle axis, beside a smaller one along rows."""
    weights = xp.abs(weights)
    return xp.sum(x * weights[:, :, None], axis=1) / xp.sum(weights, axis=1)[:, None]


def pick_columns(xp: Namespace, x: Array) -> Array:
    """A fixed list of indices along a short inner axis."""
    return x[:, [5, 0, 2]] * 2


def edge_lengths(xp: Namespace, points: Array, starts: Array, ends: Array) -> Array:
    """Gathers of rows that are shorter than any register."""
    edges = xp.take(points, ends, axis=0) - xp.take(points, starts, axis=0)
    return xp.sqrt(xp.sum(edges * edges, axis=1))


def julia_steps(xp: Namespace, x: Array, y: Array) -> Array:
    """A chain of complex arithmetic."""
    z = (x + 1j * y) * 0.25
    for _ in range(3):
        z = z * z + (0.3 + 0.5j)
    return xp.abs(z)


MILLION = 1_000_000
PIXELS = 1080 * 1920
IMAGE = Input((1080, 1920, 3), "uint8")

FUNCTIONS = [
    ArrayFunction(
        "normalize_3", normalize_3, [floats(MILLION, 3)], Work(24 * MILLION, 9 * MILLION)
    ),
    ArrayFunction("softmax_10", softmax, [floats(200_000, 10)], Work(16 * MILLION, 10 * MILLION)),
    ArrayFunction(
        "argmax_5",
        lambda xp, x: xp.argmax(x, axis=1),
        [floats(MILLION, 5)],
        Work(28 * MILLION, 5 * MILLION),
    ),
    ArrayFunction(
        "cross_product", cross_product, [floats(MILLION, 3)] * 2, Work(36 * MILLION, 9 * MILLION)
    ),
    ArrayFunction(
        "odd_broadcast",
        odd_broadcast,
        [floats(1009, 61, 37), floats(61), floats(37)],
        Work(8 * 1009 * 61 * 37, 3 * 1009 * 61 * 37),
    ),
    ArrayFunction(
        "standardize", standardize, [floats(100_003, 27)], Work(8 * 100_003 * 27, 5 * 100_003 * 27)
    ),
    ArrayFunction(
        "channel_softmax",
        channel_softmax,
        [floats(8, 21, 129, 129)],
        Work(8 * 168 * 129**2, 5 * 168 * 129**2),
    ),
    ArrayFunction(
        "channel_energy_7x7",
        channel_energy,
        [floats(256, 384, 7, 7)],
        Work(4 * 256 * 384 * 49, 2 * 256 * 384 * 49),
    ),
    ArrayFunction(
        "channel_energy",
        channel_energy,
        [floats(64, 384, 14, 14)],
        Work(4 * 64 * 384 * 196, 2 * 64 * 384 * 196),
    ),
    ArrayFunction(
        "column_cumsum",
        lambda xp, x: xp.cumulative_sum(x, axis=0),
        [floats(3001, 1001)],
        Work(8 * 3001 * 1001, 3001 * 1001),
    ),
    ArrayFunction(
        "pairwise_distance",
        pairwise_distance,
        [floats(1501, 3), floats(1499, 3)],
        Work(4 * 1501 * 1499, 9 * 1501 * 1499),
    ),
    ArrayFunction(
        "box_overlap", box_overlap, [floats(1000, 4)] * 2, Work(4 * MILLION, 11 * MILLION)
    ),
    ArrayFunction("grayscale", grayscale, [IMAGE], Work(4 * PIXELS, 6 * PIXELS)),
    ArrayFunction(
        "image_to_planes", image_to_planes, [IMAGE, floats(3)], Work(15 * PIXELS, 6 * PIXELS)
    ),
    ArrayFunction("pool_2x2", pool_2x2, [floats(2000, 2000)], Work(20 * MILLION, 3 * MILLION)),
    ArrayFunction(
        "pairwise_dots",
        pairwise_dots,
        [floats(513, 100), floats(511, 100)],
        Work(4 * 513 * 511, 200 * 513 * 511),
    ),
    ArrayFunction(
        "integer_hash",
        integer_hash,
        [Input((2 * MILLION,), "int64", 2**62)],
        Work(32 * MILLION, 16 * MILLION, "float64"),
    ),
    ArrayFunction(
        "clock_digits",
        clock_digits,
        [Input((2 * MILLION,), "int32", 2**31)],
        Work(16 * MILLION, 18 * MILLION),
    ),
    ArrayFunction(
        "rotary",
        rotary,
        [floats(96, 509, 64), floats(509, 64), floats(509, 64)],
        Work(8 * 96 * 509 * 64, 3 * 96 * 509 * 64),
    ),
    ArrayFunction(
        "join_columns",
        join_columns,
        [floats(200_000, 3), floats(200_000, 7), floats(200_000, 5)],
        Work(24 * MILLION, 3 * MILLION),
    ),
    ArrayFunction(
        "embedding_bag",
        embedding_bag,
        [floats(50_000, 48), Input((100_000,), "int64", 50_000)],
        Work(4 * 48 * (50_000 + 5000) + 8 * 100_000, 48 * 100_000),
    ),
    ArrayFunction(
        "table_lookup",
        table_lookup,
        [floats(4096), Input((2 * MILLION,), "int32", 4096), floats(2 * MILLION)],
        Work(24 * MILLION, 2 * MILLION),
    ),
    ArrayFunction(
        "masked_mean",
        masked_mean,
        [floats(32, 301, 384), floats(32, 301)],
        Work(4 * 32 * 301 * 384, 2 * 32 * 301 * 384),
    ),
    ArrayFunction(
        "pick_columns", pick_columns, [floats(500_000, 7)], Work(20 * MILLION, 1_500_000)
    ),
    ArrayFunction(
        "edge_lengths",
        edge_lengths,
        [floats(50_000, 3), *[Input((500_000,), "int64", 50_000)] * 2],
        Work(10 * MILLION, 4_500_000),
    ),
    ArrayFunction(
        "julia_steps", julia_steps, [floats(MILLION)] * 2, Work(12 * MILLION, 35 * MILLION)
    ),
]

SUITE = (
    Section(
        "Awkward",
        ARRAY_ENGINES,
        tuple(function.case() for function in FUNCTIONS),
        summary_target=1.3,
        worst_target=0.8,
    ),
)
