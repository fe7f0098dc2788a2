"""Whole programs, and the sizes to run them at."""

import contextlib
import random

from hypothesis import strategies as st

from tests.fuzz import operations
from tests.fuzz.drafts import PROBES, REFUSALS, Draft
from tests.fuzz.programs import Program, Variant

MOST_ELEMENTS = 300_000
_SHORT = (0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7)
_AROUND_VECTORS = (8, 9, 12, 13, 15, 16, 17, 24, 31, 32, 33, 47, 48, 49, 63, 64, 65)
_AROUND_TILES = (96, 127, 128, 129, 255, 256, 257, 385, 513, 600)
_FOR_THREADS = (1024, 1025, 2049, 4099, 8192, 8193, 33_000, 70_001)
_SCALES = (_SHORT,) * 3 + (_AROUND_VECTORS,) * 4 + (_AROUND_TILES,) * 2 + (_FOR_THREADS,)


def generate(rng, variants):
    """A program and so many variants, with every choice taken from a `random.Random`."""
    draft = Draft(rng)
    draft.input(
        [rng.choice("abc"), *draft.new_shape(rng.choice((1, 0, 1, 2)))][:: rng.choice((1, -1))]
    )
    # Leaving out some kinds of steps makes the others meet more often.
    kinds = [kind for kind in operations.WEIGHTS if not draft.chance(0.4)] or [operations.unary]
    weighted = [kind for kind in kinds for _ in range(operations.WEIGHTS[kind])]
    for _ in range(rng.randint(2, 12)):
        with contextlib.suppress(*REFUSALS):
            rng.choice(weighted)(draft)
    read = {name for step in draft.steps for name in step.reads}
    shared = rng.choice((0, 0.1, 0.4))
    outputs = [name for name in draft.names if name not in read or draft.chance(shared)]
    outputs = [name for name in outputs if name[0] == "v"][-6:]
    written = [step.operands[0] for step in draft.steps if not step.name]
    outputs += [name for name in written if draft.chance(0.5)]
    program = Program(tuple(draft.steps), tuple(outputs or draft.names[-1:]), draft.chance(0.6))
    sizes = random.Random(rng.randrange(1 << 32))
    return program, [_variant(draft, sizes) for _ in range(variants)]


def _variant(draft, rng):
    most = MOST_ELEMENTS if rng.random() < 0.2 else MOST_ELEMENTS // 20
    for _ in range(50):
        sizes = [rng.choice(rng.choice(_SCALES)) for _ in "abc"]
        scalars = rng.choice((0.5, 2.0, -1.5, 0.0, 1.0)), rng.choice((0, 1, 1, 2, 3))
        variant = Variant(*sizes, *scalars, rng.randrange(1 << 16))
        if draft.elements(variant) <= most:
            return variant
    return PROBES[0]


def cases(variants):
    """The Hypothesis strategy for a program with so many variants."""
    return st.randoms(use_true_random=False).map(lambda rng: generate(rng, variants))
