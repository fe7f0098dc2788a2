"""Every covered NumPy function against NumPy itself: lazily, under jit, and for a second size."""

import re
import warnings

import numpy as np
import pytest
import scipy.special

import fusile as fx
from fusile.ops.numpy import loaded, registry


def operands(n):
    """The arrays that the expressions below mention, with a leading size of ``n``."""
    random = np.random.default_rng(n)
    square = random.standard_normal((n, n))
    gaps = random.standard_normal((n, 5))
    gaps[1, 2:4] = gaps[3, 0] = gaps[2] = np.nan
    return {
        "v": random.standard_normal(n),
        "w": random.uniform(0.1, 0.9, n),
        "m": random.standard_normal((n, 5)),
        "f": random.standard_normal((n, 5)).astype(np.float32),
        "t": random.standard_normal((n, 4, 3)),
        "i": random.integers(0, 5, n),
        "k": random.integers(-99, 99, (n, 5)).astype(np.int16),
        "b": np.arange(n * 5).reshape(n, 5) % 7 < 3,
        "z": random.standard_normal((n, 5)) + 1j * random.standard_normal((n, 5)),
        "g": gaps,
        "e": np.resize([0.0, -0.0, np.inf, -np.inf, np.nan, 2.5, -1.5], n),
        "q": square,
        "s": square @ square.T + np.eye(n),
    }


def changed(x, update):
    """A copy of an array after an update in place."""
    x = x.copy()
    update(x)
    return x


def cases(text):
    return [case.strip() for case in re.split(r"[;\n]", text) if case.strip()]


UFUNCS = [
    *(
        f"np.{name}(w), np.{name}(e), np.{name}(k)"
        for name in """
            negative positive square sqrt cbrt sign signbit ceil floor trunc rint exp exp2 expm1
            log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh
            arctanh isnan isinf isfinite logical_not absolute fabs conjugate deg2rad radians
            rad2deg degrees modf
        """.split()  # noqa: SIM905
    ),
    *(
        f"np.{name}(f, 2), np.{name}(e[:, None], e), np.{name}(k, i[:, None] + 1)"
        for name in """
            add subtract multiply divide floor_divide remainder fmod divmod power float_power
            logaddexp logaddexp2 hypot arctan2 copysign nextafter maximum minimum fmax fmin
            heaviside equal not_equal less less_equal greater greater_equal logical_and logical_or
            logical_xor
        """.split()  # noqa: SIM905
    ),
    *cases("""
        np.bitwise_and(k, 6), np.bitwise_or(k, b), np.bitwise_xor(k, 3), np.invert(k)
        np.left_shift(k, 2), np.right_shift(k, 1), np.reciprocal(w), np.sqrt(k[0, 0] ** 2)
        np.gcd(k, 6), np.lcm(k, -k - 4), np.lcm(k.astype("i1") * 64, 3), np.gcd(0, k * 0)
        np.bitwise_count(k * np.int64(9 - 2**55)), np.bitwise_count(k), np.bitwise_count(b)
        np.matmul(q, m), np.vecdot(z, z), np.vecdot(m, m, axis=0), np.ones(5) * f
        np.add(k, k, dtype=np.float32), np.sqrt(w, dtype="f4"), np.float32(2) * f
        special.erf(v), special.expit(f), special.log_expit(v), special.logit(w)
        special.xlogy(i, w), special.xlog1py(i, w)
        np.add.reduce(m), np.multiply.reduce(k, 1), np.maximum.reduce(m, None, keepdims=True)
        np.logical_or.reduce(b, 1), np.bitwise_and.reduce(b), np.logaddexp.reduce(m)
        np.fmax.reduce(g), np.minimum.reduce(m, 1, where=b, initial=0.5)
        np.add.accumulate(k), np.maximum.accumulate(m, 1), np.logical_and.accumulate(b)
        np.subtract.outer(v, m), np.multiply.outer(i, [1, 2])
        changed(m, lambda x: np.add(x, 1, out=x)), changed(m, lambda x: np.exp(m, x, where=b))
        changed(m, lambda x: np.multiply(v, 2, out=x[:, 1])), changed(m, lambda x: np.sin(x[0], x))
        changed(v, lambda x: np.add.reduce(m, 1, out=x)), changed(v, lambda x: np.add.at(x, i, w))
        changed(m, lambda x: np.maximum.at(x, (i, i), v)), changed(k, lambda x: np.add.at(x, i, 1))
        changed(m, lambda x: np.subtract.at(x, (slice(None), i), q))
        changed(m, lambda x: np.multiply.at(x, [0, 0, -1], 3))
    """),
]

