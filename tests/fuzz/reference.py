"""What a program must give: plain NumPy's values, and how far from each a result may lie.

Each variable has a *slack* for each element. It is zero while every step was exact, grows by a
worst-case bound where rounding may differ, and is infinite where nothing can be said, such as after
comparing two numbers that lie within each other's slack. So a mismatch is always a fault.
"""

import functools
import itertools
import types
import warnings

import numpy as np

from tests.fuzz.programs import BFLOAT16, data, is_float, limits

# Ours are within 4 ULP, and NumPy's within about as many.
_MATH_ULPS = 10


class Unsuitable(Exception):
    """The program has no single right answer for these sizes and data, or is too large."""


def _windows(x, window, stride, padding, dilation, fill):
    rank = x.ndim - 2
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * rank, constant_values=fill)
    spans = [(size - 1) * dilation + 1 for size in window]
    view = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(2, x.ndim)))
    return view[(..., *[slice(None, None, stride)] * rank, *[slice(None, None, dilation)] * rank)]


def _conv(x, weight, stride, padding, dilation, groups):
    rank = x.ndim - 2
    patches = _windows(x, weight.shape[2:], stride, padding, dilation, 0)
    axes = [1, *range(2 + rank, 2 + 2 * rank)], range(1, 2 + rank)
    pairs = zip(np.split(patches, groups, 1), np.split(weight, groups))
    return np.moveaxis(np.concatenate([np.tensordot(*pair, axes) for pair in pairs], -1), -1, 1)


def _max_pool(x, kernel, stride, padding):
    rank = x.ndim - 2
    patches = _windows(x, [kernel] * rank, stride, padding, 1, -np.inf)
    return patches.max(tuple(range(2 + rank, 2 + 2 * rank)))


_NUMPY = types.SimpleNamespace(
    **vars(np),
    nn=types.SimpleNamespace(conv=_conv, max_pool=_max_pool),
    sliding_window_view=np.lib.stride_tricks.sliding_window_view,
    cumulative_max=np.maximum.accumulate,
    cumulative_min=np.minimum.accumulate,
)


@functools.lru_cache(maxsize=4096)
def _compiled(code, mode):
    return compile(code.format(*(f"operands[{i}]" for i in range(8))), "<reference>", mode)


def _wide(x):
    return x.astype(np.float64)


