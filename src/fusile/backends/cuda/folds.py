"""The running state of reductions and scans inside a kernel."""

from __future__ import annotations

from fusile.backends.cuda.source import Source, literal, type_of
from fusile.backends.cuda.values import Frame, compute
from fusile.fusion.expressions import ArgReduce, Expr, Scan, identity
from fusile.ir import dtypes


class Accumulator:
    """A fold in progress, for each element of the frame outside its loop.

    ``team`` names the number of threads that share the loop, if they do.
    """

    def __init__(self, source: Source, outside: Frame, x: Expr, team: str | None) -> None:
        self.source, self.outside, self.fold, self.team = source, outside, x, team
        self.operator, dtype = x.tag[0], x.operands[0].dtype
        is_sum = self.operator == "add" and dtype.kind == "f"
        self.start = literal(
            -0.0 if is_sum and type(x) is Scan else identity(self.operator, dtype), dtype
        )
        self.kind = self.wide = type_of(dtype)
        if type(x) is ArgReduce:
            self.kind = self.wide = f"Best<{self.kind}>"
            # This place survives only if all elements equal the identity, and then it is right.
            self.start = f"{self.kind}{{{self.start}, 0}}"
        elif is_sum and x.tag[1]:
            self.wide = type_of(dtypes.float64)  # A long float32 sum would stall or drift.
        self.totals = [source.variable(self.wide, self.start) for _ in outside.places]
        source.libraries["teams"] = None

    def _combined(self, left: str, right: str) -> str:
        prefix = "next_" if type(self.fold) is ArgReduce else ""
        return f"op::{prefix}{self.operator}({left}, {right})"

    def _terms(self, frame: Frame) -> list[str]:
        """The operand for each element of a frame in the loop; the identity where there is none."""
        terms = compute(self.source, frame, self.fold.operands[0])
        if type(self.fold) is ArgReduce:
            places = (own[self.fold.binds[0]] for own in frame.places)
            terms = [f"{self.kind}{{{term}, {place}}}" for term, place in zip(terms, places)]
        outer = set(self.outside.live)
        return [
            self.source.let(self.kind, term if live in outer else f"{live} ? {term} : {self.start}")
            for term, live in zip(terms, frame.live)
        ]

    def add(self, frame: Frame) -> None:
        """Take in the elements of a frame."""
        everything = self._terms(frame)
        count = len(everything) // len(self.totals)
        for number, total in enumerate(self.totals):
            terms = everything[number * count : (number + 1) * count]
            while len(terms) > 1:
                pairs = map(self._combined, terms[::2], terms[1::2])
                odd = terms[len(terms) // 2 * 2 :]
                terms = [self.source.let(self.kind, pair) for pair in pairs] + odd
            self.source.line(f"{total} = {self._combined(total, f'({self.wide}){terms[0]}')};")

    def finish(self) -> list[str]:
        """The results of a reduction."""
        results = []
        for total in self.totals:
            if self.team:
                total = f"team_total({total}, {self.team}, FOLD({self.operator}))"
            total += ".place" if type(self.fold) is ArgReduce else ""
            results.append(self.source.variable(f"const {type_of(self.fold.dtype)}", total))
        return results

    def step(self, frame: Frame) -> list[str]:
        """Take the elements of a frame into a scan, and give the fold up to each."""
        source = self.source
        terms = [source.let(self.wide, f"({self.wide}){term}") for term in self._terms(frame)]
        results = []
        if self.team is None:
            for total, term in zip(self.totals, terms, strict=True):
                source.line(f"{total} = {self._combined(total, term)};")
            results = self.totals
        for first in range(0, len(terms), frame.width) if self.team else ():
            running = [terms[first]]
            for term in terms[first + 1 : first + frame.width]:
                running.append(source.let(self.wide, self._combined(running[-1], term)))
            arguments = f"{running[-1]}, {self.totals[0]}, {self.team}, FOLD({self.operator})"
            before = source.variable(f"const {self.wide}", f"team_prefix({arguments})")
            results += [self._combined(before, own) for own in running]
        return [source.variable(f"const {self.kind}", result) for result in results]
