"""Finds positions, time stamps and ids that merge in a cast, and numbers too large for it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any

import numpy

from ..dtypes import DTYPES, DType
from . import layers
from .arrays import dtype_of, extremes, library_for, library_of, size_of
from .computations import CASTS, Computation, dtype_named
from .journal import journal
from .libraries import NotJudgedError
from .records import LineOverflow, MergedValues
from .sites import After, HookSite

STORES = ("copy_", "copyto", "fill", "fill_")
"""Calls that do what `array[...] = value` does."""
_RANGES = ("arange", "linspace")
_MOST_ELEMENTS = 1 << 20
_LEAST_SHARE = 0.01
"""Of values in no order, a few merge by chance. It takes this share to count."""
_NUMBERS_COMPARED = (16, 64, 256, 1000)
_stored_numbers: dict[HookSite, list[float]] = {}
"""The first large numbers that a line has stored into items, one at a time."""


def before(site: HookSite, run: Computation, callee: Any) -> After | None:
    if run.name in CASTS and type(callee) is MethodType and layers.is_module(callee.__self__):
        return _before_module_cast(site, run, callee.__self__)
    if run.name in STORES and len(run.arguments) > 1:
        before_store(site, *run.arguments[:2])
    if run.name in (*_RANGES, "full") or (run.name in CASTS and run.arguments):
        return partial(_after, site, run)
    return None


def before_store(site: HookSite, array: Any, value: Any) -> None:
    """`array[i] = value` casts the value to the array's dtype."""
    target, source = DTYPES.get(dtype_of(array)), DTYPES.get(dtype_of(value))
    is_number = type(value) in (int, float)
    if not (target and _may_lose(target, source) and (source or is_number)):
        site.saw_scalars()
        return
    if target.bits < 32:
        site.saw_arrays()
    elif is_number or size_of(value) < 2:
        site.saw_scalars()
    elif not site.turn("store", (size_of(value),)):
        return
    library = library_for(array).name
    bounds = (value, value) if is_number else extremes(value)
    for bound in set(bounds):
        _report_too_large(site, library, target, bound)
    if not 2**target.precision <= max(map(abs, bounds)) <= target.largest:
        return
    if is_number or size_of(value) == 1:
        stored = _stored_numbers.setdefault(site, [])
        if len(stored) <= _NUMBERS_COMPARED[-1]:
            stored.append(bounds[0])
        if len(stored) in _NUMBERS_COMPARED:
            _find_merged(site, library, _flat(stored), target)
    elif _is_merge_due(site, target, bounds):
        _find_merged(site, library, _flat(value), target)


def _may_lose(target: DType, source: DType | None) -> bool:
    # Pixels and audio samples come as 8 or 16 bits, and are measurements.
    is_harmless = source and (target.holds(source) or source.bits <= 16 or source.kind == "complex")
    return target.is_float and target.bits <= 32 and not is_harmless


def _is_merge_due(site: HookSite, target: DType, bounds: Sequence[float], part: str = "") -> bool:
    """Larger values than before get turns of their own."""
    peak = max(map(abs, bounds))
    is_in_reach = 2**target.precision <= peak <= target.largest
    return is_in_reach and bool(site.turn(("merge", part), (min(int(peak), 2**64),)))


def _before_module_cast(site: HookSite, run: Computation, module: Any) -> After:
    """`model.half()` casts every weight, and buffers too, which may hold positions."""
    old, largest = dict(module.named_buffers()), {}
    if "float16" in map(dtype_named, (run.name, *run.arguments, *run.keywords.values())):
        for key, weight in module.named_parameters():
            if dtype_of(weight) in ("bfloat16", "float32", "float64"):
                with suppress(NotJudgedError):
                    largest[key] = max(extremes(weight), key=abs)

    def after(result: Any) -> None:
        for value in largest.values():
            _report_too_large(site, "torch", DTYPES["float16"], value)
        for key, new in module.named_buffers():
            if key in old and dtype_of(new) != dtype_of(old[key]):
                _after(site, Computation(run.name, [old[key]], {}, None), new, f"the buffer {key}")

    return after


