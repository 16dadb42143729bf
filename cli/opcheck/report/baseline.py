"""Which findings are already accepted, and what the baseline should hold after a run."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass

from opcheck.report.findings import Severity


@dataclass(frozen=True, order=True, kw_only=True)
class Entry:
    """A finding without its line, its message or its measurements."""

    command: str
    subject: str
    rule: str
    severity: Severity
    unit: str = ""
    needs: tuple[str, ...] = ()
    file: str = ""
    """The source file, library or checkpoint, if there is one."""


Baseline = Mapping[Entry, int]
"""How many copies of each are accepted."""


@dataclass(frozen=True)
class Comparison:
    accepted: tuple[bool, ...]
    """For each finding."""
    stale: Baseline
    updated: Baseline


def composed(text: str) -> str:
    """File systems differ on whether é is one character or two."""
    return unicodedata.normalize("NFC", text)


def _identity(entry: Entry) -> Hashable:
    return entry.command, entry.rule, composed(entry.subject)


def _identity_in_unit(entry: Entry) -> Hashable:
    return _identity(entry), composed(entry.unit)


def _identity_in_any_file(entry: Entry) -> Hashable:
    # If the file is itself the subject, as a library is, only its folder and version may change.
    rest = entry.subject.replace(entry.file, "", 1) or os.path.basename(entry.file).split(".")[0]
    return entry.command, entry.rule, composed(rest)


def _identity_under_any_rule(entry: Entry) -> Hashable:
    return entry.command, composed(entry.subject)


def _identity_in_any_function(entry: Entry) -> Hashable:
    """A subject in source code is `file: function: code`, or `file: code`."""
    return entry.command, entry.rule, composed(entry.file), entry.subject.rpartition(": ")[2]


def _lacks_function(entry: Entry) -> bool:
    return entry.subject.rpartition(": ")[0] == entry.file


def compare(
    baseline: Baseline,
    found: Sequence[Entry],
    examined: Set[Entry],
    gone: Set[Entry] = frozenset(),
    tentative: Set[int] = frozenset(),
) -> Comparison:
    """Pair each finding with an accepted copy, the closest first.

    This run would have seen the faults of the `examined` entries, were they still there. The files
    of the `gone` ones no longer exist, but their code may live on where this run did not look.
    `tentative` has the indexes of the findings that a fuller run might rate lower.
    """
    vacated = examined | gone
    spare = Counter(baseline)
    partners: list[Entry | None] = [None] * len(found)

    worst_first = sorted(enumerate(found), key=lambda each: each[1].severity.rank)

    def pair(
        key: Callable[[Entry], Hashable],
        entries: Set[Entry],
        only: Set[int] | None = None,
        *,
        as_notes: bool = False,
    ) -> None:
        offers: dict[Hashable, list[Entry]] = defaultdict(list)
        for entry in sorted(entries, reverse=True):
            if spare[entry]:
                offers[key(entry), entry.severity.rank].append(entry)
        for index, finding in worst_first:
            if only is not None and index not in only:
                continue
            # An accepted note does not cover the warning that it has become.
            for rank in range((Severity.NOTE if as_notes else finding.severity).rank, -1, -1):
                if not partners[index] and (stack := offers.get((key(finding), rank))):
                    partners[index] = stack[-1]
                    spare[stack[-1]] -= 1
                    if not spare[stack[-1]]:
                        stack.pop()

    pair(_identity_in_unit, baseline.keys())
    # A header's fault belongs to whichever file was first seen to include it.
    pair(_identity, examined)
    pair(_identity, baseline.keys())
    # Code that moved to another file has left its entry behind; code that was copied has not.
    pair(_identity_in_any_file, vacated)
    # While a file does not build, its faults are known without their functions.
    pair(_identity_in_any_function, set(filter(_lacks_function, baseline)))
    bare = {index for index, finding in enumerate(found) if _lacks_function(finding)}
    pair(_identity_in_any_function, baseline.keys(), bare)
    # The run that recorded these saw files that this one did not, so its rating stands.
    better_informed = {entry for entry in baseline.keys() - examined if entry.needs}
    pair(_identity_under_any_rule, better_informed, tentative, as_notes=True)

    updated = Counter(
        {e: spare[e] if e in gone else baseline[e] for e in baseline.keys() - examined}
    )
    updated += Counter(
        finding
        for finding, partner in zip(found, partners, strict=True)
        if partner is None or partner in vacated
    )
    stale = {entry: spare[entry] for entry in sorted(examined) if spare[entry]}
    return Comparison(tuple(partner is not None for partner in partners), stale, updated)
