"""Mixed operands of + − × ÷: the result's dtype in both orders, and values lost in the cast."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from opcheck.dtypes import faults, rules
from opcheck.dtypes.calls import Array, Call, Operand, Result, Scalar
from opcheck.dtypes.faults import Cause, Fault, Shows
from opcheck.dtypes.formats import FORMATS, Format
from opcheck.dtypes.probes.integers import DROPS_FRACTION, INEXACT
from opcheck.dtypes.probes.trial import Trial
from opcheck.report import Severity

FOLLOWS_ORDER = Cause(
    rules.OPERAND_ORDER, "the result's dtype depends on the operands' order", Shows.BOTH_ORDERS
)
LOST = Cause(rules.LOSSY_PROMOTION, "an operand is cast to a type that cannot hold it")
INTEGER_ROUNDED = Cause(
    rules.LOSSY_PROMOTION,
    "an integer operand is cast to a float that cannot hold it",
    fix="Convert both operands to float64 where the integers can be large.",
)
NUMBER_OVERFLOWS = Cause(
    rules.LOSSY_PROMOTION,
    "a Python number overflows when it is cast to the array's dtype",
    fix="Convert the array to float32 for this step, and round the result once.",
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

    def operand(self, values: Sequence[float]) -> Operand:
        if self.form == "number":
            return Scalar(float(values[0]) if self.dtype == "float" else int(values[0]))
        return Array(self.dtype, (len(values),) if self.form == "array" else (), tuple(values))


@dataclass(frozen=True)
class Case:
    a: float
    b: float
    at_risk: int | None
    """Which operand a careless cast would change. None if both are small whole numbers."""


def _telling(side: Side, other: Side) -> list[float]:
    """Values that this side holds, and that a narrower or different type does not."""
    if side.dtype == "float":
        return [2.5, 0.1]
    if side.dtype == "int":
        return [] if FORMATS[other.dtype].is_float else _telling(other, side)[-1:]
    given = FORMATS[side.dtype]
    if given.is_float:
        large = {"float16": 300.0, "float64": 2.0**200}.get(given.name, 2.0**20)
        return [2.5, 1 + 2 * given.roundoff, large]
    middling, large = 2 ** (given.width // 2) + 1, 2 ** (given.precision - 1) + 1
    return [middling, -3 if given.is_signed else 3, large]


def _cases(op: str, left: Side, right: Side) -> list[Case]:
    """Each telling value meets a neutral one, so that the answer is the value itself."""
    neutral = 0 if op in ("add", "sub") else 1
    cases = [Case(6, 3, None), Case(7, 2, None)]
    cases += [Case(value, neutral, 0) for value in _telling(left, right)]
    return cases + [Case(100 if op == "div" else neutral, b, 1) for b in _telling(right, left)]


def _batches(cases: list[Case], left: Side, right: Side) -> Iterator[list[Case]]:
    """The cases in as few calls as can be. A scalar has one value a call."""
    if left.form == right.form:
        yield cases
        return
    key = operator.attrgetter("b" if left.form == "array" else "a")
    for _, batch in itertools.groupby(sorted(cases, key=lambda case: key(case) != 3), key):
        # Padded to one length, so that a compiling target has one shape.
        yield list(itertools.islice(itertools.cycle(batch), 3))


def _call(trial: Trial, left: Side, right: Side, cases: Sequence[Case]) -> Call:
    a, b = left.operand([case.a for case in cases]), right.operand([case.b for case in cases])
    return Call(trial.op, (a, b))


def _allowed(trial: Trial, sides: tuple[Side, Side], case: Case, out: Format, want: float) -> float:
    rounded = 4 * out.roundoff * abs(want) + out.least * out.is_float
    if case.at_risk is None:
        return max(rounded, *(4 * _roundoff(side) * abs(want) for side in sides))
    side = sides[case.at_risk]
    weak = side.form == "number" or (side.form == "0-d" and trial.operator.contract.weak_scalars)
    integers = not any("float" in each.dtype for each in sides)
    if trial.op.name == "div" and (case.at_risk == 1 or integers):
        return max(rounded, 4 * _roundoff(side) * abs(want))
    # Nothing is wider than float64, so rounding a 64-bit integer to it is no one's mistake.
    return rounded if weak or (out.name == "float64" and "int" in side.dtype) else 0


def _roundoff(side: Side) -> float:
    return FORMATS[side.dtype].roundoff if side.dtype in FORMATS else 0


def _cause(
    trial: Trial, sides: tuple[Side, Side], case: Case, result: Result, got: float
) -> Cause | None:
    want = APPLY[trial.op.name](Fraction(case.a), Fraction(case.b))
    out = FORMATS.get(result.dtype or "", FORMATS["float64"])
    error = abs(Fraction(got) - want) if math.isfinite(got) else math.inf
    if error <= _allowed(trial, sides, case, out, float(want)):
        return None
    integers = not any("float" in side.dtype for side in sides)
    if want < 0 and all(side.dtype.startswith("u") or side.form == "number" for side in sides):
        return None if integers or not out.is_signed else LOST
    if trial.op.name == "div" and not out.is_float and error < 1 and want.denominator > 1:
        if integers:
            return DROPS_FRACTION if trial.operator.contract.true_division else None
        return LOST
    if case.at_risk is None:
        return faults.WRONG_VALUE
    if out.is_float and not integers and "int" in sides[case.at_risk].dtype:
        return INTEGER_ROUNDED
    return INEXACT if integers and sides[0].dtype == sides[1].dtype else LOST


def _value_fault(
    trial: Trial, sides: tuple[Side, Side], cases: Sequence[Case], call: Call, result: Result
) -> Fault | None:
    for i, (case, got) in enumerate(zip(cases, result.values.tolist(), strict=True)):
        if cause := _cause(trial, sides, case, result, got):
            exact = APPLY[trial.op.name](Fraction(case.a), Fraction(case.b))
            want = int(exact) if exact.denominator == 1 and abs(exact) < 2**64 else float(exact)
            fault = Fault(cause=cause, call=call, result=result, index=(i,), got=got, want=want)
            if len(cases) == 1:
                return fault
            alone = _call(trial, *sides, [case])
            if isinstance(again := trial.send(alone), Result) and again.shape == (1,):
                return _value_fault(trial, sides, [case], alone, again) or fault
            return fault
    return None


def _try_pair(trial: Trial, left: Side, right: Side, found: list[Fault]) -> Fault | None:
    """Adds the pair's faults to `found`. Returns its dtype as a would-be fault, if it is taken."""
    key = (
        "arrays" if left.form == right.form else f"{left.form}, {right.form}",
        left.dtype,
        right.dtype,
    )
    trial.pairs[key] = None
    first: Fault | None = None
    for cases in _batches(_cases(trial.op.name, left, right), left, right):
        call = _call(trial, left, right, cases)
        result = trial.send(call)
        if not isinstance(result, Result):
            if first is None:
                return None
            continue
        if not trial.accept(call, result):
            return None
        small = _call(trial, left, right, cases[:1])
        if first is None:
            trial.pairs[key] = result.dtype
            first = Fault(
                cause=FOLLOWS_ORDER, call=small, result=result, got=result.dtype, want=None
            )
        if (promised := trial.promised(call)) and result.dtype not in (promised, None):
            found.append(
                trial.dtype_fault(small if result.dtype == first.got else call, result, promised)
            )
        if fault := _value_fault(trial, (left, right), cases, call, result):
            found.append(fault)
    return first


