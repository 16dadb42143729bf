"""Takes every measurement of one workload, within a budget."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from opcheck.denormals.ratios import Ratio, Timing
from opcheck.denormals.workloads.instructions import InstructionKind, kinds_to_time, penalty
from opcheck.denormals.workloads.log import RunTrace
from opcheck.denormals.workloads.pacing import MOST_STRETCH, TimeLimit
from opcheck.denormals.workloads.result_files import name_of
from opcheck.denormals.workloads.safety import ResultDiff, compare
from opcheck.denormals.workloads.sampling import Sampling, sample
from opcheck.denormals.workloads.sessions import FLUSHED, IEEE, Workload, WorkloadFailedError
from opcheck.denormals.workloads.sites import Exposure, SubnormalSite
from opcheck.denormals.workloads.timing import Experiment, experiment
from opcheck.errors import OpcheckError
from opcheck.kernels.modes import distinct_modes
from opcheck.progress import Progress

DEFAULT_BUDGET = 20.0
_SAMPLING_PART, _MOST_SAMPLING_PART = 0.5, 0.7
_LONGEST_SAMPLING, _LONGEST_TIMING = 45.0, 120.0
"""Without --budget, the seconds that each may run on to for the sake of an answer."""
_MOST_REPEATS, _REPEAT_SECONDS = 4, 1.5
_HALF_MODES = ("ftz", "daz")


@dataclass(frozen=True)
class Settings:
    progress: Progress
    budget: float | None = None
    timeout: float = 300
    locate: bool = True
    python: str | None = None
    result_files: tuple[Path, ...] = ()
    warmup: int = 0


@dataclass
class Study:
    timed: Experiment | None = None
    """None if the workload fails once it is flushed."""
    flush_failure: str | None = None
    halves: dict[str, Ratio] = field(default_factory=dict)
    """FTZ alone and DAZ alone, which are tried only where IEEE is slower."""
    unwritten: list[str] = field(default_factory=list)
    """The --result files that an IEEE run did not write."""
    comparison: ResultDiff = field(default_factory=ResultDiff)
    compared_after: int = 1
    """How many calls in, the results were compared."""
    sampling: Sampling | None = None
    """None with --no-locate."""
    penalties: dict[InstructionKind, Ratio | None] = field(default_factory=dict)
    """What subnormals cost this CPU, for each kind of instruction at the places warned about."""

    @property
    def exposure(self) -> Exposure | None:
        return self.sampling.exposure if self.sampling else None

    @property
    def busiest_site(self) -> SubnormalSite | None:
        return self.exposure.sites[0] if self.exposure and self.exposure.sites else None

    @property
    def as_shipped(self) -> list[RunTrace]:
        """The runs in which opcheck forced no mode."""
        sampled = self.sampling.traces if self.sampling else []
        return [*sampled, *(self.timed.runs[IEEE].traces if self.timed else [])]


def _compare_results(study: Study, timed: Experiment, workload: Workload) -> None:
    ieee, flushed = timed.runs[IEEE], timed.runs[FLUSHED]
    points = [(ieee.first_results, flushed.first_results, 1)]
    if not workload.is_program and timed.calls > 1:
        points.append(([ieee.last_result], [flushed.last_result], timed.calls))
    for before, after, calls in points:
        if all(before[0].same_bits(other) for other in (*before[1:], *after)):
            continue
        found = compare(before, after)
        if study.comparison.changed and not found.matters:
            continue
        # One run in each mode cannot tell flushing from chance.
        start = time.monotonic()
        while (found.beyond_subnormal or found.reshaped) and len(before) <= _MOST_REPEATS:
            if len(before) > 1 and time.monotonic() - start > _REPEAT_SECONDS:
                break
            after.append(workload.replay(FLUSHED, calls))
            before.append(workload.replay(IEEE, calls))
            found = compare(before, after)
        study.comparison, study.compared_after = found, calls
        if found.matters or found.unstable:
            return


def _time(
    study: Study, workload: Workload, limit: TimeLimit, warmup: int, progress: Progress
) -> None:
    try:
        timed = experiment(workload, (IEEE, FLUSHED), limit, warmup, progress)
        with progress("Comparing results", None):
            _compare_results(study, timed, workload)
    except WorkloadFailedError as failure:
        if failure.mode == IEEE:
            raise
        # It may only be that this many runs never work, or that it fails now and then.
        workload.replay(IEEE, failure.calls)
        try:
            workload.replay(FLUSHED, failure.calls)
        except WorkloadFailedError:
            study.flush_failure = failure.how
            return
        raise
    study.timed = timed


def _time_halves(
    workload: Workload, both: Experiment, seconds: float, progress: Progress
) -> dict[str, Ratio]:
    modes = [mode for mode in _HALF_MODES if mode in distinct_modes()]
    has_time = seconds > 1.5 * (both.seconds + both.load_seconds)
    if not modes or workload.is_model or not has_time:
        return {}
    seconds = min(seconds, 2 * both.seconds)
    limit = TimeLimit(seconds, seconds)
    try:
        timed = experiment(workload, (*modes, FLUSHED), limit, both.warmup, progress)
    except WorkloadFailedError:
        return {}
    return {mode: timed.ratio(mode) for mode in modes}


def _measure(workload: Workload, settings: Settings) -> Study:
    study, progress, warmup = Study(), settings.progress, settings.warmup
    seconds = settings.budget or DEFAULT_BUDGET
    if warmup and workload.is_program:
        with progress("Warming up", None):
            workload.replay(IEEE, warmup)
        warmup = 0
    if settings.locate:
        limit = TimeLimit(_SAMPLING_PART * seconds, _LONGEST_SAMPLING, MOST_STRETCH)
        if settings.budget:
            limit = TimeLimit(limit.usual, _MOST_SAMPLING_PART * seconds)
        study.sampling = sampling = sample(workload, limit, warmup, progress)
        sites = study.exposure.sites if study.exposure else ()
        with progress("Timing its instructions", None):
            kinds = kinds_to_time(trap for site in sites if site.is_alarm for trap in site.traps)
            study.penalties = {kind: penalty(kind) for kind in kinds}
        seconds -= min(sampling.seconds, limit.usual)
        if sampling.growth and not workload.is_program:
            warmup = int(sampling.growth.later_state.start)
    limit = TimeLimit(seconds, _LONGEST_TIMING, MOST_STRETCH)
    if settings.budget:
        limit = TimeLimit(seconds, seconds)
    _time(study, workload, limit, warmup, progress)
    if timed := study.timed:
        names = map(name_of, settings.result_files)
        study.unwritten = [name for name in names if name not in timed.runs[IEEE].last_result.parts]
        if timed.ratio(IEEE).outcome == Timing.SLOWER:
            left = seconds - timed.seconds - timed.load_seconds
            study.halves = _time_halves(workload, timed, left, progress)
    return study


def measure(workload: Workload, settings: Settings) -> Study:
    """Ends with an IEEE run, so that no file is left as a flushed run wrote it."""

    def finish() -> None:
        if workload.wrote_flushed:
            with settings.progress("Finishing with flushing off", None):
                workload.replay(IEEE, 1)

    try:
        study = _measure(workload, settings)
    except KeyboardInterrupt as interrupt:
        if workload.wrote_flushed:
            interrupt.add_note("The last run had flushing on: run it again to rewrite its files.")
        raise
    except OpcheckError:
        with suppress(OpcheckError):
            finish()
        raise
    finish()
    return study
