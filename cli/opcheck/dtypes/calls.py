"""Inputs as short recipes, calls on them, and what can come of a call.

A recipe gives both the values, for the reference, and the numpy source that builds them. The
worker runs that source, so a reproducer holds the very lines that were run.
"""

import enum
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcheck.dtypes.formats import FORMATS
from opcheck.dtypes.operations import Operation

_SPELT_OUT = 12


def literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    return {"inf": "np.inf", "-inf": "-np.inf", "nan": "np.nan"}.get(repr(value), repr(value))


@dataclass(frozen=True)
class Line:
    """The values along one axis, of any length: a repeating cycle, with some overwritten."""

    cycle: tuple[float, ...]
    spots: tuple[tuple[int, float], ...] = ()
    """(position, value); a negative position counts from the end."""

    def placed(self, n: int) -> dict[int, float]:
        return {position % n: value for position, value in self.spots}

    def at(self, position: int, n: int) -> float:
        return self.placed(n).get(position, self.cycle[position % len(self.cycle)])

    def histogram(self, n: int) -> list[tuple[float, int]]:
        period, placed = len(self.cycle), self.placed(n)
        covered = Counter(position % period for position in placed)
        counts = [len(range(i, n, period)) - covered[i] for i in range(period)]
        pairs = [*zip(self.cycle, counts, strict=True), *((v, 1) for v in placed.values())]
        return [(value, count) for value, count in pairs if count]

    def rounded(self, dtype: str) -> "Line":
        cast = FORMATS[dtype].round
        return Line(tuple(map(cast, self.cycle)), tuple((i, cast(v)) for i, v in self.spots))


class Memory(enum.Enum):
    """How an array is stored, as the source that makes it so from a row-major one."""

    ROW_MAJOR = "{x}"
    COLUMN_MAJOR = "np.asfortranarray({x})"
    SLICED = "np.repeat({x}, 2, -1)[..., ::2]"


