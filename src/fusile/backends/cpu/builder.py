"""Functions and modules of LLVM IR, written as text with structured control flow.

The text is in SSA form from the start and shares repeated expressions, so it needs no IR passes,
which would double the time to compile.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.vectors import Vector, constant_text, element_type, llvm_type
from fusile.ir import DType, dtypes

T = TypeVar("T", Vector, Pointer)
# The most bytes that one masked-off load may read from `Function.zeros`.
_ZERO_BYTES = 4096


class Variable(Generic[T]):
    """A value that loops and branches may reassign through ``value``."""

    def __init__(self, function: Function, value: T) -> None:
        self.function = function
        self.value: T = value

    def finish(self) -> T:
        """The last value. Later loops need no longer carry the variable."""
        self.function.variables.remove(self)
        return self.value


class Listing(NamedTuple):
    """A finished module: its IR, a digest of that, and the functions that it has and declares."""

    text: str
    digest: str
    target: Target
    functions: tuple[str, ...]
    declarations: tuple[str, ...]


class Module:
    """Functions and constants that are compiled together."""

    def __init__(self, target: Target) -> None:
        self.target = target
        # LLVM splits wider vectors than this.
        self.register_bytes = target.vector_bytes
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}
        self.globals: dict[str, str] = {}

    def function(self, name: str, *parameters: Any, returns: DType | None = None) -> Function:
        """A new function. A parameter is a dtype, or a dtype in a list for a pointer to it."""
        self.functions[name] = Function(self, name, parameters, returns)
        return self.functions[name]

    def listing(self) -> Listing:
        """The module as it stands, ready to be compiled or stored."""
        text = str(self)
        digest = hashlib.sha256(text.encode()).hexdigest()
        return Listing(text, digest, self.target, tuple(self.functions), tuple(self.declarations))

    def __str__(self) -> str:
        declared = [text for name, text in self.declarations.items() if name not in self.functions]
        constants = [
            f"{name} = private constant {text}, align 64" for text, name in self.globals.items()
        ]
        # LLVM cannot split an intrinsic that names its width.
        needs_whole = any(name.endswith(".512") for name in self.declarations)
        width = 8 * (self.target.vector_bytes if needs_whole else self.register_bytes)
        return "\n".join(
            [
                f'target triple = "{self.target.triple}"',
                *constants,
                *map(str, self.functions.values()),
                *declared,
                f'attributes #0 = {{ nounwind "min-legal-vector-width"="{width}" '
                f'"prefer-vector-width"="{width}" "probe-stack"="inline-asm" }}',
                '!1 = !{!"branch_weights", i32 1, i32 2000}',
            ]
        )


class Function:
    """One function, built instruction by instruction."""

    def __init__(
        self, module: Module, name: str, parameters: Sequence[Any], returns: DType | None
    ) -> None:
        self.module, self.target, self.name, self.returns = module, module.target, name, returns
        self.arguments: list[Any] = [
            Pointer(self, f"%a{i}", kind[0])
            if isinstance(kind, list)
            else Vector(self, f"%a{i}", kind)
            for i, kind in enumerate(parameters)
        ]
        self.variables: list[Variable[Any]] = []
        # Code that mostly calls other code compiles in half the time without LLVM's optimisations.
        self.is_optimized = True
        # How many lanes its gathers have loaded with an instruction for each.
        self.gathered_lanes = 0
        # The vectors of bytes that were only loaded, fenced or shuffled. See `Vector.shuffle`.
        self.plain_bytes: set[str] = set()
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._block = "entry"
        self._count = 0
        # Side-effect-free instructions that dominate this point, and the names they gave.
        self._known: dict[str, str] = {}
        self._result = ""

    def __str__(self) -> str:
        kind = "void" if self.returns is None else element_type(self.returns)
        attributes = "#0" if self.is_optimized else "#0 optnone noinline"
        parameters = ", ".join(map(str, self.arguments))
        header = f"define {kind} @{self.name}({parameters}) {attributes} {{\nentry:"
        return "\n".join(
            [header, *self._allocations, *self._lines, f"  ret {self._result or 'void'}\n}}"]
        )

    def finish(self, result: Vector) -> None:
        """Make the function return a value."""
        self._result = str(result)

    def _name(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, instruction: str) -> str:
        """Add an instruction, and return the name of its result."""
        name = self._name()
        self._lines.append(f"  {name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """Like :meth:`emit` for an instruction with no side effect, which may be there already."""
        name = self._known.get(instruction)
        if name is None:
            name = self._known[instruction] = self.emit(instruction)
        return name

    def effect(self, instruction: str) -> None:
        """Add an instruction that has no result."""
        self._lines.append("  " + instruction)

    def call_text(self, returns: str, callee: str, operands: Sequence[Any]) -> str:
        """The instruction that calls a named function, which is declared if need be."""
        texts = [str(operand) for operand in operands]
        if callee not in self.module.declarations:
            kinds = [
                text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in texts
            ]
            self.module.declarations[callee] = f"declare {returns} @{callee}({', '.join(kinds)})"
        return f"call {returns} @{callee}({', '.join(texts)})"

    def call(
        self, callee: str | Vector, *operands: Any, returns: DType | None = None, lanes: int = 1
    ) -> Any:
        """Call a function by name or by address. Python integers are passed as int64."""
        arguments = [self.integer(x) if isinstance(x, int) else x for x in operands]
        kind = "void" if returns is None else llvm_type(returns, lanes)
        if isinstance(callee, str):
            instruction = self.call_text(kind, callee, arguments)
        else:
            instruction = (
                f"call {kind} {self.pointer(callee).text}({', '.join(map(str, arguments))})"
            )
        if returns is None:
            return self.effect(instruction)
        return Vector(self, self.emit(instruction), returns, lanes)

    def constant(self, value: Any, dtype: DType, lanes: int = 1) -> Vector:
        """A number in every lane."""
        return Vector(self, constant_text(value, dtype), dtype).splat(lanes)

    def constants(self, values: Sequence[Any], dtype: DType) -> Vector:
        """A different number in each lane."""
        if len(values) == 1:
            return self.constant(values[0], dtype)
        kind = element_type(dtype)
        items = ", ".join([f"{kind} {constant_text(value, dtype)}" for value in values])
        return Vector(self, f"<{items}>", dtype, len(values))

    def integer(self, value: int | Vector) -> Vector:
        """A Python integer as an int64 scalar; a `Vector` is returned as it is."""
        return value if isinstance(value, Vector) else self.constant(value, dtypes.int64)

    def first_lanes(self, count: int | Vector, lanes: int) -> Vector:
        """The mask of the first ``count`` lanes, for any int64 count."""
        if isinstance(count, int):
            return self.constants([lane < count for lane in range(lanes)], dtypes.bool_)
        kind = dtypes.int32 if lanes * 4 <= 2 * self.target.vector_bytes else dtypes.int16
        return self.constants(range(lanes), kind) < count.larger(0).smaller(lanes).to(kind)

    def pointer(self, address: Vector, dtype: DType = dtypes.uint8) -> Pointer:
        """The pointer for an integer address."""
        return Pointer(self, self.pure(f"inttoptr {address} to ptr"), dtype)

    def stack(self, dtype: DType, count: int) -> Pointer:
        """Room for so many elements on the stack, aligned to a cache line."""
        name = self._name()
        self._allocations.append(f"  {name} = alloca [{count * dtype.itemsize} x i8], align 64")
        return Pointer(self, name, dtype)

    def table(self, values: Sequence[Any], dtype: DType) -> Pointer:
        """Constant elements in memory."""
        kind = element_type(dtype)
        items = ", ".join(f"{kind} {constant_text(value, dtype)}" for value in values)
        return self._global(f"[{len(values)} x {kind}] [{items}]", dtype)

    def zeros(self, dtype: DType) -> Pointer:
        """Memory that reads as zero, for loads that must not touch their real address."""
        return self._global(f"[{_ZERO_BYTES} x i8] zeroinitializer", dtype)

    def _global(self, text: str, dtype: DType) -> Pointer:
        constants = self.module.globals
        return Pointer(self, constants.setdefault(text, f"@constant{len(constants)}"), dtype)

    def variable(self, initial: Any) -> Variable[Any]:
        """A new variable, which lasts until the end of the enclosing loop body or branch."""
        variable = Variable(self, self.integer(initial) if isinstance(initial, int) else initial)
        self.variables.append(variable)
        return variable

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    def _renamed(self, value: Any, name: str) -> Any:
        if isinstance(value, Pointer):
            return Pointer(self, name, value.dtype)
        return Vector(self, name, value.dtype, value.lanes)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        known, variables = len(self._known), list(self.variables)
        yield
        while len(self._known) > known:
            self._known.popitem()
        self.variables[:] = variables

    @contextmanager
    def when(self, condition: Vector, rarely: bool = False) -> Iterator[None]:
        """Run the block if a scalar condition holds."""
        before, origin = [(x, x.value) for x in self.variables], self._block
        then, after = self._name("then"), self._name("after")
        self.effect(
            f"br {condition}, label %{then}, label %{after}{', !prof !1' if rarely else ''}"
        )
        self._start(then)
        with self._nested():
            yield
        last = self._block
        self.effect(f"br label %{after}")
        self._start(after)
        for variable, old in before:
            if (new := variable.value) is not old:
                name = self.emit(f"phi {old.type} [{old.text}, %{origin}], [{new.text}, %{last}]")
                variable.value = self._renamed(old, name)

    @contextmanager
    def repeat(self) -> Iterator[Variable[Vector]]:
        """Run the block, and again for as long as it sets the yielded variable to true."""
        origin, head, after = self._block, self._name("loop"), self._name("done")
        self.effect(f"br label %{head}")
        self._start(head)
        carried = []
        for variable in self.variables:
            first, variable.value = variable.value, self._renamed(variable.value, self._name())
            carried.append((variable, first, variable.value, len(self._lines)))
            self._lines.append("")
        again = Variable(self, self.constant(False, dtypes.bool_))
        with self._nested():
            self.variables.append(again)
            yield again
        for variable, first, current, line in carried:
            if variable.value is current:
                # Unchanged: a phi with one real input, which LLVM drops. Later code uses `first`.
                variable.value = first
            edges = f"[{first.text}, %{origin}], [{variable.value.text}, %{self._block}]"
            self._lines[line] = f"  {current.text} = phi {first.type} {edges}"
        self.effect(f"br {again.value}, label %{head}, label %{after}")
        self._start(after)

    @contextmanager
    def loop(
        self, start: int | Vector, stop: int | Vector, step: int | Vector = 1
    ) -> Iterator[Vector]:
        """Run the block for each int64 in ``range(start, stop, step)``; the step is positive."""
        with self.when(self.integer(start) < stop):
            counter = self.variable(start)
            with self.repeat() as again:
                index = counter.value
                yield index
                counter.value = index + step
                again.value = counter.value < stop
