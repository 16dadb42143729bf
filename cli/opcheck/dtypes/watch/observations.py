"""Reads the journal, and merges what the watched processes reported."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any, TypeVar

from opcheck.guest.codec import decode
from opcheck.guest.watch import records
from opcheck.guest.watch.invocations import INTACT, JOURNAL
from opcheck.guest.watch.launches import unwatched_child
from opcheck.guest.watch.layers import records as layer_records
from opcheck.guest.watch.records import JournalLine, SiteEvent
from opcheck.guest.watch.scope import WatchScope
from opcheck.process.census import RunningCommand

R = TypeVar("R")

_KINDS = (*vars(records).values(), *vars(layer_records).values())
_RECORD: Any = reduce(or_, (kind for kind in _KINDS if hasattr(kind, "kind")))
"""The union of every record that names its kind."""


@dataclass(frozen=True)
class Observations:
    counts: Counter[object]
    """In the order in which the records first appeared."""
    complete: bool

    def of(self, kind: type[R]) -> Counter[R]:
        return Counter({seen: n for seen, n in self.counts.items() if isinstance(seen, kind)})

    def events(self, name: str) -> Counter[SiteEvent]:
        return Counter({seen: n for seen, n in self.of(SiteEvent).items() if seen.event == name})


def read_journal(folder: Path) -> Observations:
    complete = (folder / INTACT).exists() and (folder / JOURNAL).exists()
    latest: dict[str, JournalLine] = {}
    for text in b"".join(map(Path.read_bytes, sorted(folder.glob(f"{JOURNAL}*")))).splitlines():
        try:
            line = decode(JournalLine, json.loads(text))
            line.record = decode(_RECORD, line.record)
        except ValueError:
            complete = complete and not text
            continue
        if line.count >= latest.get(line.tally, line).count:
            latest[line.tally] = line
    counts = Counter[object]()
    for line in latest.values():
        counts[line.record] += line.count
    return Observations(counts, complete)


def add_unwatched_children(
    seen: Observations, started: Sequence[RunningCommand], include: Sequence[str]
) -> None:
    """Of the commands that were seen running, those that ran the user's code without a watcher."""
    scope = WatchScope(include)
    children = (unwatched_child(scope, c.argv, c.folder, c.environment) for c in started)
    seen.counts.update(child for child in children if child and child.is_own)
