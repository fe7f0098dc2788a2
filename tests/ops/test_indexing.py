"""Reading and writing through every kind of index, against NumPy."""

import itertools

import numpy as np
import pytest

import fusile as fx
from fusile.ops.indexing import scatter
from fusile.runtime import pool
from tests.ops.checks import assert_same, check_cases, in_both, sample

SHAPE = (4, 3, 5)


def random_key(random):
    """An index of up to four items of any kind, which may well be invalid."""
    items, axis = [], 0
    for _ in range(random.integers(5)):
        size = SHAPE[min(axis, 2)]
        bounds = [None, *range(-size - 1, size + 2)]
        choices = [
            (int(random.integers(-size, size + 1)), 1),
            (slice(*random.choice(bounds, 2), random.choice([None, 2, -1, -3])), 1),
            (slice(None), 1),
            (random.integers(-size, size, [(2,), (3, 1), (), (0,)][random.integers(4)]), 1),
            (random.integers(0, size + 1, 2).tolist(), 1),
            (random.random(size) < 0.5, 1),
            (random.random(SHAPE[axis : axis + 2]) < 0.5, 2),
            (bool(random.integers(2)), 0),
            (None, 0),
            (..., 0),
        ]
        item, taken = choices[random.integers(len(choices))]
        items.append(item)
        axis += taken
    return tuple(items)


def as_fusile(key):
    return tuple(fx.asarray(item) if isinstance(item, np.ndarray) else item for item in key)


def test_random_keys():
    random, x, valid = np.random.default_rng(0), sample(SHAPE), 0
    for turn in range(2000):
        key = random_key(random)
        ours, our_key = fx.asarray(x), as_fusile(key) if turn % 2 else key
        try:
            expected = x[key]
        except IndexError:
            with pytest.raises(IndexError):
                ours[our_key]
            continue
        valid += 1
        assert_same(ours[our_key], expected, key)
        values = sample(expected.shape[random.integers(expected.ndim + 1) :], seed=turn)
        theirs = x.copy()
        ours[our_key] = theirs[key] = values
        ours[our_key] *= 2
        theirs[key] *= 2
        assert_same(ours, theirs, key)
    assert valid > 1000


def updated(x, key, values):
    x = x.copy()
    x[key] = values
    return x


def test_compiled_reads_and_writes(backend):
    cases = in_both(
        rows=lambda xp, x, i: x[i],
        apart=lambda xp, x, i: x[i, :, i[:, None]],
        together=lambda xp, x, i: x[1:, i % 3, -1],
        one=lambda xp, x, i: x[i.argmax()],
        mask=lambda xp, x, i: x[x > 0] * x[x > 0],
        inner_mask=lambda xp, x, i: x[:, x[0] > 0],
        take=lambda xp, x, i: xp.take(x, i, axis=-1),
        along=lambda xp, x, i: xp.take_along_axis(x, xp.argsort(x, axis=1), axis=1),
        set_slice=lambda xp, x, i: updated(x, np.s_[::-2, 1], x[0, 0]),
        set_overlap=lambda xp, x, i: updated(x, np.s_[1:], x[:-1]),
        set_repeated=lambda xp, x, i: updated(x, (0, 0, i), i + xp.arange(i.shape[0])),
        set_middle=lambda xp, x, i: updated(x, np.s_[:, i % 3], x[:, :1]),
        set_mask=lambda xp, x, i: updated(x, x > 0, xp.cumulative_sum(x[x > 0])),
        set_other_mask=lambda xp, x, i: updated(x, x > 0, x[::-1][x[::-1] > 0] + 1),
    )
    check_cases(cases, sample(SHAPE, "float32"), np.array([3, -4, 1, 3, 0]))


def test_masked_updates_are_selects(backend):
    def update(xp, x, scale):
        x = x.copy()
        x[x > 2] = scale
        x[x < 0] *= scale
        small = abs(x) < 1
        x[small] = xp.sqrt(abs(x[small])) + x[::-1][small]
        x[x[:, 0] > 0] += xp.arange(3)
        x[:, x[0] > 0] = x[:, :1]
        return x

    cases = in_both(update=update)
    check_cases(cases, sample((37, 3)), np.array(1.5))
    graph = fx.capture(cases["update"][0], fx.Spec(("n", 3), float), fx.Spec((), float))
    assert not graph.sizes
    assert "nonzero" not in str(graph)


def test_slices_of_symbolic_sizes():
    bounds = (None, -3, -1, 0, 2, 5)
    keys = [slice(*parts) for parts in itertools.product(bounds, bounds, (1, 2, -1, -3))]
    with fx.use_backend("numpy"):
        jitted = fx.jit(lambda x: [x[key] for key in keys])
        graph = fx.capture(lambda x: [x[key] for key in keys], fx.Spec(("n",), int))
        for x, function in itertools.product(map(np.arange, range(9)), (jitted, graph)):
            for key, result in zip(keys, function(x)):
                assert_same(result, x[key], key)


