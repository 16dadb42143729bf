"""Wrong answers on NaN, infinities, zeros and the ends of a dtype's range."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opcheck.dtypes import rules
from opcheck.dtypes.audit import faults
from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.faults import FaultKind, Observation
from opcheck.dtypes.audit.recipes import CONTIGUOUS, Line, Recipe
from opcheck.dtypes.audit.session import Probe, ProbeSession

WRONG_ON_SPECIAL = replace(
    faults.WRONG_VALUE, title="the result is wrong for a zero, an extreme value or a NaN"
)
WITH_NAN = Line((1, math.nan, 3, 2))


@dataclass(frozen=True)
class SpecialValue(Probe[Observation | None]):
    line: Line
    kind: FaultKind = WRONG_ON_SPECIAL

    def applies(self, known: Diagnosis) -> bool:
        is_broken = known.found(faults.WRONG_VALUE) or known.breaks(rules.INEXACT_INTEGER)
        return bool(known.layouts) and not is_broken and known.takes_small_terms

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Observation | None]:
        yield session.sample(known.layouts[0], self.line, known.small)

    def judge(self, known: Diagnosis, seen: Sequence[Observation | None]) -> Diagnosis:
        return known.adding(*(each.fault(self.kind) for each in seen if each and each.is_off))


class UnlikeRows(SpecialValue):
    """Two rows on which a statistic of the whole matrix cannot stand in for each row's own.

    The line's cycle runs on across the rows, and each of its spots is a whole row.
    """

    def applies(self, known: Diagnosis) -> bool:
        return CONTIGUOUS in known.layouts and not known.faults

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Observation | None]:
        x = Recipe(known.dtype.name, (2, known.small), self.line.cycle, self.line.spots)
        yield session.wrong_element(ProbeCall((x,), 1))
