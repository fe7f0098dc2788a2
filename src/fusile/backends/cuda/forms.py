"""How the iterations of a nest are dealt to threads.

The first variables of a nest are its *rows*, which the grid covers. Each row goes to a *team* of
threads, which share the loops inside it. In a team of one, neighbouring threads have neighbouring
rows, and each runs those loops by itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fusile.backends.cuda.values import PACK_BYTES, is_packed
from fusile.dims import Size, Symbol, product
from fusile.dims.expression import terms_of
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, extent
from fusile.fusion.loops import UNROLLABLE, Tuning, stride_of
from fusile.fusion.schedule import Fold, Loop, Restore, Save, Statement, arrange_inside
from fusile.fusion.steps import Nest

BLOCK, LARGEST_TEAM = 256, 512
# A tile has so many rows and columns, and this many threads side by side.
TILE, TILE_LANES = 32, 8
# A thread wants this many bytes of each array under way.
_BYTES_IN_FLIGHT = 16
# How many elements of a row a thread takes, where rows alone would fill the GPU.
_ROW_SHARE = 16
# The instructions that a kernel may grow to by taking elements side by side.
_MOST_INSTRUCTIONS = 2000
# With fewer elements than this, each had better have a thread.
_FEW_ELEMENTS = 1 << 15
# With fewer rows than this, teams are as large as they can be.
_MANY_ROWS = 1024


class Parts(NamedTuple):
    """The loops inside a row are cut into parts, whose number is the first variable of the nest.

    Each part takes ``span`` iterations in a run. Without a span they take turns, as threads do.
    """

    variable: Symbol
    span: int | None = None


class Form(NamedTuple):
    """A nest, and all the choices that its kernel depends on.

    A thread takes ``repeats`` runs of ``width`` consecutive elements at a time: of the rows if it
    is alone, and else of the loops that it shares. ``team`` is None if sizes decide it at run time,
    from the ``length`` of those loops.
    """

    nest: Nest
    depth: int
    team: int | None
    width: int
    repeats: int
    length: Size = 1
    parts: Parts | None = None
    # The variable along which an array lies, if that is not the last and threads form tiles.
    across: Symbol | None = None
    # Whether one step takes a whole row, which then stays in registers from pass to pass.
    holds_row: bool = False

    @property
    def rows(self) -> tuple[Symbol, ...]:
        """The variables that the grid covers."""
        return self.nest.variables[: self.depth]


def flattened(loop: Loop) -> tuple[list[Symbol], list[Statement]]:
    """A loop with those directly inside it that can run as one with it, and their body."""
    *before, last = loop.body
    is_light = not any(isinstance(x, Loop | e.Store) for x in before)
    if not (isinstance(last, Loop) and is_light and not last.folds):
        return [loop.variable], loop.body
    variables, body = flattened(last)
    return [loop.variable, *variables], before + body


def loops_in(statements: Sequence[Statement]) -> list[Loop]:
    """The outermost loops among some statements."""
    return [x for x in statements if isinstance(x, Loop)]


def expressions_in(statements: Sequence[Statement]) -> list[Expr]:
    """What some statements compute, in loops too."""
    found = []
    for x in statements:
        if isinstance(x, Loop):
            found += expressions_in(x.body)
        elif not isinstance(x, Fold | Save):
            found += e.walk([x.value]) if isinstance(x, Restore) else [x]
    return found


def accesses_in(statements: Sequence[Statement]) -> list[Expr]:
    """The loads and stores of some statements."""
    return [x for x in dict.fromkeys(expressions_in(statements)) if type(x) in (e.Load, e.Store)]


def is_coalesced(x: Expr, variable: Symbol) -> bool:
    """Whether neighbouring values of a variable reach the same place, or nearby ones."""
    if any(variable in index.free for index in x.operands[: len(x.binds)]):
        return False
    stride = stride_of(x.sizes[0], variable)
    return isinstance(stride, int) and abs(stride) <= 2


def team_size(length: int, rows: int) -> int:
    """How many threads share loops of this length."""
    share, largest = (_ROW_SHARE, BLOCK) if rows >= _MANY_ROWS else (4, LARGEST_TEAM)
    wanted = max(-(-length // share), min(-(-length // 4), 32), 2)
    return min(1 << (wanted - 1).bit_length(), largest)


def for_lone_threads(nest: Nest, depth: int, tuning: Tuning, parts: Parts | None = None) -> Form:
    """The form in which each thread has rows of its own."""
    statements, rows = arrange_inside(nest, depth), nest.variables[:depth]
    count = tuning.known(product(map(extent, rows)))
    if not rows or (count is not None and count < _FEW_ELEMENTS and not parts):
        return Form(nest, depth, 1, 1, 1, parts=parts)
    accesses, room = accesses_in(statements), _room(statements)
    width = _width(accesses, rows[-1:], room, tuning)
    if loops_in(statements):
        is_main = max(accesses, key=lambda x: len(x.free), default=None)
        is_worthwhile = is_main is not None and is_packed(is_main, rows[-1], width)
        return Form(nest, depth, 1, width if is_worthwhile else 1, 1, parts=parts)
    if across := _transposed_variable(accesses, rows, tuning):
        width = min(width, TILE // TILE_LANES)
        return Form(nest, depth, 1, width, TILE // TILE_LANES // width, across=across)
    wanted = min(max(_BYTES_IN_FLIGHT // _widest(accesses), 1), room, 8)
    return Form(nest, depth, 1, width, max(wanted // width, 1))


def for_teams(nest: Nest, depth: int, tuning: Tuning, parts: Parts | None = None) -> Form:
    """The form in which the threads of a team share each row."""
    statements = arrange_inside(nest, depth)
    shared = [flattened(loop) for loop in loops_in(statements)]
    lengths = [product(map(extent, variables)) for variables, _ in shared]
    bodies = [statement for _, body in shared for statement in body]
    room = 1 if loops_in(bodies) else _room(bodies)
    width = _width(accesses_in(bodies), [variables[-1] for variables, _ in shared], room, tuning)
    repeats = min(4, max(room // width, 1))
    known = [tuning.known(length) for length in lengths]
    if None in known:
        return Form(nest, depth, None, width, repeats, lengths[known.index(None)], parts)
    if parts:
        return Form(nest, depth, BLOCK, width, repeats, parts=parts)
    length = max(x or 0 for x in known)
    rows = tuning.known(product(map(extent, nest.variables[:depth])))
    team = team_size(length, _MANY_ROWS if rows is None else rows)
    steps = max(-(-length // (team * width)), 1)
    if steps * width <= min(2 * _ROW_SHARE, room) and 0 not in known:
        return Form(nest, depth, team, width, steps, holds_row=True)
    return Form(nest, depth, team, width, min(repeats, steps))


def _room(statements: Sequence[Statement]) -> int:
    """How many elements a thread can take side by side before the code grows too large."""
    cost = sum(map(e.cost, set(expressions_in(statements))))
    return max(_MOST_INSTRUCTIONS // max(cost, 1), 1)


def _widest(accesses: Sequence[Expr]) -> int:
    return max((x.dtype.itemsize for x in accesses if x.free), default=PACK_BYTES)


def _width(accesses: Sequence[Expr], lanes: Sequence[Symbol], room: int, tuning: Tuning) -> int:
    """The widest run along these variables that fills no more than a pack, and has some use."""
    width = PACK_BYTES // _widest(accesses) if tuning.specialize else 1
    while width > 1:
        numbers = (number for lane in lanes for number in terms_of(extent(lane)).values())
        fits = width <= room and all(number % width == 0 for number in numbers)
        if fits and any(is_packed(x, lane, width) for x in accesses for lane in lanes):
            break
        width //= 2
    return width


def _transposed_variable(
    accesses: Sequence[Expr], rows: Sequence[Symbol], tuning: Tuning
) -> Symbol | None:
    wide = [v for v in rows if (tuning.known(extent(v)) or TILE) > UNROLLABLE]
    for x in accesses if rows[-1] in wide else ():
        if not x.binds and not is_coalesced(x, rows[-1]):
            for variable in wide[:-1]:
                if stride_of(x.sizes[0], variable) in (1, -1):
                    return variable
    return None
