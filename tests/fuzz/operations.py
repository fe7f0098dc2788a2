"""The kinds of steps that programs are made of. Each function adds a few to a draft."""

from tests.fuzz.drafts import DTYPES, FLOATS, SIZES
from tests.fuzz.programs import BFLOAT16, is_float
from tests.fuzz.reference import Unsuitable

_SLICES = (":", ":", ":", "1:", ":-1", "::-1", "::2", "1::3", "::-2", "2:-1", ":3", "-2:", "k:")
_PLAIN_FLOATS = tuple(name for name in FLOATS if name != "bfloat16")


def _joined(items):
    return "(" + "".join(f"{item}, " for item in items) + ")"


def _plain(d, name):
    """The variable in a dtype that NumPy promotes as we do."""
    return d.cast(name, "float32") if d.dtype(name) == BFLOAT16 else name


def _key(d, name):
    parts = [
        d.choose("0", "-1", "1", "k") if d.chance(0.15) else d.choose(*_SLICES)
        for _ in range(d.rank(name))
    ]
    return f"[{', '.join(parts)}]"


def _indices(d, name, axis, shape=None):
    """Integers within an axis, counted from either end."""
    shape = d.new_shape(d.choose(1, 1, 0, 2)) if shape is None else shape
    size = f"{name}.shape[{axis}]"
    if d.chance(0.15) and len(shape) == 1:
        return d.add("move", f"xp.arange({size}){d.choose('', '[::-1]', '[::2]', ' // 2')}")
    given = d.partner(shape, d.choose("int64", "int64", "int32"), exactly=True)
    return d.add("stepwise", f"{{0}} % {size}{d.choose('', '', f' - {size}')}", given)


def _fancy_key(d, name):
    """A key with integer arrays, and their names."""
    axis = d.axis(name)
    arrays = [_indices(d, name, axis)]
    parts = [d.choose(":", ":", "1:", "::-1") for _ in range(d.rank(name))]
    parts[axis] = arrays[0]
    if (other := d.axis(name)) != axis and d.chance(0.4):
        arrays.append(_indices(d, name, other, d.shape(arrays[0])))
        parts[other] = arrays[1]
    return f"[{', '.join(parts)}]", tuple(arrays)


def new_input(d):
    d.input(d.new_shape(d.choose(2, 2, 2, 1, 3, 3, 4, 0)))


def generated(d):
    x = d.pick(1)
    size, dtype = d.choose(*d.shape(x)), d.choose("float32", "int32", "int64", "float64")
    full = f"xp.full({x}.shape, {d.choose('0', '1', '2', 'k')}, dtype={dtype!r})"
    d.add("move", d.choose(full, f"xp.arange({size}, dtype={dtype!r})"))


def sliced(d):
    x = d.pick(1)
    d.add("view", "{0}" + _key(d, x), x)


def transposed(d):
    x = d.pick(2)
    axes = d.rng.sample(range(d.rank(x)), d.rank(x))
    d.add("view", d.choose("{0}.mT", "{0}.T", f"{{0}}.transpose({axes})"), x)


def reshaped(d):
    x = d.pick(1)
    shape, axis = d.shape(x), d.axis(x)
    merged = [*shape[:axis], " * ".join(shape[axis : axis + 2]), *shape[axis + 2 :]]
    options = [["-1"], merged, merged, shape[::-1], [*shape[:axis], "1", *shape[axis:]]]
    if d.chance(0.3):
        size, parts = f"{x}.shape[{axis}]", d.choose(2, 3, 4, 8)
        x = d.add("view", f"{{0}}[{':, ' * axis}:{size} // {parts} * {parts}]", x)
        pair = [f"{size} // {parts}", parts][:: d.choose(1, -1)]
        options = [[*shape[:axis], *pair, *shape[axis + 1 :]]]
    code = f"{{0}}.reshape({_joined(d.choose(*options))})"
    # Whether NumPy gives a view depends on strides, which we do not have.
    d.add("view", code, x) if x in d.contiguous else d.add("move", code + ".copy()", x)


