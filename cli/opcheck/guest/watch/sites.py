"""The watched places in the source, and when each is worth another look.

Rewritten code names a site by a string that says all about it. The code therefore also works in a
process that never read its file, such as a worker that got it by cloudpickle.
"""

from collections.abc import Callable, Hashable, Sequence
from importlib.util import source_hash
from math import log2, prod
from sys import intern
from typing import Any, NamedTuple, TypeVar

from . import stacks
from .journal import journal
from .records import LineRecord, SiteEvent, SourceSpan

R = TypeVar("R", bound=LineRecord)

SCALAR_CALLS = 1000
"""An expression that sees no array in this many runs is no longer watched."""
FIRST_CALLS = 4
"""These are all checked. After them, the gap between checks grows by half each time."""
_LARGE = 1 << 18
"""A check on this many elements takes milliseconds, so there the gap grows fourfold."""
EXACT_SHAPES = 16
"""Past this many shapes at a site, a size is new only if it is in a new quarter of an octave."""
_RUNS_BEFORE_SKIPPING, _MOST_SKIPS = 8, 1023

idle: set[str] = set()
"""The expressions that run as they were written."""
_with_arrays: set[str] = set()


class Carry(NamedTuple):
    """How an operation takes part in a statement that updates a value."""

    side: int
    """Which argument carries the old value. A negative one counts from the end."""
    by_value: bool
    """The result is stored into an item, so the next run gets another object."""
    has_feedback: bool
    """The step itself is computed from the value."""


def site_key(span: SourceSpan, expression: str, carry: Carry | None) -> str:
    """`expression` is the key of the outermost watched expression around `span`."""
    path, *position = vars(span).values()
    carried = ",".join(str(int(part)) for part in carry or ())
    return " ".join(map(str, (expression, carried, *position, path)))


def expression_key(path: str, line: int, number: int) -> str:
    """Spelt like a name, so that Python interns it, and finding it in `idle` compares no text."""
    return "e" + source_hash(ascii((path, line, number)).encode()).hex()


def next_due(calls: int, size: int = 0) -> int:
    """Which call to check after this one, on `size` elements."""
    if calls < FIRST_CALLS:
        return calls + 1
    return calls + calls // 2 if size < _LARGE else 4 * calls


class HookSite:
    def __init__(self, key: str) -> None:
        expression, carried, *position, self.operator, path = key.split(" ", 7)
        line, column, end_line, end_column = map(int, position)
        self.span = SourceSpan(path, line, column, end_line, end_column, self.operator)
        side, *flags = carried.split(",")
        self.carry = Carry(int(side), *(flag == "1" for flag in flags)) if carried else None
        self.op = self.operator
        """The operator, or the name of the function that it last called."""
        self.has_arrays = self.is_narrowed_again = False
        self.runs = 0
        self.largest_step = 0.0
        """That it has added to a running value."""
        self.is_calm = False
        """Its last run had only numpy or torch values of 32 bits or more, and nothing to follow."""
        self.skips = 0
        """How many more runs with this `signature` take the fast path, and get no check."""
        self.signature: Sequence[Any] = ()
        self._granted = 0
        self._stride = 1
        self.expression = intern(expression)
        self._scalar_calls = 0
        self._shapes: set[Hashable] = set()
        self._schedules: dict[Hashable, list[int]] = {}

    def report(self, event: str, reason: str = "") -> None:
        journal.add(SiteEvent(self.span, event, reason))

    def not_judged(self, reason: str) -> None:
        self.report("not-judged", f"{self.op} not judged: {reason}")

    def record(self, kind: type[R], **fields: Any) -> R:
        """A record of this line, and of the user's line that has led to it."""
        caller = stacks.caller_of(self.span)
        return kind(span=self.span, caller=caller, **{"op": self.op, **fields})

    def count_run(self) -> None:
        self._stride = 1 + self._granted - self.skips
        self.runs += self._stride
        self._granted = self.skips = 0

    def may_skip(self) -> bool:
        return self.is_calm and self.runs > _RUNS_BEFORE_SKIPPING

    def skip_runs(self, signature: Sequence[Any]) -> None:
        if signature == self.signature:
            self._granted = self.skips = min(self.runs // 2, _MOST_SKIPS)
        self.signature = signature

    def saw_narrowing(self) -> None:
        if not self.is_narrowed_again:
            self.is_narrowed_again = True
            self.report("narrowed")

    def saw_scalars(self) -> None:
        self._scalar_calls += self._stride
        if self._scalar_calls >= SCALAR_CALLS and self.expression not in _with_arrays:
            idle.add(self.expression)
            if self.operator[0] in "+-*/@":
                self.report("idle")

    def saw_arrays(self) -> None:
        if not self.has_arrays:
            self.has_arrays = True
            _with_arrays.add(self.expression)
            self.report("arrays")

    def turn(self, signature: Hashable, shape: tuple[int, ...]) -> int:
        """Which call of its kind this is, from 1, if it should be checked; otherwise 0."""
        size = prod(shape)
        kind = (signature, int(4 * log2(size)) if size else -1)
        schedule = self._schedules.setdefault(kind, [0, 1])
        schedule[0] += self._stride if schedule[0] else 1
        calls, due = schedule
        if calls >= due:
            schedule[1] = next_due(calls, size)
        if len(self._shapes) < EXACT_SHAPES and (signature, shape) not in self._shapes:
            self._shapes.add((signature, shape))
            return calls
        return calls if calls >= due else 0


After = Callable[[Any], None]
"""What a check does with the result of an operation."""


sites: dict[str, HookSite] = {}


def site_of(key: str) -> HookSite:
    return sites.get(key) or sites.setdefault(key, HookSite(key))