def _report_too_large(site: HookSite, library: str, target: DType, value: float) -> None:
    """For a value that is in no array argument, where the overflow check would have seen it."""
    is_mask = value <= -1e9 or value in (-1e5, -1e6, -1e7, -1e8)
    if math.isfinite(value) and math.isinf(stored := target.round(value)) and not is_mask:
        record = site.record(
            LineOverflow, library=library, dtype=target.name, got=stored, want=value, is_cast=True
        )
        journal.add(record)


def _after(site: HookSite, run: Computation, result: Any, part: str = "") -> None:
    target = DTYPES.get(dtype_of(result))
    source = DTYPES.get(dtype_of(run.arguments[0])) if run.name in CASTS else None
    if not (target and _may_lose(target, source)):
        return
    if target.bits < 32:
        site.saw_arrays()
    elif size_of(result) < 2 or not site.turn(("cast", part), (size_of(result),)):
        return
    bounds, library = extremes(result), library_for(result).name
    if _is_merge_due(site, target, bounds, part):
        _find_merged(site, library, _exact_values(run, size_of(result)), target, part)
    elif math.inf in map(abs, bounds) and target.bits < 32 and (part or not run.arrays):
        exact = _exact_values(run, size_of(result))
        for value in () if exact is None else (exact.max(), exact.min()):
            _report_too_large(site, library, target, float(value))


def _exact_values(run: Computation, size: int) -> Any:
    """As a flat numpy array, or None if they cannot be known."""
    if run.name == "full":
        return _flat(run.keywords.get("fill_value", run.arguments[1:2]))
    if run.name not in _RANGES:
        return _flat(run.arguments[0])
    given = dict(zip(("start", "stop", "step"), run.arguments, strict=False), **run.keywords)
    stop = given.get("stop", given.get("end"))
    start = 0 if stop is None else given.get("start", 0)
    step = given.get("step", 1)
    if not all(type(number) in (int, float) for number in (start, step, stop or 0)):
        return None
    if run.name == "linspace" and stop is not None:
        step = (stop - start) / (size - given.get("endpoint", True))
    return start + step * numpy.arange(max(0, size - _MOST_ELEMENTS), size)


def _flat(source: Any) -> Any:
    """The last values of an array or a list, or None if they are not plain real numbers."""
    if library := library_of(source):
        values = library.values(source)
    elif _is_plain_numbers(source):
        values = numpy.asarray(source)
    else:
        return None
    is_usable = values.size and values.dtype.kind in "iuf"
    return values.flat[max(0, values.size - _MOST_ELEMENTS) :] if is_usable else None


def _is_plain_numbers(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain_numbers, value))
    return type(value) in (int, float, range)


def _find_merged(site: HookSite, library: str, exact: Any, target: DType, part: str = "") -> None:
    if exact is None or not numpy.isfinite(exact).all():
        return
    is_sorted = exact.size > 8 and bool((exact[1:] >= exact[:-1]).all())
    # Past 2 ** precision every float is whole, whatever it stands for.
    is_whole = exact.dtype.kind != "f" or bool(
        (exact == exact.round()).all() and abs(exact).max() < 1 / numpy.finfo(exact.dtype).eps / 8
    )
    # Sorted fractions are time stamps only if they lie far from zero.
    if not is_whole and not (is_sorted and exact[0] >= 2**target.precision):
        return
    distinct = numpy.unique(exact)
    fractions, exponents = numpy.frexp(distinct.astype(float))
    stored = numpy.ldexp((fractions * 2**target.precision).round(), exponents - target.precision)
    merged = numpy.flatnonzero(stored[1:] == stored[:-1])
    if merged.size and (is_sorted or merged.size >= _LEAST_SHARE * distinct.size):
        record = site.record(
            MergedValues,
            library=library,
            dtype=target.name,
            got=distinct.size - merged.size,
            want=distinct.size,
            part=part,
            pair=(distinct[merged[0]].item(), distinct[merged[0] + 1].item()),
            becomes=float(stored[merged[0]]),
            largest=float(abs(distinct).max()),
        )
        journal.add(record)
