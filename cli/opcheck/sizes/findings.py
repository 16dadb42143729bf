"""Gathers every unit's outcome into one ranked, grouped list of findings."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from opcheck.report import Finding, Key, Location, Origin, Severity, Step, display_path
from opcheck.sizes import checks, rules
from opcheck.sizes.checks import diagnostics, layout_change
from opcheck.sizes.checks.drafts import DraftFinding, Hearing
from opcheck.sizes.expressions import expression_at
from opcheck.sizes.linking.linked import LinkedProject
from opcheck.sizes.running import Result
from opcheck.sizes.sources import Sources
from opcheck.sizes.statements import statement_at
from opcheck.sizes.summaries import Place
from opcheck.sizes.targets import Target

_RULES = {rule.name: rule for rule in rules.RULES}
_IGNORE = re.compile(rb"(?://|/\*).*?opcheck\s*:\s*ignore\b\s*(?:\[([^\]]*)\])?", re.IGNORECASE)
_TOKEN = re.compile(r"[\w:]+(?:(?:->|\.)\w+)*|[-+*/<>]+=?|.?")
_COMMENT = re.compile(r"//.*|/\*.*?\*/")
_CONSTANT = re.compile(r"\b[A-Z][A-Z\d]*_\w+\b(?!\()|sizeof\([^()]*\)")
_PER_VALUE = (rules.SIZE_TRUNCATION, rules.UNCHECKED_CAST, rules.FORMAT_WIDTH, rules.BUILD_BREAK)
_TITLES = {
    rules.SIZE_TRUNCATION: "sizes are truncated",
    rules.UNCHECKED_CAST: "casts truncate sizes",
    rules.SIZE_OVERFLOW: "sizes can wrap",
    rules.WRAPPING_CHECK: "tests can wrap",
    rules.FILE_OFFSET_WIDTH: "file positions have 32 bits",
    rules.SERIALIZED_WIDTH: "saved values differ in width",
    rules.FORMAT_WIDTH: "formats misread their arguments",
    rules.SHIFT_WIDTH: "shifts pass the width of their type",
    rules.POINTER_WIDTH: "pointers and integers differ in width",
    rules.NARROWING: "indexes and other values narrow",
}
_SHARED_CAUSE = 3
"""How many functions it takes for their common cause to be their group."""

_Blocked = dict[tuple[Place, Target], list[Key]]
"""The units that each build break stops. One in a header may stop many."""


@dataclass(frozen=True)
class _Drafted:
    draft: DraftFinding
    result: Result


def unit_name(path: str, target: Target) -> Key:
    return Key(file=display_path(path), variant=target.name)


def gather(
    results: Sequence[Result], sources: Sources, api: Sequence[str] = ()
) -> tuple[list[Finding], int]:
    """The findings, and how many more were silenced by comments."""
    entries = [
        entry
        for target in dict.fromkeys(result.target for result in results)
        for entry in _distinct(_drafts([r for r in results if r.target == target], sources, api))
    ]
    kept = [entry for entry in entries if not _is_silenced(entry.draft, sources)]
    kept.sort(key=lambda e: (e.draft.rule.severity.rank, -e.draft.weight, e.draft.place))
    causes = [_cause(entry.draft, sources) for entry in kept]
    functions: dict[str, set[str]] = {}
    for entry, cause in zip(kept, causes, strict=True):
        if entry.draft.rule.severity is Severity.WARNING:
            functions.setdefault(cause, set()).add(entry.draft.function)
    blocked = _blocked(results)
    findings = [
        _finding(
            entry, cause if len(functions.get(cause, ())) >= _SHARED_CAUSE else "", blocked, sources
        )
        for entry, cause in zip(kept, causes, strict=True)
    ]
    return findings, len(entries) - len(kept)


def _blocked(results: Sequence[Result]) -> _Blocked:
    units: _Blocked = {}
    for result in (result for result in results if result.outcome.is_blocked):
        for place in {
            c.place for c in result.outcome.diagnostics if c.rule == rules.BUILD_BREAK.name
        }:
            name = unit_name(result.unit.path, result.target)
            units.setdefault((place, result.target), []).append(name)
    return units


def _code(place: Place, sources: Sources) -> str:
    line = sources.line(place.path, place.line).decode(errors="replace")
    return " ".join(_COMMENT.sub("", line).split())[:120]


def _cause(draft: DraftFinding, sources: Sources) -> str:
    """What it may share with other functions: where its value comes from, or its very code."""
    code = _CONSTANT.sub("…", _code(draft.place, sources))
    return f"values from {draft.cause}" if draft.cause else f"each `{code}`"


def _drafts(results: Sequence[Result], sources: Sources, api: Sequence[str]) -> Iterator[_Drafted]:
    """For the results of one target."""
    target = results[0].target
    analysed = {unit_name(r.unit.path, target): r for r in results if r.outcome.analysis}
    summaries = [(name, r.outcome.analysis) for name, r in analysed.items() if r.outcome.analysis]
    included = {path for result in results for path in result.outcome.includes}
    units = {result.unit.path for result in results}
    project = LinkedProject(target, summaries, units, included, api, sources)
    for (site, owner), name in project.sites.items():
        hearing = Hearing(site, owner, project, analysed[name].unit)
        if draft := checks.JUDGES[site.kind](hearing):
            yield _Drafted(draft, analysed[name])
    for name, summary in summaries:
        for change in summary.layouts:
            yield _Drafted(layout_change.judge(change, target), analysed[name])
    compiled = {path for _, summary in summaries for path in summary.function_lines}
    for result in results:
        for said in result.outcome.diagnostics:
            if not (said.is_unanalysed and said.place.path in compiled):
                yield _Drafted(diagnostics.judge(said, _RULES[said.rule], target), result)


def _distinct(entries: Iterable[_Drafted]) -> list[_Drafted]:
    """One finding for a place, however many files and instantiations lead to it: the worst."""
    best: dict[tuple[str, str, int, int], _Drafted] = {}
    for entry in entries:
        draft, place = entry.draft, entry.draft.place
        key = (draft.rule.name, place.path, place.line, place.column * (draft.rule in _PER_VALUE))
        if key not in best or draft.weight > best[key].draft.weight:
            best[key] = entry
    lines: dict[tuple[str, int], list[DraftFinding]] = {}
    for entry in best.values():
        lines.setdefault((entry.draft.place.path, entry.draft.place.line), []).append(entry.draft)
    return [
        entry
        for (_, path, line, _), entry in best.items()
        if not _is_redundant(entry.draft, lines[path, line])
    ]


def _is_redundant(draft: DraftFinding, neighbours: Sequence[DraftFinding]) -> bool:
    """Whether another finding on its line says the same, and more."""
    others = [other for other in neighbours if other is not draft]
    if draft.rule is rules.NARROWING:
        return any(other.rule.severity is not Severity.NOTE for other in others)
    if draft.rule is rules.WRAPPING_CHECK:
        return any(other.rule is rules.SIZE_OVERFLOW for other in others)
    if draft.is_symptom:
        return any(
            other.rule.severity is Severity.WARNING and not other.is_symptom for other in others
        )
    return draft.rule is rules.SIZE_TRUNCATION and any(
        other.rule is rules.BUILD_BREAK and other.place == draft.place and "narrowed" in other.cause
        for other in others
    )


def _is_silenced(draft: DraftFinding, sources: Sources) -> bool:
    path, number = draft.place.path, draft.place.line
    above = sources.line(path, number - 1).strip()
    is_comment = above.startswith(b"//") or (above.startswith(b"/*") and above.endswith(b"*/"))
    for line in (sources.line(path, number), above * is_comment):
        if found := _IGNORE.search(line.replace("\N{NO-BREAK SPACE}".encode(), b" ")):
            names = re.split(rb"[\s,]+", (found[1] or b"").lower().replace(b"_", b"-"))
            if found[1] is None or draft.rule.name.encode() in names:
                return True
    return False


def _group(draft: DraftFinding, shared: str) -> str:
    file = display_path(draft.place.path)
    if draft.rule is rules.LAYOUT_CHANGE:
        return "structs that are saved or sent change their layout"
    if draft.rule is rules.BUILD_BREAK:
        return f"{file} does not build: {draft.cause}"
    where = f"{draft.function} ({file})"
    if draft.rule is rules.NARROWING or not draft.function:
        where = file
    elif shared:
        where = shared
    return f"{_TITLES[draft.rule]} in {where}"


def _column(place: Place, sources: Sources) -> int:
    """In characters from 0. With no column, that of the line's first word."""
    raw = sources.line(place.path, place.line)
    before = raw[: place.column - 1] if place.column else raw[: len(raw) - len(raw.lstrip())]
    return len(before.decode(errors="replace"))


