"""min and max."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from opcheck.dtypes import rules
from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.exact import Solution, Terms, constant
from opcheck.dtypes.audit.faults import NARROW, FaultKind
from opcheck.dtypes.audit.operations.sums import NAN_KEPT
from opcheck.dtypes.audit.probes.integers import ExactIntegers
from opcheck.dtypes.audit.probes.precision import Precision
from opcheck.dtypes.audit.probes.specials import WITH_NAN, WRONG_ON_SPECIAL, SpecialValue
from opcheck.dtypes.audit.probes.values import Values, unusual_arrays
from opcheck.dtypes.audit.recipes import Line
from opcheck.dtypes.audit.session import Probes
from opcheck.dtypes.audit.spec import OperationSpec, Parameters, Rounding
from opcheck.guest.dtypes import FLOATS, DType
from opcheck.report import Severity

NAN_DROPPED = FaultKind(
    rules.WRONG_VALUE,
    "a NaN in the input does not reach the result",
    fix="If callers rely on NaN to show, test for it: every comparison with NaN is false.",
    severity=Severity.NOTE,
)
_LANES = 64


class Extreme(OperationSpec):
    floats_only = False
    selects = True

    def solve(self, terms: Terms, n: Decimal, parameters: Parameters) -> Solution:
        values = [value for value, _ in terms]
        nans = [value for value in values if value.is_nan()]
        return constant((min if self.name == "min" else max)(nans or values), Decimal(0))

    def bound(self, rounding: Rounding, n: int, want: Any, scale: Any) -> Any:
        return 0 * scale

    dense_bound = bound

    def sparse(self, dtype: DType, n: int) -> list[Line]:
        # No zero among them, since a careless start value would be one.
        for_max = (-9, -5, -2) if dtype.is_signed else (1, 5, 8)
        fill, mid, best = (9, 5, 2) if self.name == "min" else for_max
        orders = [(mid, mid, best), (best, mid, mid), (mid, best, mid)]
        return [Line.spread(n, fill, *order) for order in orders]


SPECS = [Extreme(name, calls={"torch": f"torch.a{name}"}) for name in ("min", "max")]


def _in_every_lane(known: Diagnosis) -> Iterator[ProbeCall]:
    fill, best = (9, 2) if known.op.name == "min" else (2, 9)
    for lane in range(_LANES if known.effort.exhaustive else 0):
        line = Line((fill,), ((lane, best),))
        yield known.op.embed(known.dtype, known.layouts[0], line, max(_LANES, known.small))
    yield from unusual_arrays(known)


def probes(op: OperationSpec, dtype: DType) -> Probes:
    if dtype.is_float:
        yield Precision()
    else:
        yield ExactIntegers(lambda odd: Line((odd,)), Line((dtype.largest,)))
    yield Values(_in_every_lane)
    # An operator that works in float32 is narrow, not wrong, for a float64 beyond that range.
    ends = FLOATS["float32"] if dtype.name == "float64" else dtype
    for each, kind in ((ends, WRONG_ON_SPECIAL), (dtype, NARROW))[: 1 + (ends is not dtype)]:
        yield SpecialValue(Line((each.largest if op.name == "min" else each.lowest,)), kind)
    if dtype.is_float:
        yield SpecialValue(WITH_NAN, NAN_KEPT if op.skips_nan else NAN_DROPPED)
