"""Reports whether flushing changes the workload's result."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from opcheck.denormals.rules import FLUSH_CHANGES_RESULT
from opcheck.denormals.workloads.judging.answers import Answer
from opcheck.denormals.workloads.judging.fixes import Stack, stack_for
from opcheck.denormals.workloads.judging.places import locate
from opcheck.denormals.workloads.safety import ResultDiff
from opcheck.denormals.workloads.sessions import FLUSHED
from opcheck.denormals.workloads.study import Study
from opcheck.denormals.workloads.threads import undoing
from opcheck.denormals.workloads.timing import Experiment
from opcheck.report import Key, Row

_FIX = "keep IEEE mode for the code that needs these values, or rescale so that they stay normal"
_NO_FIX = "none is needed, unless the result must match bit for bit"


def _value(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.9g}"


def _slight(found: ResultDiff) -> str:
    return "rounding errors" if found.beyond_subnormal else "subnormal amounts"


def _details(found: ResultDiff, calls: int) -> Iterator[str]:
    for example in filter(None, (found.example, found.reshaped)):
        yield f"{example.place} goes from {_value(example.ieee)} to {_value(example.flushed)}"
    if found.new_nan or found.new_inf:
        counts = {"NaN": found.new_nan, "infinity": found.new_inf}
        yield "new " + ", ".join(f"{kind}: {count:,}" for kind, count in counts.items() if count)
    if found.largest:
        yield f"the largest difference is {found.largest:.3g}, in values of up to {found.scale:.3g}"
    if calls > 1:
        yield f"compared after {calls:,} calls in each mode"


def _report(answer: Answer, study: Study, message: str, evidence: Row, *, matters: bool) -> None:
    is_packaged = stack_for(answer.subject, study, study.busiest_site) == Stack.PACKAGED
    fix = "leave flushing off for this program" if is_packaged else _FIX
    answer.report(
        FLUSH_CHANGES_RESULT,
        alarm=matters,
        message=message,
        fix=fix if matters else _NO_FIX,
        details=tuple(_details(study.comparison, study.compared_after)),
        evidence=evidence,
        **locate(study.busiest_site if matters else None),
    )


def _report_change(answer: Answer, study: Study) -> None:
    found = study.comparison
    message = f"flushing changes {found.differing:,} of {found.total:,} values"
    if found.total == 1:
        message = "flushing changes the result"
    if not found.differing:
        message = "flushing changes the form of the result"
    elif not found.matters:
        message += f", by {_slight(found)}"
    example = found.example or found.reshaped
    counts = ("differing", "total", "largest", "new_nan", "new_inf")
    evidence: Row = {
        **{name: getattr(found, name) for name in counts},
        "at": example.place if example else None,
        "want": example.ieee if example else None,
        "got": example.flushed if example else None,
    }
    _report(answer, study, message, evidence, matters=found.matters)


def _not_compared(subject: Key, study: Study, timed: Experiment) -> Iterator[str]:
    """The reasons why equal results would not show that flushing is safe."""
    if kinds := " or ".join(study.result.opaque):
        yield f"values of type {kinds} were not compared: return arrays, numbers or text"
    elif not (study.result.parts or study.result.other_files):
        how = "it prints nothing" if subject.program else "it returns no values"
        yield f"{how}, so nothing was compared: name a file that it writes with --result"
    if files := study.result.other_files:
        more = f" and {len(files) - 1:,} more" if files[1:] else ""
        option = f"--result {shlex.quote(files[0])}"
        yield f"it writes {files[0]}{more}, which flushing may change: compare that with {option}"
    if undoing(timed.runs[FLUSHED].traces):
        yield "the flushed runs did not stay flushed"
    if any(sample.mode for trace in study.as_shipped for sample in trace.samples):
        yield "it turns flushing on by itself, so there is no IEEE run to compare with"


def judge(subject: Key, study: Study) -> Answer:
    answer, found = Answer(subject, "result"), study.comparison
    if study.timed is None:
        message = f"it works in IEEE mode, but with flushing on it {study.flush_failure}"
        _report(answer, study, message, {"failure": study.flush_failure}, matters=True)
        return replace(answer, sentence="Flushing makes it fail.", is_settled=True)
    for name in study.unwritten:
        answer.not_checked("the workload does not write this --result file on every run", name)
    for reason in _not_compared(subject, study, study.timed):
        answer.not_covered(reason)
    compared = " and ".join(study.result.sources)
    if found.changed:
        _report_change(answer, study)
    if found.matters:
        answer.sentence = "Flushing changes its result."
    elif answer.limits:
        same = f" Only {compared} was compared." if compared and study.result.other_files else ""
        answer.sentence = f"Whether flushing is safe is unknown.{same}"
    else:
        answer.has_verdict = not found.unstable
        if found.unstable:
            answer.sentence = f"Flushing changes {compared} no more than repeating the run does."
        elif found.changed:
            answer.sentence = f"Flushing changes {compared} only by {_slight(found)}."
        else:
            answer.sentence = f"Flushing leaves {compared} the same."
        if study.result.sources == ("stdout",):
            answer.sentence += " If it writes files, compare them with --result FILE."
    if found.unstable:
        more = f" and {len(found.unstable) - 1:,} more" if found.unstable[1:] else ""
        reason = "differs from itself between runs, which hides small changes: seed it if you can"
        answer.limits.append((found.unstable[0] + more, reason))
    answer.is_settled = not answer.limits
    return answer
