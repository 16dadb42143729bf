"""Judges what any call can show, whichever probe made it: a wrong dtype or shape, or a crash."""

from collections.abc import Callable
from dataclasses import replace

from opcheck.dtypes import rules
from opcheck.dtypes.audit import faults
from opcheck.dtypes.audit.calls import Crash, Exchange, ProbeCall, Refusal, Returned
from opcheck.dtypes.audit.contracts import ARRAY_API
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.faults import Fault
from opcheck.dtypes.audit.operators import Operator
from opcheck.guest.dtypes import NUMBERS
from opcheck.guest.operations import Form

_BUGS = ("IndexError", "NameError", "UnboundLocalError", "ZeroDivisionError", "OverflowError")
_ACCIDENTS = {**dict.fromkeys(_BUGS, faults.RAISES), "Overrun": faults.OVERRUNS}
"""Exceptions that no one raises on purpose to refuse an input."""


def judge_exchange(known: Diagnosis, exchange: Exchange) -> Diagnosis:
    call, outcome = exchange.call, exchange.outcome
    if isinstance(outcome, Returned):
        return known if exchange.may_refuse else judge_result(known, call, outcome)
    if isinstance(outcome, Crash):
        return _judge_crash(known, call, outcome)
    if isinstance(outcome, Refusal):
        known = replace(known, refusals=(*known.refusals, outcome))
        return known if exchange.may_refuse else _judge_refusal(known, call, outcome.reason)
    why = f"too slow for {call.x.size:,} elements or more; a longer --timeout includes them"
    return known.leaving_out("large inputs", why)


def judge_result(known: Diagnosis, call: ProbeCall, result: Returned) -> Diagnosis:
    """Judges the dtype and the shape of the result of a valid call."""
    # An elementwise result's dtype is judged for each mix of operands, by that probe.
    is_mixed = known.op.form is Form.ELEMENTWISE
    if not known.answered:
        known = replace(known, answered=True, result_dtype=None if is_mixed else result.dtype)
    if not is_mixed and (fault := dtype_fault(known.operator, call, result)):
        known = known.adding(fault)
    if result.shape != (shape := known.op.shape(call)):
        known = known.adding(Fault(faults.WRONG_SHAPE, call, result.shape, shape, result))
    if result.changed:
        name = result.changed
        message = f"the call changes its input {name}, though it returns a separate result"
        got, want = f"{name} changed", f"{name} as it was"
        known = known.adding(Fault(faults.CHANGES_INPUT, call, got, want, result, message=message))
    return known


def dtype_fault(operator: Operator, call: ProbeCall, result: Returned) -> Fault | None:
    promised = operator.promised_dtype(call)
    if promised is None or result.dtype in (promised, None):
        return None
    got, wanted = NUMBERS.get(result.dtype or ""), NUMBERS[promised]
    if operator.may_widen and got and wanted.is_float and got.holds(wanted):
        return None
    if operator.op.is_loss and result.dtype == "float32" and operator.is_users:
        return Fault(faults.FLOAT32_LOSS, call, result.dtype, promised, result)
    contract, target = operator.contract.name, operator.framework.target
    usual = target.contract.result(operator.op, call, operator.framework.defaults)
    is_allowed = usual in (result.dtype, None) and operator.is_users and contract == ARRAY_API.name
    hint = f"{target.name}'s own contract allows it: --contract target judges by that"
    message = f"the result is {result.dtype}, where the {contract} contract gives {promised}"
    if wanted.is_float and all(each.dtype == promised for each in call.arrays):
        message = f"the result is {result.dtype}, though the input is {promised}"
    fault = Fault(faults.WRONG_DTYPE, call, result.dtype, promised, result, message=message)
    return replace(fault, details=(hint,) * is_allowed)


def _judge_refusal(known: Diagnosis, call: ProbeCall, reason: str) -> Diagnosis:
    exception = reason.partition(":")[0]
    kind = _ACCIDENTS.get(exception)
    # An operator on integers may well raise OverflowError rather than wrap.
    is_deliberate = exception == "OverflowError" and not known.op.floats_only
    if kind is None or is_deliberate or not known.operator.is_users:
        return known.leaving_out("some inputs", f"shape {call.x.shape} is refused: {reason}")
    return _keep_smallest(known, Fault(kind, call, reason, "a result"), lambda f: f.kind is kind)


def _input_class(call: ProbeCall) -> tuple[bool, bool]:
    """Whether the input is empty, and whether the axis is invalid."""
    rank = len(call.x.shape)
    return call.x.size == 0, call.axis is not None and not -rank <= call.axis < rank


def _judge_crash(known: Diagnosis, call: ProbeCall, crash: Crash) -> Diagnosis:
    kind, message = faults.HANGS if crash.hung else faults.DIES, f"the process {crash.cause}"
    return _keep_smallest(
        known,
        Fault(kind, call, crash.cause, "a result or an exception", message=message),
        lambda f: f.kind.rule is rules.CRASH and _input_class(f.call) == _input_class(call),
    )


def _keep_smallest(known: Diagnosis, fault: Fault, is_alike: Callable[[Fault], bool]) -> Diagnosis:
    """Of the faults that are alike, keeps the first with the smallest input."""
    if any(each.call.x.size <= fault.call.x.size for each in filter(is_alike, known.faults)):
        return known
    return replace(known, faults=(*(each for each in known.faults if not is_alike(each)), fault))