ANY_SIZE = cases("""
    np.sum(k), np.sum(a=m, axis=(0, 1)), np.sum(m, 1, np.float32, None, True), np.sum(b, 0)
    np.sum(m, where=b, initial=3), np.prod(m, axis=1, where=b), m.sum(axis=1, where=b)
    np.max(m), np.amax(k, 0), np.min(m, axis=1, keepdims=True), np.amin(m, initial=-1)
    np.max(m[:0], axis=0, initial=2), np.ptp(k, axis=0), np.all(b, 0), np.any(m, where=b)
    np.mean(k), np.mean(f, 0), np.mean(m, 1, where=b), np.mean(k, dtype=np.float32)
    np.var(m, 0, ddof=1), np.std(z), np.std(f, 1, where=b), np.var(k, correction=1)
    np.var(m, 1, mean=np.mean(m, 1, keepdims=True)), np.var(z, where=b), np.std(f, dtype="f8")
    np.argmax(m), np.argmin(m, 1, keepdims=True), np.count_nonzero(b, axis=0)
    np.cumsum(k), np.cumprod(m, 1), np.cumsum(b, 0, np.int8)
    np.cumulative_sum(v, include_initial=True), np.cumulative_prod(m, axis=1)
    np.nansum(g, 1), np.nanprod(g), np.nancumsum(g, 0), np.nancumprod(g), np.nansum(k)
    np.nanmax(g, 1), np.nanmin(g), np.nanmax(k), np.nanmean(g, 1), np.nanmean(k)
    np.nanvar(g, 0, ddof=1), np.nanstd(g, 1, keepdims=True), np.nanvar(g, 1, ddof=3)
    np.nanargmax(g, 0), np.nanargmin(g)
    changed(v, lambda x: np.sum(m, axis=1, out=x)), changed(v, lambda x: np.clip(x, 0, 1, x))
    np.median(m), np.median(k, 0), np.median(f, 1, keepdims=True), np.median(g, 0)
    np.median(t, (0, 2)), np.nanmedian(g, 1), np.median(e[2:3])
    np.quantile(f, 0.3), np.quantile(m, [0, 0.25, 1], 0), np.quantile(k, w, 1, keepdims=True)
    [np.percentile(k, 37, 0, method=x) for x in ("lower", "higher", "nearest", "midpoint")]
    np.nanquantile(g, 0.8, 0), np.nanpercentile(g, [10, 90], axis=1)
    np.average(k), np.average(m, 0, w), np.average(v, weights=i + 1, returned=True)
    np.cov(m, rowvar=False), np.cov(v, w, bias=True), np.cov(v), np.cov(z.T, ddof=0)
    np.corrcoef(v, w), np.corrcoef(m.T)
    np.bincount(i), np.bincount(i, w, minlength=9), np.bincount(i[:0]), np.bincount(i) / 2
    np.histogram(v), np.histogram(k, 4, (-50, 50)), np.histogram(m, 3, density=True)
    np.histogram(v, [-1, 0, 0.5, 2], weights=w), np.histogram_bin_edges(v, 5), np.histogram(v * 0)
    np.interp(m, [-1, 0, 1], [-np.inf, 2, np.inf]), np.interp(m, [-np.inf, 0, np.inf], [1, 2, 4])
    np.digitize(v, [-1, 0, 1]), np.digitize(i, [3, 2, 1], right=True), np.digitize(i, [3, 1])
    np.packbits(b), np.packbits(k, 0), np.packbits(t > 0, -2, "little"), np.packbits(b[0, 0])
    np.packbits(b[:, :0], 1), np.unpackbits(k.astype("u1")), np.unpackbits(k.astype("u1"), 0)
    np.unpackbits(k.astype("u1"), 1, 43, "little"), np.unpackbits(k.astype("u1"), 1, -3)
    np.shape(m), np.ndim(t), np.size(m), np.size(m, 1), np.iscomplexobj(z), np.isrealobj(z)
    np.result_type(f, 1.0, k) == "f4", np.can_cast(k, "f4"), np.common_type(f, k) == np.float64
    np.reshape(m, -1), np.reshape(m, (5, -1), order="F"), np.ravel(m), np.ravel(m, "F")
    np.transpose(t), np.transpose(t, (1, 0, 2)), np.swapaxes(t, 0, -1), np.matrix_transpose(t)
    np.moveaxis(t, 0, -1), np.rollaxis(t, 2), np.rollaxis(t, 0, 3), np.rollaxis(t, 0, -1)
    np.squeeze(m[:, None]), np.expand_dims(m, (0, -1)), np.astype(k, np.float32)
    np.atleast_1d(v[0]), np.atleast_2d(v, m), np.atleast_3d(v), np.atleast_3d(m)
    np.broadcast_to(v, (2, v.size)), np.broadcast_arrays(v[:, None], m[0])
    np.flip(t), np.flip(t, 1), np.flipud(m), np.fliplr(m), np.rot90(m), np.rot90(t, -1, (1, 2))
    np.roll(m, 2), np.roll(m, (1, -2), (0, 1)), np.roll(v, i[0])
    np.lib.stride_tricks.sliding_window_view(m, (2, 3)), np.resize(v, (3, 7))
    np.diagonal(q), np.diagonal(m, -2), np.diagonal(t, 1, 2, 1), np.diagonal(m, 9), m.diagonal()
    np.trace(q, 1), np.trace(k), np.diag(v), np.diag(i, -2), np.diag(v, 1), np.diag(m), q.trace()
    np.diagflat(m[:2]), np.tril(m, 1), np.triu(q), np.triu(v)
    np.concatenate([m, k]), np.concatenate((m, f), 1, dtype="f4"), np.concatenate([[0], v])
    np.concatenate([m, v], axis=None), np.concatenate(t[:2]), np.stack([v, w], axis=-1)
    np.vstack([v, w]), np.hstack([v, 1]), np.hstack([m, k]), np.dstack([m, f])
    np.column_stack([v, m]), np.append(m, v), np.append(m, f, axis=0), np.unstack(m, axis=1)
    np.block([[q, m], [m.T, np.eye(5)]]), np.block([v, 1]), np.block([[v], [w]])
    np.split(t, 2, 1), np.split(v, [2, -1]), np.array_split(m, 3), np.hsplit(m, [1])
    np.vsplit(m, [3]), np.dsplit(t, 3), np.tile(m, 2), np.tile(v, (2, 1))
    np.repeat(m, 2), np.repeat(m, i, axis=0), np.pad(m, 1), np.pad(k, (1, 2), constant_values=7)
    [np.pad(m, ((1, 2), (3, 0)), x) for x in ("edge", "reflect", "symmetric", "wrap", "mean")]
    np.delete(v, -2), np.delete(m, 1, 1), np.delete(m, i, 0), np.delete(v, v > 0)
    np.insert(v, 0, 9), np.insert(m, 1, v, axis=1), np.insert(m, -1, [[1], [2]], axis=0)
    np.meshgrid(v, i[:3]), np.meshgrid(v, w, i, indexing="ij", sparse=True), m[np.ix_(i, [0, 2])]
    np.zeros_like(k), np.ones_like(f, int), np.full_like(k, 2.5), np.zeros_like(v, shape=(2, 3))
    np.empty_like(f).shape, np.copy(m), np.vander(v, 3), np.vander(i, 4, increasing=True)
    np.linspace(v[0], 3, 5), np.linspace(v, w, 4, False, True, axis=1), np.logspace(v[0], 2, 4)
    np.geomspace(w, 10, 5), np.geomspace(-w[0], -9, 3, endpoint=False)
    np.where(b, m, 0), np.where(k, 1, f), np.where(b), np.nonzero(k), np.flatnonzero(b)
    np.argwhere(b), np.extract(b, m), np.compress(v > 0, m, 0), m.compress([False, True], 1)
    np.select([m > 1, b], [f, -1], 7), np.choose(i % 3, [v, 2, w])
    np.choose(i, [1, 2], mode="clip")
    np.piecewise(v, [v < 0, v > 1], [np.exp, 5, lambda x: -x]), np.piecewise(v, v < 0, [1])
    np.take(m, [1, -1]), np.take(m, i, 1), np.take(v, k, mode="wrap"), np.take(v, k, mode="clip")
    np.take_along_axis(m, np.argsort(m), 1), np.take_along_axis(m, i, None)
    np.unravel_index(np.argmax(t), t.shape), np.unravel_index(i, (2, 3), order="F")
    np.ravel_multi_index((i, i), m.shape), np.ravel_multi_index((k, k), (3, 4), "wrap", "F")
    q[np.diag_indices_from(q)], changed(m, lambda x: np.copyto(x, 3, where=b))
    changed(m, lambda x: np.put(x, [1, 7, -1], [8, 9])), changed(m, lambda x: np.putmask(x, b, v))
    changed(m, lambda x: np.place(x, b, [1, 2])), changed(m, lambda x: x.put(2, 5))
    changed(m, lambda x: np.put_along_axis(x, i[:, None], 9, 1))
    changed(q, lambda x: np.fill_diagonal(x, np.inf)), changed(m, lambda x: np.fill_diagonal(x, v))
    changed(m, lambda x: np.fill_diagonal(x, 0, wrap=True))
    np.sort(g), np.sort(m, None), np.argsort(k, 0, kind="stable"), np.lexsort((v, i))
    np.partition(v, 2)[2], v[np.argpartition(v, -2)[-2]], np.searchsorted(np.sort(v), m, "right")
    changed(v, lambda x: x.partition(3))[3], m.flat[7], m.flat[2:9], np.stack(list(t[0].flat))
    np.unique(i), np.unique(g), np.unique(k, True, True, True), np.unique(i[:0], return_counts=True)
    np.unique_all(i), np.unique_counts(i), np.unique_inverse(i), np.sort(np.unique_values(i))
    np.isin(k, i), np.isin(i, [1, 2], invert=True), np.union1d(i, k), np.intersect1d(i, k % 3)
    np.setdiff1d(k, i), np.setxor1d(i, k % 3)
    np.clip(m, -1, 1), np.clip(k, 0.5, None), np.clip(f, min=0), np.clip(k, -(10**6), i[:, None])
    np.round(m, 2), np.around(k, -1), np.round(z), np.fix(m * 3), np.sinc(i / 2), np.sinc(f)
    np.nan_to_num(e), np.nan_to_num(e, nan=1, posinf=2, neginf=3)
    np.nan_to_num(z), np.nan_to_num(k)
    changed(e, lambda x: np.nan_to_num(x, copy=False)), np.isposinf(e), np.isneginf(e)
    np.real(z), np.imag(z), np.imag(m), np.angle(z), np.angle(m, True)
    np.isreal(z), np.iscomplex(m)
    np.isclose(e, e), np.isclose(e[:, None], e, equal_nan=True), np.isclose(k, 3, atol=20)
    np.allclose(m, m + 1e-12), np.array_equal(g, g), np.array_equal(g, g, True)
    np.array_equal(m, v), np.array_equiv(v, v[None])
    np.diff(m, 2, 0), np.diff(b), np.diff(v, prepend=0), np.ediff1d(k, 1)
    np.gradient(m), np.gradient(f, 0.5, axis=1), np.gradient(k, 2, 3, edge_order=2)
    np.gradient(v, np.cumsum(w)), np.gradient(m, np.cumsum(w), axis=0, edge_order=2)
    np.trapezoid(m), np.trapezoid(m, w, axis=0), np.trapezoid(v, dx=0.1), np.unwrap(m * 5, axis=0)
    np.interp(m, np.sort(v), w), np.interp(e, [0, 1, 2], [3, 5, 4], left=-1, right=9)
    np.interp(v[0], [1], [2]), np.polyval([1, -2, 3], m), np.polyval(m[0], 2)
    [np.convolve(v, m[0, :4], x) for x in ("full", "same", "valid")], np.convolve([1, 2], i, "same")
    [np.correlate(z[:, 0], z[0, :4], x) for x in ("full", "same", "valid")]
    np.correlate(z[0, :4], z[:, 0], "same"), np.correlate([1, 2], v, "full")
    np.dot(v, m), np.dot(t, t.mT), np.dot(2, f), m.dot(m[0]), np.vdot(z, m), np.inner(m, f)
    np.outer(m, v), np.kron(m, k[:2]), np.kron(v, [[1, 2]]), np.tensordot(t, t, ((0, 2), (0, 2)))
    np.cross(t, t[0]), np.cross(t, t[::-1], axisc=0), np.cross(m[:, :2], f[:, :2])
    np.einsum("ij,jk,k->i", q, m, m[0], optimize=True), np.einsum("ii", q)
    np.linalg.norm(t), np.linalg.norm(z, axis=1), np.linalg.norm(t, 1, (2, 0), keepdims=True)
    [np.linalg.norm(f, x, 0) for x in (0, 1, 3, -1, np.inf, -np.inf)], np.linalg.norm(k)
    [np.linalg.norm(m, x) for x in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)]
    np.linalg.vector_norm(t, axis=(0, 2)), np.linalg.matrix_norm(t), np.linalg.cond(m)
    np.linalg.solve(s, v), np.linalg.solve(s, m), np.linalg.inv(s), np.linalg.det(q)
    np.linalg.slogdet(q), np.linalg.cholesky(s), np.linalg.cholesky(s, upper=True)
    np.linalg.eigh(q), np.linalg.eigvalsh(q, "U"), np.linalg.eig(q * 1j), np.linalg.eigvals(q * 1j)
    np.linalg.qr(m), np.linalg.qr(t, "complete"), np.linalg.qr(m, "r"), np.linalg.svdvals(z)
    np.linalg.svd(m), np.linalg.svd(t, False), np.linalg.svd(q, compute_uv=False, hermitian=True)
    np.linalg.pinv(z), np.linalg.pinv(m, 0.5), np.linalg.matrix_rank(m @ m.T)
    np.linalg.matrix_rank(v)
    np.linalg.matrix_rank(m, 1.5), [np.linalg.matrix_power(s, x) for x in (-2, 0, 1, 5)]
    np.linalg.lstsq(m, v), np.linalg.lstsq(m.T, m.T), np.polyfit(v, w, 2), np.polyfit(v, m, 1, w=w)
    np.linalg.multi_dot([v, q, m, m[0]]), np.linalg.multi_dot([m.T, q, m]), np.linalg.outer(v, w)
    np.linalg.matmul(q, v), np.linalg.matrix_transpose(t), np.linalg.tensordot(q, m, axes=1)
    np.linalg.vecdot(m, f), np.linalg.cross(t, t[0]), np.linalg.diagonal(t), np.linalg.trace(t)
    np.fft.fft(f), np.fft.ifft(z, 8, 0, "ortho"), np.fft.rfft(k, axis=0), np.fft.irfft(z, 7, 0)
    np.fft.hfft(z, norm="forward"), np.fft.ihfft(m, 4), np.fft.fft2(t), np.fft.ifft2(z, (3, 9))
    np.fft.fftn(t), np.fft.ifftn(t, axes=(0, 2)), np.fft.rfft2(m), np.fft.irfft2(z)
    np.fft.rfftn(t, (4, 6), (1, 0)), np.fft.irfftn(z), np.fft.fftshift(m), np.fft.ifftshift(m, 0)
""")

