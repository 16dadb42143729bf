"""--baseline and --update-baseline: a run's findings against the accepted ones."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click

from opcheck import files
from opcheck.baseline import storage
from opcheck.baseline.accepting import RunSettings, compare_report
from opcheck.baseline.matching import Baseline
from opcheck.commands import terminal
from opcheck.commands.output import require_writable
from opcheck.errors import OpcheckError
from opcheck.plurals import counted
from opcheck.report import Finding, Report, Stale, display_path
from opcheck.report.paths import Rebaser
from opcheck.report.programs import HIDDEN

_VISIBILITY_FLAGS = (
    "--define", "--include", "--std", "--compile-db", "--api", "--allocator", "--contract",
    "--result", "--dim", "--warmup", "--size",
)  # fmt: skip
"""The flags that decide which faults a run can see in the units that it checks."""
_MAX_COPIES = 3


@dataclass(frozen=True)
class BaselineOption:
    path: Path
    update: bool

    @classmethod
    def open(cls, path: Path | None, update: bool) -> "BaselineOption":
        """Check the file now, so that a fault in it is known before a long run."""
        if path is None:
            raise OpcheckError("--update-baseline needs --baseline FILE")
        if update:
            require_writable(path)
        elif not os.path.exists(path):
            raise OpcheckError(f"there is no baseline {path}: --update-baseline records one")
        option = cls(path, update)
        option._read()
        return option

    def _read(self) -> Baseline:
        is_new = not os.path.exists(self.path) or not os.path.getsize(self.path)
        return {} if self.update and is_new else storage.read(self.path)

    def apply(self, report: Report, run: RunSettings) -> Report:
        """The report without the findings that the baseline accepts."""
        if self.update and not report.interrupted:
            self._record(report, run)
            gate = replace(report.gate, baselined=len(report.findings))
            return replace(report, findings=(), gate=gate)
        if self.update:
            terminal.tell(f"left {self.path} as it was, since the run was interrupted")
        comparison = compare_report(self._read(), report, run, self._rebase)
        stale = tuple(Stale(e.rule, str(e.key), count) for e, count in comparison.stale.items())
        gate = replace(report.gate, baselined=sum(comparison.accepted), stale=stale)
        return replace(report, findings=_new(report.findings, comparison.accepted), gate=gate)

    def _record(self, report: Report, run: RunSettings) -> None:
        with files.locked(self.path):
            before = self._read()
            comparison = compare_report(before, report, run, self._rebase)
            storage.write(self.path, comparison.updated)
        for entry, count in comparison.stale.items():
            terminal.tell(f"dropped {entry.rule}: {entry.key}" + f" ({count} times)" * (count > 1))
        held, dropped = sum(comparison.updated.values()), sum(comparison.stale.values())
        changes = f"{held + dropped - sum(before.values()):,} added, {dropped:,} dropped"
        terminal.tell(f"{self.path} now holds {counted(held, 'finding')}: {changes}")

    @property
    def _rebase(self) -> Rebaser:
        return Rebaser(storage.folder_of(self.path))

    def settings(self, report: Report, ignored: Collection[str]) -> RunSettings:
        is_complete = not (report.unchecked or report.extent.blocked)
        options = self._options(click.get_current_context())
        return RunSettings(ignored=ignored, options=options, complete=is_complete)

    def _options(self, ctx: click.Context) -> tuple[str, ...]:
        """The run's `_VISIBILITY_FLAGS`, with paths relative to the baseline's folder."""
        words = []
        for parameter in ctx.command.params:
            value = ctx.params.get(str(parameter.name))
            if value and (flag := parameter.opts[-1]) in _VISIBILITY_FLAGS:
                items = value if isinstance(value, tuple) else (value,)
                words += [f"{flag}={self._spell(item)}" for item in items]
        return tuple(sorted(set(words)))

    def _spell(self, value: object) -> str:
        if isinstance(value, Path):
            return self._rebase.path(display_path(value))
        # -DTOKEN="…" may be a secret, so string values are hidden.
        return re.sub(r"=.*\".*", f"={HIDDEN}", str(value).removeprefix("-D"), flags=re.DOTALL)


def _new(findings: Sequence[Finding], accepted: Sequence[bool]) -> tuple[Finding, ...]:
    """The findings that are not accepted.

    Identical statements share a key, so a new copy also says where the accepted ones are.
    """
    pairs = list(zip(findings, accepted, strict=True))
    copies = defaultdict(list)
    for finding, known in pairs:
        if known and finding.location:
            copies[finding.rule, finding.key].append(str(finding.location))

    def explained(finding: Finding) -> Finding:
        if not (places := copies[finding.rule, finding.key]):
            return finding
        where = ", ".join(places[:_MAX_COPIES]) + (" and others" if places[_MAX_COPIES:] else "")
        detail = f"the baseline accepts {len(places)} like this; the new one is here or at {where}"
        return replace(finding, details=(*finding.details, detail))

    return tuple(explained(finding) for finding, known in pairs if not known)
