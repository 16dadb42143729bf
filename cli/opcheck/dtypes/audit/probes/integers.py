"""Results from integers must be exact wherever the answer fits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from opcheck.dtypes import rules
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.faults import FaultKind, Observation
from opcheck.dtypes.audit.recipes import Layout, Line
from opcheck.dtypes.audit.session import Probe, ProbeSession
from opcheck.guest.dtypes import FLOATS, NUMBERS

DROPS_FRACTION = FaultKind(
    rules.INEXACT_INTEGER,
    "the result drops its fraction",
    fix="Return a float, or convert the input to one before the call.",
)
INEXACT = FaultKind(
    rules.INEXACT_INTEGER,
    "integers wrap or round on the way, though the answer fits",
    fix="Accumulate in a 64-bit integer. A float64 holds only 53 bits.",
    needs_right_values=True,
)


def _layouts(known: Diagnosis) -> Sequence[Layout]:
    return known.layouts if known.effort.exhaustive else known.layouts[::2]


class DroppedFraction(Probe[Observation | None]):
    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Observation | None]:
        return (session.sample(layout, Line((1, 2)), known.small) for layout in _layouts(known))

    def judge(self, known: Diagnosis, seen: Sequence[Observation | None]) -> Diagnosis:
        whole = [each for each in seen if each and each.got % 1 == 0 and 0 < each.error < 1]
        known = known.adding(*(each.fault(DROPS_FRACTION) for each in whole))
        return replace(known, truncates=bool(whole))


def _is_inexact(known: Diagnosis, seen: Observation) -> bool:
    promised = NUMBERS.get(known.operator.promised_dtype(seen.call) or "")
    if not isinstance(seen.got, int):
        is_exact = promised and not promised.is_float and promised.spans(int(seen.want))
        return seen.error > (0 if is_exact else seen.allowed + known.truncates)
    holders = (NUMBERS.get(seen.result.dtype or ""), promised)
    return seen.error >= 1 and any(holder and holder.spans(int(seen.want)) for holder in holders)


@dataclass(frozen=True)
class ExactIntegers(Probe[Observation]):
    holding: Callable[[int], Line]
    """Makes a line whose result needs every bit of the given number."""
    largest: Line
    """A line that wraps an accumulator of the input's own width."""
    long: int = 0
    """If given, the length at which `largest` wraps an accumulator of twice that width."""

    def applies(self, known: Diagnosis) -> bool:
        return bool(known.layouts) and not (known.truncates and known.op.centres)

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Observation]:
        # The first integer that each float cannot hold.
        odd = sorted(2**each.precision + 1 for each in FLOATS.values())
        lines = [*(self.holding(n) for n in odd if n < known.dtype.largest), self.largest]
        for layout in _layouts(known):
            yield from session.samples(layout, lines, known.small)
            if self.long and (known.effort.exhaustive or layout is known.layouts[0]):
                yield from session.samples(layout, [self.largest], self.long)

    def judge(self, known: Diagnosis, seen: Sequence[Observation]) -> Diagnosis:
        known = known.adding(*(each.fault(INEXACT) for each in seen if _is_inexact(known, each)))
        # Squares that wrap leave no input on which a variance is right.
        return replace(known, longest=0) if known.op.centres and known.found(INEXACT) else known
