"""From counts to findings and tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from opcheck.denormals.weights.rules import SUBNORMAL_WEIGHTS
from opcheck.denormals.weights.tensors import Count
from opcheck.report import Finding, Row, Severity, Table

Counts = Mapping[str, Sequence[Count]]
"""By file."""

_TINY = "tiny: normal, but so small that the product of two is subnormal in their own type."


def is_widened(count: Count) -> bool:
    """CPUs compute with these as float32, in which their subnormals are normal."""
    return count.dtype in ("float16", "complex32")


def quantity(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _percent(part: int, whole: int) -> str:
    share = 100 * part / whole
    return f"{share:.3g}%" if share >= 0.001 else "under 0.001%"


def _finding(file: str, count: Count, group: str) -> Finding:
    widened = is_widened(count)
    details = []
    if widened:
        details.append("a CPU widens float16 to float32 to compute, where these are normal")
    elif count.tiny:
        details.append(f"{count.tiny:,} more are normal, but a product of two would be subnormal")
    values = quantity(count.size, f"{count.dtype} value")
    verb = "is" if count.subnormal == 1 else "are"
    return Finding(
        rule=SUBNORMAL_WEIGHTS.name,
        severity=Severity.NOTE if widened else SUBNORMAL_WEIGHTS.severity,
        subject=f"{file}: {count.name}",
        message=(
            f"{count.subnormal:,} of {values} in {count.name} {verb} subnormal "
            f"({_percent(count.subnormal, count.size)})"
        ),
        details=tuple(details),
        fix=(
            "none is needed where float16 is widened"
            if widened
            else "add --flush-to OUT to write a copy with these set to zero, and use that"
        ),
        evidence={"file": file, **_numbers(count), "count": count.subnormal},
        group=group,
        unit=file,
    )


def _numbers(count: Count) -> Row:
    return {
        "tensor": count.name,
        "dtype": count.dtype,
        "values": count.size,
        "share": count.subnormal / count.size if count.size else 0.0,
        "tiny": count.tiny,
    }


def findings(counts: Counts) -> tuple[Finding, ...]:
    found = []
    for file, tensors in counts.items():
        for widened in (False, True):
            alike = [count for count in tensors if count.subnormal and is_widened(count) == widened]
            noun = "subnormal float16 value" if widened else "subnormal value"
            values = quantity(sum(count.subnormal for count in alike), noun)
            group = f"{file} has {values}, in {quantity(len(alike), 'tensor')}"
            found += [(count.subnormal, _finding(file, count, group)) for count in alike]
    return tuple(finding for _, finding in sorted(found, key=lambda pair: -pair[0]))


def tables(counts: Counts) -> tuple[Table, Table]:
    totals: list[Row] = []
    for file, tensors in counts.items():
        by_dtype = defaultdict(list)
        for count in tensors:
            by_dtype[count.dtype].append(count)
        totals += [
            {
                "file": file,
                "dtype": dtype,
                "tensors": len(alike),
                "values": sum(count.size for count in alike),
                "subnormal": sum(count.subnormal for count in alike),
                "tiny": sum(count.tiny for count in alike),
            }
            for dtype, alike in by_dtype.items()
        ]
    each = tuple(
        {"file": file, **_numbers(count), "subnormal": count.subnormal}
        for file, tensors in counts.items()
        for count in tensors
    )
    totals.sort(key=lambda row: not row["subnormal"])
    return (
        Table("files", "Floating-point weights", tuple(totals), caption=_TINY),
        Table("tensors", "Each tensor", each, detail=True),
    )


def conclusion(counts: Counts) -> str:
    tensors = [count for file in counts.values() for count in file]
    where = f"{quantity(len(tensors), 'floating-point tensor')} in {quantity(len(counts), 'file')}"
    costly = [count for count in tensors if count.subnormal and not is_widened(count)]
    if costly:
        values = quantity(sum(count.subnormal for count in costly), "subnormal value")
        return f"{values} in {len(costly):,} of {where}."
    but = ", except harmless float16 ones" if any(count.subnormal for count in tensors) else ""
    return f"No subnormal values in {where}{but}."
