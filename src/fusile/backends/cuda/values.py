"""The code for expressions. A thread computes each of them for several elements side by side."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from fusile.backends.cuda.source import Source, all_of, literal, type_of
from fusile.dims import Symbol
from fusile.dims.expression import terms_of
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr
from fusile.fusion.loops import stride_of
from fusile.ir import dtypes, topological_order
from fusile.ir import primitives as p

# A thread loads up to so many bytes at once, and every buffer starts at a multiple of that.
PACK_BYTES = 16
# These take 16-bit floats as they are. All others compute in float32, and round.
_ON_BITS = (p.select, p.nextafter, p.barrier, p.stop_gradient, p.negative, p.absolute, p.copysign)


@dataclasses.dataclass
class Frame:
    """The elements that a thread has in hand, and what it has computed for them.

    For each element, ``places`` has the loop variables and ``live`` says whether it exists. One
    that does not stands in the place of another, so that loads need no condition. Each run of
    ``width`` elements is consecutive along ``lane``, is aligned, and lives or not together.
    """

    places: list[dict[Symbol, str]]
    live: list[str]
    values: dict[Expr, list[str]] = dataclasses.field(default_factory=dict)
    lane: Symbol | None = None
    width: int = 1

    def inside(self, children: Frame) -> Frame:
        """The frame in a loop, where each element has these children."""
        bound, count = children.places[0].keys(), len(children.places)
        inner = Frame(
            [outer | own for outer in self.places for own in children.places],
            [all_of([outer, own]) for outer in self.live for own in children.live],
            {
                x: [name for name in names for _ in range(count)]
                for x, names in self.values.items()
                if x.free.isdisjoint(bound)  # An inner loop may reuse an outer loop's symbol.
            },
        )
        if count > 1 or self.lane in bound:
            inner.lane, inner.width = children.lane, children.width
        else:
            inner.lane, inner.width = self.lane, self.width
        return inner


def is_packed(x: Expr, lane: Symbol | None, width: int) -> bool:
    """Whether a load or a store of ``width`` elements along a variable is one aligned access."""
    if lane is None or width == 1 or (type(x) is e.Store and len(x.operands) > len(x.binds) + 1):
        return False
    address, *guards = x.sizes
    return (
        stride_of(address, lane) == 1
        and all(number % width == 0 for number in terms_of(address - lane.dim).values())
        and not any(lane in e.variables_of(guard) for guard in guards)
        and not any(lane in index.free for index in x.operands[: len(x.binds)])
    )


def compute(source: Source, frame: Frame, root: Expr) -> list[str]:
    """The name of an expression's value for each element. Its folds must be in the frame."""
    known = frame.values
    for x in topological_order([root], lambda x: () if x in known else x.operands):
        if x in known:
            continue
        if type(x) is e.Load:
            known[x] = _load(source, frame, x)
        else:
            texts = (_text(source, frame, x, element) for element in range(len(frame.places)))
            known[x] = [source.let(type_of(x.dtype), text) for text in texts]
    return known[root]


def _text(source: Source, frame: Frame, x: Expr, element: int) -> str:
    places, operands = frame.places[element], [frame.values[y][element] for y in x.operands]
    if type(x) is e.Constant:
        return literal(x.tag.array, x.dtype)
    if type(x) is e.Index:
        return f"(int64){source.size(x.sizes[0], places, 'number', 'int64')}"
    if type(x) is e.Inside:
        return _inside(source, x.sizes, places, None)
    if type(x) is e.Checked:
        source.reports = True
        size = [source.parameter(x.tag, size, "int64", up_to=-1) for size in x.sizes]
        arguments = ", ".join([*operands, *size, frame.live[element], "report", str(x.tag)])
        return f"{'checked' if x.sizes else 'checked_exponent'}({arguments})"
    assert type(x) is e.Apply, "a fold is computed by its loop"
    return _applied(x, operands)


