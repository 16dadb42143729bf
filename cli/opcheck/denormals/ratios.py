"""The slowdown of paired timings, with an interval that assumes nothing about the noise."""

import enum
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

THRESHOLD = 1.05
"""A slowdown counts when its whole interval lies above this."""

CONFIDENCE = 0.99


class Timing(enum.StrEnum):
    SLOWER = "slower"
    NO_PENALTY = "no penalty"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Ratio:
    median: float
    low: float
    high: float
    pairs: int

    @property
    def outcome(self) -> Timing:
        if self.low > THRESHOLD:
            return Timing.SLOWER
        return Timing.NO_PENALTY if self.high <= THRESHOLD else Timing.INCONCLUSIVE


def severity(ratio: Ratio) -> tuple[int, float]:
    """A sort key that puts proven slowdowns last, and inconclusive ones before those."""
    order = Timing.NO_PENALTY, Timing.INCONCLUSIVE, Timing.SLOWER
    return order.index(ratio.outcome), ratio.median


def paired_ratio(times: Sequence[float], baselines: Sequence[float]) -> Ratio:
    """The median of times[i] / baselines[i], with the sign test's interval.

    When each pair runs in a random order, equal work is as likely to come out slower as faster,
    however the machine behaves. Too few pairs (under 8 at 99%) give the interval (0, inf).
    """
    ratios = sorted(time / baseline for time, baseline in zip(times, baselines, strict=True))
    count = len(ratios)
    rank, ways, tail = 0, 1, 1
    while tail / 2**count <= (1 - CONFIDENCE) / 2:
        ways = ways * (count - rank) // (rank + 1)
        tail += ways
        rank += 1
    low, high = (ratios[rank - 1], ratios[-rank]) if rank else (0.0, math.inf)
    return Ratio(statistics.median(ratios), low, high, count)


def duration(seconds: float) -> str:
    """To three digits, in the unit that suits it."""
    units = (("s", 1), ("ms", 1e3), ("µs", 1e6), ("ns", 1e9))
    rounded = float(f"{seconds:.3g}")
    unit, scale = next((pair for pair in units if rounded * pair[1] >= 1), units[-1])
    return f"{rounded * scale:g} {unit}"


def factor(ratio: float) -> str:
    """To three digits, such as 1.50× or 147×."""
    return f"{ratio:.{2 if ratio < 9.995 else 1 if ratio < 99.95 else 0}f}×"
