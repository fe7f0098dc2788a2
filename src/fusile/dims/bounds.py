"""What can be proved about a size without knowing its symbols' values."""

from __future__ import annotations

import functools

from fusile.dims.expression import Atom, Call, Dim, Size, Symbol, linear_in, symbols_of

_PROOF_DEPTH = 8


def provably_equal(left: Size, right: Size) -> bool:
    """Whether two sizes are equal for all values of their symbols."""
    return left == right or (nonnegative(left - right) and nonnegative(right - left))


def nonnegative(size: Size) -> bool:
    """Whether ``size >= 0`` can be proved. False means "unknown", not "negative"."""
    return size >= 0 if not isinstance(size, Dim) else _prove(size, _PROOF_DEPTH)


def _holds(size: Size, depth: int) -> bool:
    return size >= 0 if not isinstance(size, Dim) else depth > 0 and _prove(size, depth - 1)


@functools.lru_cache(maxsize=1 << 14)
def _prove(size: Dim, depth: int) -> bool:
    if all(c > 0 and all(map(_atom_nonnegative, key)) for key, c in size.terms.items()):
        return True
    # Replace one atom by the bound that makes the sum smallest, and prove that instead.
    atoms = {atom for monomial in size.terms for atom in monomial}
    for atom in sorted(atoms, key=_turn_of):
        if isinstance(atom, Symbol) and atom.limit is None:
            continue
        if (parts := linear_in(size, atom)) is None:
            continue
        slope, rest = parts
        if _holds(slope, depth):
            return _prove_with(atom, slope, rest, rising=True, depth=depth)
        if _holds(-slope, depth):
            return _prove_with(atom, slope, rest, rising=False, depth=depth)
    return False


def _turn_of(atom: Atom) -> tuple[bool, int, str]:
    """An atom goes before those that its bounds may hold: a loop's variable before its length."""
    is_fixed = all(symbol.limit is None for symbol in symbols_of(atom.dim))
    return is_fixed, -len(atom.text), atom.text


def _prove_with(atom: Atom, slope: Size, rest: Size, rising: bool, depth: int) -> bool:
    def at(value: Size) -> bool:
        return _holds(slope * value + rest, depth)

    if isinstance(atom, Symbol):
        assert atom.limit is not None
        return at(0 if rising else atom.limit - 1)
    assert isinstance(atom, Call)
    left, right = atom.left, atom.right
    if atom.function in ("min", "max"):
        either = (atom.function == "max") == rising
        return (at(left) or at(right)) if either else (at(left) and at(right))
    if not _holds(right, depth):
        return False
    if atom.function == "mod":
        if rising:
            return at(0)
        return (_holds(right - 1, depth) and at(right - 1)) or at(right)
    if isinstance(right, int) and right > 0:
        # Scale by the divisor to stay in integers: left - right < right * atom <= left.
        extreme = left - (right - 1) if rising else left
        if _holds(slope * extreme + rest * right + (right - 1), depth):
            return True
    return _holds(left, depth) and at(0 if rising else left)


def _atom_nonnegative(atom: Atom) -> bool:
    if not isinstance(atom, Call):
        return not atom.signed  # type: ignore[attr-defined]
    if atom.function == "mod":
        return nonnegative(atom.right)
    if atom.function == "max":
        return nonnegative(atom.left) or nonnegative(atom.right)
    return nonnegative(atom.left) and nonnegative(atom.right)
