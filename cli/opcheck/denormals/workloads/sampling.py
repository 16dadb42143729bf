"""The sampled pass: runs the workload in IEEE mode with traps armed, until the answer is clear."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from opcheck.denormals.workloads.growth import ExposureHistory, between_calls, within_runs
from opcheck.denormals.workloads.log import RunTrace
from opcheck.denormals.workloads.pacing import TimeLimit, charged, next_batch
from opcheck.denormals.workloads.sessions import IEEE, Workload, WorkloadFailedError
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


def sample(workload: Workload, limit: TimeLimit, warmup: int, progress: Progress) -> Sampling:
    """A callable is called for all of `limit.usual`, since its state may take long to decay.

    Time spent waiting for a CPU is not counted, as no state decays and no tick falls.
    """
    keeps_state = not (workload.is_program or workload.is_model)
    # Each look reads the whole log, and is a chance of a false result, so they are few.
    next_look = limit.usual if keeps_state else min(limit.usual, _FIRST_LOOK_SECONDS)
    with (
        workload.open(IEEE, trapping=True) as session,
        SiteFinder() as finder,
        progress("Looking for subnormals", None) as advance,
    ):
        session.skip_to(warmup)
        marks, batch, seconds = [(session.calls, session.log_position())], 1, 0.0

        def look(failure: WorkloadFailedError | None = None) -> Sampling:
            traces = session.traces()
            growth = None
            if not workload.is_model:
                periods = between_calls(traces[0], marks) if keeps_state else within_runs(traces)
                growth = ExposureHistory.of(periods) if periods else None
            judged = growth.later_state.traces if growth and keeps_state else traces
            can_trap = all(trace.can_trap and trace.can_tick for trace in traces)
            exposure = finder.exposure(judged) if can_trap else None
            return Sampling(marks[-1][0], seconds, traces, growth, exposure, failure)

        while True:
            queued, start = session.queued_seconds(), time.monotonic()
            try:
                session.run(batch)
            except WorkloadFailedError as failure:
                return look(failure)
            taken = time.monotonic() - start
            marks.append((session.calls, session.log_position()))
            counted = charged(taken, taken - (session.queued_seconds() - queued), limit.stretch)
            seconds += counted
            after_next_call = seconds + counted / batch
            batch = next_batch(batch, taken, _BATCH_SECONDS)
            advance()
            if after_next_call > next_look:
                found = look()
                wanted = _seconds_wanted(found, limit)
                if keeps_state:
                    wanted = max(wanted, _seconds_to_decay(found, limit))
                if after_next_call + _BATCH_SECONDS > wanted:
                    return found
                next_look = min(wanted, _LOOK_FACTOR * seconds)
