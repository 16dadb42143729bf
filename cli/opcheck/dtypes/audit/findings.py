"""Faults in words, each with a script that shows it."""

import ast
import math
from collections.abc import Mapping
from dataclasses import replace

from opcheck.dtypes import rules
from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.faults import Fault, FaultKind, Shows
from opcheck.dtypes.audit.operations.arithmetic import label
from opcheck.dtypes.audit.operators import Operator
from opcheck.dtypes.audit.spec import OperationSpec
from opcheck.guest.dtypes import NUMBERS, DType
from opcheck.guest.operations import Form
from opcheck.report import Finding, Key, Origin, Severity, Value


def unit_of(operator: Operator, arguments: str) -> Key:
    """The operator's key, with its arguments after its name."""
    return replace(operator.key, name=f"{operator.key.name}({arguments})")


def _subject(operator: Operator, call: ProbeCall) -> Key:
    axis = f", axis={call.axis}" if operator.takes_axis and call.axis is not None else ""
    return unit_of(operator, f"{operator.op.signature(call)}{axis}{', keepdims' * call.keepdims}")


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


def _swapped(expression: str) -> str:
    tree = ast.parse(expression)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = {"a": "b", "b": "a"}.get(node.id, node.id)
    return ast.unparse(tree)


def _display(operator: Operator, fault: Fault, expression: str) -> list[str]:
    result, shows = fault.result, fault.kind.shows
    dtype = result.dtype if result else fault.call.x.dtype
    plain = result is not None and not result.native
    values = "np.asarray(y)" if plain else operator.framework.reader(dtype)
    if shows is Shows.BOTH_ORDERS:
        both = (expression, _swapped(expression))
        return [f'print("{each} gives", ({each}).dtype)' for each in both]
    if shows is Shows.EXCEPTION:
        return [
            "try:",
            f"    y = {expression}",
            f"    print({values})",
            "except Exception as error:",
            '    print("got", repr(error), "want a result")',
        ]
    if shows is Shows.CRASH:
        return [f"y = {expression}  # the process {fault.got}", f"print({values})"]
    if shows is Shows.INPUT:
        name = result.changed if result else "x"
        return [
            f"before = str({name})",
            f"y = {expression}",
            f'print("got", {name}, "want", before)',
        ]
    if shows is Shows.RETURN:
        return [f"y = {expression}", f'print("got", {values}, "want an exception")']
    seen = {
        Shows.VALUE: f"{values}.item({', '.join(map(str, fault.index))})",
        Shows.DTYPE: "y.dtype",
        Shows.SHAPE: f"{values}.shape",
    }[shows]
    return [f"y = {expression}", f'print("got", {seen}, "want {fault.want}")']


def reproducer(operator: Operator, fault: Fault) -> str:
    script, framework = operator.script(fault.call), operator.framework
    header = [
        f"# {framework.target.name} {framework.version}".rstrip(),
        *(f"# Run with {name}={value}" for name, value in framework.target.environment.items()),
        script.imports + "import numpy as np",
        *(f"import {module}" for module in framework.installed),
        framework.target.imports,
        operator.preamble,
    ]
    model, display = script.model, _display(operator, fault, script.expression)
    if model and model != operator.model and fault.kind.shows is Shows.EXCEPTION:
        # A compiler refuses when it builds the model, not when it runs it.
        display[1:1] = [f"    {line}".rstrip() for line in model.splitlines()]
        model = ""
    parts = ["\n".join(filter(None, header)), model, "\n".join([script.inputs, *display])]
    return "\n\n".join(filter(None, parts)) + "\n"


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


def finding(operator: Operator, dtype: str, fault: Fault) -> Finding:
    kind, definition = fault.kind, operator.definition
    subject = _subject(operator, fault.call)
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
    message = fault.message or kind.title
    if definition:
        # The location takes the subject's place on the page.
        details = (f"{subject.name}: {details[0]}", *details[1:])
    return Finding(
        rule=kind.rule.name,
        severity=fault.severity,
        key=subject,
        message=message,
        fix=_fix(kind, NUMBERS[dtype]),
        details=details,
        location=definition.location if definition else None,
        snippet=definition.text if definition else None,
        end=definition.location.after(definition.span) if definition else None,
        evidence=_evidence(operator, dtype, fault),
        reproducer=reproducer(operator, fault),
        group=title,
        spelling=subject.name.replace(operator.name, name, 1) if operator.spelling else "",
        origin=Origin(unit_of(operator, dtype)),
    )
