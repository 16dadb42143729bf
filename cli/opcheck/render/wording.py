"""The words and numbers that every format shares."""

import itertools
import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from opcheck.plurals import counted
from opcheck.report import Finding, Key, Location, Report, Severity, Step, Table, Value
from opcheck.report.programs import HIDDEN
from opcheck.report.verdict import Verdict, judge

CODE_INDENT = "    "
_CODE = re.compile(rf"((?:^{CODE_INDENT}.*\n*)+)", re.MULTILINE)

# Controls, the marks that reorder or break a line, lone surrogates, and what XML forbids.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def visible(text: str) -> str:
    """`text` on one line, with control characters shown as escapes."""
    return _UNSAFE.sub(lambda match: _spell(match[0]), text)


def _spell(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # A byte of a file name that is not UTF-8.
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def visible_lines(text: str) -> list[str]:
    """For text that is meant to have lines, such as code or a compiler's message."""
    return [visible(line.expandtabs(4)) for line in re.split("\r?\n", text.strip("\r\n"))]


def number(value: Value) -> float | None:
    """The value as a float, if it is one. JSON spells the non-finite ones as strings."""
    if isinstance(value, bool):
        return None
    if isinstance(value, int):
        return float(max(-(2**1023), min(value, 2**1023)))
    if isinstance(value, float):
        return value
    return float(value) if isinstance(value, str) and value in ("nan", "inf", "-inf") else None


def show(value: Value) -> str:
    """A table cell: integers in full, and floats to about three digits."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return visible(value)
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):
        return _show_float(value)
    if isinstance(value, Mapping):
        return ", ".join(f"{visible(key)}={show(item)}" for key, item in value.items())
    return ", ".join(map(show, value))


def _show_float(value: float) -> str:
    size = abs(value)
    if not math.isfinite(value) or size == 0:
        return f"{value:g}"
    if 99.95 <= size < 1e7:
        return f"{value:.0f}"
    if 1e-3 <= size < 1e7:
        return f"{value:.3g}"
    return scientific(value)


def scientific(value: float) -> str:
    digits, exponent = f"{value:.1e}".split("e")
    return f"{digits}e{int(exponent)}" if int(exponent) else digits


def place(finding: Finding) -> str:
    return visible(str(finding.location or finding.spelling or _brief(finding.key)))


def _brief(key: Key) -> Key:
    """With the command line cut at its first hidden value, after which it is hard to read."""
    shown = itertools.takewhile(lambda word: not word.endswith(HIDDEN), key.program)
    return replace(key, program=tuple(shown))


def rooted(report: Report, name: Key | str) -> str:
    """The repository-relative form of a name, which is the same from any working directory."""
    return report.rooted.get(str(name), str(name))


def excerpt(finding: Finding) -> tuple[str, str, str]:
    """The source line in three parts: before the fault, the fault itself, and after it."""
    line = (finding.snippet or "").rstrip()
    column = finding.location.column if finding.location else None
    start = column - 1 if column and 0 < column <= len(line) else len(line)
    end = start + max(1, finding.span)
    before, fault, after = (
        visible(part.replace("\t", "    ")) for part in (line[:start], line[start:end], line[end:])
    )
    return before, fault, after


def source_line(finding: Finding) -> str:
    return "".join(excerpt(finding))


def step_text(step: Step, within: Location | None = None) -> str:
    """A step of a trace. A place in the same file as `within` is given by its line alone."""
    if not (at := step.location):
        return step.text
    is_near = within and within.path == at.path
    return f"{'line ' if is_near else at.path + ':'}{at.line}: {step.text}"


def explanation(finding: Finding) -> list[str]:
    """The lines that follow the headline in the formats that have only plain text."""
    trace = [f"{number}. {step_text(step)}" for number, step in enumerate(finding.trace, 1)]
    fix = [f"Fix: {finding.fix}"] if finding.fix else []
    return [line for text in (*finding.details, *trace, *fix) for line in visible_lines(text)]


def blocks(text: str) -> list[tuple[bool, str]]:
    """A fix or a rule's help as (is code, text) pairs. Code is indented by four spaces."""
    found = []
    for part in filter(str.strip, _CODE.split("\n".join(visible_lines(text)))):
        if part.startswith(CODE_INDENT):
            found.append((True, textwrap.dedent(part).strip("\n")))
        else:
            found += [(False, paragraph) for paragraph in part.strip("\n").split("\n\n")]
    return found


def numbered(findings: Iterable[Finding]) -> list[tuple[Finding, int]]:
    """Number the findings that share a rule and a key, from 1."""
    seen: Counter[tuple[str, Key]] = Counter()
    copies = []
    for finding in findings:
        seen[finding.rule, finding.key] += 1
        copies.append((finding, seen[finding.rule, finding.key]))
    return copies


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.severity.rank)


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """The findings by cause, worst first. A fix that a group shares is left on its first alone."""
    groups: dict[object, list[Finding]] = {}
    for index, finding in enumerate(worst_first(findings)):
        key = (finding.severity, finding.rule, finding.group) if finding.group else index
        group = groups.setdefault(key, [])
        group.append(replace(finding, fix="") if group and finding.fix == group[0].fix else finding)
    return list(groups.values())


