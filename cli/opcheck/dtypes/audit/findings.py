"""Faults in words."""

import math
from collections.abc import Mapping
from dataclasses import replace

from opcheck.dtypes import rules
from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.faults import Fault, FaultKind, Shows
from opcheck.dtypes.audit.operations.arithmetic import label
from opcheck.dtypes.audit.operators import Operator
from opcheck.dtypes.audit.reproducers import reproducer
from opcheck.dtypes.audit.spec import OperationSpec
from opcheck.guest.audit.functions import DefinitionLine
from opcheck.guest.dtypes import NUMBERS, DType
from opcheck.guest.operations import Form
from opcheck.report import Finding, Key, Location, Origin, Severity, Value


def _subject(operator: Operator, call: ProbeCall) -> Key:
    axis = f", axis={call.axis}" if operator.takes_axis and call.axis is not None else ""
    return operator.unit(f"{operator.op.signature(call)}{axis}{', keepdims' * call.keepdims}")


def _numbers(got: Value, want: Value) -> tuple[str, str]:
    """Both with as few digits as tell them apart."""

    def spell(value: Value, digits: int) -> str:
        if not isinstance(value, float):
            return str(value)
        whole = 1 <= abs(value) < 1e20 and (value.is_integer() or abs(value) >= 10**digits)
        return f"{value:.0f}" if whole else f"{value:.{digits}g}"

    digits = next((d for d in (6, 9, 12) if spell(got, d - 1) != spell(want, d - 1)), 17)
    return spell(got, digits), spell(want, digits)


def _evidence_line(op: OperationSpec, fault: Fault) -> str:
    call, shows, given = fault.call, fault.kind.shows, op.describe(fault.call)
    if shows is Shows.VALUE:
        got, want = _numbers(fault.got, fault.want)
        one_of_many = op.form is not Form.REDUCTION and math.prod(op.shape(call)) > 1
        place = f" at {list(fault.index)}" if one_of_many or any(fault.index) else ""
        return f"for {given}: got {got}{place}, expected {want}"
    if shows is Shows.SHAPE:
        return f"for an input of shape {call.x.shape}: got shape {fault.got}, expected {fault.want}"
    if shows is Shows.EXCEPTION:
        return f"an input of shape {call.x.shape} raises {fault.got}"
    if shows is Shows.RETURN and fault.result:
        return f"an input of shape {call.x.shape} gives a result of shape {fault.result.shape}"
    return f"the input is {given}"


def _evidence(operator: Operator, dtype: str, fault: Fault) -> Mapping[str, Value]:
    call = fault.call
    evidence: dict[str, Value] = {
        "op": operator.op.name,
        "dtype": dtype,
        "target": operator.framework.target.name,
        "shape": call.x.shape,
        "axis": call.axis if operator.takes_axis else None,
        "got": fault.got,
        "want": fault.want,
    }
    if operator.op.form is Form.ELEMENTWISE:
        evidence["operands"] = [label(operand) for operand in call.operands]
    if fault.bits is not None:
        evidence["bits"] = fault.bits
    return evidence


def _fix(kind: FaultKind, dtype: DType) -> str:
    if kind.fix or kind.rule is not rules.NARROW_ACCUMULATOR:
        return kind.fix or kind.rule.fix
    if dtype.is_half:
        return "Keep partial results in float32, and round once at the end."
    return f"Find the cast, variable or approximation that is coarser than {dtype.name}."


def _located(found: Finding, source: DefinitionLine) -> Finding:
    """The location takes the subject's place on the page, so the subject joins the details."""
    start = source.text.find(source.name + "(")
    location = Location.of(source.path, source.line, max(start, 0) + 1)
    end = location.after(len(source.name) if start >= 0 else 1)
    details = (f"{found.key.name}: {found.details[0]}", *found.details[1:])
    return replace(found, location=location, end=end, snippet=source.text, details=details)


def finding(operator: Operator, dtype: str, fault: Fault) -> Finding:
    kind, subject = fault.kind, _subject(operator, fault.call)
    details = (_evidence_line(operator.op, fault), *fault.details)
    if (
        isinstance(fault.got, float)
        and isinstance(fault.want, float | int)
        and operator.filler in (fault.got, fault.got - fault.want)
    ):
        details += (f"the result's memory held {operator.filler} before the call",)
    # A library's narrow sums share a cause. Its errors in different operations seldom do.
    name = operator.spelling or operator.name
    owner = name if fault.severity is Severity.ERROR else operator.framework.target.name
    title = kind.title if operator.is_users else f"{owner}: {kind.title}"
    found = Finding(
        rule=kind.rule.name,
        severity=fault.severity,
        key=subject,
        message=fault.message or kind.title,
        fix=_fix(kind, NUMBERS[dtype]),
        details=details,
        evidence=_evidence(operator, dtype, fault),
        reproducer=reproducer(operator, fault),
        group=title,
        spelling=subject.name.replace(operator.name, name, 1) if operator.spelling else "",
        origin=Origin(operator.unit(dtype)),
    )
    return _located(found, operator.definition) if operator.definition else found
