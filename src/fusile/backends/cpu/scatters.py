"""A scatter's indices and updates are worked out in vectors. Then its lanes write in turn."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from fusile.backends.cpu.accesses import both
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.vectors import Vector, select
from fusile.dims import Symbol
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr
from fusile.fusion.groups import is_short
from fusile.fusion.lookups import varying_indices
from fusile.fusion.schedule import Loop
from fusile.ir import primitives as p

if TYPE_CHECKING:
    from fusile.backends.cpu.loops import Emitter

_TURNS_AT_ONCE = 4


class Turns(NamedTuple):
    """What all lanes do together, what each then does alone, and the values that pass between."""

    together: list[Expr]
    alone: list[Expr]
    passed: list[Expr]


def turns_of(loop: Loop) -> Turns | None:
    """The parts of a loop's body, if each of its rounds writes at an index of its own."""
    body = [x for x in loop.body if isinstance(x, Expr)]
    stores = [x for x in body if type(x) is e.Store]
    # Rows of a few elements gain nothing from vectors.
    if len(body) < len(loop.body) or len(stores) != 1 or len(stores[0].values) != 1:
        return None
    if is_short(loop.variable) or not varying_indices(stores[0], loop.variable):
        return None
    alone: dict[Expr, None] = {}
    for x in body:
        touches = type(x) in (e.Load, e.Store) and x.tag == stores[0].tag
        if touches or any(operand in alone for operand in x.operands):
            alone[x] = None
    # The minimum or maximum of floats, with its steps for NaN, is slower in turns.
    steps = {x.tag[0] for x in alone if type(x) is e.Apply and x.dtype.kind == "f"}
    if steps & {p.minimum, p.maximum}:
        return None
    together = [x for x in body if x not in alone]
    needed = {operand for x in alone for operand in x.operands}
    return Turns(together, list(alone), [x for x in together if x in needed])


def write_in_turns(emitter: Emitter, variable: Symbol, turns: Turns) -> None:
    """Write the body of a vector loop."""
    emitter.block(turns.together)
    function, position, values = emitter.function, emitter.position, emitter.values
    staged = {
        x: function.stack(x.dtype, position.lanes) for x in turns.passed if values[x].lanes > 1
    }
    for x, place in staged.items():
        place.store(values[x])
    is_whole, store = position.mask is None, turns.alone[-1]
    stop = function.integer(position.active)
    if is_whole and len(turns.alone) > 1 and store.dtype.kind == "f":
        offsets = emitter.addressed(store).each(store.sizes[0])
        repeats = offsets == offsets.shuffle([0, *range(position.lanes - 1)])
        has_runs = repeats.count() > position.lanes * 7 // 8
        with function.when(has_runs):
            _write_runs(emitter, variable, turns, staged)
        stop = select(has_runs, 0, stop)
    step = min(_TURNS_AT_ONCE, position.lanes) if is_whole else 1
    with function.loop(0, stop, step) as first:
        # A load may have to wait for the addresses of all stores before it, so these come first.
        for lane, own in [_lane(first + offset, staged) for offset in range(step)]:
            with _in_lane(emitter, variable, lane, own):
                emitter.block(turns.alone)


def _write_runs(
    emitter: Emitter, variable: Symbol, turns: Turns, staged: dict[Expr, Pointer]
) -> None:
    """Pass each total on in a register, since floats return slowly from a store."""
    function, (old, *rest, store) = emitter.function, turns.alone
    last_offset, total = function.variable(-1), function.variable(function.constant(0, old.dtype))
    with (
        function.loop(0, emitter.position.lanes) as lane,
        _in_lane(emitter, variable, *_lane(lane, staged)),
    ):
        position = emitter.addressed(old)
        offset = position.first(old.sizes[0])
        is_new = offset != last_offset.value
        is_needed = both(is_new, position.conditions(old.sizes[1:])[0])
        loaded = (emitter.bases[old.tag] + offset).load(1, is_needed)
        emitter.values[old] = select(is_new, loaded, total.value)
        emitter.block([*rest, store])
        last_offset.value, total.value = offset, emitter.values[store.operands[-1]]


def _lane(lane: Vector, staged: dict[Expr, Pointer]) -> tuple[Vector, dict[Expr, Vector]]:
    return lane, {x: (place + lane).load() for x, place in staged.items()}


@contextmanager
def _in_lane(
    emitter: Emitter, variable: Symbol, lane: Vector, own: dict[Expr, Vector]
) -> Iterator[None]:
    with emitter.inside(variable, emitter.position.values[variable] + lane):
        emitter.position.take_one_lane()
        emitter.values.update(own)
        yield
