"""Guards, and the stand-ins for Python numbers that record them."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusile.dims import (
    Guard,
    Scope,
    Symbol,
    TraceError,
    as_size,
    decide,
    dim,
    evaluate,
    require,
    specialize,
    symbolic,
    using_scope,
)

N, M, K = Symbol("n"), Symbol("m"), Symbol("k", signed=True)


def test_a_branch_on_an_example_records_the_side_taken():
    scope = Scope({N: 5})
    with using_scope(scope):
        assert decide(N.dim, ">=") is True
        assert not scope.guards
        assert decide(N.dim - 8, ">=") is False
        assert specialize(2 * N.dim) == 10
    assert list(scope.guards) == [Guard(7 - N.dim, ">="), Guard(2 * N.dim - 10, "==")]


def test_a_size_with_no_example_can_be_required_but_not_asked():
    scope = Scope()
    with using_scope(scope):
        assert decide(N.dim - 3, ">=") is None
        assert require(N.dim - 3, ">=")
        assert decide(N.dim - 3, ">=") is True
        assert not require(2 - N.dim, ">=")
        with pytest.raises(TraceError, match="only known when the graph runs"):
            range(dim("n"))


def test_equalities_never_make_a_size_negative():
    scope = Scope()
    scope.guards = dict.fromkeys([Guard(N.dim - M.dim - 2, "==")])
    assert scope.equalities() == {N: M.dim + 2}


ARITHMETIC = ["add", "sub", "mul", "floordiv", "mod"]
COMPARISONS = ["lt", "le", "eq", "ne", "gt", "ge"]
operands = st.sampled_from([N, K]) | st.integers(-3, 5)
points = st.fixed_dictionaries({N: st.integers(0, 6), K: st.integers(-6, 6)})


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    operands,
    st.lists(st.tuples(st.sampled_from(ARITHMETIC), operands, st.booleans()), max_size=4),
    st.sampled_from(COMPARISONS),
    points,
    st.lists(points, min_size=4, max_size=4),
)
def test_a_trace_is_right_wherever_its_guards_hold(start, steps, comparison, hints, others):
    def program(value_of):
        value = value_of(start)
        try:
            for name, operand, swapped in steps:
                pair = (value, value_of(operand))
                value = getattr(operator, name)(*(pair[::-1] if swapped else pair))
        except ZeroDivisionError:
            return 0, "divides by zero"
        return value, getattr(operator, comparison)(value, 1)

    scope = Scope(hints)
    with using_scope(scope):
        traced, outcome = program(lambda x: x if type(x) is int else symbolic(x.dim))
    assert all(guard.holds(hints) for guard in scope.guards)
    for point in (hints, *others):
        if all(guard.holds(point) for guard in scope.guards):
            expected = program(lambda x, point=point: point.get(x, x))
            assert (evaluate(as_size(traced), point), outcome) == expected
