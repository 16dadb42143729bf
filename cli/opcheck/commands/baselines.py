"""--baseline and --update-baseline: a run's findings against the accepted ones."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opcheck.commands import terminal
from opcheck.commands.output import require_writable
from opcheck.errors import OpcheckError
from opcheck.plurals import counted
from opcheck.report import Finding, Report, Severity, Stale, baseline_file
from opcheck.report.baseline import Baseline, Comparison, Entry, compare
from opcheck.report.paths import Rebaser
from opcheck.report.reach import reach

_MAX_TWINS = 3


@dataclass(frozen=True)
class BaselineOption:
    path: Path
    update: bool

    @classmethod
    def open(cls, path: Path | None, update: bool) -> "BaselineOption | None":
        """Whatever is wrong with the file comes out here, before a long run."""
        if path is None:
            if update:
                raise OpcheckError("--update-baseline needs --baseline FILE")
            return None
        if update:
            require_writable(path)
        elif not os.path.exists(path):
            raise OpcheckError(f"there is no baseline {path}: --update-baseline records one")
        option = cls(path, update)
        option._read()
        return option

    def _read(self) -> Baseline:
        is_new = not os.path.exists(self.path) or not os.path.getsize(self.path)
        return {} if self.update and is_new else baseline_file.read(self.path)

    def apply(self, report: Report, ignored: Collection[str], *, complete: bool = True) -> Report:
        """`complete` says that the run checked all that it set out to."""
        if self.update and not report.interrupted:
            self._record(report, ignored, complete)
            return replace(
                report, findings=(), gate=replace(report.gate, baselined=len(report.findings))
            )
        if self.update:
            terminal.tell(f"left {self.path} as it was, since the run was interrupted")
        comparison = self._compare(self._read(), report, ignored, complete)
        stale = tuple(Stale(e.rule, e.subject, count) for e, count in comparison.stale.items())
        gate = replace(report.gate, baselined=sum(comparison.accepted), stale=stale)
        return replace(report, findings=_new(report.findings, comparison.accepted), gate=gate)

    def _record(self, report: Report, ignored: Collection[str], complete: bool) -> None:
        with baseline_file.locked(self.path):
            before = self._read()
            comparison = self._compare(before, report, ignored, complete)
            baseline_file.write(self.path, comparison.updated)
        held, dropped = sum(comparison.updated.values()), sum(comparison.stale.values())
        added = held + dropped - sum(before.values())
        changes = f"{added:,} added, {dropped:,} dropped"
        terminal.tell(f"{self.path} now holds {counted(held, 'finding')}: {changes}")

    def _compare(
        self, baseline: Baseline, report: Report, ignored: Collection[str], complete: bool
    ) -> Comparison:
        # Paths start from the baseline's folder, so that it serves a run from any other.
        rebase = Rebaser(Path(os.path.realpath(self.path.parent)), report.program)

        def entry(finding: Finding) -> Entry:
            found = Entry(
                command=report.command,
                subject=rebase.text(finding.subject),
                rule=finding.rule,
                severity=finding.severity,
                unit=rebase.text(finding.unit),
                needs=tuple(map(rebase.text, finding.needs)),
                file=rebase.source_of(finding),
            )
            note = replace(found, severity=Severity.NOTE)
            # A share at the threshold falls on either side of it from run to run.
            return note if finding.sampled and finding.tentative and note in baseline else found

        counted_as = _representatives(report.findings)
        kept = {index: position for position, index in enumerate(dict.fromkeys(counted_as))}
        tentative = {kept[index] for index in kept if report.findings[index].tentative}
        ours = {e for e in baseline if e.command == report.command and e.rule not in ignored}
        examined, gone = reach(set() if report.interrupted else ours, report, rebase, complete)
        found = [entry(report.findings[index]) for index in kept]
        comparison = compare(baseline, found, examined, gone, tentative)
        accepted = tuple(comparison.accepted[kept[index]] for index in counted_as)
        return replace(comparison, accepted=accepted)


def _representatives(findings: Sequence[Finding]) -> list[int]:
    """Each finding's own index or, if it is sampled, that of the worst with its subject."""
    worst: dict[tuple[str, str], int] = {}
    for index, finding in sorted(enumerate(findings), key=lambda each: each[1].severity.rank):
        worst.setdefault((finding.rule, finding.subject), index)
    return [worst[f.rule, f.subject] if f.sampled else index for index, f in enumerate(findings)]


def _new(findings: Sequence[Finding], accepted: Sequence[bool]) -> tuple[Finding, ...]:
    """Copies of a fault are alike, so a new one also says where the others are."""
    pairs = list(zip(findings, accepted, strict=True))
    twins = defaultdict(list)
    for finding, known in pairs:
        if known and finding.location:
            twins[finding.rule, finding.subject].append(str(finding.location))

    def explained(finding: Finding) -> Finding:
        if not (places := twins[finding.rule, finding.subject]):
            return finding
        where = ", ".join(places[:_MAX_TWINS]) + (" and others" if places[_MAX_TWINS:] else "")
        detail = f"the baseline accepts {len(places)} like this; the new one is here or at {where}"
        return replace(finding, details=(*finding.details, detail))

    return tuple(explained(finding) for finding, known in pairs if not known)
