"""Which threads flush? Pure functions of the samples."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from opcheck.denormals.workloads.log import MODE_BITS, READ_SUBNORMAL, Kind, Sample, Thread, Trace
from opcheck.denormals.workloads.sampling import Profile
from opcheck.denormals.workloads.sites import is_interpreter
from opcheck.denormals.workloads.waiting import working_ticks

# Where threads wait and allocate. No kernel lives here.
_RUNTIME = re.compile(r"\[|ld-|lib(c|pthread|tbb|stdc\+\+|opcheck_preload)[-.]")
_LEAST_SAMPLES = 3
_REGION_BITS = 14
# Signal handlers start in IEEE mode whatever the thread was in, so a stray sample proves nothing.
_LEAST_SHARE = 0.02
_ENOUGH_TICKS = 20


def _is_work(sample: Sample) -> bool:
    library = sample.code.library
    return not (_RUNTIME.match(os.path.basename(library)) or is_interpreter(library))


def _ticks(traces: Iterable[Trace]) -> list[Sample]:
    return [sample for trace in traces for sample in working_ticks(trace)]


@dataclass(frozen=True)
class Departure:
    """Samples that were not in the mode that the run was given."""

    share: float
    found: int
    """The mode that most were in."""
    library: str
    """Where most were, or "" if they were only seen as threads ended."""


def departure(traces: Sequence[Trace], mode: int) -> Departure | None:
    samples = _ticks(traces)
    if len(samples) < _ENOUGH_TICKS:
        # A short run may be seen only as its threads end.
        samples += [s for trace in traces for s in trace.samples if s.kind != Kind.TICK]
    astray = [sample for sample in samples if sample.mode != mode]
    is_sure = any(sample.kind != Kind.TICK for sample in astray)
    if not is_sure and len(astray) < max(_LEAST_SAMPLES, _LEAST_SHARE * len(samples)):
        return None
    ((found, _),) = Counter(sample.mode for sample in astray).most_common(1)
    libraries = Counter(s.code.library for s in astray if s.code.library and _is_work(s))
    return Departure(
        len(astray) / len(samples), found, max(libraries, key=libraries.__getitem__, default="")
    )


def is_put_back(flushed: Sequence[Trace]) -> bool:
    """Whether every thread was flushing again when the calls or the program ended."""
    ends = {s.mode for trace in flushed for s in trace.samples if s.kind != Kind.TICK}
    return ends == {MODE_BITS}


def undoing(flushed: Sequence[Trace]) -> Departure | None:
    """Flushing turned off where that matters. MKL's exp and sqrt, which torch calls, turn it off
    for their own length: that is harmless unless the sticky flag shows a subnormal read there."""
    has_flag = all(trace.can_trap for trace in flushed)
    read = any(s.state & READ_SUBNORMAL for trace in flushed for s in trace.samples)
    if has_flag and not read and is_put_back(flushed):
        return None
    return departure(flushed, MODE_BITS)


@dataclass(frozen=True)
class Change:
    before: int
    after: int
    threads: int


def left_changed(trace: Trace) -> Change | None:
    """Threads that were there before the first call, and in another mode after the last."""
    history: dict[Thread, list[int]] = {}
    for sample in trace.of_kind(Kind.CENSUS):
        history.setdefault(sample.thread, []).append(sample.mode)
    changes = Counter((modes[0], modes[-1]) for modes in history.values() if modes[0] != modes[-1])
    if not changes:
        return None
    (before, after), _ = changes.most_common(1)[0]
    return Change(before, after, changes.total())


def mode_after_import(trace: Trace) -> int:
    """Of the calling thread, which is the first to answer a census."""
    return next((sample.mode for sample in trace.of_kind(Kind.CENSUS)), 0)


@dataclass(frozen=True)
class ThreadUse:
    thread: Thread
    name: str
    share: float
    """Of all samples."""
    flushing: float
    """The share of its own samples, outside the runtime if it has any, that flush."""
    library: str


def thread_uses(trace: Trace) -> list[ThreadUse]:
    ticks = _ticks([trace])
    by_thread: dict[Thread, list[Sample]] = {}
    for sample in ticks:
        by_thread.setdefault(sample.thread, []).append(sample)
    uses = []
    for thread, samples in sorted(by_thread.items()):
        work = list(filter(_is_work, samples)) or samples
        ((library, _),) = Counter(sample.code.library for sample in work).most_common(1)
        flushing = sum(sample.mode != 0 for sample in work) / len(work)
        uses.append(
            ThreadUse(thread, samples[-1].name, len(samples) / len(ticks), flushing, library)
        )
    return uses


@dataclass(frozen=True)
class Mixture:
    trace: Trace
    flushing: frozenset[Thread]
    others: frozenset[Thread]
    library: str


def _split(samples: Iterable[Sample]) -> tuple[set[Thread], set[Thread]]:
    """The threads that flush in these samples, and those that never do."""
    counts = Counter((sample.thread, sample.mode != 0) for sample in samples)
    often = [key for key, count in counts.items() if count >= _LEAST_SAMPLES]
    flushing = {thread for thread, flushes in often if flushes}
    return flushing, {thread for thread, _ in often if not counts[thread, True]}


def _is_job(shared: int, work: int) -> bool:
    """Threads with different jobs also meet now and then, as in a queue or a reference count."""
    return shared >= max(work / 3, min(2 * _LEAST_SAMPLES, work))


def _mixture(trace: Trace) -> Mixture | None:
    """Different modes alone are no fault: XLA's pool flushes while Python's thread only waits.
    They must share one kernel, or a thread that is left out must be busy with subnormals."""
    ticks = _ticks([trace])
    regions: dict[tuple[int, str, int], list[Sample]] = {}
    for sample in filter(_is_work, ticks):
        key = sample.thread[0], sample.code.library, sample.code.offset >> _REGION_BITS
        regions.setdefault(key, []).append(sample)
    work = Counter(sample.thread for samples in regions.values() for sample in samples)
    mixed = [
        (library, samples, split)
        for (_, library, _), samples in regions.items()
        if all(split := _split(samples))
    ]
    shared = Counter(sample.thread for _, samples, _ in mixed for sample in samples)
    for library, _, (flushing, others) in sorted(mixed, key=lambda region: -len(region[1])):
        if any(_is_job(shared[t], work[t]) for t in flushing | others):
            return Mixture(trace, frozenset(flushing), frozenset(others), library)
    flushing, others = _split(ticks)
    profile = Profile.of([trace])
    for process in sorted({process for process, _ in flushing}):
        traps = [
            trap for trap in trace.traps if trap.thread in others and trap.thread[0] == process
        ]
        if not profile.share(traps).is_rare:
            ((library, _),) = Counter(trap.native[0].library for trap in traps).most_common(1)
            beside = frozenset(thread for thread in flushing if thread[0] == process)
            return Mixture(trace, beside, frozenset(trap.thread for trap in traps), library)
    return None


def mixture(traces: Iterable[Trace]) -> Mixture | None:
    return next(filter(None, map(_mixture, traces)), None)