@dataclass(frozen=True)
class Array:
    """`cycle` repeated in row-major order, then `spots` written at those positions of `axis`."""

    dtype: str
    shape: tuple[int, ...]
    cycle: tuple[float, ...]
    spots: tuple[tuple[int, float], ...] = ()
    axis: int = 0
    memory: Memory = Memory.ROW_MAJOR

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def values(self) -> NDArray[Any]:
        cycle = np.array(self.cycle, FORMATS[self.dtype].carrier)
        array = np.tile(cycle, self.size // len(cycle) + 1)[: self.size].reshape(self.shape)
        for position, value in self.spots:
            array[(slice(None),) * self.axis + (position,)] = value
        return array

    def source(self, name: str) -> list[str]:
        kind = f"np.{FORMATS[self.dtype].carrier}"
        if 0 < self.size <= _SPELT_OUT:
            lines = [f"{name} = np.array({literal(self.values().tolist())}, {kind})"]
        else:
            lines = [f"{name} = {self._background(kind)}"]
            lines += [f"{name}[{':, ' * self.axis}{i}] = {literal(v)}" for i, v in self.spots]
        stored = self.memory.value.format(x=name)
        return lines + [f"{name} = {stored}"] * (stored != name)

    def _background(self, kind: str) -> str:
        if self.size == 0 or self.cycle == (0,):
            return f"np.zeros({self.shape}, {kind})"
        if len(self.cycle) == 1:
            return f"np.full({self.shape}, {literal(self.cycle[0])}, {kind})"
        cycle = f"np.array({literal(self.cycle)}, {kind})"
        repeats, rest = divmod(self.size, len(self.cycle))
        if rest or self.size < 1000:
            return f"np.resize({cycle}, {self.shape})"
        # np.resize takes seconds for millions of repeats.
        return f"np.tile({cycle}, {repeats}).reshape{self.shape}"

    def describe(self, axis: int | None = None) -> str:
        """The values in a few words, as lines along `axis` where they are all alike."""
        stored = {Memory.COLUMN_MAJOR: " (column-major)", Memory.SLICED: " (a view with stride 2)"}
        return self._contents(axis) + stored.get(self.memory, "")

    def _contents(self, axis: int | None) -> str:
        if self.size == 0:
            return f"an empty array of shape {self.shape}"
        if not self.shape:
            return f"{self._brief(self.values().item())} (0-d)"
        if self.size <= _SPELT_OUT:
            values = self.values()
            if len(self.shape) == 2 and axis in (0, 1):
                lines = [self._brief(line) for line in (values if axis else values.T).tolist()]
                if len(lines) > 1 and len(set(lines)) == 1:
                    return f"each {'row' if axis else 'column'} {lines[0]}"
            return self._brief(values.tolist())
        cycle = list(dict.fromkeys(self.cycle))
        filling = (
            f"all {self._brief(cycle[0])}"
            if len(cycle) == 1
            else f"{self._brief(cycle[:4])[:-1]}, …]"
        )
        spots = ", ".join(f"x[{':, ' * self.axis}{i}] = {self._brief(v)}" for i, v in self.spots)
        return f"shape {self.shape}, {filling}" + (f" but {spots}" if spots else "")

    def _brief(self, value: Any) -> str:
        """With as few digits as still name the same value of this dtype."""
        if isinstance(value, list):
            return f"[{', '.join(map(self._brief, value))}]"
        if not math.isfinite(value) or (value == int(value) and abs(value) < 1e20):
            return str(int(value) if math.isfinite(value) else value)
        texts = (f"{value:.{digits}g}" for digits in range(4, 18))
        return next(text for text in texts if FORMATS[self.dtype].round(float(text)) == value)


@dataclass(frozen=True)
class Scalar:
    """A Python number as an operand."""

    value: float

    @property
    def dtype(self) -> str:
        return type(self.value).__name__

    def describe(self) -> str:
        return repr(self.value)


Operand = Array | Scalar


@dataclass(frozen=True)
class Layout:
    """Where the reduced axis lies in memory."""

    name: str
    rank: int
    axis: int | None

    @property
    def described(self) -> str:
        return "a whole array" if self.rank == 1 else f"a {self.name} axis"

    def shape(self, n: int, lines: int = 2) -> tuple[int, ...]:
        if self.rank == 1:
            return (n,)
        return (n, lines) if self.axis == 0 else (lines, n)

    def array(self, dtype: str, line: Line, n: int, lines: int = 2) -> Array:
        """`line` along the axis, alike in every row or column. Its period must divide `n`."""
        interleaved = self.rank == 2 and self.axis == 0 and len(line.cycle) > 1
        cycle = tuple(value for value in line.cycle for _ in range(lines if interleaved else 1))
        spots = tuple(line.placed(n).items())
        return Array(dtype, self.shape(n, lines), cycle, spots, self.axis or 0)


WHOLE = Layout("whole", 1, None)
VECTOR = Layout("whole", 1, 0)
CONTIGUOUS = Layout("contiguous", 2, 1)
STRIDED = Layout("strided", 2, 0)


@dataclass(frozen=True)
class Call:
    op: Operation
    operands: tuple[Operand, ...]
    axis: int | None = None
    keepdims: bool = False

    @property
    def x(self) -> Array:
        """The first operand that is an array."""
        return next(operand for operand in self.operands if isinstance(operand, Array))

    def affine(self, name: str) -> Array:
        """A norm's weight or bias. Both leave the first element as it is."""
        cycle = (1, 1.5, 0.5, 2, -1) if name == "weight" else (0, 0.25, -0.5, 1, 0.5, -0.25, 0.75)
        return Array(self.x.dtype, self.x.shape[-1:], cycle)


@dataclass(frozen=True)
class Result:
    dtype: str | None
    """None for a Python number."""
    shape: tuple[int, ...]
    values: NDArray[Any]
    """Flat, and widened to 64 bits."""
    seconds: float
    native: bool
    """It is the framework's own array, not numpy's or a number."""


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


Outcome = Result | Refusal | Crash
