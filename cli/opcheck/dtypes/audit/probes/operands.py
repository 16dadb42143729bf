"""Mixed operands of + − × ÷: the result's dtype in both orders, and values lost in the cast."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from opcheck.dtypes import rules
from opcheck.dtypes.audit import faults
from opcheck.dtypes.audit.calls import ProbeCall, Refusal, Returned
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.exchanges import dtype_fault, judge_result
from opcheck.dtypes.audit.faults import Fault, FaultKind, Shows
from opcheck.dtypes.audit.probes.integers import DROPS_FRACTION, INEXACT
from opcheck.dtypes.audit.recipes import Operand, PythonNumber, Recipe
from opcheck.dtypes.audit.session import Offered, Probe, ProbeSession
from opcheck.guest.dtypes import NUMBERS, DType
from opcheck.report import Severity

FOLLOWS_ORDER = FaultKind(
    rules.OPERAND_ORDER, "the result's dtype depends on the operands' order", Shows.BOTH_ORDERS
)
LOST = FaultKind(rules.LOSSY_PROMOTION, "an operand is cast to a type that cannot hold it")
INTEGER_ROUNDED = FaultKind(
    rules.LOSSY_PROMOTION,
    "an integer operand is cast to a float that cannot hold it",
    fix="Convert both operands to float64 where the integers can be large.",
)
NUMBER_OVERFLOWS = FaultKind(
    rules.LOSSY_PROMOTION,
    "a Python number overflows when it is cast to the array's dtype",
    fix="Convert the array to float32 for this step, and round the result once.",
    word="scalar overflows",
)
# The product is infinite, which shows, where a quotient is silently zero.
FACTOR_OVERFLOWS = replace(
    NUMBER_OVERFLOWS,
    title="a large Python factor makes the product infinite",
    severity=Severity.NOTE,
)

APPLY: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}
_NARROW = ("float16", "int8")
_COMMON_SCALARS = ("float32", "float64", "int32", "int64")


@dataclass(frozen=True)
class Side:
    dtype: str
    form: str
    """"array", "0-d" or "number"."""

    def operand(self, values: Sequence[float], size: int | None) -> Operand:
        if self.form == "number":
            return PythonNumber(float(values[0]) if self.dtype == "float" else int(values[0]))
        shape = (size or len(values),) if self.form == "array" else ()
        return Recipe(self.dtype, shape, tuple(values))


@dataclass(frozen=True)
class Case:
    a: float
    b: float
    at_risk: int | None
    """Which operand a careless cast would change. None if both are small whole numbers."""


def _boundary_values(side: Side, other: Side) -> list[float]:
    """Values that this side holds, and that a narrower or different type does not."""
    if side.dtype == "float":
        return [2.5, 0.1]
    if side.dtype == "int":
        return [] if NUMBERS[other.dtype].is_float else _boundary_values(other, side)[-1:]
    given = NUMBERS[side.dtype]
    if given.is_float:
        large = {"float16": 300.0, "float64": 2.0**200}.get(given.name, 2.0**20)
        return [2.5, 1 + 2 * given.roundoff, large]
    middling, large = 2 ** (given.bits // 2) + 1, 2 ** (given.precision - 1) + 1
    return [middling, -3 if given.is_signed else 3, large]


@functools.cache
def _cases(op: str, left: Side, right: Side) -> list[Case]:
    """Each boundary value meets a neutral one, so that the answer is the value itself."""
    neutral = 0 if op in ("add", "sub") else 1
    cases = [Case(6, 3, None), Case(7, 2, None)]
    cases += [Case(value, neutral, 0) for value in _boundary_values(left, right)]
    a = 100 if op == "div" else neutral
    return cases + [Case(a, b, 1) for b in _boundary_values(right, left)]


def _batches(cases: list[Case], left: Side, right: Side) -> Iterator[list[Case]]:
    """The cases in as few calls as can be. A scalar has one value a call."""
    if left.form == right.form:
        yield cases
        return
    key = operator.attrgetter("b" if left.form == "array" else "a")
    for _, batch in itertools.groupby(sorted(cases, key=lambda case: key(case) != 3), key):
        # Padded to one length, so that a compiling target has one shape.
        yield list(itertools.islice(itertools.cycle(batch), 3))


def _call(known: Diagnosis, sides: tuple[Side, Side], cases: Sequence[Case]) -> ProbeCall:
    a = sides[0].operand([case.a for case in cases], known.fixed_length)
    return ProbeCall((a, sides[1].operand([case.b for case in cases], known.fixed_length)))


def _allowed(
    known: Diagnosis, sides: tuple[Side, Side], case: Case, out: DType, want: float
) -> float:
    rounded = 4 * out.roundoff * abs(want) + out.smallest * out.is_float
    if case.at_risk is None:
        return max(rounded, *(4 * _roundoff(side) * abs(want) for side in sides))
    side = sides[case.at_risk]
    weak = side.form == "number" or (side.form == "0-d" and known.operator.contract.weak_scalars)
    integers = not any("float" in each.dtype for each in sides)
    if known.op.name == "div" and (case.at_risk == 1 or integers):
        return max(rounded, 4 * _roundoff(side) * abs(want))
    # Nothing is wider than float64, so rounding a 64-bit integer to it is no one's mistake.
    return rounded if weak or (out.name == "float64" and "int" in side.dtype) else 0


def _roundoff(side: Side) -> float:
    return NUMBERS[side.dtype].roundoff if side.dtype in NUMBERS else 0


@functools.lru_cache(maxsize=4096)
def _exact_and_error(op: str, case: Case, got: float) -> tuple[Fraction, Fraction | float]:
    want = APPLY[op](Fraction(case.a), Fraction(case.b))
    return want, abs(Fraction(got) - want) if math.isfinite(got) else math.inf


def _fault_kind(
    known: Diagnosis, sides: tuple[Side, Side], case: Case, result: Returned, got: float
) -> FaultKind | None:
    want, error = _exact_and_error(known.op.name, case, got)
    out = NUMBERS.get(result.dtype or "", NUMBERS["float64"])
    if not error or error <= _allowed(known, sides, case, out, float(want)):
        return None
    integers = not any("float" in side.dtype for side in sides)
    if want < 0 and all(side.dtype.startswith("u") or side.form == "number" for side in sides):
        return None if integers or not out.is_signed else LOST
    if known.op.name == "div" and not out.is_float and error < 1 and want.denominator > 1:
        if integers:
            return DROPS_FRACTION if known.operator.contract.true_division else None
        return LOST
    if case.at_risk is None:
        return faults.WRONG_VALUE
    if out.is_float and not integers and "int" in sides[case.at_risk].dtype:
        return INTEGER_ROUNDED
    return INEXACT if integers and sides[0].dtype == sides[1].dtype else LOST


@dataclass(frozen=True)
class Mixed:
    """The outcome of one call on operands of two types."""

    sides: tuple[Side, Side]
    cases: Sequence[Case]
    call: ProbeCall
    outcome: Returned | Refusal


def _value_fault(known: Diagnosis, mixed: Mixed) -> Fault | None:
    result = mixed.outcome
    if isinstance(result, Refusal) or result.shape != known.op.shape(mixed.call):
        return None
    for i, (case, got) in enumerate(zip(mixed.cases, result.values.tolist(), strict=False)):
        if kind := _fault_kind(known, mixed.sides, case, result, got):
            exact, _ = _exact_and_error(known.op.name, case, got)
            want = int(exact) if exact.denominator == 1 and abs(exact) < 2**64 else float(exact)
            return Fault(kind, mixed.call, got, want, result, (i,))
    return None


@dataclass(frozen=True)
class MixedOperands(Probe[Mixed]):
    """The audited dtype with `other`, in both orders."""

    other: str
    """A dtype, or Python's "int" or "float"."""

    def applies(self, known: Diagnosis) -> bool:
        if self.other in NUMBERS:
            return self.other in known.effort.partners
        return known.operator.framework.target.takes_numbers

    def _pairs(self, known: Diagnosis) -> Iterator[tuple[Side, Side]]:
        mine = Side(known.dtype.name, "array")
        theirs = Side(self.other, "array" if self.other in NUMBERS else "number")
        yield from ((mine, theirs), (theirs, mine))
        for array, scalar in [(mine, theirs), (theirs, mine)] * (self.other in NUMBERS):
            is_common = scalar.dtype in _COMMON_SCALARS and array.dtype in _NARROW
            if is_common or known.effort.exhaustive:
                rank_0 = replace(scalar, form="0-d")
                yield from ((array, rank_0), (rank_0, array))

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Mixed]:
        def offer(sides: tuple[Side, Side], cases: Sequence[Case]) -> Mixed:
            call = _call(known, sides, cases)
            return Mixed(sides, cases, call, session.offer(call))

        plan = {
            sides: list(_batches(_cases(known.op.name, *sides), *sides))
            for sides in self._pairs(known)
        }
        session.prefetch(_call(known, sides, cases) for sides in plan for cases in plan[sides])
        for sides, batches in plan.items():
            for i, cases in enumerate(batches):
                mixed = offer(sides, cases)
                # The failing element on its own makes a shorter reproducer.
                if fault := _value_fault(known, mixed):
                    alone = offer(sides, [cases[fault.index[0]]])
                    yield from [alone] * bool(_value_fault(known, alone))
                yield mixed
                if i == 0 and isinstance(mixed.outcome, Refusal):
                    break

    def judge(self, known: Diagnosis, seen: Sequence[Mixed]) -> Diagnosis:
        found: list[Fault | None] = []
        first: dict[tuple[Side, Side], tuple[ProbeCall, Returned]] = {}
        for mixed in seen:
            if isinstance(result := mixed.outcome, Returned):
                known = judge_result(known, mixed.call, result)
                shortest = _call(known, mixed.sides, _cases(known.op.name, *mixed.sides)[:1])
                if result.shape == known.op.shape(mixed.call):
                    usual = first.setdefault(mixed.sides, (shortest, result))[1].dtype
                    call = shortest if result.dtype == usual else mixed.call
                    found += [dtype_fault(known.operator, call, result), _value_fault(known, mixed)]
        pairs = dict(known.pairs)
        for left, right in (mixed.sides for mixed in seen):
            forms = "arrays" if left.form == right.form else f"{left.form}, {right.form}"
            forward, backward = first.get((left, right)), first.get((right, left))
            pairs[forms, left.dtype, right.dtype] = forward[1].dtype if forward else None
            if forward and backward and (got := forward[1].dtype) != (want := backward[1].dtype):
                message = f"the result is {got}, but {want} with the operands swapped"
                found.append(Fault(FOLLOWS_ORDER, forward[0], got, want, forward[1], (), message))
        # Each mix of dtypes is reported on its own, so faults of a known kind are added too.
        by_kind = {fault.kind: fault for fault in reversed(found) if fault}
        for kind in (LOST, INTEGER_ROUNDED, INEXACT) if faults.WRONG_VALUE in by_kind else ():
            by_kind.pop(kind, None)
        return replace(known, pairs=pairs, faults=(*known.faults, *by_kind.values()))


@dataclass(frozen=True)
class LargeNumber(Probe[Offered]):
    """float16 is the one float that an everyday number, such as a count, overflows."""

    element: float
    kind: FaultKind

    def applies(self, known: Diagnosis) -> bool:
        return known.dtype.name == "float16" and known.operator.framework.target.takes_numbers

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Offered]:
        array = Recipe("float16", (known.fixed_length or 1,), (self.element,))
        call = ProbeCall((array, PythonNumber(70000)))
        yield call, session.offer(call)

    def judge(self, known: Diagnosis, seen: Sequence[Offered]) -> Diagnosis:
        for call, result in seen:
            if isinstance(result, Returned) and result.shape == call.x.shape:
                got, want = result.values.item(0), APPLY[known.op.name](self.element, 70000)
                if got == 0 or not math.isfinite(got):
                    known = known.adding(Fault(self.kind, call, got, want, result, (0,)))
        return known
