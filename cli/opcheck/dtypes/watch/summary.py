"""Turns observations into the report, with all that went unseen."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import starmap
from pathlib import Path

from opcheck.dtypes.watch import layers
from opcheck.dtypes.watch.findings import find_all
from opcheck.dtypes.watch.observations import Observations
from opcheck.guest.watch import records
from opcheck.guest.watch.records import ProcessStart, SiteEvent, Unwatched, WatchedFile
from opcheck.guest.watch.scope import WatchScope, is_within
from opcheck.guest.watch.sites import SCALAR_CALLS
from opcheck.plurals import counted
from opcheck.process import describe_exit
from opcheck.process.foreground import Ended
from opcheck.report import (
    Extent,
    Finding,
    Key,
    Location,
    Origin,
    Report,
    Row,
    Severity,
    Table,
    Unchecked,
    coverage,
    display_path,
    stored_command,
)

_LONGEST_COMMAND = 60
_NAMED_ONLY = "named in the command, but not watched"
_CAPTION = "Lines that computed with arrays, and the sampled calls of reductions."


def summarise(
    seen: Observations,
    ended: Ended,
    *,
    argv: Sequence[str],
    include: Sequence[str],
    timeout: float | None,
) -> Report:
    command = _brief(argv)
    ending = _ending(ended, timeout)
    unchecked = list(_unseen(seen, argv, include, failed=ended.status != 0))
    if ended.status or ended.interrupted or ended.timed_out:
        unchecked.insert(0, Unchecked(command, f"it {ending}; this is what was seen until then"))
    run: Row = {
        "command": command,
        "status": ended.status,
        "processes": seen.of(ProcessStart).total(),
        "files": len(_paths(seen)),
    }
    files = tuple(_files(seen))
    tables = (
        *layers.tables(seen),
        Table("program", "Program", (run,), detail=True),
        Table("watched", "Watched", files, caption=_CAPTION, detail=True),
        Table("dropped", "Lines no longer watched", tuple(_dropped(seen)), detail=True),
        coverage(_limits(seen, argv)),
    )
    # Other arguments reach other lines of the same file, so a baseline keeps them apart.
    program = stored_command(argv)
    units = tuple(sorted(Key(file=display_path(path), program=program) for path in _paths(seen)))
    findings = tuple(
        replace(finding, origin=Origin(Key(file=finding.key.file, program=program)))
        for finding in find_all(seen)
    )
    return Report(
        command="dtype-audit",
        findings=findings,
        tables=tuple(table for table in tables if table.rows),
        unchecked=tuple(unchecked),
        extent=Extent(checked=() if unchecked else units, program=program),
        conclusion=f"The program {ending}. {_extent(seen)}{_next_step(findings)}",
        interrupted=ended.interrupted,
    )


def _brief(argv: Sequence[str], folder: str = ".") -> str:
    command = shlex.join([os.path.basename(argv[0]), *stored_command(argv, Path(folder))[1:]])
    return command if len(command) <= _LONGEST_COMMAND else command[: _LONGEST_COMMAND - 3] + "..."


def _unwatched_children(seen: Observations, *, own: bool) -> list[tuple[str, str]]:
    children = [child for child in seen.of(records.UnwatchedChild) if child.is_own == own]
    return sorted(
        {(_brief(c.argv, c.folder), f"this child ran unwatched, as {c.cause}") for c in children}
    )


def _ending(ended: Ended, timeout: float | None) -> str:
    exit_ = describe_exit(ended.status)
    if ended.timed_out:
        return f"reached the time limit of {timeout:g} s and {exit_}"
    return f"was interrupted and {exit_}" if ended.interrupted else exit_


def _lines(seen: Observations, event: str) -> set[tuple[str, int]]:
    return {(each.span.path, each.span.line) for each in seen.events(event)}


def _paths(seen: Observations) -> set[str]:
    return {file.path for file in seen.of(WatchedFile)}


def _extent(seen: Observations) -> str:
    parts = []
    if lines := _lines(seen, "arrays"):
        files = counted(len({path for path, _ in lines}), "file")
        parts.append(f"{counted(len(lines), 'line')} of {files} that computed with arrays")
    if measures := layers.measures(seen):
        parts.append(f"{counted(len(measures), 'layer')} that computed in 16 bits")
    return f"Checked: {', and '.join(parts)}." if parts else "No arithmetic on arrays was seen."


def _next_step(findings: Sequence[Finding]) -> str:
    if all(finding.severity is Severity.NOTE for finding in findings):
        return ""
    return " Apply the first fix and run it again: one fault can cause or hide others."


def _files(seen: Observations) -> Iterator[Row]:
    calls = Counter[tuple[str, str]]()
    for each, count in seen.of(SiteEvent).items():
        calls[each.span.path, each.event] += count
    for path, lines in sorted(Counter(path for path, _ in _lines(seen, "arrays")).items()):
        yield {
            "file": display_path(path),
            "lines": lines,
            "judged": calls[path, "judged"],
            "not_judged": calls[path, "not-judged"],
        }


def _limits(seen: Observations, argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    calls = Counter[tuple[str, int, str]]()
    for each, count in seen.events("not-judged").items():
        calls[display_path(each.span.path), each.span.line, each.reason] += count
    for (path, line, reason), count in sorted(calls.items()):
        yield f"{path}:{line} ({counted(count, 'call')})", reason
    for call, count in seen.of(records.NotJudged).items():
        yield f"{call.subject} ({counted(count, 'call')})", f"not judged: {call.reason}"
    if idle := _lines(seen, "idle"):
        reason = f"no longer watched after {SCALAR_CALLS:,} runs with no arithmetic on arrays"
        yield counted(len(idle), "line"), reason
    yield from _unwatched_children(seen, own=False)
    if _ran_main(seen):
        yield from ((name, _NAMED_ONLY) for name in _unwatched_scripts(seen, argv))


def _judged_anything(seen: Observations) -> bool:
    skipped = {each.span for each in seen.events("not-judged")}
    computed = {each.span for each in seen.events("arrays")}
    return bool(seen.events("judged") or layers.measures(seen) or computed - skipped)


def _ran_main(seen: Observations) -> bool:
    """Whether a script or a test file was watched, and not only what one imports."""
    names = (file.module.rpartition(".")[2] for file in seen.of(WatchedFile))
    return any(name == "__main__" or "test" in name for name in names)


def _unwatched_scripts(seen: Observations, argv: Sequence[str]) -> list[str]:
    loaded = (*_paths(seen), *(each.subject for each in seen.of(Unwatched)))
    known = set(map(os.path.realpath, loaded))
    scripts = (name for name in argv[1:] if name.endswith(".py") and os.path.isfile(name))
    own = (name for name in scripts if WatchScope(()).covers(name, "__main__"))
    return [display_path(name) for name in own if os.path.realpath(name) not in known]


def _dropped(seen: Observations) -> Iterator[Row]:
    lines = defaultdict(list)
    for path, line in sorted(_lines(seen, "idle")):
        lines[path].append(line)
    for path, numbers in lines.items():
        yield {"file": display_path(path), "lines": ", ".join(map(str, numbers))}


def _unseen(
    seen: Observations, argv: Sequence[str], include: Sequence[str], *, failed: bool
) -> Iterator[Unchecked]:
    command = _brief(argv)
    if not seen.complete:
        reason = "some of what was seen could not be written down; is the temporary folder full?"
        yield Unchecked(command, reason)
    skipped, starts = seen.of(Unwatched), list(seen.of(ProcessStart))
    for each in sorted(skipped):
        subject = display_path(each.subject) if os.path.isabs(each.subject) else each.subject
        yield Unchecked(subject, each.reason)
    failures = seen.events("error")
    errors = sorted({(str(Location.of(e.span.path, e.span.line)), e.reason) for e in failures})
    yield from starmap(Unchecked, errors + _unwatched_children(seen, own=True))
    if not starts:
        if not skipped:
            reason = "it ran no Python, or ran it with -I, -E, -S or another PYTHONPATH"
            yield Unchecked(command, f"watching never started: {reason}")
        return
    if starts[0].unwatched:
        yield Unchecked(starts[0].unwatched, "only files are watched: put it in a script")
    elif not (_paths(seen) or skipped or failed):
        reason = "no source file outside site-packages was run; --include adds a package"
        yield Unchecked(command, reason)
    elif not _ran_main(seen) and (scripts := _unwatched_scripts(seen, argv)) and not failed:
        yield from (Unchecked(name, _NAMED_ONLY) for name in scripts)
    elif not (_judged_anything(seen) or skipped or failed):
        reason = "no watched line computed with arrays; --include PACKAGE watches a library"
        yield Unchecked(command, f"nothing was judged: {reason}")
    for package in include:
        if not any(is_within(file.module, package) for file in seen.of(WatchedFile)):
            yield Unchecked(f"--include {package}", "the program imported no source file of it")
