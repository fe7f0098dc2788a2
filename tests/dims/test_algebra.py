"""The algebra of sizes, and its proofs, against Python's integers."""

import itertools
import operator
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusile import dims
from fusile.dims import Guard, Symbol, arithmetic, evaluate, nonnegative, substitute
from fusile.dims.effort import limited_effort

A, B, SIGNED = Symbol("a"), Symbol("b"), Symbol("s", signed=True)
INDEX = Symbol("i", limit=A.dim)
POINTS = [
    {A: a, B: b, SIGNED: s, INDEX: i}
    for a, b, s in itertools.product((0, 1, 2, 3, 7, 64), (0, 1, 2, 5), (-7, -1, 0, 1, 4))
    for i in {0, max(a - 1, 0)}
]
# Each operation on sizes, and on integers.
OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (arithmetic.floor_divide, lambda a, b: a // b if b else 0),
    "%": (arithmetic.remainder, lambda a, b: a % b if b else 0),
    "min": (dims.minimum, min),
    "max": (dims.maximum, max),
}


def trees(*symbols):
    return st.recursive(
        st.sampled_from(symbols) | st.integers(-4, 8),
        lambda inner: st.tuples(st.sampled_from(list(OPERATIONS)), inner, inner),
        max_leaves=8,
    )


expressions = trees(A, B, SIGNED, INDEX)


def build(tree):
    if type(tree) is tuple:
        return OPERATIONS[tree[0]][0](build(tree[1]), build(tree[2]))
    return tree if type(tree) is int else tree.dim


def compute(tree, point):
    if type(tree) is tuple:
        return OPERATIONS[tree[0]][1](compute(tree[1], point), compute(tree[2], point))
    return tree if type(tree) is int else point[tree]


def mentions(tree, symbol):
    return any(mentions(x, symbol) for x in tree) if type(tree) is tuple else tree is symbol


def points_for(*trees):
    """An index exists only inside an axis that is not empty."""
    return [point for point in POINTS if point[A] or not mentions(trees, INDEX)]


def check_values_and_proofs(left, right):
    tree = ("-", left, right)
    size = build(tree)
    proved = [guard for r in ("==", "!=", ">=") if (guard := Guard(size, r)).proved()]
    refuted = Guard(size, ">=").negated().proved()
    for point in points_for(tree):
        value = compute(tree, point)
        assert evaluate(size, point) == value, (size, point)
        assert all(guard.holds(point) for guard in proved), (proved, point)
        assert not refuted or value < 0, (size, point)


quick = settings(max_examples=300, derandomize=True, deadline=None, database=None)
long = settings(max_examples=30_000, deadline=None, database=None)
test_simplifying_keeps_values_and_proofs_are_true = quick(
    given(expressions, expressions)(check_values_and_proofs)
)


@pytest.mark.slow
@long
@given(expressions, expressions)
def test_values_and_proofs_at_length(left, right):
    check_values_and_proofs(left, right)


@quick
@given(trees(A, B, SIGNED), trees(A, B))
def test_substituting_is_evaluating(tree, replacement):
    substituted = substitute(build(tree), {SIGNED: build(replacement)})
    for point in POINTS[::7]:
        inner = {**point, SIGNED: compute(replacement, point)}
        assert evaluate(substituted, point) == compute(tree, inner)


@settings(quick, max_examples=100)
@given(expressions, expressions, expressions)
def test_polynomials_are_canonical(first, second, third):
    x, y, z = map(build, (first, second, third))
    left, right = x * (y + z), z * x + y * x
    assert left == right
    assert (hash(left), str(left)) == (hash(right), str(right))
    assert pickle.loads(pickle.dumps(left)) == left
    assert type(x - x) is int
    if y != 0 and (quotient := dims.exact_divide(x * y, y)) is not None:
        assert quotient == x


@settings(quick, max_examples=100)
@given(expressions, expressions)
def test_index_division_agrees_wherever_the_divisor_is_positive(left, right):
    quotient = dims.index_divide(build(left), build(right))
    for point in points_for(left, right):
        if (divisor := compute(right, point)) > 0:
            assert evaluate(quotient, point) == compute(left, point) // divisor


def test_the_bounds_that_slicing_needs_are_proved():
    a, b, i = A.dim, B.dim, INDEX.dim
    facts = [a - a // 2, a - dims.minimum(a, b), 3 - a % 4, a - 1 - i, a - 3 * (a // 3), a * b]
    assert all(map(nonnegative, facts))
    assert not any(map(nonnegative, [a - 1, a - b, SIGNED.dim, a // 2 - 1]))
    assert (4 * a + 6) // 2 == 2 * a + 3
    assert dims.index_divide(b * a + i, a) == b


def test_solving_takes_sizes_in_any_order():
    a, b = A.dim, B.dim
    assert dims.solve([(a * b + 1, 13), (2 * a + 1, 7)]) == {A: 3, B: 4}
    assert dims.solve([(a * b, 12)]) == {}
    assert dims.solve([(a + 1, b), (b, a)]) == {A: b - 1, B: a}


def test_effort_is_limited_only_inside_the_block():
    factors = [Symbol(f"n{index}").dim + 1 for index in range(60)]
    with limited_effort(10_000), pytest.raises(ValueError, match="more work"):
        dims.product(factors)
    assert len(dims.product(factors[:11]).terms) == 2**11
