"""Finds finite 16-bit values that become infinite or NaN where float32 would hold them.

The float32 values then follow the result through the next operations. If a later result is finite
and agrees with them, the overflow was absorbed, as it is by tanh.
"""

import math
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy

from ..dtypes import DTYPES, DType
from . import layers
from .arrays import dtype_of, floats, is_finite, is_narrow, library_for, size_of
from .computations import CASTS, Computation
from .guards import vanishing_eps
from .journal import journal
from .libraries import NotJudgedError
from .marks import ArrayMarks
from .records import LineOverflow, SourceSpan
from .sites import After, HookSite

_MOST_ELEMENTS_KEPT = 1 << 22
_AGREEMENT = 0.02
_NEGLIGIBLE = 2.5e-4
"""16 / 65504: x / (1 + exp(-x)) is within this of 0 wherever exp(-x) overflows."""


@dataclass
class _Spill:
    """One overflow whose effect is not yet known."""

    record: LineOverflow
    is_absorbed: bool = False


@dataclass(frozen=True)
class _Earlier:
    result: Any
    run: Computation
    span: SourceSpan


_spills: ArrayMarks[tuple[_Spill, Any]] = ArrayMarks()
"""For an array that an overflow has reached: that overflow, and the array's float32 values."""
history: deque[_Earlier] = deque(maxlen=6)
"""The last 16-bit results. log(p) is infinite in any dtype, if p has been rounded to 0."""


def before(site: HookSite, run: Computation, may_narrow: bool) -> After | None:
    spills = _spills.find(run.arrays)
    if not (may_narrow or spills) or layers.is_shadowed() or layers.is_module(run.function):
        return None
    target, intact = run.target, run
    if target is not None:
        with suppress(NotJudgedError):
            if size_of(target) > _MOST_ELEMENTS_KEPT:
                was_finite = all(map(is_finite, run.arrays))
                return partial(_after_overwriting, site, run) if was_finite else None
            intact = run.with_target_copied()
    pairs = zip(run.arrays, intact.arrays, strict=False)
    spills = {id(copy): spills[id(array)] for array, copy in pairs if id(array) in spills}

    def after(result: Any) -> None:
        array = run.outcome(result)
        dtype = DTYPES.get(dtype_of(array))
        try:
            if spills and dtype and dtype.is_float:
                _follow(site, intact, spills, array)
            elif is_narrow(dtype_of(array)):
                (_remember if is_finite(array) else _explain)(site, intact, array)
        except NotJudgedError:
            if run.is_pure:
                raise

    return after


def _after_overwriting(site: HookSite, run: Computation, result: Any) -> None:
    """For a finite array that was too large to copy."""
    if is_narrow(dtype_of(run.target)) and not is_finite(run.target) and _has_finite_numbers(run):
        _report_unconfirmed(site, run, run.target)


def _has_finite_numbers(run: Computation) -> bool:
    return all(math.isfinite(value) for value in run.values if type(value) is float)


def _detached(array: Any) -> Any:
    return library_for(array).detached(array)


def _remember(site: HookSite, run: Computation, array: Any) -> None:
    if not run.is_pure or layers.is_inside() or sum(map(size_of, run.arrays)) > _MOST_ELEMENTS_KEPT:
        return
    # A constant that is lost has its own finding, and what follows from it needs no other.
    numbers = (value for value in run.values if type(value) is float)
    if not any(map(DTYPES[dtype_of(array)].loses, numbers)):
        history.append(_Earlier(_detached(array), run.mapped(_detached), site.span))


def _replay_from_earlier(
    run: Computation, earlier_runs: list[_Earlier]
) -> tuple[Any, SourceSpan | None]:
    """Its float32 result if the recent steps had been float32 too, and the last of those steps."""
    stand_ins, span = {}, None
    for array in run.arrays:
        library = library_for(array)
        for age, earlier in reversed(list(enumerate(earlier_runs))):
            if library.is_same(array, earlier.result):
                with suppress(NotJudgedError):
                    values = _replay_from_earlier(earlier.run, earlier_runs[:age])[0]
                    # The program may have written to the array since, as in `p[mask] = 0`.
                    if _agrees(floats(array), values.reshape(library.shape(array))):
                        stand_ins[id(array)] = values.reshape(library.shape(array))
                        span = earlier.span
                break
    return run.replay("float32", stand_ins), span


