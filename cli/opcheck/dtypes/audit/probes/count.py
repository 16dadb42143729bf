"""Whether the count that a mean divides by is the true one.

With a single term the sum is exact, so only the count can be at fault. The verdict needs one
narrow type whose count predicts the result at every length that was tried.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from opcheck.dtypes import rules
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.effort import LARGE
from opcheck.dtypes.audit.faults import FaultKind, Observation
from opcheck.dtypes.audit.recipes import Line
from opcheck.dtypes.audit.session import Probe, ProbeSession
from opcheck.guest.dtypes import NUMBERS

NARROW_COUNT = FaultKind(
    rules.NARROW_COUNT, "the element count is held in too small a type", needs_right_values=True
)

_SUSPECTS = ("float16", "bfloat16", "float32", "int8", "uint8", "int16", "uint16")

ByLength = Mapping[int, Observation]


@dataclass(frozen=True)
class ElementCount(Probe[ByLength]):
    """Observes, for each layout, the result at each length."""

    line: Line
    is_one_division: bool = False
    """A plain mean rounds once, so even a count that is off by one shows."""

    def applies(self, known: Diagnosis) -> bool:
        return bool(known.layouts) and (known.dtype.is_float or known.tests_all_shapes)

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[ByLength]:
        is_double = known.dtype.name == "float64"
        for layout in known.layouts if known.effort.exhaustive else known.layouts[:1]:
            lengths = known.fitted(layout, 257, LARGE)
            # The first count that float32 cannot hold. Only a float64 result can show that.
            if self.is_one_division and is_double and layout is known.layouts[0]:
                lengths.append(2**24 + 1)
            yield {n: seen for n in lengths if (seen := session.sample(layout, self.line, n))}

    def _slack(self, known: Diagnosis, seen: Observation) -> float:
        if isinstance(seen.got, int):
            return 0.999
        if known.dtype.is_half and self.is_one_division and seen.call.x.size < LARGE:
            return 0.8 * known.dtype.roundoff * float(seen.want)
        # The usual bound lets a long mean of tiny terms underflow, which would hide a result of 0.
        return min(seen.allowed, 0.1 * abs(float(seen.want)))

    def _predicts(self, known: Diagnosis, held_in: str, n: int, seen: Observation) -> bool:
        count, slack = NUMBERS[held_in].round(n), self._slack(known, seen)
        if count <= 0:
            return seen.error > slack
        want, _ = known.op.line_answer(self.line, n, known.parameters, count)
        return abs(seen.got - float(want)) <= slack * max(1, abs(float(want / seen.want)))

    def judge(self, known: Diagnosis, seen: Sequence[ByLength]) -> Diagnosis:
        for by_length in seen:
            off = [n for n, each in by_length.items() if each.error > self._slack(known, each)]
            for held_in in sorted(_SUSPECTS, key=lambda name: name != known.dtype.name):
                if not off or (count := NUMBERS[held_in].round(off[0])) == off[0]:
                    continue
                if all(self._predicts(known, held_in, *each) for each in by_length.items()):
                    shown = "inf" if math.isinf(count) else int(count)
                    message = f"a count of {off[0]} acts as {shown}, as it would in {held_in}"
                    known = known.adding(by_length[off[0]].fault(NARROW_COUNT, message))
                    # The type can be in doubt, so trust no length that the narrowest would spoil.
                    return replace(known, longest=127 if off[0] < LARGE else 2048)
        return known