# These run Python once for each row, or let NumPy work out positions, so they fix the size.
FIXED_SIZE = cases("""
    np.apply_along_axis(lambda row: np.outer(row, row[:2]), 1, t), np.apply_along_axis(np.sum, 0, m)
    q[np.triu_indices_from(q, 1)], m[np.tril_indices_from(m)], np.delete(m, [0, 2], 0)
    np.delete(v, slice(1, None, 2)), np.insert(v, [1, 1, 4], w[:3]), np.insert(m, [2], 0, axis=0)
""")

# NumPy does not dispatch these, so only the stand-in under jit catches them.
UNDISPATCHED = cases("""
    np.asarray(m), np.asarray(k, dtype=float), np.asanyarray(v), np.array(v, ndmin=2), np.require(v)
    np.ascontiguousarray(m.T), np.asfortranarray(m), np.array([[v[0], 1], [2, v.size]])
    np.zeros(m.shape), np.ones(v.size, int), np.empty(m.shape).shape, np.full(m.shape, v[0])
    np.eye(v.size, 3, 1), np.identity(v.size, bool), np.tri(v.size, 4, -1), np.indices(m.shape)
    np.arange(v.size), np.arange(1, v.size, 2, np.int8), np.linspace(0, 1, v.size)
    np.fft.fftfreq(v.size, 0.1), np.fft.rfftfreq(v.size), np.tile([1, 2], v.size)
    np.float32(m), np.int64(v[0] * 9), np.float32(v.size), np.sqrt(v.size), np.arange(3) * v.size
    np.sum([v, w], axis=0), np.max([v[0], 0.5]), np.prod(m.shape), np.clip(v.size, 0, 8)
    np.maximum.reduce([v, w, -v]), np.sqrt([w[0], 2]), np.broadcast_shapes(m.shape, (2, 1, 5))
    m[np.arange(len(m)), i] / len(i), np.linspace(0, 1, 5)[i], np.asarray([5, 6, 7, 8, 9])[i]
    np.r_[0, v, 1:3], np.c_[v, m], np.isscalar(v[0]), np.isscalar(v), np.isscalar(v.size)
""")