class Reference:
    """Runs steps on NumPy. Views of values have views of slacks, so that writes reach both."""

    def __init__(self, variant, most_elements=np.inf):
        self.variant, self.most_elements = variant, most_elements
        self.values, self.slacks, self.arguments = {}, {}, {}
        self._names = {"xp": _NUMPY, "np": np, "data": data, **variant._asdict()}

    def run(self, step):
        """Do one step."""
        if any(self.slacks[name].any() for name in step.controls):
            raise Unsuitable
        operands = [self.values[name] for name in step.operands]
        slacks = [self.slacks[name] for name in step.operands]
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = getattr(self, "_" + step.rule)(step, operands, slacks)
        if step.name:
            value, slack = result
            if step.rule != "view" or not isinstance(value, np.ndarray):
                value = np.array(value, order="C")
                slack = np.array(np.broadcast_to(slack, value.shape), np.float64, order="C")
                slack[np.isnan(slack) | ((slack > 0) & (not is_float(value.dtype)))] = np.inf
            self.values[step.name], self.slacks[step.name] = value, slack

    def _evaluate(self, code, operands, mode="eval"):
        return eval(_compiled(code, mode), {**self._names, **self.values, "operands": operands})

    def _input(self, step, operands, slacks):
        shape, dtype, _ = self._evaluate(step.code, ())
        self.arguments[step.name] = data(shape, dtype, step.name, self.variant.seed)
        return self.arguments[step.name], 0

    def _view(self, step, operands, slacks):
        return self._evaluate(step.code, operands), self._evaluate(step.code, slacks)

    def _move(self, step, operands, slacks):
        """Elements are copied, or are exact constants."""
        value = self._evaluate(step.code, operands)
        if not any(slack.any() for slack in slacks):
            return value, 0
        filled = self._evaluate(step.code, [np.zeros_like(slack) for slack in slacks]) != 0
        return value, np.where(filled, 0, self._evaluate(step.code, slacks))

    def _where(self, step, operands, slacks):
        return np.where(*operands), np.where(operands[0], *slacks[1:]) + slacks[0]

    def _write(self, step, operands, slacks):
        """``detail`` is the key, and the operator of an augmented assignment."""
        key, operator = step.detail
        value, slack = operands[1].copy(), slacks[1].copy()
        if operator:
            old = [np.asarray(self._evaluate("{0}" + key, [x[0]])) for x in (operands, slacks)]
            combined = step._replace(code=f"{{0}} {operator} {{1}}", detail=None)
            value, slack = self._monotone(combined, [old[0], value], [old[1], slack])
        self._evaluate(f"{{0}}{key} = {{1}}", [operands[0], value], "exec")
        self._evaluate(f"{{0}}{key} = {{1}}", [slacks[0], slack], "exec")

    def _exact_write(self, step, operands, slacks):
        """A statement whose operands are all among its controls."""
        self._evaluate(step.code, [operands[0], *(x.copy() for x in operands[1:])], "exec")

    def _stepwise(self, step, operands, slacks):
        """Elementwise, and unknown wherever an operand is not exact."""
        value = np.asarray(self._evaluate(step.code, operands))
        slack = np.where(sum(slacks) > 0, np.inf, 0)
        if step.detail == "math":
            epsilon, largest, tiny = limits(value.dtype)
            size = np.abs(_wide(value))
            slack = slack + np.where(np.isfinite(size), _MATH_ULPS * epsilon * (size + tiny), 0)
            near_overflow = np.abs(self._evaluate(step.code, [*map(_wide, operands)])) / largest
            slack = np.where((near_overflow > 0.9) & (near_overflow < 1.1), np.inf, slack)
        return value, slack

    def _monotone(self, step, operands, slacks):
        """Elementwise, and farthest from its value at a corner of its operands' ranges."""
        value, slack = self._stepwise(step, operands, [0])
        inexact = np.broadcast_to(sum(slacks) > 0, value.shape)
        if inexact.any():
            ends = [
                [np.nextafter(_wide(x) + side * s, side * np.inf) for side in (-1, 1)]
                if is_float(x.dtype)
                else [x]
                for x, s in zip(operands, slacks)
            ]
            corners = (self._evaluate(step.code, corner) for corner in itertools.product(*ends))
            moved = functools.reduce(np.maximum, (abs(_wide(x) - _wide(value)) for x in corners))
            if is_float(value.dtype):
                epsilon, largest, tiny = limits(value.dtype)
                reach = np.abs(_wide(value)) + moved
                moved += (_MATH_ULPS if step.detail == "math" else 2) * epsilon * (reach + tiny)
                moved = np.where(reach < largest / 2, moved, np.inf)
            else:
                moved = np.where(moved > 0, np.inf, 0)
            slack = np.where(np.isinf(sum(slacks)), np.inf, np.where(inexact, moved, slack))
        return value, slack

    def _divide(self, step, operands, slacks):
        # Sums and extremes may give either zero, so the sign of an infinite quotient is open.
        value, slack = self._monotone(step, operands, slacks)
        return value, np.where(np.abs(_wide(operands[1])) <= 2 * slacks[1], np.inf, slack)

    def _truncate(self, step, operands, slacks):
        """A cast from floats to integers, which means nothing out of range."""
        value, slack = self._monotone(step, operands, slacks)
        info, x = np.iinfo(value.dtype), _wide(operands[0])
        fits = (x - slacks[0] > info.min - 1) & (x + slacks[0] < info.max)
        return value, np.where(fits, slack, np.inf)

    def _extreme(self, step, operands, slacks):
        """It moves no more than its operands do, and ``detail`` finds their largest slack."""
        value = self._evaluate(step.code, operands)
        if not slacks[0].any():
            return value, 0
        return value, np.maximum(self._evaluate(step.detail, slacks), 0)

    def _sum(self, step, operands, slacks):
        """A sum of elements or of their products, in any order; with ``detail``, a mean."""
        dtype = operands[0].dtype
        if not is_float(dtype):
            unknown = any(slack.any() for slack in slacks)
            return self._evaluate(step.code, operands), np.inf if unknown else 0
        operands = [_wide(x) for x in operands]
        value = np.asarray(self._evaluate(step.code, operands))
        sizes = [np.where(np.isfinite(x), np.abs(x), 0) for x in operands]
        size = self._evaluate(step.code, sizes)
        inexact = any(slack.any() for slack in slacks)
        reach = self._evaluate(step.code, [*map(np.add, sizes, slacks)]) if inexact else size
        total = np.dtype(np.float32) if dtype.itemsize == 2 else dtype
        epsilon, largest, tiny = limits(total)
        terms = np.max(self._evaluate(step.code, [*map(np.ones_like, sizes)]), initial=1)
        terms = operands[0].size // max(value.size, 1) if step.detail else terms
        slack = reach - size + 2 * (terms + 2) * epsilon * (reach + tiny)
        slack = slack + limits(dtype)[0] * (np.abs(value) + slack + limits(dtype)[2])
        if not inexact and not step.detail and all((x == np.floor(x)).all() for x in sizes):
            slack = np.where(size < 1 / epsilon, 0, slack)
        slack = np.where(np.abs(value) + slack < limits(dtype)[1], slack, np.inf)
        # An infinity or a NaN comes out in any order, unless it meets a factor of unknown sign.
        slack = np.where(np.isfinite(value), slack, np.inf if inexact else 0)
        safe = reach * (terms if step.detail else 1) < largest / 2
        return value.astype(total).astype(dtype), np.where(safe, slack, np.inf)

    def _attention(self, step, operands, slacks):
        """``detail`` is the scale, and whether it is causal. A fourth operand is a mask."""
        (q, k, v), (scale, causal) = map(_wide, operands[:3]), step.detail
        length, keys, dtype = q.shape[-2], k.shape[-2], operands[0].dtype
        if not keys or np.prod(q.shape[:-1]) * keys > self.most_elements:
            raise Unsuitable
        allowed = np.tri(length, keys, keys - length if causal else keys, dtype=bool)
        scores = np.where(allowed & (operands[3:] or [True])[0], q @ k.mT * scale, -np.inf)
        peak = scores.max(-1, keepdims=True)
        weights = np.exp(scores - np.where(np.isinf(peak), 0, peak))
        value = weights / np.maximum(weights.sum(-1, keepdims=True), 1) @ v
        epsilon, _, tiny = limits(dtype)
        if not all((np.abs(x) < 1e4).all() for x in (q, k, v)):
            return value.astype(dtype), np.inf
        size, reach = np.abs(q) @ np.abs(k).mT, (abs(q) + slacks[0]) @ (abs(k) + slacks[1]).mT
        shift = (reach - size + (q.shape[-1] + 8) * epsilon * reach).max(-1, keepdims=True) * scale
        relative = np.expm1(2 * shift) + 4 * (keys + 16) * epsilon
        largest, unsure = (x.max(-2, keepdims=True) for x in (np.abs(v) + slacks[2], slacks[2]))
        return value.astype(dtype), relative * (largest + tiny) + unsure

    def mismatch(self, name, actual):
        """What is wrong with a variable's actual value, or None."""
        value, slack = self.values[name], self.slacks[name]
        if (actual.shape, actual.dtype) != (value.shape, value.dtype):
            return f"{name} is {actual.dtype}{actual.shape}, not {value.dtype}{value.shape}"
        if actual.tobytes() == value.tobytes():
            return None
        with np.errstate(all="ignore"):
            fine = (actual == value) | np.isinf(slack)
            if value.dtype == BFLOAT16 or value.dtype.kind == "f":
                fine |= np.isnan(actual) & np.isnan(value)
                fine |= np.abs(_wide(actual) - _wide(value)) <= slack
        if fine.all():
            return None
        at = tuple(map(int, np.argwhere(~fine)[0]))
        return (
            f"{name}{list(at)} is {actual[at]}, not {value[at]} within {slack[at]:.3g}; "
            f"{(~fine).sum()} of the elements of {value.dtype}{value.shape} are wrong"
        )