def _meets_scalar(trial: Trial, array: Side, scalar: Side) -> bool:
    if trial.plan.exhaustive:
        return True
    return scalar.dtype in _COMMON_SCALARS and array.dtype in _NARROW


def check_pair(trial: Trial, other: str) -> None:
    """The trial's dtype with another, or with Python's "int" or "float", in both orders."""
    mine = Side(trial.format.name, "array")
    if other not in FORMATS:
        pairs = [(mine, Side(other, "number"))]
    else:
        theirs = Side(other, "array")
        pairs = [(mine, theirs)] + [
            (array, replace(scalar, form="0-d"))
            for array, scalar in dict.fromkeys([(mine, theirs), (theirs, mine)])
            if _meets_scalar(trial, array, scalar)
        ]
    found: list[Fault] = []
    try:
        for left, right in pairs:
            forward = _try_pair(trial, left, right, found)
            backward = _try_pair(trial, right, left, found) if left != right else forward
            if forward and backward and forward.got != backward.got:
                message = (
                    f"the result is {forward.got}, but {backward.got} with the operands swapped"
                )
                found.append(replace(forward, want=backward.got, message=message))
    finally:
        if any(fault.cause is faults.WRONG_VALUE for fault in found):
            found = [
                fault for fault in found if fault.cause not in (LOST, INTEGER_ROUNDED, INEXACT)
            ]
        trial.faults += {fault.cause: fault for fault in reversed(found)}.values()


def check_large_numbers(trial: Trial) -> None:
    """float16 is the one float that an everyday number, such as a count, overflows."""
    if trial.format.name != "float16" or trial.op.name not in ("mul", "div"):
        return
    value, cause = (1.0, NUMBER_OVERFLOWS) if trial.op.name == "div" else (0.125, FACTOR_OVERFLOWS)
    call = Call(trial.op, (Array("float16", (1,), (value,)), Scalar(70000)))
    want = APPLY[trial.op.name](value, 70000)
    if not isinstance(result := trial.send(call), Result) or result.shape != (1,):
        return
    if (got := result.values.item()) == 0 or not math.isfinite(got):
        trial.add(Fault(cause=cause, call=call, result=result, index=(0,), got=got, want=want))
