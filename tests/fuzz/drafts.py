"""A program while it is being written."""

import math

import numpy as np

from tests.fuzz.programs import LAYOUTS, Step, Variant, is_float
from tests.fuzz.reference import Reference, Unsuitable

# Each step is tried at these sizes. What fits all of them fits for a reason, not by chance.
PROBES = (Variant(5, 6, 7), Variant(10, 6, 7), Variant(5, 12, 7), Variant(5, 6, 14))
FLOATS = ("float32",) * 6 + ("float64",) * 3 + ("float16", "bfloat16")
INTEGERS = ("int32", "int64", "int8", "uint8") * 2 + ("int16", "uint16", "uint32", "uint64")
DTYPES = (*FLOATS, *FLOATS, *INTEGERS, "bool", "bool")
SIZES = ("a", "b", "c") * 5 + ("1", "2", "3", "4", "1", "2", "3", "5", "8", "9", "16", "17", "33")
_MOST_ELEMENTS, _MOST_AXES = 40_000, 6
# What NumPy raises for a step that means nothing.
REFUSALS = (Unsuitable, ValueError, TypeError, IndexError, OverflowError, ZeroDivisionError)


class Draft:
    """The steps so far, with the shape and dtype of each variable."""

    def __init__(self, rng):
        self.rng, self.steps, self.names = rng, [], []
        self.probes = [Reference(probe, 10 * _MOST_ELEMENTS) for probe in PROBES]
        # Variables that may be written to, and those whose reshapes are surely views.
        self.writable, self.contiguous = set(), set()

    def chance(self, probability):
        """True so often."""
        return self.rng.randrange(100) >= 100 * (1 - probability)

    def choose(self, *options):
        """One of the options."""
        return self.rng.choice(options)

    def add(self, rule, code, *operands, controls=(), detail=None, named=True):
        """Append a step and give its name, or raise one of the `REFUSALS`."""
        name = f"{'x' if rule == 'input' else 'v'}{len(self.steps)}" if named else ""
        step = Step(name, rule, code, operands, controls, detail)
        for probe in self.probes:
            probe.run(step)
            value = probe.values.get(name, np.empty(0))
            if value.size > _MOST_ELEMENTS or value.ndim > _MOST_AXES:
                raise Unsuitable
        self.steps.append(step)
        if named:
            self.names.append(name)
            if self.rank(name) and (rule != "view" or operands[0] in self.writable):
                self.writable.add(name)
            if rule != "view":
                self.contiguous.add(name)
        return name

    def input(self, shape, dtype=None, constant=False):
        """A new argument, or a constant if one is wanted and its sizes are fixed."""
        dtype, sizes = str(dtype or self.choose(*DTYPES)), "".join(f"{n}, " for n in shape)
        if constant and all(size.isdigit() for size in shape):
            return self.add("move", f"xp.asarray(data(({sizes}), {dtype!r}, {len(self.steps)}))")
        layout = self.choose(*LAYOUTS) if self.chance(0.25) else LAYOUTS[0]
        name = self.add("input", f"({sizes}), {dtype!r}, {layout!r}")
        if layout != LAYOUTS[0]:
            self.contiguous.remove(name)
        return name

    def new_shape(self, rank):
        """Sizes for a new argument."""
        return [self.choose(*SIZES) for _ in range(rank)]

    def pick(self, rank=0, where=lambda name: True):
        """A variable with at least so many axes; usually a recent one."""
        names = [name for name in self.names if self.rank(name) >= rank and where(name)]
        if not names:
            raise Unsuitable
        return self.choose(*reversed(names if self.chance(0.35) else names[-2:]))

    def partner(self, shape, dtype=None, exactly=False):
        """A variable, old or new, that broadcasts to these sizes."""
        wanted = [self._sizes(size) for size in shape]

        def fits(name):
            own = [self._sizes(size) for size in self.shape(name)]
            pairs = zip(own[::-1], wanted[::-1])
            broadcasts = len(own) <= len(wanted) and all(x == y or set(x) == {1} for x, y in pairs)
            return own == wanted if exactly else broadcasts

        if (old := [name for name in self.names if fits(name)]) and self.chance(0.6):
            name = self.choose(*old)
            return self.cast(name, dtype) if dtype else name
        if not exactly and self.chance(0.5):
            shape = ["1" if self.chance(0.3) else n for n in shape[self.rng.randint(0, 1) :]]
        return self.input(shape, dtype, constant=self.chance(0.4))

    def cast(self, name, dtype):
        """The variable in a dtype."""
        old, new = self.dtype(name), np.dtype(dtype)
        if old == new:
            return name
        if "bfloat16" in (old.name, new.name) and "float32" not in (old.name, new.name):
            return self.cast(self.cast(name, "float32"), new)  # ml_dtypes rounds twice.
        rule = "truncate" if is_float(old) and new.kind in "iu" else "monotone"
        return self.add(
            "stepwise" if new.kind == "b" else rule, f"{{0}}.astype({new.name!r})", name
        )

    def floating(self, name, dtypes=FLOATS):
        """The variable, cast if it has none of these dtypes."""
        return name if self.dtype(name).name in dtypes else self.cast(name, self.choose(*dtypes))

    def dtype(self, name):
        """A variable's dtype."""
        return self.probes[0].values[name].dtype

    def rank(self, name):
        """How many axes a variable has."""
        return self.probes[0].values[name].ndim

    def axis(self, name):
        """One of a variable's axes."""
        return self.rng.randrange(self.rank(name))

    def shape(self, name, key=""):
        """The text of each size of a variable, or of the part that a key selects."""
        shapes = [probe._evaluate(f"{name}{key}.shape", ()) for probe in self.probes]
        return [
            str(sizes[0]) if len(set(sizes)) == 1 else f"{name}{key}.shape[{axis}]"
            for axis, sizes in enumerate(zip(*shapes))
        ]

    def _sizes(self, text):
        return tuple(probe._evaluate(text, ()) for probe in self.probes)

    def elements(self, variant):
        """About how large the largest variable would be for these sizes."""
        largest = 0
        for name in self.names:
            count, *doubled = (max(probe.values[name].size, 1) for probe in self.probes)
            powers = [round(math.log2(other / count)) for other in doubled]
            growth = zip(variant, PROBES[0], powers)
            largest = max(largest, count * math.prod((max(n, 1) / m) ** p for n, m, p in growth))
        return largest
