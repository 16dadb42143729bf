"""How exposure changes as a workload runs: when it starts, and when it last rises."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from opcheck.denormals.workloads.log import RunTrace
from opcheck.denormals.workloads.shares import Profile, Share

_POINTS = 20
_LEAST_TICKS_A_RUN = 10
_LEAST_EVIDENCE = 12.0
"""The log-likelihood ratio that counts as a rise. Steady exposure almost never reaches it."""


@dataclass(frozen=True)
class Period:
    """A stretch of a callable's calls, or of the CPU seconds into each run of a program."""

    start: float
    end: float
    traces: Sequence[RunTrace]

    @property
    def meets_subnormals(self) -> bool:
        return any(t.traps if t.can_trap else t.flags_raised for t in self.traces)

    @property
    def share(self) -> Share:
        return Profile.of(self.traces).share(trap for t in self.traces for trap in t.traps)


def joined(periods: Sequence[Period]) -> Period:
    traces = [trace for period in periods for trace in period.traces]
    return Period(periods[0].start, periods[-1].end, traces)


def between_calls(trace: RunTrace, marks: Sequence[tuple[int, int]]) -> list[Period]:
    """A period between each two marks. A mark is a count of calls and a position in the log."""
    calls, positions = zip(*marks, strict=True)
    spans = zip(itertools.pairwise(calls), trace.split(positions)[1:-1], strict=True)
    return [Period(start, end, [part]) for (start, end), part in spans]


def within_runs(runs: Sequence[RunTrace]) -> list[Period]:
    """Equal periods of a program's run, pooled over its runs. Empty if the runs are too short."""
    ticks = [run.working_ticks() for run in runs]
    count = min([_POINTS, *map(len, ticks)])
    if not runs or count < _LEAST_TICKS_A_RUN:
        return []
    parts = [
        run.split([own[len(own) * index // count].position for index in range(1, count)])
        for run, own in zip(runs, ticks, strict=True)
    ]
    step = sum(run.cpu_seconds() for run in runs) / len(runs) / count
    pooled = enumerate(zip(*parts, strict=True))
    return [Period(index * step, (index + 1) * step, traces) for index, traces in pooled]


def _log_likelihood(hits: int, ticks: int) -> float:
    return sum(count * math.log(count / ticks) for count in (hits, ticks - hits) if count > 0)


def _rise(counts: Sequence[tuple[int, int]]) -> int:
    """The index at which the rate in these (hits, ticks) most clearly rises, or 0 if at none."""
    hits, ticks = (list(itertools.accumulate(column)) for column in zip(*counts, strict=True))
    best, most = 0, _log_likelihood(hits[-1], ticks[-1]) + _LEAST_EVIDENCE
    for index, before in enumerate(zip(hits[:-1], ticks[:-1], strict=True), 1):
        after = hits[-1] - before[0], ticks[-1] - before[1]
        likelihood = _log_likelihood(*before) + _log_likelihood(*after)
        if likelihood > most and after[0] * before[1] > before[0] * after[1]:
            best, most = index, likelihood
    return best


@dataclass(frozen=True)
class ExposureHistory:
    periods: Sequence[Period]
    onset: int
    """The index of the first period that meets subnormals, or 0 if none does."""
    latest: int
    """The index of the period from which exposure rises no further."""

    @classmethod
    def of(cls, periods: Sequence[Period]) -> "ExposureHistory":
        onset = next((index for index, p in enumerate(periods) if p.meets_subnormals), 0)
        profile, counts = Profile.of(joined(periods).traces), []
        for period in periods:
            ticks = sum(len(trace.working_ticks()) for trace in period.traces)
            prompt = sum(profile.window(trap) == 0 for t in period.traces for trap in t.traps)
            counts.append((min(prompt, ticks), ticks))
        # A trap during the warm-up leaves the next one unarmed until there is a tick.
        latest = onset = onset if any(ticks for _, ticks in counts[:onset]) else 0
        while step := _rise(counts[latest:]):
            latest += step
        return cls(periods, onset, latest)

    @property
    def later_state(self) -> Period:
        return joined(self.periods[self.latest :])

    def curve(self) -> list[Period]:
        """The periods, joined into few enough that each has a meaningful share."""
        count = min(_POINTS, len(self.periods))
        edges = [len(self.periods) * index // count for index in range(count + 1)]
        return [joined(self.periods[start:end]) for start, end in itertools.pairwise(edges)]
