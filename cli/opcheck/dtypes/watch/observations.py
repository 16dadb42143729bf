"""What the watched processes wrote down, merged."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opcheck.guest.watch.journal import INTACT, JOURNAL
from opcheck.guest.watch.sites import Place

Number = int | float


@dataclass(frozen=True)
class Loss:
    side: int
    """0 for the left operand."""
    value: Number
    becomes: Number


@dataclass(frozen=True, kw_only=True)
class Mix:
    place: Place
    library: str
    dtypes: tuple[str, str]
    forms: tuple[str, str]
    """array, 0-d, scalar (a library's own), weak (jax's) or python."""
    result: str
    on_purpose: bool = False
    """Under autocast."""
    lost: Loss | None = field(default=None, compare=False)
    count: int = field(default=1, compare=False)


@dataclass(frozen=True, kw_only=True)
class Drift:
    place: Place
    library: str
    op: str
    dtype: str
    result: str
    axis: int | tuple[int, ...] | None
    shape: tuple[int, ...] = field(compare=False)
    terms: int = field(compare=False)
    has_dtype: bool = field(compare=False)
    index: tuple[int, ...] = field(compare=False)
    got: float | str = field(compare=False)
    """Complex numbers are text."""
    want: float | str = field(compare=False)
    count: int = field(default=1, compare=False)


@dataclass(frozen=True, order=True)
class UnwatchedChild:
    argv: tuple[str, ...]
    cause: str
    is_own: bool
    """It runs a file that would have been watched, and not, say, a library's probe."""


@dataclass
class Observations:
    """Filled in as the journal is read."""

    complete: bool = True
    processes: int = 0
    unwatched_text: str | None = None
    """How the first interpreter got code that is in no file."""
    files: dict[str, set[str]] = field(default_factory=dict)
    """Path -> the names under which it was loaded."""
    skipped_files: dict[str, str] = field(default_factory=dict)
    """Path -> reason."""
    skipped_parts: dict[str, str] = field(default_factory=dict)
    children: set[UnwatchedChild] = field(default_factory=set)
    with_arrays: set[Place] = field(default_factory=set)
    idle: set[Place] = field(default_factory=set)
    judged: Counter[Place] = field(default_factory=Counter)
    not_judged: Counter[tuple[Place, str, str]] = field(default_factory=Counter)
    """Calls, by place, operation and reason."""
    faults: dict[Place, str] = field(default_factory=dict)
    mixes: dict[Mix, Mix] = field(default_factory=dict)
    drifts: dict[Drift, Drift] = field(default_factory=dict)


def read_journal(folder: Path) -> Observations:
    seen = Observations(complete=(folder / INTACT).exists())
    # A tally is written again as it grows, and only its last state counts.
    latest: dict[object, Any] = {}
    for number, record in enumerate(_records(folder / JOURNAL, seen)):
        key = record.get("tally", number)
        if key not in latest or record["count"] > latest[key]["count"]:
            latest[key] = record
    for record in latest.values():
        _add(seen, record)
    return seen


def _records(journal: Path, seen: Observations) -> Iterator[Any]:
    try:
        with journal.open("rb") as lines:
            for line in filter(bytes.strip, lines):
                try:
                    yield json.loads(line)
                except ValueError:
                    seen.complete = False
    except OSError:
        seen.complete = False


def _add(seen: Observations, record: Any) -> None:
    kind = record["kind"]
    if kind == "start":
        seen.unwatched_text = seen.unwatched_text if seen.processes else record["unwatched"]
        seen.processes += 1
    elif kind == "file":
        seen.files.setdefault(record["path"], set()).add(record["module"])
    elif kind == "child":
        seen.children.add(UnwatchedChild(tuple(record["argv"]), record["cause"], record["is_own"]))
    elif kind == "skipped" and "path" in record:
        seen.skipped_files[record["path"]] = record["reason"]
    elif kind == "skipped":
        seen.skipped_parts[record["subject"]] = record["reason"]
    else:
        # pytest's pass renumbers the expressions of a file that is also imported plainly.
        _add_at(seen, replace(Place.parse(record["site"]), expression=""), record)


def _add_at(seen: Observations, place: Place, record: Any) -> None:
    match record["kind"]:
        case "arrays":
            seen.with_arrays.add(place)
        case "idle":
            seen.idle.add(place)
        case "judged":
            seen.judged[place] += record["count"]
        case "not-judged":
            seen.not_judged[place, record["op"], record["reason"]] += record["count"]
        case "fault":
            seen.faults[place] = record["reason"]
        case "mix":
            lost = record["lost"] and Loss(*record["lost"])
            mix = Mix(**{**_facts(record), "place": place, "lost": lost})
            if old := seen.mixes.get(mix):
                mix = replace(old, count=old.count + mix.count, lost=old.lost or mix.lost)
            seen.mixes[mix] = mix
        case "drift":
            drift = Drift(place=place, **_facts(record))
            if first := seen.drifts.get(drift):
                drift = replace(first, count=first.count + drift.count)
            seen.drifts[drift] = drift


def _facts(record: Any) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in record.items()
        if key not in ("kind", "site", "tally")
    }
