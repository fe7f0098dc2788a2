"""RNN, GRU and LSTM, each as one `scan` for a direction."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from fusile import ops as xp
from fusile.lazy.array import Array
from fusile.onnx.ops import activations as formulas
from fusile.onnx.ops.common import choose, positions, widened
from fusile.onnx.ops.slicing import pieces
from fusile.onnx.table import lowers
from fusile.ops.operands import cast
from fusile.transforms.control import scan

Arrays = tuple[Array, ...]
Floats = list[float] | None
Function = Callable[[Array], Array]
# From the direction's number, its activations, the projected input and the state, the next state.
Cell = Callable[[int, Sequence[Function], Array, Arrays], Arrays]


def _affine(x: Array, alpha: float = 1.0, beta: float = 0.0) -> Array:
    return alpha * x + beta


def _scaled_tanh(x: Array, alpha: float = 1.0, beta: float = 1.0) -> Array:
    return alpha * xp.tanh(beta * x)


# Each activation, and how many of alpha and beta it takes.
_ACTIVATIONS: dict[str, tuple[Any, int]] = {
    "relu": (formulas.relu, 0),
    "tanh": (xp.tanh, 0),
    "sigmoid": (xp.sigmoid, 0),
    "affine": (_affine, 2),
    "leakyrelu": (formulas.leaky_relu, 1),
    "thresholdedrelu": (formulas.thresholded_relu, 1),
    "scaledtanh": (_scaled_tanh, 2),
    "hardsigmoid": (formulas.hard_sigmoid, 2),
    "elu": (formulas.elu, 1),
    "softsign": (formulas.softsign, 0),
    "softplus": (formulas.softplus, 0),
}


def _functions(names: list[str], alphas: Floats, betas: Floats) -> list[Function]:
    unused = [("alpha", list(alphas or ())), ("beta", list(betas or ()))]
    functions: list[Function] = []
    for name in names:
        function, count = choose(_ACTIVATIONS, name.lower(), "an activation")
        parameters = {key: numbers.pop(0) for key, numbers in unused[:count] if numbers}
        functions.append(functools.partial(function, **parameters))
    return functions


def _clipped(x: Array, clip: float | None) -> Array:
    return x if clip is None else xp.clip(x, -clip, clip)


def _run(
    cell: Cell,
    inputs: tuple[Array, Array, Array | None, Array | None],
    initial: Sequence[Array | None],
    size: int,
    functions: list[Function],
    direction: str,
    layout: int,
) -> Arrays:
    """All hidden states, and then each part of the last state."""
    x, weight, bias, lengths = inputs
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    directions = choose(ways, direction, "direction")
    rows = widened(xp.moveaxis(x, 1, 0) if layout else x)
    times, batch = positions(rows.shape[0]), rows.shape[1]
    blank = xp.zeros((batch, size), dtype=rows.dtype)

    def one_way(way: int, backward: bool) -> Arrays:
        own = functions[way * len(functions) // 2 :]

        def step(state: Arrays, row: Arrays) -> tuple[Arrays, Array]:
            new = cell(way, own, row[0], state)
            if lengths is None:
                return new, new[0]
            is_live = (row[1] < lengths)[:, None]
            kept = tuple(xp.where(is_live, x, old) for x, old in zip(new, state))
            return kept, xp.where(is_live, new[0], 0)

        projected = rows @ weight[way].mT
        projected = projected if bias is None else projected + bias[way]
        given = (blank if y is None else widened(y[:, way] if layout else y[way]) for y in initial)
        last, hidden = scan(step, tuple(given), (projected, times), reverse=backward)
        return hidden, *last

    hidden, *last = zip(*(one_way(*pair) for pair in enumerate(directions)))
    y = xp.stack(hidden, axis=1)
    results = [xp.moveaxis(y, 2, 0) if layout else y, *(xp.stack(s, axis=layout) for s in last)]
    return tuple(cast(result, x.dtype) for result in results)


def _halves(bias: Array | None) -> list[Any]:
    """The biases of the input and of the state."""
    return [None, None] if bias is None else pieces(widened(bias), [bias.shape[1] // 2] * 2, 1)


def _summed(bias: Array | None) -> Array | None:
    first, second = _halves(bias)
    return None if bias is None else first + second


@lowers("RNN")
def rnn(
    x: Array,
    weight: Array,
    recurrence: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> Arrays:
    def cell(way: int, f: Sequence[Function], row: Array, state: Arrays) -> Arrays:
        return (f[0](_clipped(row + state[0] @ recurrence[way].mT, clip)),)

    functions = _functions(activations or ["tanh"] * 2, activation_alpha, activation_beta)
    inputs = x, weight, _summed(bias), lengths
    return _run(cell, inputs, [hidden], recurrence.shape[2], functions, direction, layout)


@lowers("GRU")
def gru(
    x: Array,
    weight: Array,
    recurrence: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> Arrays:
    size = recurrence.shape[2]
    input_bias, state_bias = _halves(bias)

    def cell(way: int, f: Sequence[Function], row: Array, state: Arrays) -> Arrays:
        def recur(h: Array, part: slice) -> Array:
            y = h @ recurrence[way, part].mT
            return y if state_bias is None else y + state_bias[way, part]

        [old], front, back = state, slice(2 * size), slice(2 * size, None)
        gates = f[0](_clipped(row[:, front] + recur(old, front), clip))
        update, reset = pieces(gates, [size] * 2, 1)
        recalled = reset * recur(old, back) if linear_before_reset else recur(reset * old, back)
        return ((1 - update) * f[1](_clipped(row[:, back] + recalled, clip)) + update * old,)

    names = activations or ["sigmoid", "tanh"] * 2
    functions = _functions(names, activation_alpha, activation_beta)
    inputs = x, weight, input_bias, lengths
    return _run(cell, inputs, [hidden], size, functions, direction, layout)


@lowers("LSTM")
def lstm(
    x: Array,
    weight: Array,
    recurrence: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    memory: Array | None = None,
    peepholes: Array | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
) -> Arrays:
    size = recurrence.shape[2]

    def cell(way: int, f: Sequence[Function], row: Array, state: Arrays) -> Arrays:
        parts = pieces(row + state[0] @ recurrence[way].mT, [size] * 4, 1)

        def gate(number: int, seen: Array) -> Array:
            if peepholes is None:
                return f[0](_clipped(parts[number], clip))
            peephole = peepholes[way, number * size : (number + 1) * size]
            return f[0](_clipped(parts[number] + peephole * seen, clip))

        admit = gate(0, state[1])
        keep = 1 - admit if input_forget else gate(2, state[1])
        kept = keep * state[1] + admit * f[1](_clipped(parts[3], clip))
        return gate(1, kept) * f[2](kept), kept

    names = activations or ["sigmoid", "tanh", "tanh"] * 2
    functions = _functions(names, activation_alpha, activation_beta)
    inputs = x, weight, _summed(bias), lengths
    return _run(cell, inputs, [hidden, memory], size, functions, direction, layout)
