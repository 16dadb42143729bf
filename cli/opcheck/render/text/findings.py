"""Findings, in the form that compilers have made familiar."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from rich.cells import cell_len

from opcheck.plurals import counted
from opcheck.render import wording
from opcheck.render.text.page import GUTTER, STYLES, Page, head, tail
from opcheck.report import Finding, Key, Report, Severity
from opcheck.report.verdict import fails

MAX_ALARMS = 20
MAX_NOTES = 3
MAX_HEADLINES = 4
MAX_OTHERS = 4
STEPS_AT_EACH_END = 2

Group = Sequence[Finding]


def write_findings(page: Page, report: Report) -> None:
    groups = wording.grouped(_once_a_site(report))
    alarms = [group for group in groups if group[0].severity is not Severity.NOTE]
    # A C++ project has hundreds of notes that need no action.
    notes = [g for g in groups[len(alarms) :] if not _is_counted(g[0], report) or page.screen.uncut]
    if page.is_brief:
        shown = _varied(alarms or notes)
        page.gap()
        for group in shown:
            _write_headline(page, group)
    else:
        shown = [*page.cut(alarms, MAX_ALARMS)[0], *page.cut(notes, MAX_NOTES)[0]]
        for group in shown:
            _write_group(page, group)
    listed = set(map(id, shown))
    if hidden := [finding for group in groups if id(group) not in listed for finding in group]:
        _write_count(page, hidden, [group[0].severity for group in shown])


def _varied(groups: Sequence[Group]) -> list[Group]:
    """The worst groups, with each rule's first taken before any rule's second."""
    turns = [copy for _, copy in wording.numbered(replace(g[0], key=Key()) for g in groups)]
    chosen = sorted(range(len(groups)), key=turns.__getitem__)[:MAX_HEADLINES]
    return [groups[index] for index in sorted(chosen)]


def _is_counted(note: Finding, report: Report) -> bool:
    return bool(note.target and note.location) and not fails(note, report.gate)


def _once_a_site(report: Report) -> list[Finding]:
    """One finding for each site. If several targets were checked, it names those it holds for."""
    checked = {unit.variant for unit in report.extent.checked} | {f.target for f in report.findings}

    def merged(site: Group) -> Finding:
        if not site[0].target or len(checked - {""}) < 2:
            return site[0]
        targets = ", ".join(finding.target for finding in site)
        text = "on every target checked" if len(site) == len(checked - {""}) else "only on"
        return replace(site[0], details=(*site[0].details, f"{text}: {targets}"))

    return [merged(site) for site in wording.by_site(report.findings)]


def _write_count(page: Page, hidden: Group, shown: Sequence[Severity]) -> None:
    text = wording.tally(hidden, "more " if shown else "", only=shown)
    if not page.is_brief:
        page.gap()
        rules = Counter(wording.visible(finding.rule) for finding in hidden)
        kinds = ", ".join(f"{count:,} {rule}" for rule, count in rules.most_common())
        text += f": {kinds if len(rules) > 1 else min(rules)}"
    if not shown:
        page.paragraph(f"{text} (--all shows them)", "dim", hang=2)
    else:
        page.more(text)


def _label(finding: Finding) -> tuple[str, str]:
    return f"{finding.severity}[{wording.visible(finding.rule)}]: ", STYLES[finding.severity]


def _write_headline(page: Page, group: Group) -> None:
    first = group[0]
    is_titled = len(group) > 1 and not first.location
    text = first.group if is_titled else f"{wording.place(first)}: {first.message}"
    text = f"{text} ({len(group):,} cases)" if len(group) > 1 else str(text)
    page.paragraph(text, lead=_label(first), hang=2)


def _write_group(page: Page, group: Group) -> None:
    first, *others = group
    margin = " " * max(2, len(str(first.location.line)) if first.location else 0)
    bullet = (f"{margin} = ", GUTTER)

    page.gap()
    headline = first.group if others and first.group else first.message
    page.paragraph(headline, "bold", _label(first), hang=len(margin) + 3)
    page.paragraph(wording.place(first), lead=(f"{margin}--> ", GUTTER))
    if first.snippet:
        _write_snippet(page, first, margin, STYLES[first.severity])
    for detail in (*([first.message] if first.message not in headline else []), *first.details):
        page.paragraph(detail, lead=bullet)
    if any(step.text not in first.details for step in first.trace):
        _write_trace(page, first, bullet)
    if others:
        _write_others(page, first, others, bullet)
    if first.fix:
        page.paragraph(first.fix, lead=(f"{margin} = fix: ", GUTTER), hang=len(bullet[0]))
    if first.reproducer and page.screen.uncut:
        page.add(bullet, ("to reproduce:", GUTTER))
        for line in wording.visible_lines(first.reproducer):
            page.add(f"{margin}     ", line)


def _write_trace(page: Page, finding: Finding, bullet: tuple[str, str]) -> None:
    """The cause and the harm matter most, so a long trace loses its middle."""
    indent, keep = len(bullet[0]) + 2, STEPS_AT_EACH_END
    steps = [wording.step_text(step, finding.location) for step in finding.trace]
    _, skipped = page.cut(steps, 2 * keep)
    page.add(bullet, "trace:")
    for index, step in enumerate(steps):
        if not keep <= index < keep + skipped:
            page.paragraph(step, lead=(" " * indent, ""), hang=indent + 2)
        elif index == keep:
            page.more(counted(skipped, "more step"), indent)


def _write_others(page: Page, first: Finding, others: Group, bullet: tuple[str, str]) -> None:
    indent = len(bullet[0]) + 2
    shown, hidden = page.cut(others, MAX_OTHERS)
    page.add(bullet, "also in:")
    for finding in shown:
        text = _beside(first, finding) + (f": {finding.message}" if page.screen.uncut else "")
        page.paragraph(text, lead=(" " * indent, ""), hang=indent + 2)
    if hidden:
        page.more(f"{hidden:,} more", indent)


def _beside(first: Finding, finding: Finding) -> str:
    """The part of a finding's place or key that differs from the first of its group."""
    if finding.spelling or (finding.location and finding.location != first.location):
        return wording.place(finding)
    key = finding.key
    is_same_file = (key.code or key.member) and key.file == first.key.file
    return wording.visible(str(replace(key, file="") if is_same_file else key))


def _write_snippet(page: Page, finding: Finding, margin: str, style: str) -> None:
    before, fault, after = map(page.spell, wording.excerpt(finding))
    room, dots = page.screen.width - len(margin) - 3, page.spell("…")
    if cell_len(before + fault + after) > room:
        before, fault, after = _window(before.lstrip(), fault, after, room, dots)
    line = str(finding.location.line) if finding.location else ""
    page.add((f"{margin} |", GUTTER))
    page.add((f"{line:>{len(margin)}} | ", GUTTER), before + fault + after)
    marks = "^" * cell_len(fault)
    page.add((f"{margin} | ", GUTTER), " " * cell_len(before), (marks, style))


def _window(before: str, fault: str, after: str, room: int, dots: str) -> tuple[str, str, str]:
    """As much of a long line as fits, around the fault."""

    def start_of(text: str, width: int) -> str:
        return text if cell_len(text) <= width else head(text, width - len(dots)) + dots

    if not fault:
        return start_of(before, room), "", ""
    fault = start_of(fault, room - min(cell_len(before), 12) - min(cell_len(after), 8))
    spare = room - cell_len(fault)
    left = max(spare - cell_len(after), min(spare - 8, 2 * spare // 3))
    if cell_len(before) > left:
        before = dots + tail(before, left - len(dots))
    return before, fault, start_of(after, spare - cell_len(before))
