"""What is passed to a jitted function behaves as it does without the decorator."""

import dataclasses
import math
import types

import numpy as np
import pytest

import fusile as fx


class Body:
    def __init__(self, position):
        self.position, self.steps = position, 0


@dataclasses.dataclass
class Record:
    position: object
    steps: int = 0


class Layer(fx.nn.Module):
    def __init__(self, position):
        self.position, self.steps = position, 0


HOLDERS = [Body, Record, Layer, lambda x: types.SimpleNamespace(position=x, steps=0)]


@pytest.mark.parametrize("make", [np.array, fx.asarray])
@pytest.mark.parametrize("holder", HOLDERS)
def test_attributes_are_read_and_written_on_every_call(make, holder):
    @fx.jit
    def advance(body):
        body.position += 1
        body.position = body.position * 2
        body.steps += 1

    body = holder(make([0.0, 1.0]))
    advance(body)
    body.position[0] = 10
    advance(body)
    assert (body.position.tolist(), body.steps) == ([22, 10], 2)


def test_a_method_is_traced_once_and_can_return_its_object():
    class Simulation:
        def __init__(self):
            self.body, self.log, self.names = Body(np.zeros(2)), [], np.array([None])
            self.body.owner = self

        @fx.jit
        def step(self, speed):
            self.body.position = self.body.owner.body.position + speed
            return self

    simulation, before = Simulation(), fx.stats().traces
    for speed in (1.0, 2.0, 3.0):
        assert simulation.step(speed) is simulation
        simulation.log.append(speed)
    assert simulation.body.position.tolist() == [6, 6]
    assert fx.stats().traces - before == 1


def test_an_object_without_arrays_keeps_its_identity_and_is_watched():
    options = Body(2)
    scale = fx.jit(lambda x, given: x * given.position + (given is options))
    assert scale(np.ones(1), options) == 3
    options.position = 5
    assert scale(np.ones(1), options) == 6
    assert scale(np.ones(1), Body(5)) == 5


def test_changes_to_lists_and_dicts_reach_the_caller():
    @fx.jit
    def shift(state):
        state["seen"].append(state["queue"].pop(0) * 2)
        state["last"] = state.pop("next", None)

    state = {"queue": [np.ones(1), np.zeros(1)], "seen": [], "next": 4}
    shift(state)
    assert state == {"queue": [0], "seen": [2], "last": 4}
    shift(state)
    assert state == {"queue": [], "seen": [2, 0], "last": None}


def test_the_order_of_keys_is_the_callers():
    joined = fx.jit(lambda **parts: np.concatenate(list(parts.values())))
    assert joined(a=np.zeros(1), b=np.ones(1)).tolist() == [0, 1]
    assert joined(b=np.ones(1), a=np.zeros(1)).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda k: {"w2": 1, "w3": 5}[f"w{k}"], (2, 3)),
        (lambda k: str(k), (2, 3, 0.5, 1.5)),
        (lambda k: math.trunc(k), (2, 2.5, -3.5)),
        (lambda k: np.ones(1) * k**0.5, (4.0, -4.0)),
    ],
)
def test_numbers_act_as_pythons(function, values):
    compiled = fx.jit(function)
    for value in values:
        assert compiled(value) == function(value)


def test_an_array_on_shared_memory_overlaps_its_owner():
    def bump(a, b):
        a += 1
        return b * 2

    memory = np.zeros(3)
    assert fx.jit(bump)(fx.asarray(memory, copy=False), memory).tolist() == [2, 2, 2]


def test_a_new_object_can_be_returned():
    wrap = fx.jit(lambda x: Body(Body(x * 2)))
    first, second = wrap(np.ones(1)), wrap(np.zeros(1))
    assert type(first) is Body and (first.position.position, second.position.position) == (2, 0)


@pytest.mark.parametrize("make", [np.ones, fx.ones])
@pytest.mark.parametrize("transform", [fx.vmap, lambda f: fx.grad(f, (0, 1))])
def test_other_transforms_refuse_a_write_to_an_argument_that_is_passed_twice(make, transform):
    def double(a, b):
        a *= 2
        return (a * b).sum()

    x = make((2, 2))
    with pytest.raises(ValueError, match="pass a copy"):
        transform(double)(x, x)


@pytest.mark.parametrize("first_write", [np.s_[0], np.s_[...]])
def test_a_copy_taken_between_two_writes_to_an_argument_keeps_its_values(first_write):
    def snapshot(x):
        x[first_write] += 1
        taken = x.copy()
        x[1] = 9
        return taken

    ours, theirs = np.arange(12.0).reshape(3, 4), np.arange(12.0).reshape(3, 4)
    taken = fx.jit(snapshot)(ours)
    np.testing.assert_array_equal(taken, snapshot(theirs))
    np.testing.assert_array_equal(ours, theirs)
    assert not np.shares_memory(taken, ours)
