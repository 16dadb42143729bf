"""Finds a running total, average or decay whose steps are rounded away.

Each operation on the way from the old value to the new one is `factor * value + term`. A ledger
repeats it in float64 for a few elements, and passes from each result to the next operation.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from operator import add, sub
from typing import Any

from ..dtypes import DTYPES, DType
from . import stacks
from .arrays import dtype_of, is_narrow, library_of
from .computations import CASTS, Computation
from .journal import journal
from .libraries import ArrayLibrary, NotJudgedError
from .marks import reference
from .records import AbsorbedUpdate
from .sites import After, Carry, HookSite

_PROBES = 4
_MOST_LEDGERS = 4096
_FEWEST_STEPS = 32
_MOST_FRESH_RUNS = 8
"""A line that scales a temporary, as in `x /= norm`, carries no value from run to run."""
_CONVERGED = 0.05
"""A step that has shrunk to this share of its line's largest may be that of a converged loop."""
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
    ("addcmul", 0): lambda x, y, value=1: (1, value * x * y),
    ("addcdiv", 0): lambda x, y, value=1: (1, value * x / y),
    ("copy", 1): _KEEPS,
    **{(name, 0): _KEEPS for name in (*CASTS, "clone", "detach")},
}
_IN_PLACE = Carry(0, by_value=False, has_feedback=False)


@dataclass
class _Share:
    """What one operation has done to a running value."""

    net_errors: list[float]
    gross_error: float = 0.0
    runs: int = 0
    last_steps: list[float] = field(default_factory=list)

    @property
    def is_biased(self) -> bool:
        """Ordinary rounding errors have either sign, and mostly cancel."""
        return sum(map(abs, self.net_errors)) > 0.5 * self.gross_error


@dataclass
class _Ledger:
    start: list[float]
    exact: list[float]
    owner: Callable[[], Any] = lambda: None
    peak: float = 0.0
    has_feedback: bool = False
    shares: dict[HookSite, _Share] = field(default_factory=dict)
    reported: HookSite | None = None


@dataclass
class _Schedule:
    awake_until: int = 0
    next_waking: int = 0
    largest_step: float = 0.0
    is_done: bool = False
    last_ledger: _Ledger | None = None
    fresh_runs: int = 0
    """How many runs in a row have begun on a new array, after the last one had been freed."""


_ledgers: dict[Hashable, _Ledger] = {}
_schedules: dict[HookSite, _Schedule] = {}