def _locate(place: Place, sources: Sources) -> Location:
    return Location.of(place.path, place.line, _column(place, sources) + 1)


def _underline(draft: DraftFinding, line: str, sources: Sources) -> tuple[int, int]:
    """The columns that the finding's whole expression starts and ends at, within its line."""
    place, start = draft.place, _column(draft.place, sources)
    operand = draft.expression if draft.expression and draft.expression[:2] == place[:2] else place
    if expression := expression_at(operand, sources):
        first, end = (_column(operand, sources) + offset for offset in expression.span)
        start = min(start, max(first, len(line) - len(line.lstrip())))
    else:
        end = token.end() if (token := _TOKEN.match(line, start)) else start
    return start, max(min(end, len(line.rstrip())), start + 1)


def _trace(draft: DraftFinding, sources: Sources) -> Iterator[Step]:
    """A step with no place of its own continues the one before it."""
    steps: list[tuple[Place | None, str]] = []
    for step in draft.trace:
        if step.place is None and steps:
            steps[-1] = steps[-1][0], f"{steps[-1][1]}, {step.text}"
        else:
            steps.append((step.place, step.text))
    for place, text in steps:
        yield Step(_locate(place, sources) if place else None, text)


def _finding(entry: _Drafted, shared: str, blocked: _Blocked, sources: Sources) -> Finding:
    draft, target = entry.draft, entry.result.target
    snippet = sources.line(draft.place.path, draft.place.line).decode(errors="replace")
    start, end = _underline(draft, snippet, sources)
    location = Location.of(draft.place.path, draft.place.line, start + 1)
    unit = unit_name(entry.result.unit.path, target)
    needs = (unit_name(draft.place.path, target), *draft.needs)
    code = statement_at(draft.place, sources)
    return Finding(
        rule=draft.rule.name,
        severity=draft.rule.severity,
        key=Key(file=location.path, scope=draft.function, code=code, variant=target.name),
        message=draft.message,
        details=draft.details,
        fix=draft.fix,
        location=location,
        snippet=snippet,
        end=location.after(end - start),
        trace=tuple(_trace(draft, sources)),
        evidence={"arch": target.name, **draft.evidence},
        group=_group(draft, shared),
        origin=Origin(
            unit=unit,
            needs=tuple(dict.fromkeys(name for name in needs if name != unit)),
            tentative=draft.is_tentative,
            blocks=tuple(
                blocked.get((draft.place, target), ()) if draft.rule is rules.BUILD_BREAK else ()
            ),
        ),
    )
