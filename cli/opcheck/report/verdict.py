"""Whether a report passes its gate."""

import enum

from opcheck.report.findings import Finding
from opcheck.report.model import Gate, Report


class Verdict(enum.StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCOMPLETE = "incomplete"
    INTERRUPTED = "interrupted"

    @property
    def exit_code(self) -> int:
        return {"passed": 0, "failed": 1, "incomplete": 2, "interrupted": 130}[self]


def fails(finding: Finding, gate: Gate) -> bool:
    return gate.fail_on is not None and finding.severity.rank <= gate.fail_on.rank


def judge(report: Report) -> Verdict:
    if report.interrupted:
        return Verdict.INTERRUPTED
    if report.unchecked and not report.gate.allow_unchecked:
        return Verdict.INCOMPLETE
    if any(fails(finding, report.gate) for finding in report.findings):
        return Verdict.FAILED
    return Verdict.PASSED
