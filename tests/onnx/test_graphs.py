"""Whole graphs: open sizes, sizes that depend on data, control flow and functions."""

import numpy as np
import pytest

import fusile as fx
from tests.onnx.building import agrees, assert_close, normal, oracle, parse

pytestmark = pytest.mark.usefixtures("backend")


def retraces_and_fallbacks(proto, first, *others):
    """How many traces the later feeds take, and why the model ran uncompiled, if it did."""
    model, expected = agrees(proto, first), oracle(proto)
    before = fx.stats()
    for feed in others:
        assert_close(list(model(feed).values()), expected(feed))
    after = fx.stats()
    left = after.fallback_operations.items() - before.fallback_operations.items()
    return after.traces - before.traces, [name for name, _ in left if "model" in name]


def test_shape_arithmetic_leaves_one_trace_for_all_sizes():
    proto = parse("""m (float[b, n, 6] x) => (float y, int64 size) {
        shape = Shape(x)
        narrow = Cast<to = 6>(shape)
        first = Constant<value_ints = [0]>()
        two = Constant<value_ints = [2]>()
        front = Slice(narrow, first, two)
        wide = Cast<to = 7>(front)
        rest = Constant<value_ints = [2, -1]>()
        target = Concat<axis = 0>(wide, rest)
        heads = Reshape(x, target)
        one = Constant<value_int = 1>()
        zero = Constant<value_int = 0>()
        length = Gather(shape, one)
        ramp = Range(zero, length, one)
        floats = Cast<to = 1>(ramp)
        axes = Constant<value_ints = [1, 2]>()
        column = Unsqueeze(floats, axes)
        y = Add(heads, column)
        size = ReduceProd(shape) }""")
    feeds = [{"x": normal(b, n, 6)} for b, n in [(1, 1), (2, 5), (3, 1), (700, 2)]]
    assert retraces_and_fallbacks(proto, *feeds) == (0, [])


def test_sizes_that_are_computed_in_floats_stay_symbolic():
    proto = parse("""m (float[1, 2, h, w] x) => (float y) {
        space = Shape<start = 2>(x)
        floats = Cast<to = 1>(space)
        factors = Constant<value_floats = [1.5, 4.0]>()
        three = Constant<value_float = 3.0>()
        grown = Mul(floats, factors)
        thirds = Div(grown, three)
        whole = Ceil(thirds)
        new = Cast<to = 7>(whole)
        longest = ReduceMax(new)
        front = Shape<end = 2>(x)
        sizes = Concat<axis = 0>(front, new)
        resized = Resize<mode = "linear">(x, "", "", sizes)
        ones = ConstantOfShape<value = float[1] {1}>(longest)
        y = Add(resized, ones) }""")
    feeds = [{"x": normal(1, 2, h, w)} for h, w in [(4, 6), (5, 7), (9, 11)]]
    assert retraces_and_fallbacks(proto, *feeds) == (0, [])


def test_a_branch_on_a_size_can_be_saved():
    proto = parse("""m (float[n] x) => (float y) {
        n = Size(x)
        two = Constant<value_int = 2>()
        is_long = Greater(n, two)
        y = If(is_long) <then_branch = a () => (float r) { r = Neg(x) },
                         else_branch = b () => (float r) { r = Abs(x) }> }""")
    graph = agrees(proto, {"x": normal(2)}, {"x": normal(3)}).to_graph()
    assert [graph(x=np.ones(n, np.float32))["y"][0] for n in (2, 3)] == [1, -1]


def test_sizes_in_a_short_input_stay_symbolic():
    proto = parse("m (float[n] x, int64[1] k) => (float y, int64 i) { y, i = TopK(x, k) }")
    feeds = [{"x": normal(9), "k": np.array([k])} for k in (1, 4, 7)]
    assert retraces_and_fallbacks(proto, *feeds) == (0, [])


def test_sizes_that_depend_on_data():
    proto = parse("""m (float[n] x, int64[m] s) => (float kept, float ramp, float part, float y) {
        zero = Constant<value_float = 0.0>()
        step = Constant<value_float = 0.25>()
        positive = Greater(x, zero)
        kept = Compress(x, positive)
        top = ReduceMax<keepdims = 0>(x)
        ramp = Range(zero, top, step)
        low = ReduceMin(s)
        high = ReduceMax(s)
        part = Slice(x, low, high)
        target = Concat<axis = 0>(low, high)
        y = Reshape(x, target) }""")
    shapes = [(12, [-1, 3]), (12, [2, 6]), (8, [4, 2, 3]), (6, [-1, 6])]
    feeds = [{"x": normal(n), "s": np.array(s)} for n, s in shapes]
    assert retraces_and_fallbacks(proto, *feeds) == (0, [])


def test_an_open_axis_of_one_broadcasts_to_a_size_from_data():
    proto = parse("""m (float[n] x, bool[n] keep, float[k] shift) => (float y) {
        kept = Compress(x, keep)
        y = Add(kept, shift) }""")
    given = {"x": normal(3), "keep": np.array([True, False, True])}
    agrees(proto, given | {"shift": normal(1)}, given | {"shift": normal(2)})