def function_of(expression):
    names = sorted(
        set(re.findall(r"(?<![\w.\"])[a-z](?![\w\"=])", expression)) & operands(7).keys()
    )
    # With SCIPY_ARRAY_API set, the public names are wrappers around these ufuncs.
    scope = {"np": np, "special": scipy.special._ufuncs, "changed": changed}
    return eval(f"lambda {', '.join(names)}: ({expression})", scope), names


def assert_same(actual, expected):
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_same(*pair)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    tolerance = 1e-9 if expected.dtype in (np.float64, np.complex128) else 2e-5
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


def check(function, names, run, size):
    arrays = [operands(size)[name] for name in names]
    with warnings.catch_warnings(action="ignore"):
        expected = function(*arrays)
    assert_same(run(*arrays), expected)


@pytest.mark.parametrize("expression", UFUNCS + ANY_SIZE + FIXED_SIZE)
def test_lazily(expression):
    function, names = function_of(expression)
    before = fx.stats().fallbacks
    with fx.use_backend("numpy"):
        check(function, names, lambda *arrays: function(*map(fx.asarray, arrays)), 7)
    assert fx.stats().fallbacks == before


@pytest.mark.parametrize("expression", UFUNCS + ANY_SIZE + FIXED_SIZE + UNDISPATCHED)
def test_under_jit_with_one_trace_for_all_later_sizes(expression):
    function, names = function_of(expression)
    compiled, before = fx.jit(function), fx.stats().traces
    with fx.use_backend("numpy"):
        for size in (7, 10, 13):
            check(function, names, compiled, size)
    assert fx.stats().traces - before == (3 if expression in FIXED_SIZE else 2)


_ALL = UFUNCS + ANY_SIZE + UNDISPATCHED


@pytest.mark.parametrize(
    "expression",
    [pytest.param(x, marks=[pytest.mark.slow] if i % 8 else []) for i, x in enumerate(_ALL)],
)
def test_compiled(expression):
    function, names = function_of(expression)
    compiled = fx.jit(function)
    with fx.use_backend("cpu"):
        for size in (7, 10):
            check(function, names, compiled, size)


def test_other_spellings_of_a_bit_order_are_left_to_numpy():
    found = np.unpackbits(fx.asarray(np.array([3], np.uint8)), bitorder="l")
    assert found.tolist() == [1, 1, 0, 0, 0, 0, 0, 0]
    with pytest.raises(ValueError, match="order"):
        np.packbits(found, bitorder="middle")


def test_every_covered_function_has_a_case():
    called = set(re.findall(r"np\.([\w.]+)\(", " ".join(_ALL + FIXED_SIZE)))
    tested = {eval(f"np.{name}") for name in called}
    for topic in registry.TOPICS:
        loaded(topic)
    assert [f.__name__ for f in registry.FUNCTIONS if f not in tested] == []
