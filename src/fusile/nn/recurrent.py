"""Recurrent layers. Each runs as one ``scan``, so it compiles once for any length."""

from __future__ import annotations

from typing import Any, ClassVar

import fusile as fx
from fusile.dims import as_size
from fusile.lazy.array import Array
from fusile.nn.initialization import check_positive, fan_in_uniform, generator
from fusile.nn.module import Module
from fusile.ops.operands import as_array, cast, conform, promote_types, same_size

_State = tuple[Array, ...]


class _Recurrent(Module):
    _gates: ClassVar[int]
    _states: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        *,
        bidirectional: bool = False,
        rng: Any = None,
    ) -> None:
        check_positive(self, input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first = batch_first
        self._directions = ("", "_reverse") if bidirectional else ("",)
        rng, rows = generator(rng), self._gates * hidden_size
        for layer in range(num_layers):
            inputs = hidden_size * len(self._directions) if layer else input_size
            shapes = {"weight_ih": (rows, inputs), "weight_hh": (rows, hidden_size)}
            biases = {"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}
            for direction in self._directions:
                for name, shape in (shapes | biases).items():
                    weights = fan_in_uniform(rng, shape, hidden_size)
                    setattr(self, f"{name}_l{layer}{direction}", weights)

    def _cell(self, inputs: list[Array], hidden: list[Array], state: _State) -> _State:
        """The next state, from each gate's share of the projected input and hidden state."""
        raise NotImplementedError

    def _run(self, x: Any, initial: Any) -> tuple[Array, _State]:
        x, name = as_array(x), type(self).__name__
        if x.ndim != 3 or not same_size(x.shape[2], self.input_size):
            leading = "batch, length" if self.batch_first else "length, batch"
            raise ValueError(
                f"{name} takes [{leading}, {self.input_size}], not the shape {x.shape}"
            )
        x = cast(x, promote_types(x.dtype, vars(self)["weight_ih_l0"].dtype))
        x = fx.moveaxis(x, 0, 1) if self.batch_first else x
        shape = (self.num_layers * len(self._directions), x.shape[1], self.hidden_size)
        if initial is None:
            initial = [fx.zeros(shape, dtype=x.dtype)] * self._states
        initial = [cast(as_array(part), x.dtype) for part in initial]
        if [part.shape for part in initial] != [shape] * self._states:
            shapes = [part.shape for part in initial]
            raise ValueError(f"{name}: the state is {self._states} of shape {shape}, not {shapes}")
        initial = [conform(part, tuple(map(as_size, shape))) for part in initial]
        finals: list[_State] = []
        for layer in range(self.num_layers):
            outputs = []
            for direction in self._directions:
                state = tuple(part[len(finals)] for part in initial)
                state, hiddens = self._scan(x, state, f"l{layer}{direction}", bool(direction))
                finals.append(state)
                outputs.append(hiddens)
            x = fx.concat(outputs, axis=-1)
        return fx.moveaxis(x, 0, 1) if self.batch_first else x, tuple(map(fx.stack, zip(*finals)))

    def _scan(self, x: Array, state: _State, suffix: str, reverse: bool) -> tuple[_State, Array]:
        def project(x: Array, kind: str) -> Array:
            y = x @ getattr(self, f"weight_{kind}_{suffix}").T
            bias = getattr(self, f"bias_{kind}_{suffix}", None)
            return y if bias is None else y + bias

        def gates(x: Array) -> list[Array]:
            size = self.hidden_size
            return [x[:, gate * size : (gate + 1) * size] for gate in range(self._gates)]

        def step(state: _State, inputs: Array) -> tuple[_State, Array]:
            state = self._cell(gates(inputs), gates(project(state[0], "hh")), state)
            return state, state[0]

        # The inputs of all steps are projected at once, as one large product.
        return fx.scan(step, state, project(x, "ih"), reverse=reverse)


class LSTM(_Recurrent):
    """Long short-term memory, with PyTorch's arguments, layouts and weight names."""

    _gates, _states = 4, 2

    def forward(self, x: Any, state: tuple[Any, Any] | None = None) -> tuple[Array, _State]:
        """Run over ``[length, batch, input_size]``, or with ``batch_first`` the other way round.

        Returns the last layer's output at every step, and the final ``(hidden, cell)``. Both parts
        of a state are ``[layers * directions, batch, hidden_size]``, and start as zeros.
        """
        return self._run(x, state)

    def _cell(self, inputs: list[Array], hidden: list[Array], state: _State) -> _State:
        admit, keep, candidate, emit = (a + b for a, b in zip(inputs, hidden))
        cell = fx.sigmoid(keep) * state[1] + fx.sigmoid(admit) * fx.tanh(candidate)
        return fx.sigmoid(emit) * fx.tanh(cell), cell


class GRU(_Recurrent):
    """Gated recurrent units, with PyTorch's arguments, layouts and weight names."""

    _gates, _states = 3, 1

    def forward(self, x: Any, state: Any = None) -> tuple[Array, Array]:
        """As `LSTM.forward`, but the state is one array."""
        outputs, (final,) = self._run(x, None if state is None else [state])
        return outputs, final

    def _cell(self, inputs: list[Array], hidden: list[Array], state: _State) -> _State:
        reset, keep = fx.sigmoid(inputs[0] + hidden[0]), fx.sigmoid(inputs[1] + hidden[1])
        candidate = fx.tanh(inputs[2] + reset * hidden[2])
        return (candidate + keep * (state[0] - candidate),)
