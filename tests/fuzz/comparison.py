"""Running a program in every way, and comparing the results with NumPy's."""

import contextlib
import traceback

import numpy as np

import fusile as fx
from fusile.runtime.checking import always_compile, checking
from tests.fuzz.drafts import REFUSALS
from tests.fuzz.generator import MOST_ELEMENTS
from tests.fuzz.programs import LAYOUTS, laid_out
from tests.fuzz.reference import Reference

# Each new `jit` starts with a trace for fixed sizes, and goes on to symbolic ones.
_VARIANTS_PER_JIT = 50
# Lazy graphs are planned anew for each size, so only one variant in so many is compiled lazily.
_LAZY_COMPILES = 8


class Mismatch(AssertionError):
    """A wrong result, or an error where NumPy has none."""


def reference_for(program, variant):
    """The finished reference, or None if the program means nothing at these sizes."""
    reference = Reference(variant, 4 * MOST_ELEMENTS)
    try:
        for step in program.steps:
            reference.run(step)
    except REFUSALS:
        return None
    return reference


def _run(function, program, reference, takes_numpy):
    """The program's results, and then its arguments as it leaves them."""
    arguments = [
        laid_out(reference.arguments[step.name], next(x for x in LAYOUTS if x in step.code))
        for step in program.inputs
    ]
    arguments = arguments if takes_numpy else [fx.asarray(x) for x in arguments]
    results = [*function(*arguments, reference.variant.s, reference.variant.k), *arguments]
    if reference.variant.seed % 3:  # Otherwise they are evaluated one by one.
        fx.eval(results)
    return [np.asarray(x) for x in results]


def _have_same_bits(first, second):
    if first.tobytes() == second.tobytes():
        return True
    both_nan = (first != first) & (second != second)
    return first[~both_nan].tobytes() == second[~both_nan].tobytes()


@contextlib.contextmanager
def _lazily(compiles, edge):
    with checking(edge), always_compile() if compiles else fx.use_backend("numpy"):
        yield


def compare(program, variants, on_variant=lambda index: None):
    """Raise `Mismatch` unless all ways agree on all variants. Gives how many had a meaning."""
    function, count = program.function(fx), 0
    names = [*program.outputs, *(step.name for step in program.inputs)]
    for index, variant in enumerate(variants):
        on_variant(index)
        if (reference := reference_for(program, variant)) is None:
            continue
        if count % _VARIANTS_PER_JIT == 0:
            jitted = fx.jit(function)
        edge = ("end", "start")[variant.seed % 2]
        ways = {
            "jit, with ends guarded": (jitted, checking("end")),
            "jit, with starts guarded": (jitted, checking("start")),
            "jit, on threads": (jitted, contextlib.nullcontext()),
            "lazy": (function, _lazily(count % _LAZY_COMPILES == 0, edge)),
        }
        first = None
        for way, (runs, mode) in ways.items():
            try:
                with mode:
                    results = _run(runs, program, reference, runs is jitted and program.takes_numpy)
            except Exception:
                raise Mismatch(f"{way}: {traceback.format_exc(-3)}") from None
            first = first or results
            for name, result, earlier in zip(names, results, first):
                if runs is jitted and result is not earlier:
                    if not _have_same_bits(result, earlier):
                        raise Mismatch(f"{way}: {name} has other bits than in the first run")
                elif problem := reference.mismatch(name, result):
                    raise Mismatch(f"{way}: {problem}")
        count += 1
    return count


def script(program, variants):
    """Python that runs the program under ``jit`` on the variants."""
    lines = [
        "import numpy as np",
        "import fusile as xp",
        "from tests.fuzz.programs import data, laid_out",
        "@xp.jit",
        program.text,
    ]
    for variant in variants:
        if (reference := reference_for(program, variant)) is None:
            continue
        lines.append("program(")
        for step in program.inputs:
            value = reference.arguments[step.name]
            made = f"data({value.shape}, {value.dtype.name!r}, {step.name!r}, {variant.seed})"
            made = f"laid_out({made}, {next(x for x in LAYOUTS if x in step.code)!r})"
            lines.append(f"    {made if program.takes_numpy else f'xp.asarray({made})'},")
        lines.append(f"    {variant.s}, {variant.k})")
    return "\n".join(lines)
