"""Judges what a layer call has computed. Call these within `Unseen`."""

import math
from typing import Any

from ...dtypes import DTYPES
from .. import stacks
from ..arrays import dtype_of
from ..journal import journal
from .distance import MASKED, Distance, distance, peak
from .frames import LayerCall
from .lanes import Deviation, is_shadowable
from .records import LayerFault, LayerMeasure

_WORST_ROW, _TYPICAL_ROW = 32, 4
"""In units of the dtype's eps. A layer drifts if its errors pass both."""
_SOFTMAX_ALLOWANCE = 2
"""Softmax magnifies the rounding of large scores."""
_AFTER_OVERFLOW = 16
_FEWEST_ELEMENTS = 16


def is_far(off: Distance, dtype: str) -> bool:
    """Whether an overflow has left a trace."""
    return off.worst > _AFTER_OVERFLOW * 2 * DTYPES[dtype].roundoff


def _is_fault(call: LayerCall, tensor: Any, off: Distance, deviation: Deviation) -> bool:
    if deviation.overflows:
        return is_far(off, call.dtype)
    # A sound last layer can give a single number that is near zero by chance.
    if tensor.numel() < _FEWEST_ELEMENTS and deviation.maker is not call:
        return False
    return drifts(off, call.dtype, deviation.op)


def is_softmax(op: str) -> bool:
    return "softmax" in op or "attention" in op


def drifts(off: Distance, dtype: str, op: str) -> bool:
    eps = 2 * DTYPES[dtype].roundoff * (_SOFTMAX_ALLOWANCE if is_softmax(op) else 1)
    return off.worst > _WORST_ROW * eps and off.typical > _TYPICAL_ROW * eps


def find_fault(call: LayerCall, tensors: list[Any]) -> LayerFault | None:
    """`tensors` are its outputs, or what it hands to a layer that has layers of its own."""
    if call.lane is None or call.is_judged:
        return None
    for tensor in tensors:
        wide, deviation = call.lane.get(tensor) or (None, None)
        if deviation is None:
            continue
        off = distance(tensor, wide)
        if off.typical < math.inf:
            call.error = max(call.error, off.typical)
        if _is_fault(call, tensor, off, deviation):
            return _fault(call, deviation, off.worst)
    return None


def note_output(call: LayerCall, output: Any) -> None:
    """Record how near a shadowed call's first output comes to the dtype's largest value."""
    assert call.lane is not None
    if call.lane.failed_op:
        call.count_not_judged(f"{call.lane.failed_op} could not be repeated in float32")
    wide, _ = call.lane.get(output) or (None, None)
    if wide is None and any(output is tensor for tensor in call.inputs):
        return  # It has computed nothing, as dropout does in evaluation.
    wide, dtype, history = output if wide is None else wide, dtype_of(output), call.history
    size = peak(wide.masked_fill(output == DTYPES[dtype].lowest, 0), MASKED)
    if size > 1.05 * history.peak or call.error > 1.05 * history.error:
        history.peak, history.error = max(history.peak, size), max(history.error, call.error)
        journal.add(LayerMeasure(call.name, call.dtype, dtype, history.peak, history.error))


def find_unshadowed_overflow(call: LayerCall, got: float) -> LayerFault | None:
    """For a call that gave +inf or NaN, with no float32 result to compare."""
    is_sound = are_sound([*call.inputs, *call.module.parameters(), *call.module.buffers()])
    if not is_sound or call.history.is_excused or call.dtype != "float16":
        return None
    return unconfirmed_overflow(call, got)


def are_sound(tensors: list[Any]) -> bool:
    """-inf may be a mask."""
    return all((tensor < math.inf).all() for tensor in filter(is_shadowable, tensors))


def unconfirmed_overflow(call: LayerCall, got: float, buffer: str = "") -> LayerFault:
    deviation = Deviation("", stacks.outside_torch(), got, None, call, overflows=True)
    return _fault(call, deviation, math.inf, buffer)


def _fault(call: LayerCall, deviation: Deviation, error: float, buffer: str = "") -> LayerFault:
    span = deviation.position.span() if deviation.position else None
    return LayerFault(
        layer=call.name,
        dtype=call.dtype,
        overflows=deviation.overflows,
        op=deviation.op or None,
        span=span,
        caller=stacks.caller_of(span) if span else None,
        got=deviation.got,
        want=deviation.want,
        error=error,
        buffer=buffer,
        under_autocast=call.under_autocast,
    )
