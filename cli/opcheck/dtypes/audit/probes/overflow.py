"""Partial results that leave the dtype's range, though the answer fits."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opcheck.dtypes import rules
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.effort import TYPICAL
from opcheck.dtypes.audit.faults import FaultKind, Observation, Symptom
from opcheck.dtypes.audit.recipes import Line
from opcheck.dtypes.audit.session import Probe, ProbeSession

OVERFLOWS = FaultKind(
    rules.NARROW_ACCUMULATOR,
    "a partial result overflows, though the answer fits",
    fix="Convert to float32 before the first square, product or sum, and round once at the end.",
    word="overflows",
    needs_right_values=True,
)
EXP_OVERFLOWS = FaultKind(
    rules.NARROW_ACCUMULATOR,
    "exp(x) overflows or underflows, though the answer fits",
    fix="Subtract the largest element before taking exponentials.",
    word="overflows",
    is_common=True,
    needs_right_values=True,
)


@dataclass(frozen=True)
class Overflow(Probe[Symptom]):
    line: Line
    n: int = 0
    """By default, the smallest length that the operator takes."""
    kind: FaultKind = OVERFLOWS
    saturates: bool = True
    """A result that is far off counts too, as when a partial result is clamped."""
    is_implied_by_width: bool = False
    """A narrow accumulator would overflow here anyway, which needs no second finding."""

    def applies(self, known: Diagnosis) -> bool:
        # The other floats have float32's range or more, and no accumulator need exceed that.
        if self.kind is OVERFLOWS and known.dtype.name != "float16":
            return False
        is_known = known.found(self.kind) or (self.kind is OVERFLOWS and known.found(EXP_OVERFLOWS))
        is_implied = self.is_implied_by_width and known.kept_bits
        return bool(known.layouts) and not (is_known or is_implied)

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Symptom]:
        for layout in known.layouts:
            if seen := session.sample(layout, self.line, known.fitted(layout, self.n)[0]):
                yield Symptom(layout, seen)

    def judge(self, known: Diagnosis, seen: Sequence[Symptom]) -> Diagnosis:
        def is_lost(each: Observation) -> bool:
            is_far = self.saturates and each.is_off and not each.is_within(0.3)
            return each.got == 0 or not math.isfinite(each.got) or is_far

        failing = {each.layout: each.seen for each in seen if is_lost(each.seen)}
        only = known.only_in(failing)
        return known.adding(*(each.fault(self.kind, "", *only) for each in failing.values()))


class Peaks(Probe[Observation]):
    """A shift by anything but the largest element overflows, wherever that element lies."""

    def applies(self, known: Diagnosis) -> bool:
        return bool(known.layouts) and not known.found(EXP_OVERFLOWS) and known.takes_small_terms

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Observation]:
        lengths = known.fitted(known.layouts[0], 0, *(7, 1031, TYPICAL) * known.effort.exhaustive)
        peaks = [(Line((0,), ((at, 1024),)), n) for n in lengths for at in (0, n // 2, -1)]
        # Clipping the input would make these two alike.
        peaks.append((Line.starting(0, 1024, 1016), known.small))
        for (line, n), layout in itertools.product(peaks, known.layouts):
            if seen := session.wrong_element(known.op.embed(known.dtype, layout, line, n)):
                yield seen
                return

    def judge(self, known: Diagnosis, seen: Sequence[Observation]) -> Diagnosis:
        return known.adding(*(each.fault(EXP_OVERFLOWS) for each in seen))
