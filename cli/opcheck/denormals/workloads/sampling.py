"""The sampled pass: runs the workload in IEEE mode with traps armed, until the answer is clear."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass

from opcheck.denormals.workloads.growth import ExposureHistory, Period, within_runs
from opcheck.denormals.workloads.log import RunTrace
from opcheck.denormals.workloads.sessions import (
    IEEE,
    TimeLimit,
    Workload,
    WorkloadFailedError,
    WorkloadSession,
    charged,
    next_batch,
)
from opcheck.denormals.workloads.shares import FEW_TICKS, THRESHOLD
from opcheck.denormals.workloads.sites import Exposure, SiteFinder
from opcheck.progress import Progress

_BATCH_SECONDS = 0.05
_FIRST_LOOK_SECONDS, _LOOK_FACTOR = 0.4, 1.4
_GRACE_SECONDS = 5
"""How far even a given budget is overrun when it leaves too few samples for an answer."""
_CLEAN_TICKS, _LEAST_TICKS, _ENOUGH_TICKS = 100, 250, 1400
_WIDEST_INTERVAL, _WIDEST_RELATIVE = 0.04, 0.15


@dataclass(frozen=True)
class Sampling:
    calls: int
    """How many calls or runs were made, warm-up included."""
    seconds: float
    traces: Sequence[RunTrace]
    growth: ExposureHistory | None
    """None for a model, which has no state, and for a program whose runs are very short."""
    exposure: Exposure | None
    """Of a callable's later state, or of whole runs. None if this CPU cannot trap."""
    failure: WorkloadFailedError | None
    """What ended the pass early."""


def _is_precise(exposure: Exposure) -> bool:
    total = exposure.total
    if not exposure.sites:
        return total.ticks >= _CLEAN_TICKS
    low, high = total.interval
    is_narrow = high - low <= max(_WIDEST_INTERVAL, _WIDEST_RELATIVE * total.value)
    return total.ticks >= (_LEAST_TICKS if is_narrow else _ENOUGH_TICKS)


def _seconds_wanted(found: Sampling, limit: TimeLimit) -> float:
    """How long the whole pass should last for the sake of a clear share."""
    exposure = found.exposure
    if exposure is None:
        return 0
    total, overtime = exposure.total, limit.most + _GRACE_SECONDS
    if exposure.sites and total.is_inconclusive:
        # A workload that mostly sleeps would not gather enough samples in any case.
        if total.ticks * overtime < FEW_TICKS * found.seconds:
            return limit.usual + _GRACE_SECONDS
        return overtime if total.ticks < _LEAST_TICKS else limit.most
    if exposure.sites and total.ticks < FEW_TICKS:
        return limit.usual + _GRACE_SECONDS
    if any(site.share.is_inconclusive and site.share.value >= THRESHOLD for site in exposure.sites):
        return min(limit.most, 2 * limit.usual)
    return 0 if _is_precise(exposure) else limit.usual


def _seconds_to_decay(found: Sampling, limit: TimeLimit) -> float:
    """How long a callable should be called for the sake of reaching its later state."""
    came_late = found.growth and found.growth.latest
    may_grow = came_late and found.exposure and not found.exposure.total.is_high
    return min(limit.most, limit.usual * (2 if may_grow else 1))


class _Sampler:
    def __init__(
        self, workload: Workload, session: WorkloadSession, finder: SiteFinder, stretch: float
    ) -> None:
        self._stretch = stretch
        self._workload, self._session, self._finder = workload, session, finder
        self._marks = [(session.calls, session.log_position())]
        self._batch = 1
        self.seconds = self.seconds_a_call = 0.0

    def run_batch(self) -> None:
        """Time spent waiting for a CPU is not counted, as no state decays and no tick falls."""
        queued, start = self._session.queued_seconds(), time.monotonic()
        self._session.run(self._batch)
        taken = time.monotonic() - start
        self._marks.append((self._session.calls, self._session.log_position()))
        waited = self._session.queued_seconds() - queued
        counted = charged(taken, taken - waited, self._stretch)
        self.seconds += counted
        self.seconds_a_call = counted / self._batch
        self._batch = next_batch(self._batch, taken, _BATCH_SECONDS)

    def _periods(self, traces: Sequence[RunTrace]) -> list[Period]:
        if self._workload.is_program:
            return within_runs(traces)
        if self._workload.is_model:
            return []
        calls, positions = zip(*self._marks, strict=True)
        parts = traces[0].split(positions)[1:-1]
        spans = zip(itertools.pairwise(calls), parts, strict=True)
        return [Period(start, end, [part]) for (start, end), part in spans]

    def look(self, failure: WorkloadFailedError | None = None) -> Sampling:
        judged = traces = self._session.traces()
        growth = ExposureHistory.of(periods) if (periods := self._periods(traces)) else None
        if growth and not self._workload.is_program:
            judged = list(growth.later_state.traces)
        can_trap = all(trace.can_trap and trace.can_tick for trace in traces)
        exposure = self._finder.exposure(judged) if can_trap else None
        return Sampling(self._marks[-1][0], self.seconds, traces, growth, exposure, failure)


def sample(workload: Workload, limit: TimeLimit, warmup: int, progress: Progress) -> Sampling:
    """A callable is called for all of `limit.usual`, since its state may take long to decay."""
    keeps_state = not (workload.is_program or workload.is_model)
    with (
        workload.open(IEEE, trapping=True) as session,
        SiteFinder() as finder,
        progress("Looking for subnormals", None) as advance,
    ):
        session.skip_to(warmup)
        sampler = _Sampler(workload, session, finder, limit.stretch)
        # Each look reads the whole log, and is a chance of a false result, so they are few.
        next_look = limit.usual if keeps_state else min(limit.usual, _FIRST_LOOK_SECONDS)
        while True:
            try:
                sampler.run_batch()
            except WorkloadFailedError as failure:
                return sampler.look(failure)
            advance()
            if sampler.seconds + sampler.seconds_a_call > next_look:
                found = sampler.look()
                wanted = _seconds_wanted(found, limit)
                if keeps_state:
                    wanted = max(wanted, _seconds_to_decay(found, limit))
                if sampler.seconds + sampler.seconds_a_call + _BATCH_SECONDS > wanted:
                    return found
                next_look = min(wanted, _LOOK_FACTOR * sampler.seconds)
