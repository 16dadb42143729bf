"""sum, mean and cumsum, and the forms that skip NaN."""

import math
from decimal import Decimal
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from opcheck.dtypes import rules
from opcheck.dtypes.audit.effort import LARGE, TYPICAL
from opcheck.dtypes.audit.exact import Solution, Terms, constant, total
from opcheck.dtypes.audit.faults import FaultKind
from opcheck.dtypes.audit.probes.accumulator import Accumulator, Order
from opcheck.dtypes.audit.probes.count import ElementCount
from opcheck.dtypes.audit.probes.growth import Growth
from opcheck.dtypes.audit.probes.integers import DroppedFraction, ExactIntegers
from opcheck.dtypes.audit.probes.overflow import Overflow
from opcheck.dtypes.audit.probes.precision import Precision
from opcheck.dtypes.audit.probes.specials import (
    WITH_NAN,
    WRONG_ON_SPECIAL,
    SpecialValue,
    UnlikeRows,
)
from opcheck.dtypes.audit.probes.values import Values
from opcheck.dtypes.audit.recipes import Line
from opcheck.dtypes.audit.session import Probes
from opcheck.dtypes.audit.spec import OperationSpec, Parameters, Rounding
from opcheck.guest.dtypes import DType

NAN_KEPT = FaultKind(
    rules.WRONG_VALUE,
    "NaN is not skipped",
    fix="Test for NaN in every dtype that can hold one.",
    word="NaN not skipped",
)


class Sum(OperationSpec):
    """Subclass it only if the terms of a dense input cancel, so that their total stays small."""

    floats_only = False
    identity: ClassVar[int | None] = 0
    grain: ClassVar[float] = 0.5
    """Every term of a dense input is a multiple of this."""

    def solve(self, terms: Terms, n: Decimal, parameters: Parameters) -> Solution:
        divisor = n if self.counts else 1
        return constant(total(terms) / divisor, total(terms, abs) / divisor)

    def bound(self, rounding: Rounding, n: int, want: Any, scale: Any) -> Any:
        summing = 2 * (n + 8) * rounding.accumulated * scale
        return 2 * rounding.stored * abs(want) + summing + rounding.smallest

    def dense_bound(self, rounding: Rounding, n: int, want: Any, scale: Any) -> Any:
        # Every partial sum is exact while it is this small, in any order.
        is_exact = np.max(scale, initial=0) * rounding.accumulated <= self.grain
        return self.bound(rounding, 0 if is_exact else n, want, scale)

    def longest_dense(self, dtype: DType) -> float:
        return math.inf if dtype.is_float and not self.counts else super().longest_dense(dtype)


class Cumsum(Sum):
    def along(self, line: NDArray[Any], parameters: Parameters) -> NDArray[Any]:
        # Whole scans are judged only on small multiples of ½, on which float64 is exact.
        return np.cumsum([line, abs(line)], axis=1, dtype=np.float64)


class Mean(Sum):
    counts = True
    identity = None

    def bound(self, rounding: Rounding, n: int, want: Any, scale: Any) -> Any:
        # Each term may be divided, and so rounded or underflow, before it is added.
        relative = 2 * (rounding.stored + (n + 8) * rounding.accumulated)
        return relative * scale + n * rounding.smallest

    def dense_bound(self, rounding: Rounding, n: int, want: Any, scale: Any) -> Any:
        return self.bound(rounding, n, want, scale) if n * rounding.accumulated <= 1 / 8 else None


SPECS = [
    Sum("sum"),
    Mean("mean"),
    Cumsum("cumsum", calls={"array-api": "xp.cumulative_sum"}),
    Sum("nansum", skips_nan=True, calls={"tensorflow": "tf.experimental.numpy.nansum"}),
    Mean("nanmean", skips_nan=True, calls={"tensorflow": "tf.experimental.numpy.nanmean"}),
]


def probes(op: OperationSpec, dtype: DType) -> Probes:
    if dtype.is_float:
        yield from (Accumulator(), Order())
        yield Precision()
    if op.counts:
        # 255/257 and 255/256 are a whole step apart even in bfloat16.
        yield ElementCount(Line((0,), ((-1, min(255, dtype.largest)),)), is_one_division=True)
    if dtype.is_float:
        large = [Line.starting(0, 40000, 40000, -40000), Line.starting(0, 40000, -40000, 40000)]
        for line in [Line((40000,))] * op.counts + large:
            yield Overflow(line, is_implied_by_width=True)
        yield Values()
        yield SpecialValue(WITH_NAN, NAN_KEPT if op.skips_nan else WRONG_ON_SPECIAL)
        if op.skips_nan:
            yield UnlikeRows(Line((1, math.nan, 3, math.nan, 2, 1, 3)))
        yield Growth(Line((0.1 / 64 if dtype.name == "float16" else 0.1,)))
    else:
        yield from [DroppedFraction()] * op.counts
        yield ExactIntegers(
            lambda odd: Line((odd,)) if op.counts else Line.starting(0, odd),
            largest=Line((dtype.largest,)),
            long={8: TYPICAL, 16: 2 * LARGE + 8}.get(dtype.bits, 0),
        )
        yield Values()