def by_site(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Gather the findings that are the same fault on several targets."""
    sites: dict[object, list[Finding]] = {}
    for finding, copy in numbered(findings):
        site = finding.rule, finding.severity, finding.location, replace(finding.key, variant="")
        is_shared = finding.target and finding.key.variant == finding.target
        sites.setdefault((site, copy) if is_shared else len(sites), []).append(finding)
    return list(sites.values())


def tally(findings: Iterable[Finding], adjective: str = "", only: Sequence[Severity] = ()) -> str:
    """If `only` is given, other severities do not get the adjective."""
    counts = Counter(finding.severity for finding in findings)
    names = {s: s if only and s not in only else adjective + s for s in Severity}
    parts = [counted(counts[s], names[s]) for s in Severity if counts[s]]
    return ", ".join(parts) or f"no {adjective}findings"


def lists_reasons(table: Table) -> bool:
    return all(row.keys() == {"subject", "reason"} for row in table.rows)


def measurements(report: Report) -> list[Table]:
    """The tables that come before the findings, with the detailed ones last."""
    tables = [table for table in report.tables if not lists_reasons(table)]
    return sorted(tables, key=lambda table: table.detail)


@dataclass(frozen=True)
class Aside:
    """A list that comes after the findings."""

    title: str
    items: tuple[tuple[str, str], ...]
    """(subject, reason) pairs."""
    urgent: bool = False
    detail: bool = False


def _stale_entries(report: Report) -> Aside:
    items = tuple(
        (entry.subject, entry.rule + (f" ({entry.count} times)" if entry.count > 1 else ""))
        for entry in report.gate.stale
    )
    return Aside("In the baseline but no longer found (--update-baseline drops them)", items)


def asides(report: Report) -> list[Aside]:
    limits = [
        Aside(
            table.title,
            tuple((str(row["subject"]), str(row["reason"])) for row in table.rows),
            detail=table.detail,
        )
        for table in filter(lists_reasons, report.tables)
    ]
    unchecked = tuple((str(item.subject), item.reason) for item in report.unchecked)
    every = (*limits, _stale_entries(report), Aside("Unchecked", unchecked, urgent=True))
    return [aside for aside in every if aside.items]


def verdict_parts(report: Report) -> tuple[str, str]:
    """The verdict in a word, and the counts behind it."""
    verdict, gate = judge(report), report.gate
    grounds = [tally(report.findings, "" if gate.baselined is None else "new ")]
    if len(targets := {finding.target for finding in report.findings} - {""}) > 1:
        grounds[0] += f" over {len(targets)} targets"
    if report.unchecked:
        grounds.append(f"{len(report.unchecked):,} unchecked")
    if gate.baselined:
        grounds.append(f"{gate.baselined:,} in the baseline")
    if gate.stale:
        grounds.append(f"{sum(entry.count for entry in gate.stale):,} no longer found")
    if gate.ignored:
        grounds.append(f"{gate.ignored:,} ignored")
    word, text = verdict.capitalize(), "; ".join(grounds)
    if verdict is Verdict.PASSED:
        # "Passed" over a list of errors would be a lie when nothing could have failed.
        word = "Done" if gate.fail_on is None else word
        if any(finding.severity is not Severity.NOTE for finding in report.findings):
            is_default = report.survey and gate.fail_on is None
            why = f"--fail-on {gate.fail_on or 'never'}"
            text += f" ({'a survey exits 0 unless you set --fail-on' if is_default else why})"
    return word, text


def verdict_line(report: Report) -> str:
    return ": ".join(verdict_parts(report))


def provenance(report: Report) -> str:
    machine = report.machine
    return visible(
        f"opcheck {report.opcheck} on {machine.cpu} "
        f"({machine.arch}, {machine.os}, Python {machine.python})"
    )