def broadcast(d):
    x, other = d.pick(), d.pick(1)
    shape, axis = d.shape(x), d.rng.randint(0, d.rank(x))
    shape.insert(axis, d.choose("2", "3", *d.shape(other)))
    name = d.add("view", f"xp.broadcast_to({{0}}[{':, ' * axis}None], {_joined(shape)})", x)
    d.writable.discard(name)


def windows(d):
    x = d.pick(1)
    code = f"xp.sliding_window_view({{0}}, {d.choose(2, 3, 5)}, axis={d.axis(x)})"
    d.writable.discard(d.add("view", code, x))


def rearranged(d):
    x = d.pick(1)
    axis = d.axis(x)
    options = [f"xp.roll({{0}}, {shift}, axis={axis})" for shift in ("1", "-2", "k")]
    options += [f"xp.repeat({{0}}, 2, axis={axis})", "xp.tile({0}, 2)", "{0}.copy()"]
    options += ["xp.tril({0})", "xp.triu({0}, k=1)", "xp.diagonal({0}).copy()"] * (d.rank(x) == 2)
    d.add("move", d.choose(*options).replace("xp.diag", "np.diag"), x)


def padded(d):
    x = d.pick(1)
    widths = [(d.choose(0, 0, 1, 2, 9), d.choose(0, 0, 1, 3)) for _ in range(d.rank(x))]
    mode = d.choose("", "", "constant_values=1", "mode='edge'", "mode='reflect'", "mode='wrap'")
    d.add("move", f"xp.pad({{0}}, {widths}, {mode})", x)


def joined(d):
    x = d.pick(1)
    axis, stacks, pieces = d.axis(x), d.chance(0.35), [x]
    for _ in range(d.choose(1, 1, 1, 2, 2, 4)):
        shape = d.shape(x)
        shape[axis] = shape[axis] if stacks or d.chance(0.5) else d.choose(*SIZES)
        pieces.insert(d.rng.randint(0, 1), d.partner(shape, d.dtype(x), exactly=True))
    listed = _joined(f"{{{i}}}" for i in range(len(pieces)))
    axis = -1 if stacks and d.chance(0.5) else axis
    d.add("move", f"xp.{'stack' if stacks else 'concat'}({listed}, axis={axis})", *pieces)


def cast(d):
    d.cast(d.pick(), d.choose(*DTYPES))


def unary(d):
    x = d.pick()
    if d.dtype(x).kind == "b":
        d.add("stepwise", "~{0}", x)
    elif not is_float(d.dtype(x)):
        codes = ("-{0}", "abs({0})", "~{0}", "{0} // 3", "{0} % 5", "{0} >> 1", "{0} * 3 + k")
        d.add("stepwise", d.choose(*codes, "{0} > 1", "{0} ** 2", "xp.sign({0})"), x)
    elif d.chance(0.15):
        d.add("stepwise", d.choose("xp.isnan({0})", "{0} == 0", "xp.isfinite({0})"), x)
    else:
        codes = ("-{0}", "abs({0})", "{0} * s", "{0} + 1", "{0} / 4", "{0} * {0}", "{0} * 0")
        more = ("xp.floor({0})", "xp.maximum({0}, 0)", "{0} > 0.5", "xp.sqrt({0})", "1 - {0}")
        d.add("monotone", d.choose(*codes, *more).replace("{0} * {0}", "{0} ** 2"), _plain(d, x))


def costly(d):
    x, name = d.floating(d.pick(), _PLAIN_FLOATS), d.choose("tanh", "exp", "tanh", "atan", "sin")
    d.add("stepwise" if name == "sin" else "monotone", f"xp.{name}({{0}})", x, detail="math")


def long_chain(d):
    """More work than one kernel takes."""
    x = start = d.floating(d.pick(), ("float32", "float64"))
    for _ in range(d.choose(3, 13)):
        x = d.add("monotone", "xp.atan({0})", x, detail="math")
        x = d.add("monotone", "{0} - {1}", x, start) if d.chance(0.3) else x


