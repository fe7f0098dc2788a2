"""Functions that work element by element, with NumPy 2's broadcasting and promotion."""

from typing import TYPE_CHECKING

from fusile.ops.elementwise import arithmetic, logic, transcendental
from fusile.ops.elementwise.arithmetic import *  # noqa: F403
from fusile.ops.elementwise.logic import *  # noqa: F403
from fusile.ops.elementwise.transcendental import *  # noqa: F403

if not TYPE_CHECKING:  # A type checker follows the imports above, but not a computed list.
    __all__ = [*arithmetic.__all__, *logic.__all__, *transcendental.__all__]
