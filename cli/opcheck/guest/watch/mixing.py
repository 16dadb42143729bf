"""Records operands of different dtypes, and the values that their result cannot hold."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy

from ..dtypes import DTYPES, DType
from .arrays import NUMPY, NUMPY_SCALAR, dtype_of, library_for, library_of, shape_of
from .journal import journal
from .libraries import NotJudgedError
from .records import Mix
from .sites import After, HookSite
from .widening import note_widened

_MOST_INTEGERS_TRIED = 4096

Loss = tuple[Any, Any]
"""A value, and what becomes of it."""


def before(site: HookSite, operator: str, left: Any, right: Any) -> After | None:
    operands = left, right
    first, second = libraries = library_of(left), library_of(right)
    if first and second:
        dtypes = first.dtype(left), second.dtype(right)
        if dtypes[0] == dtypes[1] or first is second is NUMPY_SCALAR:
            return None
        return _with_arrays(site, operator, operands) if DTYPES.keys() >= set(dtypes) else None
    side = int(first is not None)  # Of the operand that is no array.
    other, own = operands[side], DTYPES.get(dtype_of(operands[1 - side]))
    if own is None:
        return None
    if type(other) is complex or (type(other) in (int, float) and own.loses(other)):
        return _with_number(site, operator, operands, side)
    if type(other) in (list, tuple) and NUMPY in libraries and own.is_inexact:
        return partial(_after_list, site, _mix(site, operator, operands), own)
    return None


def _mix(site: HookSite, operator: str, operands: Sequence[Any]) -> partial[Mix]:
    """What is known before the result. It holds no array, so numpy can reuse a temporary."""

    def form(value: Any) -> str:
        if library := library_of(value):
            return library.form(value)
        return "list" if type(value) in (list, tuple) else "python"

    dtypes = tuple(dtype_of(value) or type(value).__name__ for value in operands)
    return partial(site.record, Mix, op=operator, dtypes=dtypes, forms=tuple(map(form, operands)))


def _add(mix: partial[Mix], result: Any, loss: Loss | None = None, **more: Any) -> None:
    want, got = loss or (None, None)
    library = library_for(result).name
    journal.add(mix(library=library, dtype=dtype_of(result), got=got, want=want, **more))


def _after_list(site: HookSite, mix: partial[Mix], own: DType, result: Any) -> None:
    """numpy makes a 64-bit array of a list."""
    if DTYPES.get(dtype_of(result), own).precision > own.precision:
        note_widened(site, result, own.bits)
        _add(mix, result)


def _with_number(site: HookSite, operator: str, operands: Sequence[Any], side: int) -> After:
    number, array, mix = operands[side], operands[1 - side], _mix(site, operator, operands)
    is_due = dtype_of(array) == "float16" and _scales(operator, array) and site.turn("scale", ())
    was_sound = is_due and _is_sound(array)

    def after(result: Any) -> None:
        if dtype_of(result) in DTYPES:
            is_spoilt = bool(was_sound) and _is_sound(result) is False
            if loss := _scalar_loss(operator, result, number, is_spoilt=is_spoilt):
                _add(mix, result, loss, lost_side=side)

    return after


def _with_arrays(site: HookSite, operator: str, arrays: Sequence[Any]) -> After:
    mix, dtypes = _mix(site, operator, arrays), [DTYPES[dtype_of(array)] for array in arrays]
    # Whether single numbers and integers are harmed depends on their values.
    held = {
        side: array
        for side, array in enumerate(arrays)
        if library_for(array).form(array) != "array" or dtypes[side].kind == "int"
        if site.turn((side, *dtypes), shape_of(array))
    }

    def after(result: Any) -> None:
        if (target := DTYPES.get(dtype_of(result))) is None:
            return
        losses = {side: _array_loss(operator, result, array) for side, array in held.items()}
        side, loss = next((each for each in losses.items() if each[1]), (None, None))
        inexact = [dtype.real.bits for dtype in dtypes if dtype.is_inexact]
        if inexact and min(inexact) < target.real.bits:
            note_widened(site, result, min(inexact))
        # Autocast makes no float64.
        autocast = DTYPES["float64"] not in dtypes and library_for(result).is_under_autocast(result)
        _add(mix, result, loss, lost_side=side, under_autocast=autocast)

    return after


def _scales(operator: str, array: Any) -> bool:
    return operator[0] in "*/" and library_for(array).scales_in_float32


def _is_sound(array: Any) -> bool | None:
    """Whether its values are finite and not all zero. None if they cannot be read."""
    try:
        values = library_for(array).values(array)
    except NotJudgedError:
        return None
    return bool(numpy.isfinite(values).all() and values.any())


def _scalar_loss(operator: str, result: Any, value: Any, *, is_spoilt: bool = False) -> Loss | None:
    """A scale that is kept in float32 counts only if the result `is_spoilt`."""
    target = DTYPES[dtype_of(result)]
    if _scales(operator, result) and target.is_inexact and target.precision < 24 and not is_spoilt:
        target = DTYPES["float32"]
    for part in (value.real, value.imag):
        if target.loses(part):
            return part if abs(part) < 1e300 else target.round(part), target.round(part)
    return None


def _array_loss(operator: str, result: Any, array: Any) -> Loss | None:
    source, target = DTYPES[dtype_of(array)], DTYPES[dtype_of(result)]
    if target.holds(source):
        return None
    with suppress(NotJudgedError):
        values = library_for(array).values(array)
        if not values.ndim and source.name != "bfloat16":
            number = {"complex": complex, "float": float}.get(source.kind, int)(values.item())
            return _scalar_loss(operator, result, number)
        if source.kind == "int" and values.size:
            return _integer_loss(values, target)
    return None


def _integer_loss(values: Any, target: DType) -> Loss | None:
    extremes = [int(values.max()), int(values.min())]
    top = min(2**target.precision, int(target.largest))
    bottom = -top if target.is_inexact else int(target.lowest)
    if bottom <= extremes[1] and extremes[0] <= top:
        return None
    # The extremes may be round numbers that fit, while others do not.
    outside = values[values > top] if extremes[0] > top else values[values < bottom]
    for value in extremes + outside[:_MOST_INTEGERS_TRIED].tolist():
        if (stored := target.round(value)) != value:
            return value, stored
    return None
