"""Finds out by a few calls which of the usual conventions an operator follows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opcheck.dtypes.audit.calls import Crash, ProbeCall, Refusal, Returned
from opcheck.dtypes.audit.operators import Operator
from opcheck.dtypes.audit.probes.capabilities import is_near
from opcheck.dtypes.audit.runners import AuditRunner, CallRequest
from opcheck.guest.dtypes import NUMBERS
from opcheck.guest.operations import OPERATIONS, Form

_TRIED_FIRST = ("float32", "float64", "float16", "bfloat16")


@dataclass(frozen=True)
class FirstAnswer:
    call: ProbeCall
    outcome: Returned | Refusal


def _run(operator: Operator, runner: AuditRunner, call: ProbeCall) -> Returned | Refusal | Crash:
    return runner.run(CallRequest(operator.script(call), max(call.x.size, 2**16)))


def is_right(operator: Operator, runner: AuditRunner, call: ProbeCall) -> bool:
    """Whether the operator computes its operation at all, however roughly."""
    outcome = _run(operator, runner, call)
    fits = isinstance(outcome, Returned) and outcome.shape == operator.op.shape(call)
    return fits and is_near(operator.op.answer(call, operator.parameters)[0], outcome)


def first_answer(
    operator: Operator, runner: AuditRunner, dtypes: Sequence[str]
) -> FirstAnswer | None:
    """The first small call that the operator does not refuse."""
    op, size = operator.op, operator.parameters.size
    usable = [name for name in dtypes if name in runner.framework.dtypes]
    for block in (4, 64, 256):
        for name in dict.fromkeys([*(each for each in _TRIED_FIRST if each in usable), *usable]):
            for layout in op.layouts(block, operator.parameters)[:2]:
                call = op.dense_in(
                    NUMBERS[name], layout, size if size and op.size_is_length else block
                )
                outcome = _run(operator, runner, call)
                if isinstance(outcome, Crash):
                    return None
                if isinstance(outcome, Returned) or outcome.result_in:
                    return FirstAnswer(call, outcome)
    return None


def _where_is_result(operator: Operator, answer: FirstAnswer) -> tuple[str, str] | None:
    call, outcome, form = operator.template, answer.outcome, operator.op.form
    if isinstance(outcome, Returned):
        keeps_axis = outcome.shape == (*operator.op.shape(answer.call), 1)
        if keeps_axis and form in (Form.REDUCTION, Form.CONTRACTION) and not operator.takes_axis:
            return f"{call}[..., 0]", "It keeps the last axis, with length 1."
    elif outcome.result_in == "tuple":
        return f"{call}[0]", "It returns a tuple, whose first item is audited."
    elif form not in (Form.REDUCTION, Form.CONTRACTION):
        first = OPERATIONS[operator.op.name].operands[0]
        return f"({call}, {first})[1]", "It works in place, so its input is audited."
    return None


def _variants(operator: Operator) -> Iterator[tuple[Operator, str]]:
    """Other meanings that the same signature commonly has."""
    template = operator.template
    if "weight" in operator.parameters.affine:
        offset = re.sub(r"(?<=[ =])weight\b(?![=(])", "weight - 1", template)
        yield replace(operator, template=offset), "It scales by 1 + weight, as Gemma's norm does."
    if "(q, k, v" in template:
        swapped = template.replace("(q, k, v", "({}")
        before, _, after = swapped.partition("({}")
        inputs = ", ".join(f"{name}.swapaxes(1, 2)" for name in "qkv")
        swapped = f"{before}({inputs}{after}.swapaxes(1, 2)"
        yield replace(operator, template=swapped), "It takes arrays of shape (batch, n, heads, d)."
    # The user states the correction of their own function, but a library's is its own choice.
    if operator.op.name in ("var", "std") and not operator.is_users:
        constants = replace(operator.constants, correction=int(not operator.constants.correction))
        yield replace(operator, constants=constants), f"It divides by n − {constants.correction}."


def settle(
    operator: Operator, runner: AuditRunner, answer: FirstAnswer
) -> tuple[Operator, list[str]]:
    """The operator as it must be called, and a notice of each convention that it follows."""
    notices = []
    if found := _where_is_result(operator, answer):
        operator = replace(operator, template=found[0])
        notices.append(found[1])
    variants = list(_variants(operator))
    if variants and not is_right(operator, runner, answer.call):
        for variant, notice in variants:
            if is_right(variant, runner, answer.call):
                return variant, [*notices, notice]
    return operator, notices
