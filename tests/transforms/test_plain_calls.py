"""Repeated calls of a jitted function take a short cut, which must mistake none for another."""

import numpy as np
import pytest

import fusile as fx
from fusile.transforms.jit import Jitted

A, B = np.arange(6.0).reshape(2, 3), np.full((2, 3), 10.0)


def weigh(tree):
    """Depends on each leaf's place, and on the kinds of container."""
    if isinstance(tree, dict):
        return sum(weigh(x) * (place + 2) + ord(key) for place, (key, x) in enumerate(tree.items()))
    if isinstance(tree, list | tuple):
        return sum(weigh(x) * (place + 3) for place, x in enumerate(tree)) + (type(tree) is list)
    return tree


def trees(a, b):
    return [
        *([a, b], [b, a], (a, b), [a, a], [[a], b], [a, [b]], [[a, b]], [[], a, b], [a, 2.0]),
        *([a, 3.0], {"x": a, "y": b}, {"y": a, "x": b}, {"y": b, "x": a}, {"x": a, "z": b}),
    ]


@pytest.mark.parametrize("convert", [np.asarray, fx.asarray])
def test_nested_arguments_are_told_apart(convert):
    function = fx.jit(weigh)
    for _ in range(3):
        for ours, theirs in zip(trees(convert(A), convert(B)), trees(A, B)):
            np.testing.assert_array_equal(function(ours), weigh(theirs))


def test_layouts_and_dtypes_are_told_apart():
    function, square = fx.jit(lambda pair: pair[0] * 2 + pair[1]), np.arange(9.0).reshape(3, 3)
    awkward = [square, square.T, square[::-1], square.astype(">f8"), square.astype(np.int64)]
    for x in awkward * 3:
        np.testing.assert_array_equal(function([x, square]), x * 2 + square)


def test_a_repeated_nested_call_is_not_taken_apart_again(monkeypatch):
    function, arguments = fx.jit(weigh), {"w": [fx.asarray(A), fx.asarray(B)], "s": 0.5}
    function(arguments)
    monkeypatch.delattr(Jitted, "_prepare")
    np.testing.assert_array_equal(function(arguments | {"s": 4.0}), weigh({"w": [A, B], "s": 4.0}))


def test_a_returned_number_follows_its_argument():
    function = fx.jit(lambda items: (items[0] + 1, items[1] * 2))
    assert [function([A, number])[1] for number in (1.0, 2.0, 3.0)] == [2, 4, 6]


def test_a_large_result_is_reused_only_once_it_is_dropped():
    function, x = fx.jit(lambda x, step: x + step), np.zeros(100_000)
    kept = [function(x, float(step))[5:] for step in range(4)]
    for _ in range(4):
        function(x, -1.0)
    assert [set(view.tolist()) for view in kept] == [{0}, {1}, {2}, {3}]
