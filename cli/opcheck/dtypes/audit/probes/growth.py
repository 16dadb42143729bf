"""Errors that a wide enough accumulator still makes: through its order, or through cancellation."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opcheck.dtypes import rules
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.faults import WRONG_VALUE, FaultKind, Observation, Symptom
from opcheck.dtypes.audit.recipes import CONTIGUOUS, STRIDED, Layout, Line
from opcheck.dtypes.audit.session import Probe, ProbeSession
from opcheck.report import Severity

GROWS = FaultKind(rules.ERROR_GROWTH, "the order of summation loses accuracy on long inputs")
GROWS_RARELY = replace(
    GROWS, title="the order of summation loses accuracy on very long inputs", severity=Severity.NOTE
)
CANCELS = FaultKind(rules.CANCELLATION, "the result is lost when the mean is large")

_GROWTH_LIMIT = 1e-3
_CANCELLATION_LIMIT = 1e-2


@dataclass(frozen=True)
class Growth(Probe[Symptom]):
    line: Line
    """Equal terms round the same way every time. Random ones would hide most of the loss."""
    excuses_strided: bool = False
    """It is only a note if the loss shows on a strided axis alone."""

    def applies(self, known: Diagnosis) -> bool:
        return known.dtype.name != "float64" and not known.found(WRONG_VALUE)

    def _can_grow(self, known: Diagnosis, layout: Layout) -> bool:
        if not known.readings:
            return known.kept_bits is None and not known.dtype.is_half
        readings = (each for each in known.readings if each.layout == layout)
        bits = [each.bits for each in readings if not each.at_least or each.bits >= 24]
        # 2^24 roundings of 2^-36 each cannot add up to 0.1%. Below 24 bits the width is the fault.
        if bits and not 24 <= min(bits) < 36:
            return False
        order = known.orders.get(layout, "")
        return not known.dtype.is_half or order.endswith(("sequential", "lanes"))

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Symptom]:
        line = self.line.rounded(known.dtype.name)
        for layout in (each for each in known.layouts if self._can_grow(known, each)):
            lines = 2 if layout == STRIDED else 1
            # In a library, one long row mostly repeats what the whole array has shown.
            skips_longest = layout == CONTIGUOUS and not known.effort.exhaustive
            for n in known.effort.growth[: -1 if skips_longest else None]:
                if not (seen := session.sample(layout, line, n, lines)):
                    break
                if not seen.is_within(_GROWTH_LIMIT + 2 * known.rounding(seen.result).stored):
                    sparse = known.op.sparse(known.dtype, n)[0]
                    yield Symptom(layout, seen, session.sample(layout, sparse, n, lines))
                    break

    def judge(self, known: Diagnosis, seen: Sequence[Symptom]) -> Diagnosis:
        grown = {}
        for each in seen:
            if each.control and not each.control.is_within(0.1):
                known = known.adding(each.control.fault(WRONG_VALUE))
            else:
                grown[each.layout] = each.seen
        if not grown:
            return known
        layout, first = next(iter(grown.items()))
        # float32 is the accumulator that 16-bit input is asked to have, so its loss is a note.
        is_note = known.dtype.is_half or (self.excuses_strided and list(grown) == [STRIDED])
        share, n = first.error / abs(float(first.want)), known.op.length(first.call)
        order = f" (order: {known.orders[layout]})" if layout in known.orders else ""
        message = f"{share:.2%} off after {n:,} terms{order}"
        kind = GROWS_RARELY if is_note else GROWS
        return known.adding(first.fault(kind, message, *known.only_in(grown)))


class Cancellation(Probe[Observation]):
    """Observes the worst element for a normal sample, then for a pair that is simpler to read."""

    def applies(self, known: Diagnosis) -> bool:
        return (known.kept_bits is None or known.dtype.is_half) and not known.found(WRONG_VALUE)

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Observation]:
        mean = {"float32": 2.0**14, "float64": 2.0**30}.get(known.dtype.name, 100)
        pair, draws = Line((mean + 1, mean - 1)), random.Random(0)
        normal = Line(tuple(mean + round(draws.gauss(0, 1) * 64) / 64 for _ in range(64)))
        for layout in known.layouts if known.tests_all_shapes else known.layouts[:1]:
            for line in (pair,) if known.dtype.is_half else (normal, pair):
                (n,) = known.fitted(layout, max(known.small, len(line.cycle)))
                share = _CANCELLATION_LIMIT + 8 * known.dtype.roundoff
                seen = session.worst_element(known.op.embed(known.dtype, layout, line, n), share)
                if not (seen and seen.is_off):
                    break
                yield seen

    def judge(self, known: Diagnosis, seen: Sequence[Observation]) -> Diagnosis:
        simplest = sorted(seen, key=lambda each: known.op.length(each.call))
        return known.adding(*(each.fault(CANCELS) for each in simplest))
