"""Finds positions, time stamps and ids that merge in a cast, and numbers too large for it."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any

import numpy

from ..dtypes import DTYPES, DType
from . import frames, layers, merges
from .arrays import (
    NUMPY_SCALAR,
    dtype_of,
    extremes,
    floats,
    is_narrow,
    library_for,
    library_of,
    size_of,
)
from .computations import CASTS, Computation, dtype_named
from .journal import journal
from .libraries import NotJudgedError
from .records import LineOverflow
from .sites import After, HookSite

STORES = ("copy_", "copyto", "fill", "fill_")
"""Calls that do what `array[...] = value` does."""
_RANGES = ("arange", "linspace")
_LAYOUT = {"device", "order", "casting", "axis", "requires_grad"}
_UNIFORM = ("zeros", "ones", "eye", "rand")
_MOST_COUNTED, _MOST_REPLAYED = 1 << 20, 1 << 23
_NUMBERS_COMPARED = (16, 64, 256, 1000)
_stored_numbers: dict[HookSite, list[float]] = {}
"""The first large numbers that a line has stored into items, one at a time."""


def before(site: HookSite, run: Computation, callee: Any) -> After | None:
    receiver = callee.__self__ if type(callee) is MethodType else None
    if run.name in CASTS:
        if layers.is_module(receiver):
            return _before_module_cast(site, run, receiver)
        source = receiver if frames.is_table(receiver) else next(iter(run.arguments), None)
        return partial(_after_table if frames.is_table(source) else _after_cast, site, run, source)
    if run.name in STORES and len(run.arguments) > 1:
        before_store(site, *run.arguments[:2])
    elif run.name in _RANGES:
        return partial(_after, site, partial(_range_values, run))
    elif _makes_floats(run):
        return partial(_after, site, partial(_replayed_values, run), is_seen=bool(run.arrays))
    return None


def _makes_floats(run: Computation) -> bool:
    """Whether it may put whole numbers in a float dtype, and can be run again in a wider one."""
    named = [name for name in map(dtype_named, run.values) if name in DTYPES]
    counts = run.name == "cumsum" and any(map(is_narrow, map(dtype_of, run.arrays)))
    if not (named or counts or run.name in ("new_tensor", "new_full")):
        return False
    # Any other argument might be a file or an iterator, which a second run would disturb.
    given = (*run.arguments, *(run.keywords[key] for key in run.keywords.keys() - _LAYOUT))
    is_plain = all(dtype_named(each) in DTYPES or _is_plain(each) for each in given)
    return is_plain and run.is_pure and not run.name.removeprefix("new_").startswith(_UNIFORM)


def before_autocast(site: HookSite, run: Computation) -> After | None:
    """Autocast casts the float32 operands of a product. In a layer, the layer's result decides."""
    if not run.is_under_autocast or layers.is_inside():
        return None
    wide = [array for array in run.arrays if dtype_of(array) == "float32"]
    if not wide or not site.turn("autocast", (sum(map(size_of, wide)),)):
        return None

    def after(result: Any) -> None:
        for array in wide if is_narrow(dtype := dtype_of(result)) else ():
            merges.report(site, library_for(result).name, _values(array), DTYPES[dtype])

    return after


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
    if not is_number and size_of(value) != 1:
        _compare(site, library, target, extremes(value), partial(_values, value))
        return
    number = value if is_number else extremes(value)[0]
    _report_too_large(site, library, target, number)
    stored = _stored_numbers.setdefault(site, [])
    if abs(number) >= 2**target.precision and len(stored) < _NUMBERS_COMPARED[-1]:
        stored.append(number)
        if len(stored) in _NUMBERS_COMPARED:
            merges.report(site, library, numpy.array(stored, float), target)


def _may_lose(target: DType, source: DType | None) -> bool:
    # Pixels and audio samples come as 8 or 16 bits, and are measurements.
    is_harmless = source and (target.holds(source) or source.bits <= 16 or source.kind == "complex")
    return target.is_float and target.bits <= 32 and not is_harmless


def _before_module_cast(site: HookSite, run: Computation, module: Any) -> After:
    """`model.half()` casts every weight, and buffers too, which may hold positions."""
    old, largest = dict(module.named_buffers()), {}
    if "float16" in map(dtype_named, (run.name, *run.values)):
        for key, weight in module.named_parameters():
            if dtype_of(weight) in ("bfloat16", "float32", "float64"):
                with suppress(NotJudgedError):
                    largest[key] = max(extremes(weight), key=abs)

    def after(result: Any) -> None:
        for value in largest.values():
            _report_too_large(site, "torch", DTYPES["float16"], value)
        for key, new in module.named_buffers():
            if key in old and dtype_of(new) != dtype_of(old[key]):
                _after_cast(site, run, old[key], new, f"the buffer {key}")

    return after


