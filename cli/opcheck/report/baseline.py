"""Which findings are already accepted, and what the baseline should hold after a run."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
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
    file: str = ""
    """The source file, if there is one."""


Baseline = Mapping[Entry, int]
"""How many copies of each are accepted."""


@dataclass(frozen=True)
class Comparison:
    accepted: tuple[bool, ...]
    """For each finding."""
    stale: Baseline
    updated: Baseline


def _identity(entry: Entry) -> Hashable:
    return entry.command, entry.rule, entry.subject


def _identity_in_unit(entry: Entry) -> Hashable:
    return _identity(entry), entry.unit


def _identity_in_any_file(entry: Entry) -> Hashable:
    return entry.command, entry.rule, entry.subject.replace(entry.file, "", 1)


def compare(
    baseline: Baseline, found: Sequence[Entry], was_examined: Callable[[Entry], bool]
) -> Comparison:
    """Pair each finding with an accepted copy, the closest first.

    `was_examined` says whether this run would have seen an entry's fault, were it still there.
    """
    examined = {entry for entry in baseline if was_examined(entry)}
    spare = Counter(baseline)
    partners: list[Entry | None] = [None] * len(found)

    def pair(key: Callable[[Entry], Hashable], may_pair: Callable[[Entry, Entry], bool]) -> None:
        offers: dict[Hashable, list[Entry]] = defaultdict(list)
        for entry in sorted(+spare, key=lambda entry: (-entry.severity.rank, entry)):
            offers[key(entry)].append(entry)
        for index, finding in sorted(enumerate(found), key=lambda each: each[1].severity.rank):
            candidates = [] if partners[index] else offers[key(finding)]
            for entry in candidates:
                # An accepted note does not cover the warning that it has become.
                if entry.severity.rank <= finding.severity.rank and may_pair(finding, entry):
                    partners[index] = entry
                    spare[entry] -= 1
                    if not spare[entry]:
                        candidates.remove(entry)
                    break

    own = {_identity_in_unit(entry) for entry in baseline}
    pair(_identity_in_unit, lambda finding, entry: True)
    # A header's fault belongs to whichever file was seen to include it. But a unit that has
    # used up its own copies has a new one, and may not borrow from a unit that was not run.
    pair(_identity, lambda f, entry: entry in examined or _identity_in_unit(f) not in own)
    # Code that moved to another file has left its entry behind; code that was copied has not.
    pair(_identity_in_any_file, lambda finding, entry: entry in examined)

    updated = Counter({entry: count for entry, count in baseline.items() if entry not in examined})
    updated.update(
        finding
        for finding, partner in zip(found, partners, strict=True)
        if partner is None or partner in examined
    )
    stale = {entry: spare[entry] for entry in sorted(examined) if spare[entry]}
    return Comparison(tuple(partner is not None for partner in partners), stale, updated)
