"""Finds out by a few calls which of the usual conventions an operator follows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from opcheck.dtypes.audit.calls import Crash, ProbeCall, Refusal, Returned
from opcheck.dtypes.audit.operators import Operator
from opcheck.dtypes.audit.probes.capabilities import is_near
from opcheck.dtypes.audit.runners import AuditRunner, CallRequest, Outcome
from opcheck.dtypes.audit.spec import Convention
from opcheck.guest.dtypes import NUMBERS
from opcheck.guest.operations import OPERATIONS, Form

_TRIED_FIRST = ("float32", "float64", "float16")
_PLAIN = Convention("")
_OFFSET = Convention("It scales by 1 + weight, as Gemma's norm does.", {"weight": "(weight - 1)"})


def run_once(operator: Operator, runner: AuditRunner, call: ProbeCall) -> Outcome:
    return runner.run(CallRequest(operator.script(call), max(call.x.size, 2**16)))


def _fits(operator: Operator, call: ProbeCall, outcome: Outcome) -> bool:
    return isinstance(outcome, Returned) and outcome.shape == operator.op.shape(call)


def is_right(operator: Operator, call: ProbeCall, outcome: Outcome) -> bool:
    """Whether the operator computes its operation at all, however roughly."""
    want, _ = operator.op.answer(call, operator.parameters)
    return _fits(operator, call, outcome) and is_near(want, outcome)


def _first_answer(
    operator: Operator, runner: AuditRunner, dtypes: Sequence[str]
) -> tuple[ProbeCall, Outcome] | None:
    """The first small call that the operator does not refuse."""
    op, size = operator.op, operator.parameters.size
    usable = [name for name in dict.fromkeys([*_TRIED_FIRST, *dtypes]) if name in dtypes]
    usable = [name for name in usable if not operator.lacks(name)]
    # numpy's bfloat16 takes a second to import.
    if operator.framework.target.name == "numpy":
        usable = [name for name in usable if NUMBERS[name].is_in_numpy] or usable
    for block in (4, 64, 256):
        n = size if size and op.size_is_length else block
        for name in usable:
            for layout in op.layouts(block, operator.parameters)[:2]:
                call = op.dense_in(NUMBERS[name], layout, n)
                outcome = run_once(operator, runner, call)
                if not isinstance(outcome, Refusal) or outcome.result_in:
                    return call, outcome
    return None


def _where_is_result(operator: Operator, call: ProbeCall, outcome: Outcome) -> Convention:
    op = operator.op
    is_reduced = op.form in (Form.REDUCTION, Form.CONTRACTION)
    if isinstance(outcome, Returned):
        if is_reduced and outcome.shape == (*op.shape(call), 1) and not operator.takes_axis:
            return Convention("It keeps the last axis, with length 1.", result="{}[..., 0]")
    elif isinstance(outcome, Refusal) and outcome.result_in == "tuple":
        return Convention("It returns a tuple, whose first item is audited.", result="{}[0]")
    elif not is_reduced:
        first = OPERATIONS[op.name].operands[0]
        return Convention(
            "It works in place, so its input is audited.", result=f"({{}}, {first})[1]"
        )
    return _PLAIN


def _with_operands(operator: Operator, convention: Convention) -> Operator:
    def adapted(name: re.Match[str]) -> str:
        return convention.operands.get(name[0], name[0])

    template = re.sub(r"(?<=[ =(])\w+(?=[,){}]| - 1)", adapted, operator.template)
    return replace(operator, template=template, rank=convention.rank or operator.rank)


def _with_result(operator: Operator, convention: Convention) -> Operator:
    return replace(operator, template=convention.result.replace("{}", operator.template))


def _readings(operator: Operator) -> Iterator[tuple[Operator, Convention, list[str]]]:
    """Each meaning that the signature commonly has, with its operands adapted, and notices."""
    for convention in (_PLAIN, *operator.op.conventions):
        yield _with_operands(operator, convention), convention, [convention.notice]
        if "weight" in operator.parameters.affine:
            offset = _with_operands(_with_operands(operator, _OFFSET), convention)
            yield offset, convention, [convention.notice, _OFFSET.notice]
    # The user states the correction of their own function, but a library's is its own choice.
    if operator.op.has_correction and not operator.is_users:
        other = replace(operator.constants, correction=int(not operator.constants.correction))
        yield replace(operator, constants=other), _PLAIN, [f"It divides by n − {other.correction}."]


def settle(operator: Operator, runner: AuditRunner, dtypes: Sequence[str]) -> Operator | None:
    """The operator as it must be called, or None if it refuses every call.

    The first reading that gives a right answer is the one. A faulty operator has none, and is
    read in the way that gives the right shape for the smallest input.
    """
    wrong: list[tuple[bool, int, Operator]] = []
    for reading, convention, notices in _readings(operator):
        if (answer := _first_answer(reading, runner, dtypes)) is None:
            continue
        call, outcome = answer
        if isinstance(outcome, Crash):
            break
        place = _where_is_result(reading, call, outcome)
        found = _with_result(_with_result(reading, place), convention)
        if found.template != reading.template:
            outcome = run_once(found, runner, call)
        found = found.noting(place.notice, *notices)
        if is_right(found, call, outcome):
            return found
        if convention is _PLAIN or _fits(found, call, outcome):
            wrong.append((not _fits(found, call, outcome), call.x.size, found))
    return min(wrong, key=lambda each: each[:2])[2] if wrong else None
