"""Where buffers live: updating in place, and sharing room among temporaries."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from fusile.dims import Size
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Buffer
from fusile.fusion.indices import estimate
from fusile.fusion.lowering import copied_buffer
from fusile.fusion.steps import HostStep, LoopStep, Nest, Step


class Aliases:
    """Buffers that turned out to be the same memory."""

    def __init__(self) -> None:
        self._earlier: dict[Buffer, Buffer] = {}

    def __getitem__(self, buffer: Buffer) -> Buffer:
        return self._earlier.get(buffer, buffer)

    def continues(self, later: Buffer, earlier: Buffer) -> None:
        """Put ``later`` where ``earlier`` was."""
        self._earlier[later] = self[earlier]


def update_in_place(
    steps: list[Step],
    inputs: Sequence[Buffer],
    donated: Collection[Buffer],
    outputs: Sequence[Buffer],
    heirs: Mapping[Buffer, Buffer],
) -> tuple[list[Step], Aliases]:
    """Drop the copy before a write wherever the original is not needed again.

    An input in ``heirs`` holds only what leads to the output that is given there.
    """
    lineages = _lineages(steps, heirs, set(outputs))

    def may_hold(source: Buffer, later: Buffer) -> bool:
        return aliases[source] not in lineages or later in lineages[aliases[source]]

    last_read = {buffer: index for index, step in enumerate(steps) for buffer in step.reads}
    last_read.update(dict.fromkeys(outputs, len(steps)))
    protected = {buffer for buffer in inputs if buffer not in donated}
    protected.update(
        buffer for step in steps if isinstance(step, HostStep) for buffer in step.writes
    )
    aliases, kept, results = Aliases(), [], set(outputs)
    for index, step in enumerate(steps):
        if isinstance(step, LoopStep) and step.updates is not None:
            source = copied_buffer(step)
            # The write itself is the next step, and reads the original only where it writes.
            if (
                source
                and source not in protected
                and not source.data
                and last_read[source] <= index + 1
                and may_hold(source, step.writes[0])
            ):
                aliases.continues(step.writes[0], source)
                kept += _checks_of(step.updates) if aliases[source] in heirs else []
                continue
            if step.borders is not None:
                kept += step.borders
                continue
        elif isinstance(step, LoopStep) and donated:
            dying = [x for x in step.reads if x in donated and last_read[x] == index]
            for store in (store for store in step.nest.stores if store.tag in results):
                rightful = (x for x in dying if may_hold(x, store.tag))
                source = next((x for x in rightful if _may_overwrite(step, store, x)), None)
                if source is not None and sum(store.tag in other.writes for other in steps) == 1:
                    aliases.continues(store.tag, source)
                    dying.remove(source)
        kept.append(step)
    return kept, aliases


def _lineages(
    steps: list[Step], heirs: Mapping[Buffer, Buffer], outputs: set[Buffer]
) -> dict[Buffer, set[Buffer]]:
    """For each input: its heir, and the buffers that become that through writes.

    No other output is among them, since the heir is copied into the input if it lies elsewhere.
    """
    before = {
        step.writes[0]: copied_buffer(step)
        for step in steps
        if isinstance(step, LoopStep) and step.updates is not None
    }
    lineages = {}
    for owner, heir in heirs.items():
        line = [heir]
        while earlier := before.get(line[-1]):
            line.append(earlier)
        lineages[owner] = set(line) - outputs | {heir}
    return lineages


def _checks_of(step: LoopStep) -> list[Step]:
    """Steps that do only the checks of a write, so that it fails before it changes anything."""
    checks: list[Step] = []
    for x in e.walk(step.nest.stores):
        if type(x) is e.Checked:
            binds = tuple(sorted(x.free, key=str))
            value = e.Reduce(x.dtype, (x,), (), binds, ("maximum", True)) if binds else x
            store = e.Store(x.dtype, (value,), (0,), tag=Buffer(x.dtype, 1))
            checks.append(LoopStep(Nest((), (store,)), step.nodes))
    return checks


def _may_overwrite(step: LoopStep, store: e.Expr, source: Buffer) -> bool:
    """Whether the store can go into a buffer that the step reads: same places, and read first."""
    if (source.dtype, source.count) != (store.tag.dtype, store.tag.count):
        return False
    found = e.walk(step.nest.stores)
    own = set(e.walk([store]))
    loads = [x for x in found if type(x) is e.Load and x.tag is source]
    return not any(x.binds or type(x) is e.Checked for x in found) and all(
        x.sizes == store.sizes and x in own for x in loads
    )


def share_rooms(
    lifetimes: dict[Buffer, tuple[int, int]],
) -> tuple[dict[Buffer, int], list[set[Size]]]:
    """Give each temporary a room, so that those in one room are never alive at once.

    Returns each one's room, and for each room the byte sizes that it must hold.
    """
    rooms: list[set[Size]] = []
    typical: list[int] = []
    room_of: dict[Buffer, int] = {}
    events = [(first, 0, buffer) for buffer, (first, _) in lifetimes.items()]
    events += [(last, 1, buffer) for buffer, (_, last) in lifetimes.items()]
    free: list[int] = []
    for _, ends, buffer in sorted(events, key=lambda event: event[:2]):
        if ends:
            free.append(room_of[buffer])
            continue
        size = buffer.count * buffer.dtype.itemsize
        wanted = max(estimate(size), 1)
        # Of the rooms that fit best, the one freed last is still in the cache. Taking any that is
        # near in size would in the end make all of them large.
        fitting = (room for room in reversed(free) if wanted <= 4 * typical[room] <= 16 * wanted)
        room = min(fitting, key=lambda room: abs(typical[room] - wanted), default=len(rooms))
        if room == len(rooms):
            rooms.append(set())
            typical.append(0)
        else:
            free.remove(room)
        rooms[room].add(size)
        typical[room], room_of[buffer] = max(typical[room], wanted), room
    return room_of, rooms
