"""Narrow partial results where nothing cancels, as in a product, a variance or a softmax.

There the loss shows only once it is larger than the result's own rounding, so these probes can
tell that too few bits are kept, but not how many.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.faults import NARROW, Observation, Symptom
from opcheck.dtypes.audit.recipes import Layout, Line
from opcheck.dtypes.audit.session import Probe, ProbeSession
from opcheck.guest.dtypes import FLOATS, DType

_COARSEST = FLOATS["bfloat16"]
_FRACTIONS, _WHOLE_NUMBERS = Line((1.1, 2.3, 0.7, 4.9)), Line.starting(1, 2)


def narrow_bits(dtype: DType) -> int:
    """The precision of the narrow accumulator that an operator on `dtype` might have."""
    return (dtype if dtype.is_half else FLOATS["float16"]).precision


@dataclass(frozen=True)
class Precision(Probe[Symptom]):
    """Observes an inexact result and a control for each layout that has one."""

    full_mantissas: Line = _FRACTIONS
    """Values that need every bit of the dtype."""
    control: Line = _WHOLE_NUMBERS
    """Round numbers: a narrow operator gets them right, and one with a wrong scale does not."""
    stalling: Sequence[tuple[Line, int]] = ()
    """Long lines on which a narrow total stalls, or rounds the same way at every step."""

    def applies(self, known: Diagnosis) -> bool:
        return bool(known.layouts) and known.kept_bits is None

    def _inexact(
        self, session: ProbeSession, known: Diagnosis, layout: Layout
    ) -> Observation | None:
        seen = session.sample(layout, self.full_mantissas.rounded(known.dtype.name), known.small)
        if seen and seen.is_off and seen.is_within(16 * _COARSEST.roundoff):
            return seen
        for line, n in self.stalling:
            line, (n,) = line.rounded(known.dtype.name), known.fitted(layout, n)
            if (seen := session.sample(layout, line, n)) and seen.is_off:
                # Few terms leave a narrow total nothing to lose. If they fail too, it is a bug.
                sparse = session.sample(layout, known.op.sparse(known.dtype, n)[0], n)
                if not (sparse and sparse.is_within(0.1)):
                    return None
                while known.effort.cheap_shapes and (n := n // 2) >= known.small:
                    if not ((smaller := session.sample(layout, line, n)) and smaller.is_off):
                        break
                    seen = smaller
                return seen
        return None

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Symptom]:
        exact = self.control
        # At a long fixed size, a narrow total would stall on the control too.
        if known.small > 64 and len(exact.cycle) > 1:
            exact = Line.starting(0, *exact.cycle)
        for layout in known.layouts:
            seen = self._inexact(session, known, layout)
            if seen and (control := session.sample(layout, exact, known.small)):
                yield Symptom(layout, seen, control)

    def judge(self, known: Diagnosis, seen: Sequence[Symptom]) -> Diagnosis:
        def is_right(control: Observation) -> bool:
            want = float(control.want)
            return control.error <= control.allowed + 2 * abs(want - _COARSEST.round(want))

        failing = {s.layout: s.seen for s in seen if s.control and is_right(s.control)}
        if not failing:
            return known
        smallest = min(failing.values(), key=lambda each: each.call.x.size)
        message = f"partial results keep fewer than {known.needed_bits} bits"
        known = known.adding(smallest.fault(NARROW, message, *known.only_in(failing)))
        return replace(known, kept_bits=_COARSEST.precision)


@dataclass(frozen=True)
class RoundedMean(Probe[Observation]):
    """The mean of two neighbouring 16-bit floats rounds to the lower one, if it has 16 bits too."""

    ratio: float
    """The result with a rounded mean, as a multiple of the right one."""

    def applies(self, known: Diagnosis) -> bool:
        return bool(known.layouts) and known.dtype.is_half and known.kept_bits is None

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Observation]:
        low = 2.0**known.dtype.precision
        if seen := session.sample(known.layouts[0], Line((low, low + 2)), known.small):
            yield seen

    def judge(self, known: Diagnosis, seen: Sequence[Observation]) -> Diagnosis:
        if not (seen and math.isclose(seen[0].got, self.ratio * float(seen[0].want), rel_tol=0.01)):
            return known
        message = f"the mean is rounded to {known.dtype.name} before it is subtracted"
        known = known.adding(seen[0].fault(NARROW, message))
        return replace(known, kept_bits=known.dtype.precision)
