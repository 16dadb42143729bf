"""log_softmax."""

import math
from decimal import Decimal
from typing import Any

from opcheck.dtypes import rules
from opcheck.dtypes.audit.exact import Solution, Terms
from opcheck.dtypes.audit.faults import NARROW, FaultKind
from opcheck.dtypes.audit.operations.softmax import Softmax, narrow_exponentials, shifted_total
from opcheck.dtypes.audit.probes.overflow import Overflow, Peaks
from opcheck.dtypes.audit.probes.scenario import Builder, Scenario
from opcheck.dtypes.audit.probes.specials import SpecialValue, UnlikeRows
from opcheck.dtypes.audit.probes.values import Values
from opcheck.dtypes.audit.recipes import Line
from opcheck.dtypes.audit.session import Probes
from opcheck.dtypes.audit.spec import OperationSpec, Parameters, Rounding
from opcheck.guest.dtypes import DType

LOG_OF_ZERO = FaultKind(
    rules.NARROW_ACCUMULATOR,
    "a tiny probability underflows or is clipped before its logarithm is taken",
    fix="Compute x − max − log Σ exp(x − max), without forming the probabilities.",
    word="underflows",
    needs_right_values=True,
    spoils_small_terms=True,
)


class LogSoftmax(Softmax):
    def solve(self, terms: Terms, n: Decimal, parameters: Parameters) -> Solution:
        top, powers = shifted_total(terms)
        offset = top + powers.ln()
        return lambda x: (x - offset, 1 + abs(x - offset) + abs(top))

    def bound(self, rounding: Rounding, n: int, want: Any, scale: Any) -> Any:
        # A relative error in the sum is an absolute error in its logarithm.
        return 4 * rounding.stored * (1 + abs(want)) + 2 * (n + 8) * rounding.accumulated * scale


SPECS = [LogSoftmax("log_softmax")]


def narrow_logarithms(op: OperationSpec, dtype: DType) -> Probes:
    """The probes for narrow types in a logarithm of a softmax."""

    def embedding(line: Line) -> Builder:
        return lambda layout, n: op.embed(dtype, layout, line, n)

    if dtype.is_half:
        large, peak = embedding(Line((1024,))), embedding(Line.starting(0, 0, 1024))
        message = f"max + log Σ exp is rounded to {dtype.name} before it is subtracted"
        yield Scenario(large, NARROW, 0.05, message, control=peak, kept_bits=dtype.precision)
    yield from narrow_exponentials(dtype, is_logarithm=True)
    yield Overflow(Line.starting(0, -800 if dtype.name == "float64" else -200), kind=LOG_OF_ZERO)


def probes(op: OperationSpec, dtype: DType) -> Probes:
    yield from narrow_logarithms(op, dtype)
    yield from (Peaks(), Values(), SpecialValue(Line((0, -math.inf, 1, 0))))
    yield UnlikeRows(Line((0,), ((1, 1024),)))
