"""Is it exposed? An untimed pass in which each tick waits for the next subnormal.

A trap that follows its tick at once shows that the tick fell in code which is busy with
subnormals, so the share of such ticks is that code's share of the CPU time. A late trap shows only
that the place exists.
"""

import math
import statistics
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from opcheck.denormals.workloads.log import Trace, Trap
from opcheck.denormals.workloads.sessions import IEEE, Workload
from opcheck.denormals.workloads.waiting import working_ticks
from opcheck.progress import Progress

RARE = 0.01
"""A place with a smaller share of the time is only a note."""

FEW_TICKS = 60

_GRACE_SECONDS = 5
_LEAST_WINDOW_SECONDS = 1e-6
_CLEAN_TICKS, _LEAST_TICKS, _MOST_TICKS = 100, 250, 1400
_STANDARD_ERROR, _RELATIVE_ERROR = 0.008, 0.03
_BATCH_SECONDS = 0.25


@dataclass(frozen=True)
class Share:
    ticks: int
    prompt: int
    """Traps within one window of their tick."""
    near: int
    """Traps in the window after that."""

    @property
    def value(self) -> float:
        # A tick just ahead of the busy code also traps promptly. As many fall one window earlier.
        return max(0, self.prompt - self.near) / self.ticks if self.ticks else 0.0

    @property
    def is_rare(self) -> bool:
        """Also if chance alone could have put this many more in the first window."""
        excess = self.prompt - self.near
        return self.value < RARE or excess < max(3, 3 * math.sqrt(2 * self.near))


@dataclass(frozen=True)
class Profile:
    ticks: int
    cost: float
    """What a trap itself takes. Its jitter is smaller, so it also serves as the window."""

    @classmethod
    def of(cls, traces: Sequence[Trace]) -> "Profile":
        costs = [trap.cost for trace in traces for trap in trace.traps]
        cost = max(_LEAST_WINDOW_SECONDS, statistics.median(costs or [0]))
        return cls(sum(len(working_ticks(trace)) for trace in traces), cost)

    def share(self, traps: Iterable[Trap]) -> Share:
        waits = [trap.delay / self.cost - 1 for trap in traps if trap.delay is not None]
        return Share(self.ticks, sum(w <= 1 for w in waits), sum(1 < w <= 2 for w in waits))


def is_precise(traces: Sequence[Trace]) -> bool:
    profile = Profile.of(traces)
    traps = [trap for trace in traces for trap in trace.traps]
    if profile.ticks < _LEAST_TICKS or profile.ticks >= _MOST_TICKS:
        return profile.ticks >= (_LEAST_TICKS if traps else _CLEAN_TICKS)
    prompt = Counter(
        (trap.native[0].library, trap.native[0].offset >> 8, trap.python[:1])
        for trap in traps
        if profile.share([trap]).prompt
    )
    shares = [min(1, count / profile.ticks) for count in prompt.values()]
    return all(
        math.sqrt(p * (1 - p) / profile.ticks) <= max(_STANDARD_ERROR, _RELATIVE_ERROR * p)
        for p in shares
    )


def sample(workload: Workload, least_calls: int, seconds: float, progress: Progress) -> list[Trace]:
    """Makes `least_calls` if time allows, as a state may take that many to decay."""
    with workload.open(IEEE, trapping=True) as session, progress("Locating", None) as advance:
        deadline = time.monotonic() + seconds
        calls, made, taken = 1, 1, session.run(1)
        while True:
            traces = session.traces()
            # With only a few ticks, a busy place could not be told from a rare one.
            is_thin = Profile.of(traces).ticks < FEW_TICKS and any(t.traps for t in traces)
            left = deadline + _GRACE_SECONDS * is_thin - time.monotonic()
            if left < taken / calls or (made >= least_calls and is_precise(traces)):
                return traces
            room = min(_BATCH_SECONDS, left)
            calls = max(1, min(8 * calls, int(room * calls / taken)))
            taken = session.run(calls)
            made += calls
            advance()
