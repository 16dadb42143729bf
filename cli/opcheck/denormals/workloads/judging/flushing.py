"""Reports whether flushing changes the workload's result."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace

from opcheck.denormals.rules import FLUSH_CHANGES_RESULT
from opcheck.denormals.workloads.judging.answers import Answer
from opcheck.denormals.workloads.judging.fixes import PACKAGED, advice_for
from opcheck.denormals.workloads.judging.places import locate
from opcheck.denormals.workloads.safety import Example, ResultDiff
from opcheck.denormals.workloads.sessions import FLUSHED, IEEE
from opcheck.denormals.workloads.study import Study
from opcheck.denormals.workloads.threads import undoing
from opcheck.denormals.workloads.timing import Experiment
from opcheck.report import Key, Row

_FIX = "keep IEEE mode for the code that needs these values, or rescale so that they stay normal"
_NO_FIX = "none is needed, unless the result must match bit for bit"


def _change(example: Example) -> str:
    """Nine digits tell any two float32 apart. Two float64 may need all of theirs."""
    pair = example.ieee, example.flushed
    short = [value if isinstance(value, str) else f"{value:.9g}" for value in pair]
    before, after = pair if short[0] == short[1] else short
    return f"{example.place} goes from {before} to {after}"


def _slight(found: ResultDiff) -> str:
    return "rounding errors" if found.beyond_subnormal else "subnormal amounts"


def _details(found: ResultDiff, calls: int) -> Iterator[str]:
    yield from map(_change, filter(None, (found.example, found.reshaped)))
    if found.new_nan or found.new_inf:
        counts = {"NaN": found.new_nan, "infinity": found.new_inf}
        yield "new " + ", ".join(f"{kind}: {count:,}" for kind, count in counts.items() if count)
    if found.largest:
        yield f"the largest difference is {found.largest:.3g}, in values of up to {found.scale:.3g}"
    if calls > 1:
        yield f"compared after {calls:,} calls in each mode"


def _message(found: ResultDiff) -> str:
    if not found.differing:
        return "flushing changes the form of the result"
    what = "the result" if found.total == 1 else f"{found.differing:,} of {found.total:,} values"
    return f"flushing changes {what}" + ("" if found.matters else f", by {_slight(found)}")


def _evidence(found: ResultDiff) -> Row:
    example = found.example or found.reshaped
    counts = ("differing", "total", "largest", "new_nan", "new_inf")
    values = astuple(example) if example else (None, None, None)
    return {
        **{name: getattr(found, name) for name in counts},
        **dict(zip(("at", "want", "got"), values, strict=True)),
    }


def _report(answer: Answer, study: Study, message: str, evidence: Row, *, matters: bool) -> None:
    is_packaged = advice_for(answer.subject, study, study.busiest_site) == PACKAGED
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


def _first_of(names: Sequence[str]) -> str:
    return names[0] + (f" and {len(names) - 1:,} more" if names[1:] else "")


def _not_compared(subject: Key, study: Study, timed: Experiment) -> Iterator[str]:
    """The reasons why equal results would not show that flushing is safe."""
    result = timed.runs[IEEE].last_result
    if kinds := " or ".join(result.opaque):
        yield f"values of type {kinds} were not compared: return arrays, numbers or text"
    elif not (result.parts or result.other_files):
        how = "it prints nothing" if subject.program else "it returns no values"
        yield f"{how}, so nothing was compared: name a file that it writes with --result"
    if files := result.other_files:
        option = f"--result {shlex.quote(files[0])}"
        yield f"it writes {_first_of(files)}, which flushing may change: compare that with {option}"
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
    result = study.timed.runs[IEEE].last_result
    compared = " and ".join(result.sources)
    if found.changed:
        _report(answer, study, _message(found), _evidence(found), matters=found.matters)
    if found.matters:
        answer.sentence = "Flushing changes its result."
    elif answer.limits:
        same = f" Only {compared} was compared." if compared and result.other_files else ""
        answer.sentence = f"Whether flushing is safe is unknown.{same}"
    else:
        answer.has_verdict = not found.unstable
        if found.unstable:
            answer.sentence = f"Flushing changes {compared} no more than repeating the run does."
        elif found.changed:
            answer.sentence = f"Flushing changes {compared} only by {_slight(found)}."
        else:
            answer.sentence = f"Flushing leaves {compared} the same."
        if result.sources == ("stdout",):
            answer.sentence += " If it writes files, compare them with --result FILE."
    if found.unstable:
        reason = "differs from itself between runs, which hides small changes: seed it if you can"
        answer.limits.append((_first_of(found.unstable), reason))
    answer.is_settled = not answer.limits
    return answer
