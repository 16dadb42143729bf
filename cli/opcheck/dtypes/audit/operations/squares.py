"""var, std and the Euclidean norm."""

import math
from decimal import Decimal

from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.effort import TYPICAL
from opcheck.dtypes.audit.exact import Solution, Terms, constant, total
from opcheck.dtypes.audit.faults import Observation
from opcheck.dtypes.audit.operations.sums import NAN_KEPT
from opcheck.dtypes.audit.probes.count import ElementCount
from opcheck.dtypes.audit.probes.growth import Cancellation, Growth
from opcheck.dtypes.audit.probes.integers import DroppedFraction, ExactIntegers
from opcheck.dtypes.audit.probes.overflow import Overflow
from opcheck.dtypes.audit.probes.precision import Precision, RoundedMean, narrow_bits
from opcheck.dtypes.audit.probes.specials import WITH_NAN, SpecialValue
from opcheck.dtypes.audit.probes.values import Values
from opcheck.dtypes.audit.recipes import Line
from opcheck.dtypes.audit.session import Probes
from opcheck.dtypes.audit.spec import OperationSpec, Parameters
from opcheck.guest.dtypes import DType


class Variance(OperationSpec):
    floats_only = False
    counts = centres = has_correction = True

    def solve(self, terms: Terms, n: Decimal, parameters: Parameters) -> Solution:
        mean, freedom = total(terms) / n, n - Decimal(parameters.correction)
        variance = total(terms, lambda x: (x - mean) ** 2) / freedom
        # The scale allows for E[x²] − E[x]², so that only the probe for cancellation objects to it.
        scale = total(terms, lambda x: x * x) / freedom
        if self.name == "var":
            return constant(variance, scale)
        return constant(variance.sqrt(), scale / variance.sqrt() if variance else scale.sqrt())


class EuclideanNorm(OperationSpec):
    identity = 0

    def solve(self, terms: Terms, n: Decimal, parameters: Parameters) -> Solution:
        norm = total(terms, lambda x: x * x).sqrt()
        return constant(norm, norm)


_NORM = {
    "torch": "torch.linalg.vector_norm",
    "jax": "jnp.linalg.vector_norm",
    "array-api": "xp.linalg.vector_norm",
}
SPECS = [Variance("var"), Variance("std"), EuclideanNorm("norm", calls=_NORM)]


def narrow_squares(op: OperationSpec, dtype: DType) -> Probes:
    """The probes for narrow types in any operation that sums the squares of floats."""
    # Each of these squares is just under half an ulp of the total that the first two make.
    root = 8 * math.sqrt(1.5 * 2.0 ** -narrow_bits(dtype))
    stalling = [(Line((1, -1)), TYPICAL), (Line((root, -root), ((0, 8), (1, -8))), TYPICAL)]
    yield Precision(Line((30.7, -20.3, 10.1, -5.9)), Line((64, -64)), stalling)
    if op.centres:
        yield RoundedMean({"var": 2, "std": math.sqrt(2)}.get(op.name, 0))
    if op.counts:
        yield ElementCount(Line((0,), ((0, 64), (-1, -64))))
    size = 300 if op.name == "var" else 1000
    yield Overflow(Line.starting(0, size, -size))


def _other_correction(known: Diagnosis, seen: Observation) -> list[str]:
    other = Parameters(correction=0 if known.parameters.correction else 1)
    want = known.op.answer(seen.call, other)[0][seen.index]
    fits = math.isclose(seen.got, want, rel_tol=0.02) or (math.isnan(want) and math.isnan(seen.got))
    return [f"that is the answer with --correction {other.correction}, if you meant it"] * fits


def probes(op: OperationSpec, dtype: DType) -> Probes:
    if dtype.is_float:
        yield from narrow_squares(op, dtype)
    else:
        yield DroppedFraction()
        yield ExactIntegers(lambda odd: Line.starting(0, odd), Line((dtype.largest, 0)))
    yield Values(hint=_other_correction) if op.has_correction else Values()
    if dtype.is_float:
        yield from [SpecialValue(WITH_NAN, NAN_KEPT)] * op.skips_nan
        yield from [Cancellation()] * op.centres
        yield Growth(Line((0.3, -0.3)), excuses_strided=op.name == "norm")
