"""A call on an operator, and what can come of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcheck.dtypes.audit.recipes import Operand, Recipe


@dataclass(frozen=True)
class ProbeCall:
    operands: tuple[Operand, ...]
    axis: int | None = None
    keepdims: bool = False

    @property
    def arrays(self) -> list[Recipe]:
        return [operand for operand in self.operands if isinstance(operand, Recipe)]

    @property
    def x(self) -> Recipe:
        """The first operand that is an array."""
        return self.arrays[0]

    def values(self) -> list[NDArray[np.float64]]:
        return [array.values().astype(np.float64) for array in self.arrays]


@dataclass(frozen=True)
class Returned:
    dtype: str | None
    """None for a Python number."""
    shape: tuple[int, ...]
    values: NDArray[Any]
    """Flat, and widened to 64 bits."""
    seconds: float
    native: bool
    """It is the framework's own array type, not a numpy array or a number."""
    changed: str | None = None
    """The name of an input that the call changed, though the result is a separate array."""


@dataclass(frozen=True)
class Refusal:
    """The operator raised an exception, or returned no array."""

    reason: str
    result_in: str | None = None
    """Where its result seems to be instead: "tuple" or "input"."""


@dataclass(frozen=True)
class Crash:
    cause: str
    hung: bool


@dataclass(frozen=True)
class TooSlow:
    """The call was left out or given up, because its size alone would reach the time limit."""


@dataclass(frozen=True)
class Exchange:
    call: ProbeCall
    outcome: Returned | Refusal | Crash | TooSlow
    may_refuse: bool
    """The input is unusual or invalid, so a refusal leaves nothing unchecked."""