def _explain(site: HookSite, run: Computation, array: Any) -> None:
    dtype = DTYPES[dtype_of(array)]
    has_finite_input = all(map(is_finite, run.arrays)) and _has_finite_numbers(run)
    if not run.is_pure:
        if has_finite_input and dtype.name in map(dtype_of, run.arrays):
            _report_unconfirmed(site, run, array)
        return
    # A mask, or an earlier fault, makes every later result infinite. Sample those.
    if not has_finite_input and not site.turn("not finite", ()):
        return
    got, want, cause = floats(array), run.replay("float32", {}), None
    if want.size != got.size:
        return
    if has_finite_input and not (numpy.isfinite(want).ravel() > numpy.isfinite(got).ravel()).any():
        want, cause = _replay_from_earlier(run, list(history))
    want = want.reshape(got.shape)
    lost = numpy.isfinite(want) & ~numpy.isfinite(got)
    if not lost.any():
        spoilt = got[~(got < math.inf)]
        if has_finite_input and spoilt.size and not layers.is_inside():
            journal.add(_record(site, run, array, spoilt[0], fate="also-wide"))
        return
    worst = int(numpy.where(lost, numpy.abs(want), -1).argmax())
    record = _record(site, run, array, got.flat[worst], want=float(want.flat[worst]), cause=cause)
    if _is_mask(run, got, want, lost, dtype):
        journal.add(replace(record, fate="mask"))
    elif not _is_left_to_layer(array, numpy.where(lost, want, got), record):
        journal.add(record)
        _spills.put(array, (_Spill(record), want))


def _is_left_to_layer(array: Any, values: Any, record: LineOverflow) -> bool:
    if layers.running.call is None:
        return False
    from .layers.passes import adopt_overflow

    return adopt_overflow(array, values, record)


def _is_mask(run: Computation, got: Any, want: Any, lost: Any, dtype: DType) -> bool:
    """Some scores became -inf through the dtype's lowest value, or one huge negative constant."""
    if not (got[lost] == -math.inf).all():
        return False
    is_constant = want[lost].min() == want[lost].max() <= -1e5
    if lost.all():
        return bool(want.max() < -1e30 or (run.name in CASTS and want.min() == want.max() <= -1e9))
    return bool(is_constant or any((floats(array) == dtype.lowest).any() for array in run.arrays))


def _record(site: HookSite, run: Computation, array: Any, got: float, **more: Any) -> LineOverflow:
    return site.record(
        LineOverflow,
        library=library_for(array).name,
        dtype=dtype_of(array),
        got=float(got),
        is_cast=run.name in CASTS,
        guard=vanishing_eps(run, dtype_of(array)),
        **more,
    )


def _report_unconfirmed(site: HookSite, run: Computation, array: Any) -> None:
    """With no float32 result to compare, -inf is taken for a mask, and bfloat16 for innocent."""
    got = floats(array)
    spoilt = got[~(got < math.inf)]
    if spoilt.size and dtype_of(array) != "bfloat16":
        journal.add(_record(site, run, array, spoilt[0]))


def _agrees(got: Any, want: Any) -> bool:
    with numpy.errstate(invalid="ignore"):
        return not (abs(got - want) > _AGREEMENT * abs(want) + _NEGLIGIBLE).any()


def _follow(
    site: HookSite, run: Computation, spills: dict[int, tuple[_Spill, Any]], array: Any
) -> None:
    if not run.is_pure:
        return
    stand_ins, spoilt = {}, []
    for argument in run.arrays:
        if id(argument) in spills:
            values, wide = floats(argument), spills[id(argument)][1]
            if values.shape == wide.shape:
                stand_ins[id(argument)] = numpy.where(numpy.isfinite(values), values, wide)
                spoilt.append(values)
    got, want = floats(array), run.replay("float32", stand_ins)
    if want.size != got.size or not spoilt:
        return
    want, first = want.reshape(got.shape), next(iter(spills.values()))[0]
    if not numpy.isfinite(got).all():
        _spills.put(array, (first, want))
        return
    _spills.drop(array)
    # A clamp to the dtype's range hides an overflow, and does not absorb it.
    is_saturated = (abs(got) > 0.9 * DTYPES[first.record.dtype].largest).any()
    is_right = _agrees(got, want) and not (is_saturated and run.name.startswith(("clamp", "clip")))
    # The minimum of an array says nothing of its +inf, but logsumexp does absorb a -inf.
    covers_all = all(got.size >= each.size or (each < math.inf).all() for each in spoilt)
    for spill, _ in spills.values():
        if not is_right:
            journal.add(replace(spill.record, fate="harmful", harm=site.span))
        elif covers_all and not spill.is_absorbed:
            spill.is_absorbed = True
            journal.add(replace(spill.record, fate="absorbed"))
