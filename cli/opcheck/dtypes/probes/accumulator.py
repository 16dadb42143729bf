"""How many bits the partial sums of a sum keep, and in what order it adds.

B + s − B is s if the accumulator can hold B + s, and 0 if it cannot. The answer is exact and fits
the result, so no tolerance is involved.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from opcheck.dtypes import rules
from opcheck.dtypes.calls import Layout, Line
from opcheck.dtypes.faults import Cause, Fault
from opcheck.dtypes.formats import FLOATS
from opcheck.dtypes.probes.plans import LARGE, TYPICAL
from opcheck.dtypes.probes.samples import Reading, Sample
from opcheck.dtypes.probes.trial import Trial

NARROW_SUM = Cause(rules.NARROW_ACCUMULATOR, "partial sums keep too few bits")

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
class _Loss:
    """B = 2^bits × s was enough to lose s."""

    bits: int
    sample: Sample
    places: Places


def _small_term(trial: Trial, k: int) -> float:
    """s, such that B = 2^k × s fits. Only float16 forces it below 1."""
    return min(1.0, 2.0 ** (math.frexp(trial.format.largest)[1] - 1 - k))


def _most_visible(trial: Trial, n: int) -> int:
    """The largest k for which s is normal, and the answer is not zero."""
    least = trial.format.least
    floor = max(least * 2 ** (trial.format.precision - 1), least * n * trial.op.counts)
    return next(k for k in range(_MOST_BITS, 0, -1) if _small_term(trial, k) >= floor)


def _loss(
    trial: Trial, layout: Layout, n: int, places: Places, k: int, s: float | None = None
) -> Sample | None:
    """The first order of B, s and −B that loses s."""
    s = s or _small_term(trial, k)
    for values in itertools.permutations((s * 2.0**k, s, -s * 2.0**k)):
        sample = trial.sample(layout, Line((0,), tuple(zip(places(n), values, strict=True))), n)
        if sample and not sample.is_within(0.499):
            return sample
    return None


def _first_loss(
    loss: Callable[[int], Sample | None], top: int, guess: int
) -> tuple[int, Sample] | None:
    """The least k up to `top` that loses. It tries the likely answers first, then bisects."""
    held, lost = 0, None
    likely = [k for bits in (guess, *reversed(_PRECISIONS)) for k in (bits, bits - 1)] + [top]
    while (high := lost[0] if lost else top + 1) - held > 1:
        k = next((k for k in likely if held < k < high), (held + high) // 2)
        if sample := loss(k):
            lost = k, sample
        else:
            held = k
    return lost


def _measure(trial: Trial, layout: Layout, n: int, guess: int) -> _Loss | None:
    """Records a reading, if one can be had. Returns the loss that set it, if any did."""
    top = _most_visible(trial, n)
    # Twice, since the first call of a size may show that it is too slow for more.
    if any(trial.sample(layout, Line((0,)), n) is None for _ in range(1 + trial.operator.is_users)):
        return None
    loss: _Loss | None = None
    thorough = trial.plan.exhaustive or layout == trial.layouts[0]
    for places in _PLACES[: {TYPICAL: 3, LARGE: 2}.get(n, 1) if thorough else 1]:
        lost = _first_loss(partial(_loss, trial, layout, n, places), top, min(guess, top))
        if lost is None:
            continue
        k, sample = lost
        top = k - 1
        # If s goes missing beside a B of just 2s, precision is not the reason.
        if k > 1 and not _loss(trial, layout, n, places, 1, _small_term(trial, k)):
            loss = _Loss(k, sample, places)
        elif _small_term(trial, k) == 1:
            return None
    trial.readings.append(Reading(layout, n, top + 1, at_least=not loss or loss.bits > top + 1))
    return loss


def _is_narrow(trial: Trial, layout: Layout, n: int, loss: _Loss) -> bool:
    needed = trial.format.needed_bits
    if not trial.op.counts or loss.bits >= needed:
        return loss.bits < needed
    # A running or shifted mean can lose up to log2(n) bits here with a sound accumulator. A narrow
    # type shows its own width at any length.
    if loss.bits + math.log2(n) + 2 < needed:
        return True
    return loss.bits in _PRECISIONS and not _loss(trial, layout, 4 * n, loss.places, loss.bits - 1)


def _smallest(trial: Trial, layout: Layout, n: int, loss: _Loss) -> Fault:
    sample = loss.sample
    while trial.plan.cheap_shapes and (n := n // 2) > trial.small:
        if not (smaller := _loss(trial, layout, n, loss.places, loss.bits)):
            break
        sample = smaller
    message = f"partial sums keep {loss.bits} bits, where {trial.format.needed_bits} are needed"
    return sample.fault(NARROW_SUM, message, loss.bits)


def check_accumulator(trial: Trial) -> None:
    narrow: dict[Layout, Fault] = {}
    guess = trial.format.needed_bits
    for layout, n in itertools.product(trial.layouts, (trial.small, TYPICAL, LARGE)):
        if n == LARGE and not trial.plan.exhaustive and layout != trial.layouts[0]:
            continue
        if (loss := _measure(trial, layout, n, guess)) is None:
            continue
        guess = loss.bits
        if _is_narrow(trial, layout, n, loss):
            trial.kept_bits = min(loss.bits, trial.kept_bits or _MOST_BITS)
            if layout not in narrow:
                narrow[layout] = _smallest(trial, layout, n, loss)
    if narrow:
        first = min(narrow.values(), key=lambda fault: fault.call.x.size)
        trial.add(replace(first, details=only_in(trial, list(narrow))))


def only_in(trial: Trial, failing: list[Layout]) -> tuple[str, ...]:
    """A line that names the failing layouts, if some others are sound."""
    if len(failing) == len(trial.layouts):
        return ()
    return (f"only for {' and '.join(layout.described for layout in failing)}",)


def _lost_terms(trial: Trial, layout: Layout, n: int, bits: int) -> float | None:
    """Of the terms between B and −B, each too small to change B, how many go missing."""
    s = _small_term(trial, bits + 1)
    big = s * 2.0 ** (bits + 1)
    sample = trial.sample(layout, Line((s,), ((0, big), (-1, -big))), n)
    if sample is None or not math.isfinite(sample.got):
        return None
    return (1 - sample.got / float(sample.want)) * (n - 2)


def name_order(short: tuple[int, float], long: tuple[int, float], resolution: float) -> str:
    """The order of summation, from the (n, lost terms) of two sizes."""
    (_, few), (n, many) = short, long
    if many >= 0.9 * n:
        return "sequential"
    if many > 3 * few and many > 8 + resolution:
        return f"{2 ** round(math.log2(n / many))} lanes"
    return "pairwise" if many + resolution <= 12 else "blocked"


def check_order(trial: Trial) -> None:
    for reading in trial.readings:
        if (
            reading.n != TYPICAL
            or reading.at_least
            or reading.bits >= _most_visible(trial, TYPICAL)
        ):
            continue
        if not trial.is_favoured and reading.layout != trial.layouts[0]:
            continue
        if reading.bits - 1 in _PRECISIONS:
            trial.orders[reading.layout] = "compensated"
            continue
        # A count of terms must itself fit the accumulator.
        long = min(TYPICAL, 2**reading.bits)
        few, many = (_lost_terms(trial, reading.layout, n, reading.bits) for n in (long // 4, long))
        if few is not None and many is not None and reading.bits in _PRECISIONS:
            resolution = long * trial.format.roundoff / 2
            trial.orders[reading.layout] = name_order((long // 4, few), (long, many), resolution)
