"""The watched places in the source, and when each is worth another look.

Rewritten code names a site by a string that says all about it. The code therefore also works in a
process that never read its file, such as a worker that got it by cloudpickle.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from importlib.util import source_hash
from math import log2, prod
from sys import intern

from .journal import journal

SCALAR_CALLS = 1000
"""An expression that sees no array in this many runs is no longer watched."""
FIRST_CALLS = 8
"""These are all checked. After them, the gap between checks grows by half each time."""
EXACT_SHAPES = 16
"""Past this many shapes at a site, a size is new only if it is in a new quarter of an octave."""

idle: set[str] = set()
"""The expressions that run as they were written."""
_with_arrays: set[str] = set()


@dataclass(frozen=True)
class Place:
    path: str
    line: int
    column: int
    """From 0, in bytes of UTF-8, like `end_column`."""
    end_line: int
    end_column: int
    operator: str
    """For a call, the attribute that it calls, or () if there is none."""
    expression: str
    """The key of the outermost watched expression around it."""

    @property
    def key(self) -> str:
        span = f"{self.line} {self.column} {self.end_line} {self.end_column}"
        return f"{span} {self.operator} {self.expression} {self.path}"

    @classmethod
    def parse(cls, key: str) -> "Place":
        line, column, end_line, end_column, operator, expression, path = key.split(" ", 6)
        span = int(line), int(column), int(end_line), int(end_column)
        return cls(path, *span, operator, expression)


def expression_key(path: str, line: int, number: int) -> str:
    """Spelt like a name, so that Python interns it, and finding it in `idle` compares no text."""
    return "e" + source_hash(ascii((path, line, number)).encode()).hex()


class Site:
    def __init__(self, key: str) -> None:
        place = Place.parse(key)
        self.key = key
        self.operator = place.operator
        self.has_arrays = False
        self._expression = intern(place.expression)
        self._scalar_calls = 0
        self._shapes: set[Hashable] = set()
        self._schedules: dict[Hashable, list[int]] = {}

    def saw_scalars(self) -> None:
        self._scalar_calls += 1
        if self._scalar_calls == SCALAR_CALLS and self._expression not in _with_arrays:
            idle.add(self._expression)
            journal.write("idle", site=self.key)

    def saw_arrays(self) -> None:
        self.has_arrays = True
        _with_arrays.add(self._expression)
        journal.write("arrays", site=self.key)

    def turn(self, signature: Hashable, shape: tuple[int, ...]) -> int:
        """Which call of its kind this is, from 1, if it should be checked; otherwise 0."""
        size = prod(shape)
        kind = (signature, int(4 * log2(size)) if size else -1)
        schedule = self._schedules.setdefault(kind, [0, 1])
        schedule[0] += 1
        calls, due = schedule
        if calls >= due:
            schedule[1] = calls + (1 if calls < FIRST_CALLS else calls // 2)
        if len(self._shapes) < EXACT_SHAPES and (signature, shape) not in self._shapes:
            self._shapes.add((signature, shape))
            return calls
        return calls if calls >= due else 0


class _Sites(dict[str, Site]):
    def __missing__(self, key: str) -> Site:
        return self.setdefault(key, Site(key))


sites = _Sites()
