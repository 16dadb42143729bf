"""add, sub, mul and div."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.probes.axes import judge_offered
from opcheck.dtypes.audit.probes.operands import (
    APPLY,
    FACTOR_OVERFLOWS,
    NUMBER_OVERFLOWS,
    LargeNumber,
    MixedOperands,
)
from opcheck.dtypes.audit.recipes import VECTOR, Layout, Operand, Recipe, Storage
from opcheck.dtypes.audit.session import Offered, Probe, Probes, ProbeSession
from opcheck.dtypes.audit.spec import Answer, OperationSpec, Parameters, Rounding
from opcheck.guest.dtypes import NUMBERS, DType
from opcheck.guest.operations import OPERATIONS


def label(operand: Operand) -> str:
    if isinstance(operand, Recipe):
        return operand.dtype if operand.shape else f"0-d {operand.dtype}"
    return f"Python {operand.dtype}"


def _pair(dtype: DType, left: tuple[int, ...], right: tuple[int, ...]) -> tuple[Recipe, Recipe]:
    """Whole numbers that every dtype holds, with whole quotients."""
    return Recipe(dtype.name, left, (6, 18, 12, 30, 24)), Recipe(dtype.name, right, (3, 1, 2))


class Arithmetic(OperationSpec):
    floats_only = False

    def shape(self, call: ProbeCall) -> tuple[int, ...]:
        return max((x.shape for x in call.operands if isinstance(x, Recipe)), key=len)

    def signature(self, call: ProbeCall) -> str:
        return ", ".join(map(label, call.operands))

    def describe(self, call: ProbeCall) -> str:
        return f" {OPERATIONS[self.name].symbol} ".join(
            operand.describe() for operand in call.operands
        )

    def answer(self, call: ProbeCall, parameters: Parameters) -> Answer:
        want = APPLY[self.name](*call.values())
        return want, want

    def dense_in(self, dtype: DType, layout: Layout, n: int) -> ProbeCall:
        return ProbeCall(_pair(dtype, layout.shape(n), layout.shape(n)))

    def dense_bound(self, rounding: Rounding, n: int, want: Any, scale: Any) -> Any:
        return 4 * rounding.stored * want


SPECS = [Arithmetic(name) for name in APPLY]


class EachLength(Probe[Offered]):
    """Operands of one dtype at each length, then in shapes and orders that may be refused."""

    def applies(self, known: Diagnosis) -> bool:
        return known.pairs.get(("arrays", known.dtype.name, known.dtype.name)) is not None

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Offered]:
        pair = partial(_pair, known.dtype)
        is_thorough = known.effort.exhaustive or known.dtype.name == "float32"
        for n in known.fitted(VECTOR, *known.effort.lengths):
            is_wanted = is_thorough or (n == 33 and known.tests_all_shapes)
            if is_wanted and (result := session.run(call := ProbeCall(pair((n,), (n,))))):
                yield call, result
        if known.fixed_length:
            return
        a, b = pair((2, 4), (2, 4))
        optional = [pair((0,), (0,))] * is_thorough
        if known.effort.exhaustive:
            optional += [(a, b), (a, replace(b, storage=Storage.COLUMN_MAJOR))]
            optional += [(replace(a, storage=Storage.SLICED), b)]
            optional += [pair((4, 4), (4,)), pair((4, 4), (4, 1))]
        yield from session.offer_all(list(map(ProbeCall, optional)))

    def judge(self, known: Diagnosis, seen: Sequence[Offered]) -> Diagnosis:
        for call, outcome in seen:
            known = judge_offered(known, call, outcome)
        return known


def probes(op: OperationSpec, dtype: DType) -> Probes:
    yield from map(MixedOperands, (*NUMBERS, "int", "float"))
    if op.name == "mul":
        yield LargeNumber(0.125, FACTOR_OVERFLOWS)
    if op.name == "div":
        yield LargeNumber(1.0, NUMBER_OVERFLOWS)
    yield EachLength()
