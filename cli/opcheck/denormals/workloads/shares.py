"""Estimates the share of the CPU time that goes to code which is busy with subnormals.

Each timer tick arms a trap for the next subnormal. A trap that follows at once shows that the tick
fell in such code, so the share of those ticks is its share of the time. A late trap shows only
that the place exists.
"""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from opcheck.denormals.ratios import CONFIDENCE
from opcheck.denormals.workloads.log import RunTrace, Trap

THRESHOLD = 0.01
"""A place is a warning when the whole interval of its share lies above this."""

FEW_TICKS = 60
"""Fewer samples than this say nothing useful about a share."""

_Z = statistics.NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_LEAST_BUSY_TICKS = 3
_LEAST_COST_SECONDS, _WINDOW_IN_COSTS = 1e-6, 1.5
_LATE_WINDOWS = (2, 3, 4)
_LOOP_BITS, _HOT_LOOP_TICKS = 4, 10


@dataclass(frozen=True)
class Share:
    ticks: int
    busy: int
    """The ticks that fell in the place while it was busy with subnormals."""
    noise: float
    """The standard deviation that `busy` would have if its true value were 0."""

    @property
    def value(self) -> float:
        return min(1.0, self.busy / self.ticks) if self.ticks else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 99% score interval, with `noise` added to the binomial variance."""
        if not self.ticks:
            return 0.0, 1.0
        share, spread = self.value, _Z**2 / self.ticks
        variance = share * (1 - share) + (1 + spread) * self.noise**2 / self.ticks
        middle, reach = share + spread / 2, math.sqrt(spread * variance + spread**2 / 4)
        return max(0.0, (middle - reach) / (1 + spread)), min(1.0, (middle + reach) / (1 + spread))

    @property
    def is_high(self) -> bool:
        return self.interval[0] >= THRESHOLD and self.busy >= _LEAST_BUSY_TICKS

    @property
    def is_inconclusive(self) -> bool:
        return not self.is_high and self.interval[1] >= THRESHOLD

    @property
    def is_marginal(self) -> bool:
        """Whether another run might not find it high. A count varies by its square root."""
        lower = self.busy - _Z * math.sqrt(self.busy + self.noise**2)
        return not replace(self, busy=max(0, math.floor(lower))).is_high

    def __add__(self, other: "Share") -> "Share":
        """The share of two places together, from the same ticks."""
        return Share(self.ticks, self.busy + other.busy, math.hypot(self.noise, other.noise))


@dataclass(frozen=True)
class Profile:
    """Turns traps into shares, for one set of samples."""

    ticks: int
    cost: float
    """What a trap itself takes, which also sets the scale of its jitter."""

    @classmethod
    def of(cls, traces: Sequence[RunTrace]) -> "Profile":
        costs = [trap.cost for trace in traces for trap in trace.traps]
        cost = max(_LEAST_COST_SECONDS, statistics.median(costs or [0]))
        return cls(sum(len(trace.working_ticks()) for trace in traces), cost)

    def window(self, trap: Trap) -> int | None:
        """0 for a prompt trap, 1 for one in the equal span of time after that, and so on."""
        if trap.delay is None:
            return None
        return max(0, int((trap.delay / self.cost - 1) / _WINDOW_IN_COSTS))

    def share(self, traps: Iterable[Trap]) -> Share:
        """A tick just ahead of the place also traps promptly. As many ticks fall one window
        earlier, so the count in window 1 is subtracted. Cold caches push some truly prompt traps
        into window 1, so the subtraction is done apart for each hot loop that ticks fell in."""
        loops: dict[object, Counter[int]] = {}
        for trap in traps:
            if (window := self.window(trap)) in (0, 1, *_LATE_WINDOWS):
                loop = trap.tick and (trap.tick.library, trap.tick.offset >> _LOOP_BITS)
                loops.setdefault(loop, Counter())[window] += 1
        hot = [loop for loop in loops.values() if loop[0] + loop[1] >= _HOT_LOOP_TICKS]
        rest = sum(
            (loop for loop in loops.values() if loop[0] + loop[1] < _HOT_LOOP_TICKS), Counter[int]()
        )
        counted = [loop for loop in hot if loop[0] - loop[1] > 2 * math.sqrt(2 * loop[1])]
        busy = sum(loop[0] - loop[1] for loop in counted) + max(0, rest[0] - rest[1])
        total = sum(counted, rest)
        # A window 1 that is low by chance would both raise the count and shrink its noise.
        usual = max(total[1], statistics.fmean(total[window] for window in _LATE_WINDOWS))
        return Share(self.ticks, busy, math.sqrt(2 * usual))
