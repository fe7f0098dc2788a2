"""Division, remainder, minimum and maximum of sizes, simplified with their bounds."""

from __future__ import annotations

import functools
import math

from fusile.dims.bounds import nonnegative
from fusile.dims.expression import Call, Dim, Monomial, Size, from_terms, sorted_terms, terms_of


def exact_divide(dividend: Size, divisor: Size) -> Size | None:
    """The polynomial quotient, or None where there is a remainder."""
    if divisor == 0:
        return None
    quotient, remainder = _long_division(dividend, divisor)
    return quotient if remainder == 0 else None


@functools.lru_cache(maxsize=1 << 13)
def _long_division(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    leading, scale = sorted_terms(divisor)[0]
    quotient: Size = 0
    for _ in range(4 * len(terms_of(dividend))):
        for monomial, coefficient in sorted_terms(dividend):
            if coefficient % scale == 0 and (rest := _without(monomial, leading)) is not None:
                term = from_terms({rest: coefficient // scale})
                quotient, dividend = quotient + term, dividend - term * divisor
                break
        else:
            break
    return quotient, dividend


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _split(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """Whole multiples of the divisor, and what is left."""
    quotient, remainder = _long_division(dividend, divisor)
    if isinstance(divisor, int):
        carry = terms_of(remainder).get((), 0) // divisor
        return quotient + carry, remainder - carry * divisor
    return quotient, remainder


def _below(size: Size, limit: Size) -> bool:
    return nonnegative(size) and nonnegative(limit - 1 - size)


def index_divide(dividend: Size, divisor: Size) -> Size:
    """``dividend // divisor`` for a divisor that is known to be positive, as in an index."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor else 0
    if divisor in (0, 1):
        return dividend * divisor
    quotient, remainder = _split(dividend, divisor)
    if remainder == 0 or _below(remainder, divisor):
        return quotient
    if isinstance(divisor, int) and divisor > 0:
        common = math.gcd(divisor, *terms_of(remainder).values())
        terms = {monomial: c // common for monomial, c in terms_of(remainder).items()}
        remainder, divisor = from_terms(terms), divisor // common
    return quotient + Call("floordiv", remainder, divisor).dim


def floor_divide(dividend: Size, divisor: Size) -> Size:
    """``dividend // divisor``, and zero where the divisor is zero."""
    if isinstance(divisor, int) or nonnegative(divisor - 1):
        return index_divide(dividend, divisor)
    quotient, rest = _split(dividend, divisor)
    if _below(rest, divisor):  # As inside a loop over the divisor, which shows it to be positive.
        return quotient
    # `(a * n) // n` is not `a` when `n` is zero, so a divisor that may be zero stays.
    return 0 if dividend == 0 else Call("floordiv", dividend, divisor).dim


def remainder(dividend: Size, divisor: Size) -> Size:
    """``dividend % divisor``, and zero where the divisor is zero."""
    if isinstance(divisor, int) and (divisor == 0 or isinstance(dividend, int)):
        return dividend % divisor if divisor else 0
    rest = _split(dividend, divisor)[1]
    return rest if rest == 0 or _below(rest, divisor) else Call("mod", rest, divisor).dim


def _extreme(function: str, left: Size, right: Size) -> Size:
    if nonnegative(left - right):
        return left if function == "max" else right
    if nonnegative(right - left):
        return right if function == "max" else left
    return Call(function, *sorted((left, right), key=str)).dim


def minimum(left: Size, right: Size) -> Size:
    """The smaller of two sizes."""
    return _extreme("min", left, right)


def maximum(left: Size, right: Size) -> Size:
    """The larger of two sizes."""
    return _extreme("max", left, right)


def ceil_divide(dividend: Size, divisor: int) -> Size:
    """``dividend / divisor`` rounded up, for a positive divisor."""
    return index_divide(dividend + (divisor - 1), divisor)


Dim.functions.update(floordiv=floor_divide, mod=remainder, min=minimum, max=maximum)
