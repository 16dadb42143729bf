"""Reports whether subnormals slow the workload on this CPU."""

import math
import statistics

from opcheck.denormals.ratios import THRESHOLD, Ratio, Timing, duration, factor
from opcheck.denormals.rules import DENORMAL_SLOWDOWN
from opcheck.denormals.workloads.judging.answers import Answer, percent, runs
from opcheck.denormals.workloads.judging.fixes import fix_for
from opcheck.denormals.workloads.judging.places import locate
from opcheck.denormals.workloads.sessions import FLUSHED, IEEE
from opcheck.denormals.workloads.study import Study
from opcheck.denormals.workloads.threads import mode_mismatch, undoing
from opcheck.denormals.workloads.timing import LEAST_ROUNDS, Experiment
from opcheck.kernels.modes import MODES
from opcheck.report import Bars, Key, Row, Table

_TICKS_TO_RULE_OUT = 100
_LARGE_SLOWDOWN = 1.5
_FLUSHING = {IEEE: "off", "ftz": "results only (FTZ)", "daz": "inputs only (DAZ)", FLUSHED: "on"}


def _seconds(timed: Experiment, ratio: Ratio | None = None) -> float:
    """The median flushed time, scaled by `ratio`. Two medians would not quite agree with it."""
    return statistics.median(timed.runs[FLUSHED].seconds) * (ratio.median if ratio else 1)


def _interval(ratio: Ratio) -> str:
    return f"{factor(ratio.low)} to {factor(ratio.high)}"


def _numbers(ratio: Ratio) -> Row:
    return {"slowdown": ratio.median, "low": ratio.low, "high": ratio.high, "pairs": ratio.pairs}


def _times(subject: Key, timed: Experiment) -> str:
    off, on = duration(_seconds(timed, timed.ratio(IEEE))), duration(_seconds(timed))
    one = "run" if subject.program else "call"
    return f"{one} takes {off} of CPU time with flushing off and {on} with it on"


def _table(subject: Key, study: Study, timed: Experiment, *, detail: bool) -> Table:
    ratio = timed.ratio(IEEE)
    ratios = {IEEE: ratio, **study.halves, FLUSHED: Ratio(1.0, 1.0, 1.0, ratio.pairs)}
    rows: tuple[Row, ...] = tuple(
        {
            "kernel": str(subject),
            **dict.fromkeys(("dtype", "isa", "density")),  # The survey's table has these too.
            "mode": mode,
            "flushing": _FLUSHING[mode],
            **_numbers(found),
            "seconds": _seconds(timed, found),
            "time": duration(_seconds(timed, found)),
        }
        for mode, found in ratios.items()
    )
    columns = {"value": "slowdown", "low": "low", "high": "high"}
    chart = Bars(labels=("flushing", "time"), unit="×", reference=1, after=(), **columns)
    warmup = f", after a warm-up of {runs(subject, timed.warmup)}" if timed.warmup else ""
    caption = f"Medians, with 99% intervals{warmup}."
    return Table("slowdown", "CPU time with flushing off and on", rows, chart, caption, detail)


def _has_cause(study: Study, timed: Experiment) -> bool:
    """Whether subnormals can explain a slowdown. Memory layout alone can also slow a process."""
    if found := study.exposure:
        if found.total.is_high:
            return True
        if not found.sites and mode_mismatch(timed.runs[IEEE].traces, MODES[IEEE]):
            # Its own flushing raises the underflow flag, which is then no sign of slow arithmetic.
            return False
        if found.total.ticks >= _TICKS_TO_RULE_OUT:
            # Subnormals that sampling finds rare are blamed only for a large slowdown.
            return bool(found.sites) and timed.ratio(IEEE).low > _LARGE_SLOWDOWN
    return timed.met_subnormals


def _is_explained(study: Study, ratio: Ratio) -> bool:
    """Flushing can save at most the time that goes to subnormals, unless it changes the work."""
    total = study.exposure.total if study.exposure else None
    if total is None or total.ticks < _TICKS_TO_RULE_OUT or ratio.low > _LARGE_SLOWDOWN:
        return True
    return total.interval[0] >= 1 - 1 / THRESHOLD


def _report(answer: Answer, study: Study, timed: Experiment) -> None:
    ratio = timed.ratio(IEEE)
    details = [f"a {_times(answer.subject, timed)}; the 99% interval is {_interval(ratio)}"]
    details += [
        f"{mode.upper()} alone is enough"
        for mode, half in study.halves.items()
        if half.outcome == Timing.NO_PENALTY
    ]
    answer.sentence = f"Subnormals make it {factor(ratio.median)} slower on this CPU."
    answer.report(
        DENORMAL_SLOWDOWN,
        message=f"subnormals make it {factor(ratio.median)} slower on this CPU",
        fix=fix_for(answer.subject, study, study.busiest_site),
        details=tuple(details),
        evidence=_numbers(ratio),
        **locate(study.busiest_site),
    )


def judge(subject: Key, study: Study) -> Answer:
    answer, timed = Answer(subject, "timing"), study.timed
    if timed is None:
        answer.not_covered("there is no flushed run to compare with")
        return answer
    ratio, has_cause = timed.ratio(IEEE), _has_cause(study, timed)
    is_slower = ratio.outcome == Timing.SLOWER and has_cause and _is_explained(study, ratio)
    answer.tables.append(_table(subject, study, timed, detail=not is_slower))
    times = _times(subject, timed)
    undone = undoing(timed.runs[FLUSHED].traces)
    own = mode_mismatch(timed.runs[IEEE].traces, MODES[IEEE])
    # While the subnormals remain, finding no penalty on this CPU says nothing of the next one.
    answer.is_settled = not (undone or math.isinf(ratio.high) or has_cause)
    answer.has_verdict = answer.is_settled or (ratio.outcome == Timing.NO_PENALTY and not undone)
    if is_slower:
        _report(answer, study, timed)
        answer.is_settled = True
    elif undone:
        answer.tables.clear()
        answer.sentence = "Its slowdown is unknown, since it turns flushing off again."
        answer.not_covered("the flushed runs did not stay flushed")
    elif math.isinf(ratio.high):
        reason = (
            f"there was time for {ratio.pairs} of the {LEAST_ROUNDS} pairs needed: raise --budget"
        )
        answer.sentence = "There was too little time to say whether it is slow here."
        (answer.not_checked if study.exposure is None else answer.not_covered)(reason)
    elif own and own.share > 0.5:
        answer.sentence = (
            f"It turns flushing on by itself for {percent(own.share)} of its time, "
            "so the timing says nothing of IEEE mode."
        )
    elif ratio.outcome == Timing.NO_PENALTY:
        others = ", though they may on others" * has_cause
        answer.sentence = f"A {times}, so subnormals do not slow it on this CPU{others}."
    elif has_cause and ratio.outcome == Timing.INCONCLUSIVE:
        answer.sentence = f"A {times}; the slowdown on this CPU is unclear ({_interval(ratio)})."
    else:
        answer.sentence = f"A {times}; any difference is noise."
    if study.exposure is None:
        answer.sentence += f" It made {runs(subject, timed.calls)} in each mode."
    return answer