def test_integer_arguments_stay_symbolic(backend):
    @fx.jit
    def step(x, i):
        x[i] += x[i + 1 : i + 3].sum(0)

    ours, theirs = sample((20, 3)), sample((20, 3))
    traces = fx.stats().traces
    for i in range(17):
        step(ours, i)
        theirs[i] += theirs[i + 1 : i + 3].sum(0)
    assert_same(ours, theirs)
    assert fx.stats().traces == traces + 1
    with pytest.raises(IndexError):
        step(ours, 20)


@pytest.mark.parametrize("combine", ["add", "multiply", "minimum", "maximum"])
def test_scatter_combines_repeats(backend, combine):
    def at(x, key, values):
        x = x.copy()
        getattr(np, combine).at(x, key, values)
        return x

    keys = {"repeats": ([0, 2, 0], slice(1, 4)), "slice": np.s_[::2, :3], "mask": np.eye(4, 5) > 0}
    cases = {
        label: (
            lambda x, key=key: scatter(x, key, x[1, 1], combine),
            lambda x, key=key: at(x, key, x[1, 1]),
        )
        for label, key in keys.items()
    }
    check_cases(cases, sample((4, 5), "int32"))


def test_a_failed_write_loses_nothing(backend):
    x = fx.arange(5000.0)
    for key in (5000, [1, 5000], np.array([-5001]), fx.arange(4000) * 2):
        with pytest.raises(IndexError, match="out of bounds for axis 0 with size 5000"):
            x[key] = 1
    with pytest.raises(ValueError, match=r"float64\[3\] cannot be broadcast"):
        x[:2] = fx.ones(3)
    with pytest.raises(ValueError, match="could not convert"):
        x[0] = "text"
    assert_same(x, np.arange(5000.0))


def test_bad_indices(backend):
    x = fx.ones((2, 3))
    for key in (1.0, "a", fx.ones(2), (0, 0, 0), (..., ...), [True], ([0, 1], [0, 1, 2]), {}):
        with pytest.raises(IndexError, match=r"float64\[2, 3\]"):
            x[key]
    with pytest.raises(IndexError):
        fx.jit(lambda x, i: x[i])(np.ones(4), np.array([1, 4]))


def test_a_computed_integer_gives_a_view(backend):
    def mark(x):
        x[x[:, 0].argmax()][1] = 9
        return x

    assert mark(fx.eye(2)).tolist() == [[1, 9], [0, 1]]
    assert fx.jit(mark)(np.eye(2)).tolist() == [[1, 9], [0, 1]]

    def update(x):
        i = x[:, 0, 0].argmax()
        plane, column = x[i], x[:, 1:, i]
        plane += 1
        x[i, 0] *= 3
        column.T[0] -= plane[0, 0]
        plane.ravel()[1] = 0
        x[i] += 2
        x[0], x[i] = x[i], x[0]
        return (plane * x).sum()

    data = np.arange(27.0).reshape(3, 3, 3) % 20
    expected, actual, batch = data.copy(), data.copy(), np.stack([data, data[::-1]])
    assert fx.jit(update)(actual) == update(expected)
    np.testing.assert_array_equal(actual, expected)
    assert fx.vmap(update)(batch.copy()).tolist() == [update(x.copy()) for x in batch]
    slope = (update(data + 1e-4) - update(data - 1e-4)) / 2e-4
    assert fx.grad(update)(data.copy()).sum() == pytest.approx(slope)


def test_a_view_at_a_computed_integer_can_be_written_in_a_branch():
    def bump(x):
        row = x[x[:, 0].argmax()]
        fx.cond(x.sum() > 0, lambda: row.fill(5), lambda: None)
        return x

    assert fx.jit(bump)(np.eye(2)).tolist() == [[5, 5], [0, 1]]


def test_flat():
    def run(x):
        x.flat[::4] += 10
        x.T.flat[1:6] = [1, 2]
        return x.T.flat[2:], x

    for ours, theirs in zip(run(fx.arange(9).reshape(3, 3)), run(np.arange(9).reshape(3, 3))):
        assert_same(ours, theirs)


@pytest.mark.parametrize("read_each", [False, True])
def test_row_writes_do_not_copy_the_array(backend, monkeypatch, read_each):
    rows, allocations = 2000 if read_each else 10_000, []
    x, row = fx.asarray(np.zeros((10_000, 16))), fx.arange(16.0)
    lend = pool.Shelf.lend

    def counted(shelf, shape, dtype):
        allocations.append(shelf.capacity)
        return lend(shelf, shape, dtype)

    monkeypatch.setattr(pool.Shelf, "lend", counted)
    address = np.asarray(x).ctypes.data
    for i in range(rows):
        if i % 2:
            x[i] += row
        else:
            x[i] = row
        if read_each:
            assert x[i, 1].item() == 1
    assert np.asarray(x).ctypes.data == address
    assert sum(allocations) < x.nbytes
    assert np.asarray(x).sum() == 120 * rows