def test_a_branch_on_data_is_compiled():
    proto = parse(
        """m (float[n] x) => (float y) {
        total = ReduceSum<keepdims = 0>(x)
        zero = Constant<value_float = 0.0>()
        up = Greater(total, zero)
        y = If(up) <then_branch = a () => (float r) { r = Mul(x, w) },
                    else_branch = b () => (float r) { r = Exp(x) }> }""",
        w=np.float32([3]),
    )
    feeds = [{"x": np.float32(x)} for x in ([1, 2], [-1, -2, 0])]
    assert retraces_and_fallbacks(proto, *feeds) == (0, [])


BRANCHES_OF_TWO_SHAPES = """
    y = If(up) <then_branch = a () => (float r) { r = Concat<axis = 0>(x, x) },
                else_branch = b () => (float r) { r = Neg(x) }> }"""


def test_a_flag_chooses_between_programs():
    proto = parse("m (float[n] x, bool[1] up) => (float y) {" + BRANCHES_OF_TWO_SHAPES)
    feeds = [{"x": normal(n), "up": np.array([n > 3])} for n in (2, 5, 3, 6)]
    assert retraces_and_fallbacks(proto, *feeds)[1] == []


def test_a_branch_on_data_that_changes_shapes_runs_lazily_and_says_so():
    start = "m (float[n] x) => (float y) { t = ReduceSum(x)\n up = Cast<to = 9>(t)\n"
    feeds = [{"x": np.float32(x)} for x in ([1, 2], [-1, 1])]
    [reason] = retraces_and_fallbacks(parse(start + BRANCHES_OF_TWO_SHAPES), *feeds)[1]
    assert "If node 'y'" in reason


def test_loops_compile_once_for_any_number_of_steps():
    proto = parse("""m (float[n] x, int64 steps) => (float last, float rows, float grown) {
        yes = Constant<value = bool {1}>()
        last, rows = Loop(steps, yes, x) <body = a (int64 i, bool go, float[n] h)
                => (bool again, float next, float row) {
            again = Identity(go)
            f = Cast<to = 1>(i)
            next = Add(h, f)
            row = Mul(next, x) }>
        grown = Loop("", yes, x) <body = b (int64 i, bool go, float[n] h)
                => (bool again, float next) {
            next = Add(h, h)
            size = ReduceL1<keepdims = 0>(next)
            limit = Constant<value_float = 100.0>()
            again = Less(size, limit) }> }""")
    feeds = [{"x": normal(n), "steps": np.array(n + 2)} for n in (1, 4, 9)]
    assert retraces_and_fallbacks(proto, *feeds) == (0, [])


def test_a_loop_whose_state_grows_and_that_stops_early():
    proto = parse("""m (float[n] x) => (float last, float sums) {
        yes = Constant<value = bool {1}>()
        most = Constant<value_int = 50>()
        last, sums = Loop(most, yes, x) <body = a (int64 i, bool go, float[k] h)
                => (bool again, float next, float sum) {
            next = Concat<axis = 0>(h, x)
            sum = ReduceL1<keepdims = 0>(next)
            limit = Constant<value_float = 10.0>()
            again = Less(sum, limit) }> }""")
    agrees(proto, {"x": np.float32([1, 2])}, {"x": np.float32([1])})


def test_scan_along_other_axes_and_backward():
    proto = parse("""m (float[3] h, float[3, n] x) => (float last, float rows) {
        last, rows = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = a (float[3] s, float[3] row) => (float[3] next, float[3] out) {
                next = Add(s, row)
                out = Tanh(next) }> }""")
    agrees(proto, {"h": normal(3), "x": normal(3, 4)}, {"h": normal(3), "x": normal(3, 1)})


def test_local_functions_pass_attributes_on():
    proto = parse("""m (float[n] x) => (float y) { y = local.Twice<slope = 0.3>(x) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Twice <slope> (a) => (c) { b = local.Leak<alpha: float = @slope>(a)\n c = local.Leak(b) }
        <domain: "local", opset_import: ["": 18]>
        Leak <alpha: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }""")
    assert fx.onnx.load(proto)(x=[-1, 2])["y"] == pytest.approx([-0.15, 2])


def test_sequences():
    proto = parse("""m (seq(float[n]) s, float[6] x) => (seq(float) t, float y) {
        two = Constant<value_int = 2>()
        parts = SplitToSequence(x, two)
        fewer = SequenceErase(parts)
        y = ConcatFromSequence<axis = 1, new_axis = 1>(fewer)
        t = SequenceInsert(s, x) }""")
    agrees(proto, {"s": [normal(2), normal(3)], "x": normal(6)})


def test_batch_norm_is_folded_into_the_convolution():
    names = ("bias", "scale", "shift", "mean", "variance")
    vectors = {name: np.abs(normal(4, seed=seed)) + 0.1 for seed, name in enumerate(names)}
    text = """m (float[b, 3, 6, 6] x) => (float y) {
        c = Conv(x, w, bias)
        y = BatchNormalization(c, scale, shift, mean, variance) }"""
    model = agrees(parse(text, w=normal(4, 3, 3, 3), **vectors), {"x": normal(2, 3, 6, 6)})
    graph = model.to_graph()
    on_images = [x.primitive for x in graph.nodes if x.spec == graph.outputs[0].spec]
    assert [x.name for x in on_images if x.family != "view"] == ["conv", "add"]


def test_nodes_out_of_order_are_sorted():
    agrees(parse("m (float[2] x) => (float y) { y = Neg(a)\n a = Exp(x) }"), {"x": normal(2)})
