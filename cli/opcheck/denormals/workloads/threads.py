"""Works out from the samples which threads flush, and whether a mode stayed as it was set."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import mode as most_common

from opcheck.denormals.workloads.log import RecordKind, RunTrace, Thread, ThreadState
from opcheck.denormals.workloads.ownership import is_interpreter
from opcheck.denormals.workloads.shares import Profile
from opcheck.kernels.threads import MODE_BITS, READ_SUBNORMAL

# Libraries in which threads wait and allocate, but do no numerical work.
_RUNTIME = re.compile(r"\[|ld-|lib(c|pthread|tbb|stdc\+\+|opcheck_preload)[-.]")
_LEAST_SAMPLES = 3
_REGION_BITS = 14
# Signal handlers start in IEEE mode whatever the thread was in, so a stray sample proves nothing.
_LEAST_SHARE = 0.02
_ENOUGH_TICKS = 20


def is_work(sample: ThreadState) -> bool:
    library = sample.code.library
    return not (_RUNTIME.match(os.path.basename(library)) or is_interpreter(library))


@dataclass(frozen=True)
class ModeMismatch:
    """Samples that were not in the mode that the run was given."""

    share: float
    found: int
    """The most common mode among them."""
    library: str
    """The most common library among them, or "" if they were all taken at a thread's exit."""


def mode_mismatch(traces: Sequence[RunTrace], mode: int) -> ModeMismatch | None:
    samples = [tick for trace in traces for tick in trace.working_ticks()]
    if len(samples) < _ENOUGH_TICKS:
        # A short run may be seen only as its threads end.
        samples += [s for trace in traces for s in trace.samples if s.kind != RecordKind.TICK]
    mismatched = [sample for sample in samples if sample.mode != mode]
    is_sure = any(sample.kind != RecordKind.TICK for sample in mismatched)
    if not is_sure and len(mismatched) < max(_LEAST_SAMPLES, _LEAST_SHARE * len(samples)):
        return None
    found = most_common(sample.mode for sample in mismatched)
    libraries = [s.code.library for s in mismatched if s.code.library and is_work(s)]
    return ModeMismatch(len(mismatched) / len(samples), found, most_common(libraries or [""]))


def is_put_back(flushed: Sequence[RunTrace]) -> bool:
    """Whether every thread was flushing again when the calls or the program ended."""
    ends = {s.mode for trace in flushed for s in trace.samples if s.kind != RecordKind.TICK}
    return ends == {MODE_BITS}


def undoing(flushed: Sequence[RunTrace]) -> ModeMismatch | None:
    """Where flushed runs turned flushing off. MKL's exp and sqrt, which torch calls, turn it off
    for their own length: that is harmless unless the sticky flag shows a subnormal read there."""
    has_flag = all(trace.can_trap for trace in flushed)
    read = any(s.state & READ_SUBNORMAL for trace in flushed for s in trace.samples)
    if has_flag and not read and is_put_back(flushed):
        return None
    return mode_mismatch(flushed, MODE_BITS)


def left_changed(trace: RunTrace) -> list[tuple[int, int]]:
    """The mode before the first call and after the last, of each thread where they differ."""
    history: dict[Thread, list[int]] = {}
    for sample in trace.of_kind(RecordKind.CENSUS):
        history.setdefault(sample.thread, []).append(sample.mode)
    return [(modes[0], modes[-1]) for modes in history.values() if modes[0] != modes[-1]]


def mode_after_import(trace: RunTrace) -> int:
    """The calling thread's mode before the first call. That thread answers a census first."""
    return next((sample.mode for sample in trace.of_kind(RecordKind.CENSUS)), 0)


@dataclass(frozen=True)
class Mixture:
    """Threads of one process that work side by side in different modes."""

    trace: RunTrace
    flushing: int
    others: int
    library: str


def _split(samples: Iterable[ThreadState]) -> tuple[set[Thread], set[Thread]]:
    """The threads that flush in these samples, and those that never do."""
    counts = Counter((sample.thread, sample.mode != 0) for sample in samples)
    often = [key for key, count in counts.items() if count >= _LEAST_SAMPLES]
    flushing = {thread for thread, flushes in often if flushes}
    return flushing, {thread for thread, _ in often if not counts[thread, True]}


def _is_shared_work(shared: int, work: int) -> bool:
    """Whether shared code is a real part of a thread's work, not just a common queue or lock."""
    return shared >= max(work / 3, min(2 * _LEAST_SAMPLES, work))


def mixture(trace: RunTrace) -> Mixture | None:
    """Different modes alone are no fault: XLA's pool flushes while Python's thread only waits.
    They must share one kernel, or a thread that is left out must be busy with subnormals."""
    ticks = trace.working_ticks()
    regions: dict[tuple[int, str, int], list[ThreadState]] = {}
    for sample in filter(is_work, ticks):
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
        if any(_is_shared_work(shared[t], work[t]) for t in flushing | others):
            return Mixture(trace, len(flushing), len(others), library)
    # Where subnormals are slow, a thread that flushes is soon done, and may be sampled only once.
    flushing, others = {tick.thread for tick in ticks if tick.mode}, _split(ticks)[1]
    profile = Profile.of([trace])
    for process in sorted({process for process, _ in flushing}):
        traps = [t for t in trace.traps if t.thread in others and t.thread[0] == process]
        if profile.share(traps).is_high:
            library = most_common(trap.native[0].library for trap in traps)
            beside = sum(thread[0] == process for thread in flushing)
            return Mixture(trace, beside, len({trap.thread for trap in traps}), library)
    return None
