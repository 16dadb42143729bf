"""Rules, and the findings that they raise."""

import enum
import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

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
    """What a report carries of a rule, so that a saved one outlives the definition."""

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

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.path, self.line, self.column) if part)


def display_path(path: str | Path) -> str:
    """`path` relative to the working directory when it lies below it, otherwise absolute."""
    for candidate in (Path(os.path.abspath(path)), Path(os.path.realpath(path))):
        if candidate.is_relative_to(Path.cwd()):
            return candidate.relative_to(Path.cwd()).as_posix()
    return os.path.abspath(path)


@dataclass(frozen=True, kw_only=True)
class Finding:
    rule: str
    severity: Severity
    subject: str
    """What is at fault. Baselines key on it, so it holds no line number, timing or address."""
    message: str
    """The headline: one sentence."""
    fix: str
    details: tuple[str, ...] = ()
    """The evidence in words, a fact a line."""
    location: Location | None = None
    snippet: str | None = None
    """The source line at `location`."""
    span: int = 1
    """How many characters of the snippet to underline."""
    evidence: Mapping[str, Value] = field(default_factory=dict)
    reproducer: str | None = None
    group: str | None = None
    """A title shared by the findings that have one cause. The first stands for the rest."""
    unit: str = ""
    """The entry of `Report.checked` that this finding comes from."""
    needs: tuple[str, ...] = ()
    """Further units without which it cannot be judged, such as the header that it is in, or the
    file that defines the function that a value is passed to."""
    tentative: bool = False
    """A fuller run might rate it lower, as one that sees the function that it is passed to."""
    sampled: bool = False
    """How many findings share its subject is a matter of chance, so a baseline counts one."""
    blocks: tuple[str, ...] = ()
    """The units that cannot be checked until it is fixed. If it is left out, they are unchecked."""
    anchor: Location | None = None
    """Where a code host should show it, from the repository's root; line 0 is the whole file.
    The command fills this in."""


@dataclass(frozen=True)
class Unchecked:
    """Something that should have been checked and was not."""

    subject: str
    reason: str
