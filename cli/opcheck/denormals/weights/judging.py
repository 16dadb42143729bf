"""Turns the counts into findings, tables and a conclusion."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from opcheck.denormals.weights.rules import SUBNORMAL_WEIGHTS
from opcheck.denormals.weights.tensors import COUNTED, Count
from opcheck.guest.scans import WIDENED
from opcheck.inputs import first_few
from opcheck.plurals import counted
from opcheck.report import Bars, Finding, Key, Origin, Row, Severity, Table

Counts = Mapping[str, Sequence[Count]]
"""The counts of each file, by its display path."""

_TINY = "tiny: normal, but the product of two is subnormal in their own type."
_WORST = 5


def is_widened(count: Count) -> bool:
    """Whether CPUs convert the tensor to float32 to compute, which makes its subnormals normal."""
    return COUNTED[count.dtype].real.name == WIDENED


def _affected(counts: Counts, *, widened: bool = False) -> list[tuple[str, Count]]:
    """The tensors with slow subnormals, or with float16 ones, and their files. The worst first."""
    each = ((file, c) for file in counts for c in counts[file] if is_widened(c) == widened)
    return sorted((pair for pair in each if pair[1].subnormal), key=lambda pair: -pair[1].subnormal)


def _percent(part: int, whole: int) -> str:
    share = 100 * part / whole
    return f"{share:.3g}%" if share >= 0.001 else "under 0.001%"


def _finding(file: str, count: Count, group: str, fix: str) -> Finding:
    widened = is_widened(count)
    details = []
    if widened:
        details.append("these cost no time: a CPU computes with float16 as float32")
    elif count.only_subnormal:
        details.append("it has no normal value, so flushing sets the whole tensor to zero")
    elif count.tiny:
        tiny = counted(count.tiny, "normal value")
        details.append(f"it also has {tiny} so small that a product of two would be subnormal")
    values = counted(count.size, f"{count.dtype} value")
    verb = "is" if count.subnormal == 1 else "are"
    return Finding(
        rule=SUBNORMAL_WEIGHTS.name,
        severity=Severity.NOTE if widened else SUBNORMAL_WEIGHTS.severity,
        key=Key(file=file, code=count.name),
        message=(
            f"{count.subnormal:,} of {values} in {count.name} {verb} subnormal "
            f"({_percent(count.subnormal, count.size)})"
        ),
        details=tuple(details),
        fix="none is needed" if widened else fix,
        evidence={
            **_numbers(file, count),
            "count": count.subnormal,
            "only_subnormal": count.only_subnormal,
        },
        group=group,
        origin=Origin(Key(file=file)),
    )


def _numbers(file: str, count: Count) -> Row:
    return {
        "file": file,
        "tensor": count.name,
        "dtype": count.dtype,
        "values": count.size,
        "share": count.subnormal / count.size if count.size else 0.0,
        "tiny": count.tiny,
    }


def _short_names(files: Collection[str]) -> dict[str, str]:
    """Map each path to what follows their common folder, which can be long in a hub's cache."""
    levels = zip(*(file.split("/")[:-1] for file in files), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {file: "/".join(file.split("/")[shared:]) for file in files}


def findings(counts: Counts, copy: Path | None = None) -> tuple[Finding, ...]:
    """Worst first, in two groups: the slow subnormals, and the float16 ones."""
    found, names = [], _short_names(counts)
    fix = "add --flush-to OUT to set them to zero in a copy"
    fix = f"use {copy}, in which they are zero" if copy else fix
    for widened, noun in ((False, "subnormal value"), (True, "subnormal float16 value")):
        alike = _affected(counts, widened=widened)
        files = {names[file] for file, _ in alike}
        owner = f"{min(files)} has" if len(files) == 1 else f"{len(files):,} files have"
        values = counted(sum(count.subnormal for _, count in alike), noun)
        group = f"{owner} {values}, in {counted(len(alike), 'tensor')}"
        found += [_finding(file, count, group, fix) for file, count in alike]
    return tuple(found)


def _totals(file: str, tensors: Sequence[Count]) -> Iterator[Row]:
    for dtype in dict.fromkeys(count.dtype for count in tensors):
        alike = [count for count in tensors if count.dtype == dtype]
        yield {
            "file": file,
            "dtype": dtype,
            "tensors": len(alike),
            "values": sum(count.size for count in alike),
            "subnormal": sum(count.subnormal for count in alike),
            "tiny": sum(count.tiny for count in alike),
        }


def tables(counts: Counts) -> tuple[Table, ...]:
    names = _short_names(counts)
    totals = [row for file, short in names.items() for row in _totals(short, counts[file])]
    totals.sort(key=lambda row: not row["subnormal"])
    worst: list[Row] = [
        {
            "file": names[file],
            "tensor": c.name,
            "percent": 100 * c.subnormal / c.size,
            "subnormal": c.subnormal,
        }
        for file, c in _affected(counts)[:_WORST]
    ]
    labels = ("file", "tensor") if len({row["file"] for row in worst}) > 1 else ("tensor",)
    is_lone = len(worst) == 1  # Its finding says all that the table would.
    bars = Bars(labels=labels, value="percent", unit="%", after=("subnormal",))
    rows = [{**_numbers(f, c), "subnormal": c.subnormal} for f in counts for c in counts[f]]
    return (
        Table("files", "Floating-point weights", tuple(totals), caption=_TINY, detail=True),
        Table("worst", "The tensors with the most subnormals", tuple(worst), bars, detail=is_lone),
        Table("tensors", "Each tensor", tuple(rows), detail=True),
    )


def conclusion(counts: Counts, copy: Path | None, *, is_complete: bool) -> str:
    tensors = [count for file in counts.values() for count in file]
    if not tensors:
        return "There are no floating-point tensors, and other types have no subnormals."
    where = f"{counted(len(tensors), 'floating-point tensor')} in {counted(len(counts), 'file')}"
    if not (slow := [count for _, count in _affected(counts)]):
        but = ", except harmless float16 ones" if _affected(counts, widened=True) else ""
        return f"No subnormal values in {where}{but}."
    values = counted(sum(count.subnormal for count in slow), "subnormal value")
    step = "Add --flush-to OUT to write a copy with them set to zero."
    if copy:
        caution = "" if is_complete else ", once you have dealt with what is unchecked"
        step = f"Use {copy} instead{caution}."
    if zeroed := [count.name for count in slow if count.only_subnormal]:
        whole = f"{counted(len(zeroed), 'whole tensor')} to zero ({first_few(zeroed)})"
        step += f" Flushing sets {whole}, which can break a model that divides by one."
    return f"Found {values}, in {len(slow):,} of {where}. They slow some CPUs down. {step}"