def _report_too_large(site: HookSite, library: str, target: DType, value: float) -> None:
    """For a value that is in no array argument, where the overflow check would have seen it."""
    is_mask = value <= -1e9 or value in (-1e5, -1e6, -1e7, -1e8)
    if math.isfinite(value) and math.isinf(stored := target.round(value)) and not is_mask:
        record = site.record(
            LineOverflow, library=library, dtype=target.name, got=stored, want=value, is_cast=True
        )
        journal.add(record)


def _after_table(site: HookSite, run: Computation, table: Any, result: Any) -> None:
    for name, old, new in frames.cast_columns(table, result):
        _after_cast(site, run, old, new, f"the column {name}")


def _after_cast(site: HookSite, run: Computation, source: Any, result: Any, part: str = "") -> None:
    # The overflow check has seen an array that a library's own function casts.
    is_seen = run.is_pure and bool(run.arrays) and not part
    _after(site, lambda _: _values(source), result, dtype_of(source), part, is_seen=is_seen)


def _after(
    site: HookSite,
    exact_of: Callable[[Any], Any],
    result: Any,
    source: str = "",
    part: str = "",
    *,
    is_seen: bool = False,
) -> None:
    """`exact_of(result)` is a numpy array of what it should hold, and empty if that is unknown."""
    target = DTYPES.get(dtype_of(result))
    if not (target and _may_lose(target, DTYPES.get(source))):
        return
    if target.bits < 32:
        site.saw_arrays()
    elif size_of(result) < 2 or not site.turn(("cast", part), (size_of(result),)):
        return
    library, exact = library_for(result).name, partial(exact_of, result)
    _compare(site, library, target, extremes(result), exact, part, is_seen)


def _compare(
    site: HookSite,
    library: str,
    target: DType,
    bounds: Sequence[float],
    exact_values: Callable[[], Any],
    part: str = "",
    is_seen: bool = False,
) -> None:
    """Larger values than before get turns of their own. So does NaN, which hides the bounds."""
    peak = max(map(abs, bounds))
    may_overflow = target.bits < 32 and not is_seen
    if peak < 2**target.precision or (peak > target.largest and not may_overflow):
        return
    if site.turn((part, f"{math.log2(peak) * 4:.0f}"), ()):
        exact = exact_values()
        merges.report(site, library, exact, target, part)
        finite = exact[numpy.isfinite(exact)]
        for value in {finite.max(), finite.min()} if finite.size and may_overflow else ():
            _report_too_large(site, library, target, float(value))


def _range_values(run: Computation, result: Any) -> Any:
    """Only the last of them, since a range in float32 must be very long to merge."""
    given = dict(zip(("start", "stop", "step"), run.arguments, strict=False), **run.keywords)
    stop, size = given.get("stop", given.get("end")), size_of(result)
    start = 0 if stop is None else given.get("start", 0)
    step = given.get("step", 1)
    if not all(type(number) in (int, float) for number in (start, step, stop or 0)):
        return numpy.empty(0)
    if run.name == "linspace" and stop is not None:
        step = (stop - start) / max(1, size - given.get("endpoint", True))
    return start + step * numpy.arange(max(0, size - _MOST_COUNTED), size)


def _replayed_values(run: Computation, result: Any) -> Any:
    if size_of(result) > _MOST_REPLAYED:
        raise NotJudgedError("its result is too large to copy")
    return run.replay("float64", {}, like=result)


def _values(source: Any) -> Any:
    """Of an array or a list. Empty unless they are plain real numbers."""
    library = library_of(source)
    if library is None and not _is_plain(source, numbers_only=True):
        return numpy.empty(0)
    if dtype_of(source) == "bfloat16":
        return floats(source)
    values = library.values(source) if library else numpy.asarray(source)
    return values if values.dtype.kind in "iuf" else numpy.empty(0)


def _is_plain(value: Any, *, numbers_only: bool = False) -> bool:
    if type(value) in (list, tuple):
        return all(_is_plain(item, numbers_only=numbers_only) for item in value)
    library = library_of(value)
    is_array = library is NUMPY_SCALAR if numbers_only else library is not None
    return is_array or type(value) in (int, float, range)
