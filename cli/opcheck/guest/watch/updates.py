"""Finds a running total, average or decay whose steps are rounded away.

Each operation on the way from the old value to the new one is `factor * value + term`, and a ledger
passes from each result to the next operation. In `a = 0.9 * a + b` the source shows that way
(`carries`). Elsewhere, any 16-bit operation takes a copy of an operand's ledger, and a running
value is one whose ledger comes back to the same operation.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from ..dtypes import DTYPES
from . import layers
from .arrays import dtype_of, is_narrow, library_for, library_of, shape_of
from .computations import CASTS, Computation
from .journal import journal
from .ledgers import Ledger
from .libraries import NotJudgedError, dtypes_met
from .marks import reference
from .records import AbsorbedUpdate
from .sites import After, Carry, HookSite

_PROBES = 4
_MOST_LEDGERS = 4096
_MOST_FRESH_RUNS = 8
"""A line that scales a temporary, as in `x /= norm`, carries no value from run to run."""
_WINDOWS = {True: 1024, False: 64}
"""How many runs in a row a line is followed on trial, in 16 bits and in float32."""

Form = Callable[..., tuple[float, float]]
_KEEPS: Form = lambda *_: (1, 0)  # noqa: E731
# (the operation, which argument carries the value) -> its factor and term, from the others.
_FORMS: dict[tuple[str, int], Form] = {
    **{(name, 0): lambda x, alpha=1: (1, alpha * x) for name in ("+", "add")},
    **{(name, 1): lambda x: (1, x) for name in ("+", "add")},
    **{(name, 0): lambda x, alpha=1: (1, -alpha * x) for name in ("-", "sub", "subtract")},
    **{(name, side): lambda x: (x, 0) for name in ("*", "mul", "multiply") for side in (0, 1)},
    **{(name, 0): lambda x: (1 / x, 0) for name in ("/", "div", "divide")},
    ("lerp", 0): lambda end, weight: (1 - weight, weight * end),
    ("lerp", 1): lambda start, weight: (weight, (1 - weight) * start),
    ("addcmul", 0): lambda x, y, value=1: (1, value * x * y),
    ("addcdiv", 0): lambda x, y, value=1: (1, value * x / y),
    ("copy", 1): _KEEPS,
    **{(name, 0): _KEEPS for name in (*CASTS, "clone", "detach")},
}
_IN_PLACE = Carry(0, by_value=False, has_feedback=False)


@dataclass
class _Schedule:
    """When a line is followed: on trial for a window, and for as long as it looks suspect."""

    awake_until: int = 0
    next_waking: float = 0
    last_ledger: Ledger | None = None
    fresh_runs: int = 0
    """How many runs in a row have begun on a new array, after the last one had been freed."""

    def is_awake(self, runs: int, *, is_half: bool) -> bool:
        if runs > self.awake_until and runs >= self.next_waking:
            self.awake_until = runs + _WINDOWS[is_half]
            self.next_waking = 2 * self.awake_until
        return runs <= self.awake_until

    def note_ledger(self, ledger: Ledger) -> None:
        was_freed = self.last_ledger is not None and self.last_ledger.owner() is None
        self.fresh_runs = self.fresh_runs + 1 if was_freed and not ledger.shares else 0
        self.last_ledger = ledger
        if self.fresh_runs >= _MOST_FRESH_RUNS:
            self.awake_until = 0


@dataclass
class _Probe:
    """A few elements of an array, which also serve to find its ledger."""

    shape: tuple[int, ...]
    places: list[int]
    values: list[float]
    owner: Any
    key: Hashable

    @classmethod
    def of(cls, array: Any, *, by_value: str) -> "_Probe":
        """An item is a new object each time, so it goes `by_value` within that expression."""
        library, shape = library_for(array), shape_of(array)
        if not (size := math.prod(shape)):
            raise NotJudgedError("it is empty")
        places = sorted({(size - 1) * n // (_PROBES - 1) for n in range(_PROBES)})
        values = library.probe(array, shape, places)
        owner = None if by_value else library.owner(array)
        return cls(shape, places, values, owner, (by_value or id(owner), *values))

    def ledger(self) -> Ledger | None:
        ledger = _ledgers.get(self.key)
        return ledger if ledger and ledger.owner() is self.owner else None


_ledgers: dict[Hashable, Ledger] = {}
_schedules: dict[HookSite, _Schedule] = {}


def before(site: HookSite, run: Computation) -> After | None:
    if run.name.startswith("foreach_") and run.name.endswith("_"):
        run = _on_first_tensors(run)
    name, carry = run.name.rstrip("=_"), site.carry
    if carry is None and (name, 0) in _FORMS and run.arguments and run.target is run.arguments[0]:
        carry = _IN_PLACE
    if carry is None and (dtypes_met.isdisjoint(("float16", "bfloat16")) or layers.is_inside()):
        return None
    sides = (carry.side % max(1, len(run.arguments)),) if carry else (0, 1)
    dtypes = {
        side: dtype
        for side, dtype in enumerate(map(dtype_of, run.arguments[:2]))
        if (name, side) in _FORMS and side in sides
        if is_narrow(dtype) or dtype == "float32"
    }
    schedule = _schedules.get(site) or _schedules.setdefault(site, _Schedule())
    is_half = any(map(is_narrow, dtypes.values()))
    if not dtypes or not schedule.is_awake(site.runs, is_half=is_half):
        return None
    site.is_calm = False
    by_value = site.expression if carry and carry.by_value else ""
    try:
        probes = {side: _Probe.of(run.arguments[side], by_value=by_value) for side in dtypes}
        side = min(probes, key=lambda side: _distance(site, probes[side].ledger()))
        old, found = probes[side], probes[side].ledger()
        if not (carry or found or is_narrow(dtypes[side])):
            return None
        forms = _factors_and_terms(_FORMS[name, side], run, side, old)
    except (NotJudgedError, TypeError, ValueError, ZeroDivisionError):
        return None
    ledger = found.passed_to(site, old.values) if found else Ledger(old.values, old.values)
    ledger.has_feedback |= carry is None or carry.has_feedback
    if carry:
        _ledgers.pop(old.key, None)
        if not by_value:
            schedule.note_ledger(ledger)

    def after(result: Any) -> None:
        result = run.outcome(result)
        dtype = DTYPES.get(dtype_of(result))
        if not (dtype and dtype.is_float and shape_of(result) == old.shape):
            return
        try:
            new = _Probe.of(result, by_value=by_value)
        except NotJudgedError:
            return
        if all(map(math.isfinite, new.values)):
            ledger.advance(site, old.values, forms, new.values, is_update=carry is not None)
            _judge(site, schedule, ledger, new.values, result)
            ledger.owner, _ledgers[new.key] = reference(new.owner), ledger
            if len(_ledgers) > _MOST_LEDGERS:
                _ledgers.pop(next(iter(_ledgers)), None)

    return after


def before_store(site: HookSite, array: Any, value: Any) -> None:
    """In `a[i] = 0.9 * a[i] + wide`, it is the assignment that rounds."""
    dtype = dtype_of(array)
    is_cast = site.carry and is_narrow(dtype) and dtype_of(value) not in (dtype, "")
    if is_cast and (after := before(site, Computation("copy", [array, value], {}, None))):
        after(library_for(value).cast(value, dtype))


def forget() -> None:
    """Drop every ledger, and with it the weak reference to its array."""
    _ledgers.clear()
    for schedule in _schedules.values():
        schedule.last_ledger = None


def _on_first_tensors(run: Computation) -> Computation:
    """`torch._foreach_add_(a, b)` does `a[0].add_(b[0])`, among others."""
    firsts = [each[0] if type(each) in (list, tuple) and each else each for each in run.arguments]
    return Computation(run.name.removeprefix("foreach_"), firsts, run.keywords, None)


def _distance(site: HookSite, ledger: Ledger | None) -> tuple[int, int]:
    """Least for the operand that has come back to `site`, by the shortest way."""
    if ledger is None:
        return 1, 0
    runs = [share.runs for share in ledger.shares.values()]
    return (0, sum(runs)) if site in ledger.shares else (1, -max(runs))


def _factors_and_terms(
    form: Form, run: Computation, side: int, old: _Probe
) -> list[tuple[float, float]]:
    if form is _KEEPS:
        return [(1, 0)] * len(old.places)

    def probed(value: Any) -> list[float]:
        library = library_of(value)
        if library and DTYPES.get(library.dtype(value), DTYPES["complex64"]).kind != "complex":
            return library.probe(value, old.shape, old.places)
        if type(value) not in (int, float):
            raise TypeError
        return [value] * len(old.places)

    others = [probed(value) for index, value in enumerate(run.arguments) if index != side]
    keywords = {key: probed(value) for key, value in run.keywords.items() if key != "out"}
    return [
        form(*(other[n] for other in others), **{key: each[n] for key, each in keywords.items()})
        for n in range(len(old.places))
    ]


def _judge(
    site: HookSite, schedule: _Schedule, ledger: Ledger, values: list[float], result: Any
) -> None:
    dtype, runs = DTYPES[dtype_of(result)], ledger.shares[site].runs
    is_half = dtype.bits < 32
    if runs > 1 and (is_half or ledger.is_suspect(values, dtype)):
        schedule.awake_until = max(schedule.awake_until, site.runs + _WINDOWS[is_half])
    if not ledger.blames(site, values, dtype):
        return
    ledger.reported = site
    if not is_half:  # Following float32 would slow a long simulation for little gain.
        schedule.next_waking, schedule.awake_until = math.inf, 0
    facts = {"library": library_for(result).name, "dtype": dtype.name, **ledger.facts(site, values)}
    journal.add(site.record(AbsorbedUpdate, **facts), supersedes=True)
