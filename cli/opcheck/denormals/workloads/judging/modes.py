"""Reports threads in different flush modes, and code that changes the mode."""

import itertools
import statistics
from collections.abc import Iterator

from opcheck.denormals.rules import MIXED_THREAD_MODES, MODE_CHANGED
from opcheck.denormals.workloads import threads
from opcheck.denormals.workloads.judging.answers import Answer, library_name, percent
from opcheck.denormals.workloads.judging.fixes import Advice, advice_among, advice_for
from opcheck.denormals.workloads.log import RunTrace
from opcheck.denormals.workloads.sessions import FLUSHED, IEEE
from opcheck.denormals.workloads.study import Study
from opcheck.denormals.workloads.timing import Experiment
from opcheck.kernels.modes import MODES
from opcheck.plurals import counted
from opcheck.report import Key, Row, Table, Value

_NAMES = {bits: name for name, bits in MODES.items()}
_MOST_UNSEEN = 0.25


def _thread_rows(trace: RunTrace) -> Iterator[Row]:
    ticks = sorted(trace.working_ticks(), key=lambda tick: tick.thread)
    for (_, tid), group in itertools.groupby(ticks, lambda tick: tick.thread):
        own = list(group)
        work = list(filter(threads.is_work, own)) or own
        yield {
            "thread": tid,
            "name": own[-1].name,
            "mostly in": library_name(statistics.mode(tick.code.library for tick in work)),
            "time %": round(100 * len(own) / len(ticks)),
            "flushing %": round(100 * sum(tick.mode != 0 for tick in work) / len(work)),
        }


def _report_mixture(answer: Answer, mixture: threads.Mixture, default: Advice) -> None:
    flushing, others = mixture.flushing, mixture.others
    advice = advice_among([mixture.library], default)
    answer.sentence = "Only some of its threads flush."
    answer.report(
        MIXED_THREAD_MODES,
        message=f"flushing is on in only {flushing} of {flushing + others} working threads",
        fix=advice.every_thread or advice.flush,
        details=(f"the rest run {library_name(mixture.library)} in IEEE mode",),
        evidence={"flushing": flushing, "ieee": others, "library": mixture.library},
    )


def _report_changes(answer: Answer, timed: Experiment, restore: str) -> None:
    def report(code: str, message: str, detail: str, fix: str, **evidence: Value) -> None:
        advice = fix or "none is needed if that is intended"
        text = {"message": message, "fix": advice, "details": (detail,)}
        answer.report(MODE_CHANGED, alarm=bool(fix), code=code, evidence=evidence, **text)

    ieee, flushed = (timed.runs[mode].traces for mode in (IEEE, FLUSHED))
    if undone := threads.undoing(flushed):
        where = f", mostly in {library_name(undone.library)}" if undone.library else ""
        found, fix = _NAMES[undone.found], restore
        detail = f"{percent(undone.share)} of the flushed runs' samples were in {found} mode{where}"
        message = "it turns flushing off again, which undoes the mode under test"
        if threads.is_put_back(flushed):
            message = "it turns flushing off for part of its work, then puts it back"
            fix = "no switch reaches that code: set its subnormal inputs to zero before the call"
        report("mode undone", message, detail, fix, mode=found, share=undone.share)
    last_traces = [ieee[-1]] if undone else [ieee[-1], flushed[-1]]
    if changes := next(filter(None, map(threads.left_changed, last_traces)), None):
        before, after = (_NAMES[mode] for mode in statistics.mode(changes))
        message = f"the call changes the mode from {before} to {after}, and does not restore it"
        detail = f"on {counted(len(changes), 'thread')}"
        report("mode left changed", message, detail, restore, before=before, after=after)
    elif own := threads.mode_mismatch(ieee, MODES[IEEE]):
        who = "its import" if threads.mode_after_import(ieee[-1]) else "it"
        found = _NAMES[own.found]
        detail = f"{percent(own.share)} of the IEEE runs' samples were in {found} mode"
        report("own mode", f"{who} turns flushing on", detail, "", mode=found, share=own.share)


def judge(subject: Key, study: Study) -> Answer:
    answer = Answer(subject, "threads", is_settled=study.timed is not None)
    advice, traces = advice_for(subject, study), study.as_shipped
    if mixture := next(filter(None, map(threads.mixture, traces)), None):
        _report_mixture(answer, mixture, advice)
    trace = mixture.trace if mixture else next(iter(traces), None)
    if trace and len(rows := tuple(_thread_rows(trace))) > 1:
        title = "Which threads flush, as shipped"
        answer.tables.append(Table("threads", title, rows, detail=mixture is None))
    if study.timed:
        _report_changes(answer, study.timed, advice.restore)
        traces += study.timed.runs[FLUSHED].traces
    if not all(trace.can_tick for trace in traces):
        answer.not_checked("this system gave no CPU-time timers to sample with")
    if any(trace.overflowed for trace in traces):
        answer.not_checked("it ran too long for the log: shorten the workload")
    if study.timed and (unseen := study.timed.runs[IEEE].unseen_share) > _MOST_UNSEEN:
        reason = (
            f"at least {percent(unseen)} of the CPU time went to processes that did not load "
            "opcheck's library: link them dynamically, and let them inherit LD_PRELOAD and "
            "OPCHECK_PRELOAD_LOG"
        )
        answer.not_checked(reason, "child processes")
        caveat = "None of this holds for the processes that did not load opcheck's library."
        answer.sentence = f"{answer.sentence} {caveat}".lstrip()
    return answer