def before(site: HookSite, run: Computation) -> After | None:
    carry = site.carry or (_IN_PLACE if run.name.endswith("_") else None)
    form = carry and _FORMS.get((run.name.rstrip("=_"), carry.side))
    if not (carry and form) or carry.side >= len(run.arguments):
        return None
    state = run.arguments[carry.side]
    library, dtype = library_of(state), dtype_of(state)
    if library is None or not (is_narrow(dtype) or dtype == "float32"):
        return None
    schedule = _schedules.setdefault(site, _Schedule())
    if site.runs > schedule.awake_until:
        if site.runs < schedule.next_waking or schedule.is_done:
            return None
        schedule.awake_until = site.runs + _WINDOWS[is_narrow(dtype)]
        schedule.next_waking = 2 * schedule.awake_until
    site.is_calm = False
    shape = library.shape(state)
    size = math.prod(shape)
    if not size:
        return None
    places = sorted({(size - 1) * n // (_PROBES - 1) for n in range(_PROBES)})
    try:
        old = library.probe(state, shape, places)
        steps = _factors_and_terms(form, run, carry.side, shape, places)
    except (NotJudgedError, TypeError, ValueError, ZeroDivisionError):
        return None
    key, owner = _identity(library, state, old, carry)
    ledger = _ledgers.pop(key, None)
    if ledger is None or ledger.owner() is not owner:
        ledger = _Ledger(old, old)
        was_freed = owner is not None and (last := schedule.last_ledger) and last.owner() is None
        schedule.fresh_runs = schedule.fresh_runs + 1 if was_freed else 0
        if schedule.fresh_runs >= _MOST_FRESH_RUNS:
            schedule.awake_until = 0
    else:
        schedule.fresh_runs = 0
    schedule.last_ledger = ledger
    ledger.has_feedback |= carry.has_feedback

    def after(site: HookSite, result: Any) -> None:
        target = DTYPES.get(dtype_of(result))
        if library_of(result) is None or not (target and target.is_float):
            return
        own: Any = library_of(result)
        if own.shape(result) != shape:
            return
        new = own.probe(result, shape, places)
        if all(map(math.isfinite, new)):
            _advance(site, schedule, ledger, old, steps, new)
            _judge(site, schedule, ledger, new, target, own.name)
            key, owner = _identity(own, result, new, carry)
            ledger.owner, _ledgers[key] = reference(owner), ledger
            if len(_ledgers) > _MOST_LEDGERS:
                _ledgers.pop(next(iter(_ledgers)), None)

    return after


def forget_ledgers() -> None:
    _ledgers.clear()


def _factors_and_terms(
    form: Form, run: Computation, side: int, shape: tuple[int, ...], places: list[int]
) -> list[tuple[float, float]]:
    if form is _KEEPS:
        return [(1, 0)] * len(places)

    def probed(value: Any) -> list[float]:
        library = library_of(value)
        if library and DTYPES.get(library.dtype(value), DTYPES["complex64"]).kind != "complex":
            return library.probe(value, shape, places)
        if type(value) not in (int, float):
            raise TypeError
        return [value] * len(places)

    others = [probed(value) for index, value in enumerate(run.arguments) if index != side]
    keywords = {key: probed(value) for key, value in run.keywords.items()}
    return [
        form(*(other[n] for other in others), **{key: each[n] for key, each in keywords.items()})
        for n in range(len(places))
    ]


def _identity(
    library: ArrayLibrary, array: Any, values: list[float], carry: Carry
) -> tuple[Hashable, Any]:
    """A key for its ledger, and the object that owns its memory."""
    owner = None if carry.by_value else library.owner(array)
    return (id(owner), *values), owner


def _advance(
    site: HookSite,
    schedule: _Schedule,
    ledger: _Ledger,
    old: list[float],
    forms: list[tuple[float, float]],
    new: list[float],
) -> None:
    meant = [factor * value + term for value, (factor, term) in zip(old, forms, strict=True)]
    steps = [after - value for after, value in zip(meant, old, strict=True)]
    size = sum(map(abs, steps))
    schedule.largest_step = max(schedule.largest_step, size)
    share = ledger.shares.setdefault(site, _Share([0.0] * len(old)))
    # A converged iteration asks for the same tiny step for ever.
    has_converged = size < _CONVERGED * schedule.largest_step and steps == share.last_steps
    share.last_steps = steps
    share.runs += 1
    if not has_converged:
        ledger.exact = [k * x + term for x, (k, term) in zip(ledger.exact, forms, strict=True)]
        errors = list(map(sub, new, meant))
        share.net_errors = list(map(add, share.net_errors, errors))
        share.gross_error += sum(map(abs, errors))


def _judge(
    site: HookSite,
    schedule: _Schedule,
    ledger: _Ledger,
    new: list[float],
    dtype: DType,
    library: str,
) -> None:
    from .reference import tolerance

    share, is_half = ledger.shares[site], dtype.bits < 32
    gaps = list(map(abs, map(sub, new, ledger.exact)))
    gap, moved = sum(gaps), sum(map(abs, map(sub, ledger.exact, ledger.start)))
    size = sum(map(max, map(abs, new), map(abs, ledger.exact)))
    ledger.peak = max(ledger.peak, size)
    if share.runs > 1 and (is_half or gap > tolerance(dtype) * moved):
        schedule.awake_until = max(schedule.awake_until, site.runs + _WINDOWS[is_half])
    if ledger.reported is None:
        is_worst = share.gross_error >= max(each.gross_error for each in ledger.shares.values())
        if share.runs < _FEWEST_STEPS or not (is_worst and share.is_biased):
            return
        # A value that decays to nothing is set against what it has been.
        scale = max(size, 0.01 * ledger.peak, dtype.smallest_normal)
        has_drifted = gap > (2 if is_half else 1) * tolerance(dtype) * scale
        # A clock far from zero can stand still for long before it is off by a share of itself.
        is_steady = sum(map(abs, share.last_steps)) >= _CONVERGED * schedule.largest_step
        has_stalled = gap > max(0.5 * moved, 16 * dtype.roundoff * scale)
        if not (has_drifted or (has_stalled and is_steady and not ledger.has_feedback)):
            return
        ledger.reported = site
        if not is_half:  # Following float32 would slow a long simulation for little gain.
            schedule.is_done, schedule.awake_until = True, 0
    elif ledger.reported is not site or ledger.has_feedback:
        # Steps that depend on the stalled value no longer add up to the right one.
        return
    worst = gaps.index(max(gaps))
    record = AbsorbedUpdate(
        span=site.span,
        library=library,
        dtype=dtype.name,
        steps=share.runs,
        start=ledger.start[worst],
        got=new[worst],
        want=ledger.exact[worst],
        caller=stacks.caller_of(site.span),
    )
    journal.add(record, supersedes=True)
