"""Describes a place that meets subnormals: its source line, its code and its instructions."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from opcheck.binary.demangling import short_symbol
from opcheck.binary.lines import SourceLine
from opcheck.denormals.ratios import Ratio, Timing, factor, severity
from opcheck.denormals.workloads.instructions import InstructionKind, kinds_in, kinds_to_time
from opcheck.denormals.workloads.judging.answers import library_name
from opcheck.denormals.workloads.ownership import is_own
from opcheck.denormals.workloads.sites import CodePlace, SubnormalSite
from opcheck.inputs import first_few
from opcheck.report import Location, Row, display_path

_LONGEST_NAME = 28

Penalties = Mapping[InstructionKind, Ratio | None]


def locate(site: SubnormalSite | None) -> dict[str, Any]:
    """The `location` and `snippet` of a finding at `site`."""
    if site is None or (line := site.place.line) is None:
        return {}
    text = ""
    with suppress(OSError), open(line.path, encoding="utf-8-sig", errors="replace") as file:
        text = next(itertools.islice(file, line.line - 1, None), "").rstrip("\n")
    return {"location": Location.of(line.path, line.line), "snippet": text or None}


def shown(line: SourceLine) -> str:
    return f"{display_path(line.path).rpartition('-packages/')[2]}:{line.line}"


def short_name(place: CodePlace) -> str:
    symbol = place.symbol
    name = short_symbol(symbol).rpartition("::")[2] if symbol else library_name(place.library)
    # The end of a generated name, such as Cython's, is its most telling part.
    return name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :]


def code_name(site: SubnormalSite) -> str:
    library, symbol = library_name(site.place.library), site.place.symbol
    return f"{short_symbol(symbol)} ({library})" if symbol else library


def whereabouts(site: SubnormalSite) -> Iterator[str]:
    place = site.place
    offset = f" at offset {site.offset:#x}" if place.library and not place.symbol else ""
    source = f", {shown(site.source)}" if site.source and site.source != place.line else ""
    if place.library:
        yield f"in {code_name(site)}{offset}{source}"
    if place.native and place.python:
        yield f"called from {shown(place.python)}"
    elif place.python and site.through and site.through != place.python:
        yield f"through {shown(site.through)}"
    if others := list(dict.fromkeys(map(short_name, (place, *site.others))))[1:]:
        yield f"and in {first_few(others)}"
    if place.line is None and is_own(place.library):
        yield (
            "build it with -g to see the line" if place.symbol else "it is stripped, so has no line"
        )


def _cost(ratio: Ratio | None) -> str:
    if ratio is None:
        return "not timed"
    if ratio.outcome == Timing.SLOWER:
        return f"up to {factor(ratio.median)} slower on subnormals on this CPU, timed alone"
    return f"{'no' if ratio.outcome == Timing.NO_PENALTY else 'not clearly'} slower on this CPU"


def instruction_costs(site: SubnormalSite, penalties: Penalties) -> Iterator[str]:
    """The kinds of instruction, grouped by their cost. Only the kinds at alarms were timed."""
    kinds = (kinds_to_time if site.is_alarm else kinds_in)(site.traps)
    names = dict.fromkeys(map(str, kinds))
    if not site.is_alarm:
        yield from [f"instructions: {', '.join(names)}"] if names else []
        return
    by_cost = defaultdict(list)
    for name in names:
        ratios = (penalties.get(kind) for kind in kinds if str(kind) == name)
        by_cost[_cost(max(filter(None, ratios), key=severity, default=None))].append(name)
    for cost, alike in by_cost.items():
        yield f"{', '.join(alike)}: {cost}"


def instruction_rows(site: SubnormalSite, penalties: Penalties) -> Iterator[Row]:
    for kind in kinds_in(site.traps):
        ratio = penalties.get(kind)
        cost: Row = {"verdict": str(ratio.outcome), "slowdown": ratio.median} if ratio else {}
        yield {"kind": kind.kind, "dtype": kind.dtype, "isa": kind.isa, "this_cpu": cost or None}
