"""How many bits the partial sums of a sum keep, and in what order it adds.

B + s − B is s if the accumulator can hold B + s, and 0 if it cannot. The answer is exact and fits
the result, so no tolerance is involved.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from opcheck.dtypes import rules
from opcheck.dtypes.audit.diagnosis import Diagnosis, Reading
from opcheck.dtypes.audit.effort import LARGE, TYPICAL
from opcheck.dtypes.audit.faults import FaultKind, Observation
from opcheck.dtypes.audit.recipes import Layout, Line
from opcheck.dtypes.audit.session import Probe, ProbeSession
from opcheck.guest.dtypes import FLOATS

NARROW_SUM = FaultKind(rules.NARROW_ACCUMULATOR, "partial sums keep too few bits")

_PRECISIONS = tuple(each.precision for each in FLOATS.values())
_MOST_BITS = 64

Places = Callable[[int], tuple[int, int, int]]
_PLACES: tuple[Places, ...] = (
    # In different blocks; two as neighbours in one block; two in one lane of one block.
    lambda n: (0, n // 2, n - 1),
    lambda n: (0, 1, n - 1),
    lambda n: (0, min(16, n // 4), min(64, n // 2)),
)


@dataclass(frozen=True)
class LostTerm:
    """B = 2^bits × s was enough to lose s."""

    bits: int
    seen: Observation
    places: Places


@dataclass(frozen=True)
class Width:
    reading: Reading
    proof: LostTerm | None
    """Set if the accumulator is too narrow."""


def _small_term(known: Diagnosis, k: int) -> float:
    """s, such that B = 2^k × s fits the dtype. Only float16 forces it below 1."""
    return min(1.0, 2.0 ** (math.frexp(known.dtype.largest)[1] - 1 - k))


def _most_visible(known: Diagnosis, n: int) -> int:
    """The largest k for which s is a normal number, and the answer is not zero."""
    floor = max(known.dtype.smallest_normal, known.dtype.smallest * n * known.op.counts)
    return next(k for k in range(_MOST_BITS, 0, -1) if _small_term(known, k) >= floor)


def _first_loss(
    loses: Callable[[int], Observation | None], top: int, guess: int
) -> tuple[int, Observation] | None:
    """The least k up to `top` that loses s. It tries the likely answers first, then bisects."""
    held, lost = 0, None
    likely = [k for bits in (guess, *reversed(_PRECISIONS)) for k in (bits, bits - 1)] + [top]
    while (high := lost[0] if lost else top + 1) - held > 1:
        k = next((k for k in likely if held < k < high), (held + high) // 2)
        if seen := loses(k):
            lost = k, seen
        else:
            held = k
    return lost


@dataclass(frozen=True)
class _Gauge:
    """Measures the accumulator in one layout."""

    session: ProbeSession
    known: Diagnosis
    layout: Layout

    def loses(self, n: int, places: Places, k: int, s: float = 0) -> Observation | None:
        """The first order that loses s. Whichever two places are added first, one has B + s."""
        s = s or _small_term(self.known, k)
        big = s * 2.0**k
        orders = ((big, s, -big), (big, -big, s), (-big, big, s))
        lines = [Line((0,), tuple(zip(places(n), order, strict=True))) for order in orders]
        seen = self.session.samples(self.layout, lines, n)
        return next((each for each in seen if not each.is_within(0.499)), None)

    def width(self, n: int, guess: int) -> tuple[Reading, LostTerm | None] | None:
        known, top = self.known, _most_visible(self.known, n)
        if n < 3:
            return None
        # Twice, since the first call of a size may show that it is too slow for more.
        for _ in range(1 + known.operator.is_users):
            if self.session.sample(self.layout, Line((0,)), n) is None:
                return None
        loss = None
        is_thorough = known.effort.exhaustive or self.layout == known.layouts[0]
        is_long = n > known.small or (n > 64 and known.fixed_length is not None)
        for places in _PLACES[: (2 if n == LARGE else 3) if is_thorough and is_long else 1]:
            if lost := _first_loss(partial(self.loses, n, places), top, min(guess, top)):
                k, top = lost[0], lost[0] - 1
                # If s goes missing beside a B of just 2s, precision is not the reason. The search
                # has already seen s survive, unless it had to shrink s for this k.
                s = _small_term(known, k)
                is_seen = s == _small_term(known, k - 1)
                if k > 1 and (is_seen or not self.loses(n, places, 1, s)):
                    loss = LostTerm(k, lost[1], places)
                elif s == 1:
                    return None
        return Reading(self.layout, n, top + 1, at_least=not loss or loss.bits > top + 1), loss

    def is_narrow(self, n: int, loss: LostTerm) -> bool:
        needed = self.known.needed_bits
        if not self.known.op.counts or loss.bits >= needed:
            return loss.bits < needed
        # A running or shifted mean can lose up to log2(n) bits here with a sound accumulator. A
        # narrow type shows its own width at any length.
        if loss.bits + math.log2(n) + 2 < needed:
            return True
        return loss.bits in _PRECISIONS and not self.loses(4 * n, loss.places, loss.bits - 1)

    def shrunk(self, n: int, loss: LostTerm) -> LostTerm:
        while self.known.effort.cheap_shapes and (n := n // 2) > self.known.small:
            if not (smaller := self.loses(n, loss.places, loss.bits)):
                break
            loss = replace(loss, seen=smaller)
        return loss


class Accumulator(Probe[Width]):
    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Width]:
        guess = known.needed_bits
        for layout in known.layouts:
            gauge, is_shrunk = _Gauge(session, known, layout), False
            is_thorough = known.effort.exhaustive or layout == known.layouts[0]
            for n in known.fitted(layout, *(0, TYPICAL, LARGE)[: 2 + is_thorough]):
                if not (measured := gauge.width(n, guess)):
                    continue
                reading, loss = measured
                guess = loss.bits if loss else guess
                if loss and gauge.is_narrow(n, loss):
                    yield Width(reading, loss if is_shrunk else gauge.shrunk(n, loss))
                    is_shrunk = True
                else:
                    yield Width(reading, None)

    def judge(self, known: Diagnosis, seen: Sequence[Width]) -> Diagnosis:
        known = replace(known, readings=tuple(each.reading for each in seen))
        narrow = [(each.reading.layout, each.proof) for each in seen if each.proof]
        if not narrow:
            return known
        loss = min((proof for _, proof in narrow), key=lambda p: known.op.cost(p.seen.call))
        message = f"partial sums keep {loss.bits} bits, where {known.needed_bits} are needed"
        fault = loss.seen.fault(NARROW_SUM, message, *known.only_in(dict(narrow)))
        known = known.adding(replace(fault, bits=loss.bits))
        return replace(known, kept_bits=min(proof.bits for _, proof in narrow))


@dataclass(frozen=True)
class LostCounts:
    """How many small terms between B and −B go missing, in a line of n and in one of n / 4."""

    layout: Layout
    n: int
    many: float
    few: float


class Order(Probe[LostCounts]):
    def _exact_readings(self, known: Diagnosis) -> Iterator[Reading]:
        for each in known.readings:
            is_exact = not each.at_least and each.bits < _most_visible(known, TYPICAL)
            is_wanted = known.tests_all_shapes or each.layout == known.layouts[0]
            if each.n == TYPICAL and is_exact and is_wanted:
                yield each

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[LostCounts]:
        for reading in (each for each in self._exact_readings(known) if each.bits in _PRECISIONS):
            s = _small_term(known, reading.bits + 1)
            big = s * 2.0 ** (reading.bits + 1)
            # A count of terms must itself fit the accumulator.
            long, lost = min(TYPICAL, 2**reading.bits), []
            for n in (long, long // 4):
                seen = session.sample(reading.layout, Line((s,), ((0, big), (-1, -big))), n)
                if seen and math.isfinite(seen.got):
                    lost.append((1 - seen.got / float(seen.want)) * (n - 2))
            if len(lost) == 2:
                yield LostCounts(reading.layout, long, *lost)

    def judge(self, known: Diagnosis, seen: Sequence[LostCounts]) -> Diagnosis:
        extra_bit = (r.layout for r in self._exact_readings(known) if r.bits - 1 in _PRECISIONS)
        orders = dict.fromkeys(extra_bit, "compensated")
        for each in seen:
            resolution = each.n * known.dtype.roundoff / 2
            if each.many >= 0.9 * each.n:
                orders[each.layout] = "sequential"
            elif each.many > 3 * each.few and each.many > 8 + resolution:
                orders[each.layout] = f"{2 ** round(math.log2(each.n / each.many))} lanes"
            else:
                orders[each.layout] = "pairwise" if each.many + resolution <= 12 else "blocked"
        return replace(known, orders=orders)
