"""``vmap`` as users call it. Its rules are tested with the primitives."""

import numpy as np
import pytest

import fusile as fx
from tests.transforms.checks import assert_close

rng = np.random.default_rng(2)


def test_axes_follow_containers():
    def function(pair, shared, *, shift):
        return {"sum": pair["a"] + pair["b"] + shift, "shared": shared * 2, "one": 1.0}

    a, b, shift = rng.normal(size=(2, 3)), rng.normal(size=2), rng.normal(size=3)
    out_axes = {"sum": -1, "shared": None, "one": 0}
    result = fx.vmap(function, [{"a": 1, "b": None}, None], out_axes)(
        {"a": a, "b": b}, 4, shift=shift
    )
    assert_close(result, {"sum": a + b[:, None] + shift, "shared": 8, "one": np.ones(3)})
    assert fx.vmap(lambda: 7, axis_size=2)().tolist() == [7, 7]


def test_nested_and_compiled_for_any_size(backend):
    inner = fx.vmap(lambda x, y: abs(x - y).sum(), (None, 0))
    distances = fx.jit(fx.vmap(inner, (0, None)))
    before = fx.stats()["traces"]
    for rows, columns in [(3, 4), (5, 6), (9, 2), (1, 7)]:
        x, y = rng.normal(size=(rows, 5)), rng.normal(size=(columns, 5))
        assert_close(distances(x, y), abs(x[:, None] - y).sum(-1))
    assert fx.stats()["traces"] - before == 2
    assert distances(np.ones((0, 5)), y).shape == (0, 7)


def test_per_example_gradients(backend):
    w, x = rng.normal(size=(4, 3)), rng.normal(size=(5, 3))
    gradients = fx.jit(fx.vmap(fx.grad(lambda w, x: ((w @ x) ** 2).sum()), (None, 0)))(w, x)
    assert_close(gradients, 2 * (x @ w.T)[:, :, None] * x[:, None, :])


def test_writes_reach_the_caller():
    calls = fx.zeros(())

    def mark(row, index):
        calls[...] += 1
        row[index] = 1

    for x in (np.zeros((3, 2)), fx.zeros((3, 2))):
        fx.vmap(mark, (1, 0))(x, np.array([2, 0]))
        assert x.tolist() == [[0, 1], [0, 0], [1, 0]]
    assert calls.item() == 2


def test_a_shared_numpy_array_can_be_indexed_and_written():
    def look_up(table, index):
        table[0] += 10
        return table[index]

    table = np.arange(3)
    assert fx.vmap(look_up, (None, 0))(table, np.array([2, 0])).tolist() == [2, 10]
    assert table.tolist() == [10, 1, 2]


def test_members_that_are_done_index_nothing(backend):
    def prefix_sum(row, count):
        def step(state):
            return state[0] + 1, state[1] + row[state[0]]

        total = fx.while_loop(lambda state: state[0] < count, step, (0, 0))[1]
        return total, fx.cond(count < 3, lambda: row[count], lambda: -1)

    rows = np.arange(9).reshape(3, 3)
    assert_close(
        fx.vmap(prefix_sum)(rows, np.array([3, 0, 2])), (np.array([3, 0, 13]), np.array([-1, 3, 8]))
    )

    def walk(start):
        return fx.while_loop(lambda i: i < 3, lambda i: fx.asarray([1, 2, 3])[i], start)

    assert fx.vmap(walk)(np.array([0, 2, 7])).tolist() == [3, 3, 7]


def _writes_to_shared():
    total = fx.zeros(())
    fx.vmap(lambda x: total.__setitem__(..., x))(np.ones(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fx.vmap(fx.add)(np.ones(2), np.ones(3)), r"one size, not \[2, 3\]"),
        (lambda: fx.vmap(fx.add)(np.ones(2), 1.0), "put None for it"),
        (lambda: fx.vmap(fx.sin, 1)(np.ones(2)), "cannot map over axis 1"),
        (lambda: fx.vmap(fx.sin, (0, 0))(np.ones(2)), "does not match the arguments"),
        (lambda: fx.vmap(fx.sin, "rows")(np.ones(2)), "integers and None"),
        (lambda: fx.vmap(fx.sin, None)(np.ones(2)), "nothing to map over"),
        (lambda: fx.vmap(fx.sin, 0, None)(np.ones(2)), "differs between examples"),
        (lambda: fx.vmap(lambda x: x[x > 0])(np.ones((2, 2))), r"depends on the data.*fx\.where"),
        (lambda: fx.vmap(lambda x: x if x > 0 else -x)(np.ones(2)), r"fx\.cond"),
        (_writes_to_shared, "all share"),
    ],
)
def test_errors_say_what_to_do(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("wrap", [lambda f: f, fx.jit])
def test_examples_that_share_a_generator_draw_numbers_of_their_own(wrap):
    shared, reference = fx.random.default_rng(1), fx.random.default_rng(1)
    draw = wrap(fx.vmap(fx.vmap(lambda x: x + shared.random(2))))
    for shape in [(2, 3), (4, 2)]:
        assert draw(fx.zeros(shape)).tolist() == reference.random((*shape, 2)).tolist()