def binary(d, x=None):
    x = x or d.pick()
    if d.rank(x) and d.chance(0.1):
        pair = [d.add("view", "{0}[..., None]", x), d.partner(d.new_shape(1), d.dtype(x))]
    else:
        pair = [x, d.partner(d.shape(x), d.dtype(x) if d.chance(0.8) else None)]
    if d.dtype(pair[0]) != d.dtype(pair[1]):
        pair = [_plain(d, name) for name in pair]
    pair = pair[:: d.choose(1, -1)]
    codes = ["{0} + {1}", "{0} * {1}", "{0} - {1}"] * 3
    codes += ["xp.maximum({0}, {1})", "xp.minimum({0}, {1})", "{0} < {1}", "{0} >= {1}"]
    if d.chance(0.8):
        d.add("monotone", d.choose(*codes), *pair)
    elif any(is_float(d.dtype(name)) for name in pair):
        d.add("divide", "{0} / {1}", *pair)
    elif d.dtype(pair[0]) == d.dtype(pair[1]):
        d.add("stepwise", f"{{0}} {d.choose('//', '%', '&', '|', '^', '==', '!=')} {{1}}", *pair)


def selected(d):
    x = d.pick()
    pair = [x, d.partner(d.shape(x), d.dtype(x))][:: d.choose(1, -1)]
    d.add("where", "xp.where({0}, {1}, {2})", d.partner(d.shape(x), "bool"), *pair)


def reduced(d, x=None, keep=None):
    x = x or d.pick(1)
    axes = tuple(sorted(d.rng.sample(range(d.rank(x)), d.rng.randint(1, d.rank(x)))))
    name = d.choose("sum", "sum", "sum", "max", "min", "mean", "argmax", "argmin", "any", "prod")
    axis = d.choose(axes[0], axes[-1], -1, None, axes[0] if "arg" in name else axes)
    how = f"({{0}}, axis={axis}, keepdims={keep or d.chance(0.4)})"
    if name in ("sum", "mean"):
        x = d.floating(x) if name == "mean" else x
        return d.add("sum", f"xp.{name}{how}", x, detail=name == "mean")
    if name == "any" or (name == "prod" and is_float(d.dtype(x))):
        x, name = d.cast(x, "bool"), d.choose("any", "all")
    return d.add("extreme", f"xp.{name}{how}", _plain(d, x), detail=f"xp.max{how}")


def normalized(d):
    """A value with its own reductions, as in softmax and the norms."""
    x = _plain(d, d.pick(1))
    for _ in range(d.choose(1, 2, 2)):
        code = d.choose("{0} - {1}", "{0} * {1}", "{0} + {1}")
        x = d.add("monotone", code, x, reduced(d, x, keep=True))
        if is_float(d.dtype(x)) and d.chance(0.5):
            x = d.add("monotone", d.choose("xp.tanh({0})", "xp.exp({0})"), x, detail="math")


def shared(d):
    """Several results of one value: of its rows, of its first part, and of its columns."""
    x = _plain(d, d.pick(2))
    x = d.add("monotone", "{0} + {0}", x)
    for _ in range(d.choose(2, 3)):
        if d.chance(0.5):
            code = f"xp.{d.choose('max', 'argmin')}({{0}}, axis=-1)"
            d.add("extreme", code, x, detail="xp.max({0}, axis=-1)")
        elif d.chance(0.5):
            part = d.add("view", "{0}" + d.choose("[:3]", "[:1]", "[:-1]", "[..., :2]"), x)
            d.add("monotone", "{0} + {0}", part)
        else:
            code = "xp.max({0}, axis=0, keepdims=True)"
            d.add("monotone", "{0} + {1}", x, d.add("extreme", code, x, detail=code))


