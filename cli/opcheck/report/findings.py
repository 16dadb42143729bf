"""Rules, and the findings that they raise."""

import enum
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from opcheck.report.keys import Key, display_path

Value: TypeAlias = "bool | int | float | str | Sequence[Value] | Mapping[str, Value] | None"
"""Anything that JSON can carry. Non-finite floats are allowed here and spelt out there."""


class Severity(enum.StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"

    @property
    def rank(self) -> int:
        """0 for the worst."""
        return list(Severity).index(self)


@dataclass(frozen=True)
class RuleText:
    """A rule's text as a report stores it, so that a saved report renders in any release."""

    summary: str
    help: str
    """Paragraphs, with code indented by four spaces. The first says what the rule means."""


@dataclass(frozen=True)
class Rule:
    name: str
    severity: Severity
    summary: str
    """One line, without a full stop."""
    meaning: str
    why: str
    example: str
    """Code, shown as it is."""
    fix: str

    @property
    def text(self) -> RuleText:
        example = textwrap.indent(textwrap.dedent(self.example).strip("\n"), "    ")
        return RuleText(self.summary, f"{self.meaning}\n\n{self.why}\n\n{example}\n\n{self.fix}")


@dataclass(frozen=True)
class Location:
    path: str
    line: int
    column: int | None = None
    """From 1, in characters of the line."""

    @classmethod
    def of(cls, path: str | Path, line: int, column: int | None = None) -> "Location":
        return cls(display_path(path), line, column)

    def after(self, characters: int) -> "Location | None":
        """Further along the line, if the column is known."""
        return Location(self.path, self.line, self.column + characters) if self.column else None

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.path, self.line, self.column) if part)


@dataclass(frozen=True)
class Step:
    """One step on the way from a fault's cause to its harm."""

    location: Location | None
    text: str


@dataclass(frozen=True)
class Origin:
    """The part of a run that a finding comes from. Baselines need it; readers do not."""

    unit: Key = field(default_factory=Key)
    """Its entry in `Extent.checked`."""
    needs: tuple[Key, ...] = ()
    """Further units without which it cannot be judged, such as the header that it is in."""
    blocks: tuple[Key, ...] = ()
    """The units that cannot be checked until it is fixed."""
    tentative: bool = False
    """A run over more files, or with more samples, might rate it lower."""
    sampled: bool = False
    """How many findings share its key is a matter of chance, so a baseline counts one."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    rule: str
    severity: Severity
    key: Key
    """What is at fault."""
    message: str
    """The headline: one sentence."""
    fix: str
    """Prose. Lines that are indented by four spaces are code, and are never wrapped."""
    details: tuple[str, ...] = ()
    """The evidence in words, one fact in each item."""
    location: Location | None = None
    snippet: str | None = None
    """The source line at `location`."""
    end: Location | None = None
    """Just past the last character of the code at fault."""
    trace: tuple[Step, ...] = ()
    evidence: Mapping[str, Value] = field(default_factory=dict)
    reproducer: str | None = None
    group: str | None = None
    """A title shared by the findings that have one cause. Text shows the first in full."""
    spelling: str = ""
    """Shown in place of the key, which must stay as baselines have it."""
    origin: Origin = field(default_factory=Origin)
    anchor: Location | None = None
    """Where a code host should show it, from the repository's root; line 0 is the whole file.
    The command fills this in."""

    @property
    def target(self) -> str:
        """The architecture that it holds for, if it depends on one."""
        return str(self.evidence.get("arch") or "")

    @property
    def span(self) -> int:
        """How many characters of the snippet are at fault."""
        start, end = self.location, self.end
        if not (start and start.column and end and end.column):
            return 1
        last = end.column if end.line == start.line else len((self.snippet or "").rstrip()) + 1
        return max(1, last - start.column)


@dataclass(frozen=True)
class Unchecked:
    """Something that should have been checked and was not."""

    subject: Key | str
    """A key if it names a file, which can then be given from the repository's root."""
    reason: str
