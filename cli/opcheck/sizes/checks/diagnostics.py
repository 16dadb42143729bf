"""Words what clang itself reports, under whichever rule it falls."""

from opcheck.report import Rule
from opcheck.sizes import ranking
from opcheck.sizes.checks import build_break
from opcheck.sizes.checks.drafts import DraftFinding, library_line
from opcheck.sizes.checks.format_width import FORMAT_WIDTH
from opcheck.sizes.clang.outcome import ClangDiagnostic
from opcheck.sizes.linking.estimates import TraceStep
from opcheck.sizes.targets import Target


def judge(diagnostic: ClangDiagnostic, rule: Rule, target: Target) -> DraftFinding:
    said, inside = diagnostic.message, diagnostic.inside
    details = [f"clang reports it inside {library_line(inside)}"] if inside else []
    message, fix, cause = f"on {target.name}, {said}", rule.fix[0].lower() + rule.fix[1:-1], ""
    if rule is build_break.BUILD_BREAK:
        reference = target.reference.name if target.reference else ""
        message = f"this builds for {reference} and not for {target.name}"
        flag = f" [-W{diagnostic.flag}]" if diagnostic.flag.startswith("error,") else ""
        details.insert(0, said + flag)
        fix, cause = build_break.fix_for(diagnostic), build_break.cause_of(diagnostic)
    elif rule is FORMAT_WIDTH:
        message = f"the format and its argument differ in width on {target.name}"
        details.insert(0, said)
    elif diagnostic.is_unanalysed:
        fix = "mend the build break first: only then are its source and its checks seen"
    return DraftFinding(
        rule=rule,
        place=diagnostic.place,
        message=message,
        details=tuple(details),
        fix=fix,
        trace=(TraceStep(diagnostic.place, said),),
        evidence={"diagnostic": said},
        weight=ranking.DIAGNOSTIC,
        cause=cause,
    )
