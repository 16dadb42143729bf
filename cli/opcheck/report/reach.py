"""Which of a baseline's entries a run looked at. It may drop no others."""

import os
import re
from collections.abc import Set
from pathlib import Path

from opcheck.report.baseline import Entry, composed
from opcheck.report.model import Report
from opcheck.report.paths import Rebaser, file_finder

_VARIANT = re.compile(r" \(.*\)", re.DOTALL)
"""After a unit's file: the target that it was built for, or the program that ran it."""


def reach(
    entries: Set[Entry], report: Report, rebase: Rebaser, complete: bool
) -> tuple[Set[Entry], Set[Entry]]:
    """The entries that the run examined, and those whose file is gone."""
    file_of = file_finder(rebase.folder)
    units = [rebase.text(unit) for unit in report.checked]
    checked = set(map(composed, units))
    seen = checked | {composed(rebase.text(unit)) for unit in report.included}
    tails = {unit[len(file_of(unit)) :] for unit in units}
    variants = tuple(filter(_VARIANT.fullmatch, tails))

    def was_skipped(unit: str) -> bool:
        return composed(unit) not in seen and bool(file_of(unit))

    def was_sought(entry: Entry) -> bool:
        if entry.unit.endswith(")") and " (" in entry.unit and not entry.unit.endswith(variants):
            return False
        path = Path(os.path.normpath(rebase.folder / entry.file))
        return report.searched is None or any(
            path.is_relative_to(os.path.abspath(folder)) for folder in report.searched
        )

    examined = {
        entry
        for entry in entries
        if composed(entry.unit) in checked and not any(map(was_skipped, entry.needs))
    }
    gone = {
        entry
        for entry in entries
        if not os.path.isabs(entry.file) and not os.path.exists(rebase.folder / entry.file)
    }
    # Only a run over everything shows that a deleted file's code did not move elsewhere.
    if complete and not any(was_skipped(entry.unit) for entry in entries - gone):
        examined |= set(filter(was_sought, gone))
    return examined, gone
