"""For a terminal: tables to take in at a glance, the findings worst first, then the verdict."""

from opcheck.plurals import counted
from opcheck.render import wording
from opcheck.render.screen import Screen
from opcheck.render.text.findings import write_findings
from opcheck.render.text.page import STYLES, Page
from opcheck.render.text.tables import write_table
from opcheck.report import Report, Table
from opcheck.report.verdict import Verdict, judge

SCREEN_LINES = 50
MAX_REASONS = 8
MAX_SUBJECTS = 4
MAX_REASON_LINES = 6
MAX_INLINE = 80
"""Subjects that together are longer than this get a line each."""

_VERDICT_STYLES = {Verdict.PASSED: "bold green", Verdict.FAILED: STYLES["error"]}


def render(report: Report, screen: Screen) -> str:
    page = _write(report, Page(screen, _paths(report), is_brief=report.survey and not screen.uncut))
    if report.overview and not screen.uncut and len(page.lines) > SCREEN_LINES:
        page = _write(report, Page(screen, _paths(report), is_brief=True))
    return page.finish()


def _write(report: Report, page: Page) -> Page:
    screen = page.screen
    for notice in report.notices:
        page.paragraph(notice)
    for table in wording.measurements(report):
        if screen.uncut or not table.detail:
            write_table(page, table)
    write_findings(page, report)
    for aside in wording.asides(report):
        if screen.uncut or not aside.detail:
            _write_aside(page, aside)
    _write_hints(page, report)

    page.gap()
    if report.conclusion:
        page.paragraph(report.conclusion)
    word, grounds = wording.verdict_parts(report)
    style = "bold" if word == "Done" else _VERDICT_STYLES.get(judge(report), STYLES["warning"])
    page.paragraph(grounds, "bold", (f"{word}: ", style))
    return page


def _paths(report: Report) -> set[str]:
    """Every path that the report names, alone or as part of a unit's name."""
    findings = report.findings
    places = (at for f in findings for at in (f.location, *(s.location for s in f.trace)) if at)
    names = (*report.extent.checked, *(item.subject for item in report.unchecked))
    return {
        *(at.path for at in places),
        *(finding.key.file for finding in findings),
        *map(str, names),
        *report.extent.program,
    }


def _write_aside(page: Page, aside: wording.Aside) -> None:
    """Subjects that share a reason share an entry."""
    by_reason: dict[str, list[str]] = {}
    for subject, reason in aside.items:
        by_reason.setdefault(reason, []).append(wording.visible(subject))
    page.gap()
    page.paragraph(aside.title, STYLES["warning"] if aside.urgent else "bold")
    entries = list(by_reason.items())
    shown, _ = page.cut(entries, 1 if page.is_brief else MAX_REASONS)
    for reason, subjects in shown:
        named, unnamed = page.cut(subjects, 1 if page.is_brief else MAX_SUBJECTS)
        lines, omitted = page.cut(wording.visible_lines(reason), MAX_REASON_LINES)
        if len(named) == 1 or len(", ".join(named)) <= MAX_INLINE:
            rest = f" and {unnamed:,} more" if unnamed else ""
            page.paragraph(f"{', '.join(named)}{rest}: " + "\n".join(lines), lead=("  - ", ""))
        else:
            page.paragraph("\n".join(lines) + ":", lead=("  - ", ""))
            for subject in named:
                page.add(" " * 6, subject)
            if unnamed:
                page.more(f"{unnamed:,} more", 6)
        if omitted:
            page.more(counted(omitted, "more line"), 4)
    if hidden := sum(len(subjects) for _, subjects in entries[len(shown) :]):
        page.more(f"{hidden:,} more", 2)


def _write_hints(page: Page, report: Report) -> None:
    hidden = [table for table in report.tables if table.detail and not page.screen.uncut]
    extras = [_name_tables(hidden)] if hidden else []
    if page.is_brief and report.survey and report.findings:
        extras.append("each finding's evidence and fix")
    elif not page.screen.uncut and any(finding.reproducer for finding in report.findings):
        extras.append("scripts that reproduce the findings")
    hints = [f"--all adds {' and '.join(extras)}."] if extras else []
    if page.is_brief and not report.survey and report.findings:
        hints.append(f"For each finding's trace and fix, name a path: opcheck {report.command} .")
    if report.findings:
        rule = wording.worst_first(report.findings)[0].rule
        hints.append(f"For more about a rule: opcheck explain {wording.visible(rule)}")
    if judge(report) is Verdict.FAILED and report.gate.baselined is None:
        hints.append(
            "To accept these and fail on new ones alone: --baseline FILE --update-baseline"
        )
    if report.unchecked and not report.gate.allow_unchecked and not report.interrupted:
        hints.append("--allow-unchecked lets the findings alone decide the exit code.")
    page.gap()
    for hint in hints:
        page.paragraph(hint, "dim")


def _name_tables(tables: list[Table]) -> str:
    return f"{len(tables)} more tables" if tables[1:] else f'the table "{tables[0].title}"'