def scanned(d):
    x = d.pick(1)
    name, axis = d.choose("sum", "sum", "max", "min", "prod"), d.axis(x)
    code = f"xp.cumulative_{name}({{0}}, axis={axis})"
    if name == "sum":
        d.add("sum", code, x)
    elif name != "prod" or not is_float(d.dtype(x)):
        d.add("extreme", code, _plain(d, x), detail=f"xp.cumulative_max({{0}}, axis={axis})")


def on_the_host(d):
    x = _plain(d, d.pick(1))
    axis = d.axis(x)
    d.add("extreme", f"xp.sort({{0}}, axis={axis})", x, detail=f"{{0}}.max({axis}, keepdims=True)")


def masked(d):
    x = d.pick(1)
    mask = d.partner(d.shape(x)[: d.choose(1, 9)], "bool", exactly=True)
    d.add("sum", f"{{0}}[{mask}].sum(axis=0)", x, controls=(mask,))


def gathered(d):
    x = d.pick(1)
    if d.chance(0.25):
        shape, axis = d.shape(x), d.axis(x)
        shape[axis] = d.choose(*SIZES)
        at = _indices(d, x, axis, shape)
        d.add("move", f"xp.take_along_axis({{0}}, {at}, axis={axis})", x, controls=(at,))
    else:
        key, arrays = _fancy_key(d, x)
        # An index with no axes may be a scalar, which gives a view.
        d.add("move", "{0}" + key + ".copy()", x, controls=arrays)


def written(d):
    x = d.pick(1, d.writable.__contains__)
    style = d.choose("slice", "slice", "slice", "all", "indices", "indices", "mask", "add.at")
    key, controls = _key(d, x) if style == "slice" else "[...]", ()
    if style == "indices":
        key, controls = _fancy_key(d, x)
    elif style == "mask":
        controls = (d.partner(d.shape(x), "bool", exactly=True),)
        key = f"[{controls[0]}]"
    elif style == "add.at":
        at = _indices(d, x, 0)
        value = d.partner(d.shape(x, f"[{at}]"), d.dtype(x))
        # With indices of two axes, NumPy 2.4 reads past values that it should broadcast.
        spread = f"np.broadcast_to({{1}}, {{0}}[{at}].shape)"
        code, exact = f"np.add.at({{0}}, {at}, {spread})", (x, at, value)
        if d.dtype(x).itemsize > 2 or d.dtype(x).kind in "iu":
            d.add("exact_write", code, x, value, controls=exact, named=False)
        return
    if style == "slice" and d.chance(0.3):  # From the array itself, shifted or turned.
        key, source = d.choose(("[1:]", "[:-1]"), ("[..., :-1]", "[..., 1:]"), ("[:]", "[::-1]"))
        value = d.add("view", "{0}" + source, x)
    else:
        value = d.partner([] if style == "mask" else d.shape(x, key), d.dtype(x))
    operator = d.choose("", "", "+", "*")
    code = f"{{0}}{key} {operator}= {{1}}"
    d.add("write", code, x, value, controls=controls, detail=(key, operator), named=False)


def multiplied(d):
    x = d.pick(1)
    if d.chance(0.3):
        x = d.input([*d.new_shape(d.choose(1, 2)), d.choose("7", "32", "50", "400", "b")])
    bytes_ = d.dtype(x).name in ("int8", "uint8") and d.chance(0.8)
    x = x if bytes_ or d.chance(0.15) else d.floating(x)
    shape = d.shape(x)
    right = [*shape[:-2][: d.choose(0, 0, 9)], shape[-1], d.choose(*SIZES, "24", "33", "70")]
    dtype = d.choose("int8", "uint8") if bytes_ else d.dtype(x)
    if d.chance(0.3):
        other = d.partner([*right[:-2], right[-1], right[-2]], dtype, exactly=True)
        other = d.add("view", "{0}.mT", other)
    else:
        other = d.partner(right[-2:-1] if d.chance(0.1) else right, dtype, exactly=True)
    pair = [d.cast(name, "int32") if bytes_ else name for name in (x, other)]
    _finish(d, d.add("sum", "{0} @ {1}", *pair))


