"""softmax and logsumexp."""

import math
from decimal import Decimal

from opcheck.dtypes.audit.effort import LARGE, TYPICAL
from opcheck.dtypes.audit.exact import Solution, Terms, constant, exp, total
from opcheck.dtypes.audit.probes.overflow import EXP_OVERFLOWS, Overflow, Peaks
from opcheck.dtypes.audit.probes.precision import Precision, narrow_bits
from opcheck.dtypes.audit.probes.specials import SpecialValue, UnlikeRows
from opcheck.dtypes.audit.probes.values import Values
from opcheck.dtypes.audit.recipes import Line
from opcheck.dtypes.audit.session import Probes
from opcheck.dtypes.audit.spec import OperationSpec, Parameters
from opcheck.guest.dtypes import DType


def shifted_total(terms: Terms) -> tuple[Decimal, Decimal]:
    """The largest element, and Σ exp(x − largest)."""
    top = max(value for value, _ in terms)
    return top, total(terms, lambda x: exp(x - top))


class Softmax(OperationSpec):
    def solve(self, terms: Terms, n: Decimal, parameters: Parameters) -> Solution:
        top, powers = shifted_total(terms)
        return lambda x: (exp(x - top) / powers, (1 + abs(top)) / powers)

    def sparse(self, dtype: DType, n: int) -> list[Line]:
        return [Line.spread(n, -30, 0.5, 1, 1.5)]


class LogSumExp(Softmax):
    def solve(self, terms: Terms, n: Decimal, parameters: Parameters) -> Solution:
        top, powers = shifted_total(terms)
        want = top + powers.ln()
        return constant(want, 1 + abs(want))


SPECS = [Softmax("softmax"), LogSumExp("logsumexp")]


def narrow_exponentials(dtype: DType, *, is_logarithm: bool = False) -> Probes:
    """The probes for narrow types in any operation that sums exponentials."""
    # Each exponential but the first is just under half an ulp of the first.
    tiny = Line.starting(math.log(0.75 * 2.0 ** -narrow_bits(dtype)), 0)
    stalling = [(Line((0,)), TYPICAL), (tiny, TYPICAL)]
    yield Precision(Line((1.1, 0.7, 1.3, 0.9)), Line.starting(-128, 8), stalling)
    for line in (Line((1024,)), Line((-1024,))):
        yield Overflow(line, kind=EXP_OVERFLOWS, saturates=False, is_implied_by_width=is_logarithm)
    yield Overflow(Line((0,)), LARGE, saturates=False)


def probes(op: OperationSpec, dtype: DType) -> Probes:
    yield from narrow_exponentials(dtype)
    yield from (Peaks(), Values())
    yield SpecialValue(Line((0, -math.inf, 1, 0)))
    yield UnlikeRows(Line((0,), ((1, 1024),)))