def _applied(x: Expr, operands: list[str]) -> str:
    primitive, last = x.tag[0], x.operands[-1]
    if primitive in (p.convert, p.bitcast):
        return (
            f"{'cast' if primitive is p.convert else 'bits_as'}<{type_of(x.dtype)}>({operands[0]})"
        )
    # NumPy takes a root for a scalar exponent, although -inf and -0.0 then differ from C.
    if primitive is p.power and type(last) is e.Constant and last.tag.array == 0.5:
        primitive, operands = p.sqrt, operands[:1]
    if not dtypes.is_half(last.dtype) or primitive in _ON_BITS:
        return f"op::{primitive.name}({', '.join(operands)})"
    wide = ", ".join(f"cast<float32>({name})" for name in operands)
    return f"cast<{type_of(x.dtype)}>(op::{primitive.name}({wide}))"


def _inside(source: Source, guards: Sequence, places: dict[Symbol, str], owner: object) -> str:
    sizes = (source.size(guard, places, (owner, number)) for number, guard in enumerate(guards))
    return all_of([f"{size} >= 0" for size in sizes])


def address_of(source: Source, frame: Frame, x: Expr, element: int) -> tuple[str, str]:
    """Where a load or a store goes for one element, and whether it may."""
    indices = (compute(source, frame, index)[element] for index in x.operands[: len(x.binds)])
    places = frame.places[element] | {
        symbol: source.let("Index", f"(Index){index}") for symbol, index in zip(x.binds, indices)
    }
    buffer = source.buffer(x.tag, writes=type(x) is e.Store)
    offset = source.size(x.sizes[0], places, x.tag)
    return f"{buffer} + {offset}", _inside(source, x.sizes[1:], places, x.tag)


def neighbours(roots: Sequence[Expr]) -> dict[Expr, tuple[Expr, int, int]]:
    """The loads that together fill an aligned pack, as those of a short row that is written out.

    For each: the first of its pack, how many that has, and its own place there.
    """
    loads = {x: None for x in e.walk(roots) if type(x) is e.Load}
    found: dict[Expr, tuple[Expr, int, int]] = {}
    for x in loads:
        width, (address, *guards) = PACK_BYTES // x.dtype.itemsize, x.sizes
        while width > 1 and x not in found:
            if all(number % width == 0 for number in terms_of(address).values()):
                run = [e.rebuilt(x, x.operands, (address + step, *guards)) for step in range(width)]
                if all(y in loads for y in run):
                    found.update({y: (x, width, step) for step, y in enumerate(run)})
            width //= 2
    return found


def _load(source: Source, frame: Frame, x: Expr) -> list[str]:
    if x in source.packs:
        first, width, step = source.packs[x]
        elements = range(len(frame.places))
        return [_loaded(source, frame, first, element, width)[step] for element in elements]
    width = frame.width if is_packed(x, frame.lane, frame.width) else 1
    starts = range(0, len(frame.places), width)
    return [name for element in starts for name in _loaded(source, frame, x, element, width)]


def _loaded(source: Source, frame: Frame, x: Expr, element: int, width: int) -> list[str]:
    kind = type_of(x.dtype) if width == 1 else f"Pack<{type_of(x.dtype)}, {width}>"
    address, inside = address_of(source, frame, x, element)
    text = f"*({address})" if width == 1 else f"load<{width}>({address})"
    name = source.let(kind, text if inside == "true" else f"{inside} ? {text} : {kind}{{}}")
    return [name] if width == 1 else [f"{name}.at[{lane}]" for lane in range(width)]


def write(source: Source, frame: Frame, x: Expr, condition: str = "true") -> None:
    """Do a store for each live element."""
    values = [compute(source, frame, value) for value in x.operands[len(x.binds) :]]
    width = frame.width if is_packed(x, frame.lane, frame.width) else 1
    for element in range(0, len(frame.places), width):
        address, inside = address_of(source, frame, x, element)
        names = [name for column in values for name in column[element : element + width]]
        # The two parts of a complex number are aligned too.
        text = f"store<{len(names)}>({address}, {{{{{', '.join(names)}}}}});"
        text = text if len(names) > 1 else f"*({address}) = {names[0]};"
        source.line(text, all_of([frame.live[element], inside, condition]))
    frame.values[x] = []