def _finish(d, product):
    """Work that may become an epilogue."""
    for _ in range(d.choose(0, 1, 2)):
        binary(d, product)
        product = d.names[-1]


def convolved(d):
    rank, groups = d.choose(1, 2, 2), d.choose(1, 1, 1, 2, 3)
    inner, outer = d.choose(1, 2, 3, 8), d.choose(1, 2, 5, 16, 19)
    shape = [d.choose("1", "2", "a"), str(groups * inner), *d.new_shape(rank)]
    if d.chance(0.5):
        x = d.input(shape, d.choose(*FLOATS, "int32"))
    else:
        x, groups = d.floating(d.pick(3, lambda name: d.rank(name) < 6)), 1
        rank, inner = d.rank(x) - 2, d.shape(x)[1]
    window = [d.choose("1", "3", "3", "2") for _ in range(rank)]
    weight = d.input([str(groups * outer), str(inner), *window], d.dtype(x), d.chance(0.5))
    how = f"stride={d.choose(1, 1, 2)}, padding={d.choose(0, 1, 2)}, dilation={d.choose(1, 1, 2)}"
    _finish(d, d.add("sum", f"xp.nn.conv({{0}}, {{1}}, {how}, groups={groups})", x, weight))


def pooled(d):
    x = d.floating(d.pick(3, lambda name: d.rank(name) < 5), _PLAIN_FLOATS)
    code = f"xp.nn.max_pool({{0}}, {d.choose(2, 3)}, {d.choose(1, 2)}, {d.choose(0, 1)})"
    d.add("extreme", code, x, detail=code)


def attended(d):
    q = d.floating(d.pick(2), ("float32", "float32", "float64"))
    (*batch, length, size), keys = d.shape(q), d.choose(*SIZES)
    shapes = [*batch, keys, size], [*batch, keys, d.choose(*SIZES)]
    operands = [q, *(d.partner(shape, d.dtype(q), exactly=True) for shape in shapes)]
    scale, causal, masks = d.choose(0.25, 0.01), d.chance(0.3), ()
    if d.chance(0.3):
        masks = (d.partner([*batch, length, keys], "bool"),)
    if causal or masks or d.chance(0.5):
        code = (
            f"xp.nn.attention({{0}}, {{1}}, {{2}}, {'{3}' if masks else None}, {causal}, {scale})"
        )
    else:
        code = f"xp.softmax({{0}} @ {{1}}.mT * {scale}, axis=-1) @ {{2}}"
    if len(batch) > 2:
        raise Unsuitable
    d.add("attention", code, *operands, *masks, controls=masks, detail=(scale, causal))


def with_shared_heads(d):
    """A product or an attention in which neighbouring batches share an operand."""
    keys = d.input(d.new_shape(d.choose(3, 4)), d.choose("float32", "float64"))
    axis = d.rng.randrange(d.rank(keys) - 2)
    keys = d.add("move", f"xp.repeat({{0}}, {d.choose(2, 3)}, axis={axis})", keys)
    *batch, _, size = d.shape(keys)
    q = d.input([*batch, d.choose(*SIZES), size], d.dtype(keys))
    if d.chance(0.5):
        _finish(d, d.add("sum", "{0} @ {1}.mT", q, keys))
    else:
        code = "xp.nn.attention({0}, {1}, {2}, None, True, 0.01)"
        d.add("attention", code, q, keys, keys, detail=(0.01, True))


# How often each is drawn. The simplest come first, which is the way that Hypothesis shrinks.
WEIGHTS = {
    unary: 5, binary: 9, sliced: 6, transposed: 5, reshaped: 5, reduced: 7, cast: 3, costly: 4,
    broadcast: 2, windows: 1, rearranged: 2, padded: 3, joined: 4, selected: 2, normalized: 3,
    scanned: 3, gathered: 4, written: 8, multiplied: 4, convolved: 2, pooled: 1, attended: 2,
    on_the_host: 1, masked: 1, generated: 1, new_input: 1, long_chain: 1,
    with_shared_heads: 1, shared: 3,
}  # fmt: skip
