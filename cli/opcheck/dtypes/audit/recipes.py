"""Inputs, described by short recipes.

A recipe gives both the values, for the reference, and the numpy source that builds them. The
worker runs that source, so a reproducer holds exactly the lines that were run.
"""

import enum
import functools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcheck.guest.dtypes import NUMBERS

_SPELT_OUT = 12


def literal(value: Any) -> str:
    """The source of a number, or of a list or tuple of them."""
    text = repr(list(value) if isinstance(value, tuple) else value)
    return text.replace("inf", "np.inf").replace("nan", "np.nan")


@dataclass(frozen=True)
class Line:
    """The values along one axis, of any length: a repeating cycle, with some overwritten."""

    cycle: tuple[float, ...]
    spots: tuple[tuple[int, float], ...] = ()
    """(position, value); a negative position counts from the end."""

    @classmethod
    def starting(cls, fill: float, *values: float) -> "Line":
        return cls((fill,), tuple(enumerate(values)))

    @classmethod
    def spread(cls, n: int, fill: float, first: float, middle: float, last: float) -> "Line":
        return cls((fill,), ((0, first), (n // 2, middle), (-1, last)))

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

    def array(self, dtype: str, shape: tuple[int, ...], axis: int) -> "Recipe":
        """An array with this line all along `axis`. The line's period must divide that length."""
        stride = math.prod(shape[axis + 1 :]) if len(self.cycle) > 1 else 1
        cycle = tuple(value for value in self.cycle for _ in range(stride))
        return Recipe(dtype, shape, cycle, tuple(self.placed(shape[axis]).items()), axis)

    def rounded(self, dtype: str) -> "Line":
        cast = NUMBERS[dtype].round
        return Line(tuple(map(cast, self.cycle)), tuple((i, cast(v)) for i, v in self.spots))


class Storage(enum.Enum):
    """An array's memory order. Each value is the source that converts a row-major array."""

    ROW_MAJOR = "{x}"
    COLUMN_MAJOR = "np.asfortranarray({x})"
    SLICED = "np.repeat({x}, 2, -1)[..., ::2]"


@dataclass(frozen=True)
class Recipe:
    """`cycle` repeated in row-major order, then `spots` written at those positions of `axis`."""

    dtype: str
    shape: tuple[int, ...]
    cycle: tuple[float, ...]
    spots: tuple[tuple[int, float], ...] = ()
    axis: int = 0
    storage: Storage = Storage.ROW_MAJOR

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def _carrier(self) -> str:
        """A dtype of plain numpy that holds every value, since the worker may lack ml_dtypes."""
        return self.dtype if NUMBERS[self.dtype].is_in_numpy else "float32"

    def values(self) -> NDArray[Any]:
        cycle = np.array(self.cycle, self._carrier)
        repeated = cycle[None].repeat(self.size // len(cycle) + 1, 0)
        array = repeated.reshape(-1)[: self.size].reshape(self.shape)
        for position, value in self.spots:
            array[(slice(None),) * self.axis + (position,)] = value
        return array

    def source(self, name: str) -> list[str]:
        kind = f"np.{self._carrier}"
        if 0 < self.size <= _SPELT_OUT:
            lines = [f"{name} = np.array({_spelt_out(self)}, {kind})"]
        else:
            lines = [f"{name} = {self._background(kind)}", *self._assignments(name, literal)]
        stored = self.storage.value.format(x=name)
        return lines + [f"{name} = {stored}"] * (stored != name)

    def _assignments(self, name: str, spell: Callable[[float], str]) -> list[str]:
        return [f"{name}[{':, ' * self.axis}{i}] = {spell(value)}" for i, value in self.spots]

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

    def describe(self, axis: int | None = None, name: str = "x") -> str:
        """The values in a few words, as lines along `axis` where they are all alike."""
        stored = {
            Storage.COLUMN_MAJOR: " (column-major)",
            Storage.SLICED: " (a view with stride 2)",
        }
        return self._contents(axis, name) + stored.get(self.storage, "")

    def _contents(self, axis: int | None, name: str) -> str:
        if self.size == 0:
            return f"an empty array of shape {self.shape}"
        if not self.shape:
            return f"{self._brief(self.values().item())} (0-d)"
        if self.size <= _SPELT_OUT:
            values = self.values()
            if len(self.shape) == 2 and axis in (0, 1):
                lines = [self._brief(line) for line in (values if axis else values.T).tolist()]
                if len(lines) > 1 and len(set(lines)) == 1:
                    return f"{len(lines)} {'rows' if axis else 'columns'} of {lines[0]}"
            return self._brief(values.tolist())
        cycle = list(dict.fromkeys(self.cycle))
        if len(cycle) > 1:
            is_down = axis == 0 and len(self.shape) == 2 and self.cycle[0] == self.cycle[1]
            filling = "whose columns repeat " if is_down else "that repeats "
            filling += f"{self._brief(cycle[:4])[:-1]}{', …' * (len(cycle) > 4)}]"
        else:
            words = {0.0: "of zeros", 1.0: "of ones"}
            filling = words.get(cycle[0], f"full of {self._brief(cycle[0])}")
        size = " × ".join(map(str, self.shape)) + "-element" * (len(self.shape) == 1)
        spots = ", ".join(self._assignments(name, self._brief))
        return f"a {size} array {filling}" + (f" except {spots}" if spots else "")

    def _brief(self, value: Any) -> str:
        """With as few digits as still name the same value of this dtype."""
        if isinstance(value, list):
            return f"[{', '.join(map(self._brief, value))}]"
        if not math.isfinite(value) or (value == int(value) and abs(value) < 1e20):
            return str(int(value) if math.isfinite(value) else value)
        texts = (f"{value:.{digits}g}" for digits in range(4, 18))
        return next(text for text in texts if NUMBERS[self.dtype].round(float(text)) == value)


@functools.lru_cache(maxsize=4096)
def _spelt_out(small: Recipe) -> str:
    return literal(small.values().tolist())


@dataclass(frozen=True)
class PythonNumber:
    """A Python number as an operand."""

    value: float

    @property
    def dtype(self) -> str:
        return type(self.value).__name__

    def describe(self, axis: int | None = None, name: str = "") -> str:
        return repr(self.value)


Operand = Recipe | PythonNumber


@dataclass(frozen=True)
class Layout:
    """Where the reduced axis lies in memory, or which shapes several operands have."""

    name: str
    rank: int
    axis: int | None
    described: str
    sizes: tuple[int, ...] = ()
    """The other dimensions, for an operation that defines its own layouts."""
    longest: int = 2**31
    """Longer lines would take too long in this layout."""
    is_optional: bool = False
    """The operation's definition does not ask for it, so it is used only if it works."""

    def shape(self, n: int, lines: int = 2) -> tuple[int, ...]:
        if self.rank == 1:
            return (n,)
        return (n, lines) if self.axis == 0 else (lines, n)

    def array(self, dtype: str, line: Line, n: int, lines: int = 2) -> Recipe:
        """`line` along the axis, alike in every row or column. Its period must divide `n`."""
        return line.array(dtype, self.shape(n, lines), self.axis or 0)


WHOLE = Layout("whole", 1, None, "a whole array")
VECTOR = Layout("whole", 1, 0, "a whole array")
CONTIGUOUS = Layout("contiguous", 2, 1, "a contiguous axis")
STRIDED = Layout("strided", 2, 0, "a strided axis")
