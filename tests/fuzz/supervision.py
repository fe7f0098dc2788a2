"""Trying programs in a child process that may die, and making the ones that fail smaller."""

import faulthandler
import multiprocessing
import time
from typing import NamedTuple

from tests.fuzz.comparison import Mismatch, compare

_SECONDS_PER_VARIANT, _SECONDS_TO_SHRINK = 120, 15


class Outcome(NamedTuple):
    """How many variants passed; or what went wrong, and at which."""

    passed: int = 0
    problem: str = ""
    index: int = 0


def _serve(connection, progress):
    faulthandler.enable(all_threads=False)

    def on_variant(index):
        progress.value = index
        faulthandler.dump_traceback_later(_SECONDS_PER_VARIANT, exit=True)

    while case := connection.recv():
        try:
            outcome = Outcome(compare(*case, on_variant))
        except Mismatch as error:
            outcome = Outcome(0, str(error), progress.value)
        faulthandler.cancel_dump_traceback_later()
        connection.send(outcome)


class Supervisor:
    """Keeps one child process running, for the length of a ``with`` block."""

    def __enter__(self):
        self._context = multiprocessing.get_context("fork")
        self._progress, self._child = self._context.RawValue("i"), None
        return self

    def __exit__(self, *error):
        if self._child:
            self._child.kill()
            self._child.join()

    def attempt(self, program, variants):
        """The outcome of one program."""
        if self._child is None:
            self._connection, theirs = self._context.Pipe()
            self._child = self._context.Process(target=_serve, args=(theirs, self._progress))
            self._child.start()
            theirs.close()
        self._connection.send((program, variants))
        try:
            return self._connection.recv()
        except EOFError:
            self._child.join()
            status, self._child = self._child.exitcode, None
            return Outcome(
                0, f"the process crashed or hung (status {status})", self._progress.value
            )


def _without_unused(program):
    needed, steps = set(program.outputs), []
    for step in reversed(program.steps):
        if not step.name or step.name in needed:
            steps.append(step)
            needed |= step.reads
    return program._replace(steps=tuple(reversed(steps)))


def _simpler_programs(program):
    for end, step in enumerate(program.steps, 1):
        if step.rule != "input":
            outputs = (step.name or step.operands[0],)
            yield _without_unused(program._replace(steps=program.steps[:end], outputs=outputs))
    for name in program.outputs:
        outputs = tuple(other for other in program.outputs if other != name)
        yield _without_unused(program._replace(outputs=outputs))
    for write in (step for step in program.steps if not step.name):
        steps = tuple(step for step in program.steps if step is not write)
        yield _without_unused(program._replace(steps=steps))


def shrink(supervisor, program, variants, outcome):
    """A smaller program and fewer variants that still fail, and their problem."""
    deadline = time.monotonic() + _SECONDS_TO_SHRINK
    variants, problem = variants[: outcome.index + 1], outcome.problem
    for fewer in [variants[-1:], *([other, variants[-1]] for other in variants[:-1][:3])]:
        if found := supervisor.attempt(program, fewer).problem:
            variants, problem = fewer, found
            break
    candidates = _simpler_programs(program)
    while time.monotonic() < deadline and (simpler := next(candidates, None)):
        sizes = [len(x.steps) + len(x.outputs) for x in (simpler, program)]
        if sizes[0] < sizes[1] and (found := supervisor.attempt(simpler, variants).problem):
            program, problem, candidates = simpler, found, _simpler_programs(simpler)
    return program, variants, problem
