"""Words the values that a line has lost: overflows, vanished guards, merged casts and updates."""

from collections.abc import Iterator
from dataclasses import replace

from opcheck.dtypes.run_rules import ABSORBED_UPDATE, LOSSY_CAST, OVERFLOW
from opcheck.dtypes.watch.observations import Observations
from opcheck.dtypes.watch.sources import Sighting, step_at
from opcheck.dtypes.watch.wording import cast, number, spelt
from opcheck.guest.dtypes import DTYPES
from opcheck.guest.watch.records import AbsorbedUpdate, LineOverflow, MergedValues, VanishedGuard
from opcheck.report import Finding, Severity


def harmful_overflows(seen: Observations) -> Iterator[tuple[LineOverflow, int]]:
    """Each overflow that was not absorbed every time, and how often it was seen."""
    counts = seen.of(LineOverflow)
    harmful = {replace(each, fate="seen"): each for each in counts if each.fate == "harmful"}
    for each, count in counts.items():
        absorbed = counts[replace(each, fate="absorbed")]
        # After a crash, each count stands at its last power of two.
        if each.fate == "seen" and (each in harmful or count > absorbed):
            yield harmful.get(each, each), count


def overflow(sighting: Sighting[LineOverflow]) -> Finding:
    seen = sighting.record
    dtype, largest = seen.dtype, number(DTYPES[seen.dtype].largest)
    got, wide = number(seen.got), cast(seen.library, "float32")
    right = "from finite values" if seen.want is None else f"where {number(seen.want)} is right"
    is_too_large = seen.want is not None and abs(seen.want) > DTYPES[dtype].largest
    details = [f"{dtype} ends at {largest}"] if is_too_large else []
    fix = f"widen the input first, with {wide}"
    if is_too_large:
        fix += ", and cast back only once the values are small again"
    trace = []
    if seen.is_cast:
        message = f"a cast to {dtype} turns {number(seen.want or seen.got)} into {got}"
        fix = "keep these values in float32, or scale them down before the cast"
    else:
        message = f"{seen.op} in {dtype} gives {got}, {right}"
    if seen.guard:
        details.append(f"its eps of {number(seen.guard)} is 0 in {dtype}")
        fix += f", or pass eps={_safe_guard(dtype)}"
    if seen.cause:
        rounded = f"its input is rounded to {dtype} here, to a value it cannot take"
        trace.append(step_at(seen.cause, rounded))
        fix = f"compute both steps in float32, with {wide} before the first"
    if seen.harm:
        trace.append(step_at(seen.harm, f"the {got} becomes a finite, wrong number here"))
    rule, variant = LOSSY_CAST if seen.is_cast else OVERFLOW, f"{seen.op} in {dtype}"
    return sighting.finding(
        rule, variant, message, *details, sighting.how_often, fix=fix, trace=tuple(trace)
    )


def not_from_dtype(sighting: Sighting[LineOverflow]) -> Finding:
    seen = sighting.record
    return sighting.finding(
        OVERFLOW,
        f"{seen.op} in any dtype",
        f"{seen.op} in {seen.dtype} gives {number(seen.got)} from finite values",
        "float32 does so too, on the same values",
        sighting.how_often,
        severity=Severity.NOTE,
        fix="if it is not meant, guard or rescale the input; a wider dtype here will not help",
    )


def _safe_guard(dtype: str) -> str:
    return "1e-4" if dtype == "float16" else f"{2 * DTYPES[dtype].smallest_normal:.0e}"


def guard(sighting: Sighting[VanishedGuard]) -> Finding:
    seen = sighting.record
    safe = _safe_guard(seen.dtype)
    if seen.op.endswith(".step"):
        detail = "the step divides by 0 wherever a squared gradient underflows"
        fix = f"keep the parameters in float32 and train under torch.autocast, or pass eps={safe}"
    else:
        detail = "the result still has zeros, which the guard was meant to prevent"
        fix = f"widen the input first, with {cast(seen.library, 'float32')}, or use {safe}"
    variant = f"guard of {seen.op} in {seen.dtype}"
    message = f"the guard constant {number(seen.want)} of {seen.op} becomes 0 in {seen.dtype}"
    return sighting.finding(OVERFLOW, variant, message, detail, sighting.how_often, fix=fix)


def merged(sighting: Sighting[MergedValues]) -> Finding:
    seen = sighting.record
    wide = "float32" if seen.largest <= 2**24 else "float64"
    first, second = (number(value, 15) for value in seen.pair)
    where = f"in {seen.part}, " if seen.part else ""
    return sighting.finding(
        LOSSY_CAST,
        f"merged in {seen.dtype}",
        f"{seen.dtype} keeps only {seen.got:,} of {seen.want:,} distinct values",
        f"{where}{first} and {second} both become {number(seen.becomes)}",
        f"{seen.dtype} has every whole number only up to {2 ** DTYPES[seen.dtype].precision:,}",
        fix=f"keep them as {spelt(seen.library, wide)} or as integers, "
        "and cast only what is computed from them",
        evidence={"merged": seen.pair},
    )


def update(sighting: Sighting[AbsorbedUpdate]) -> Finding:
    seen = sighting.record
    wide = spelt(seen.library, "float32" if DTYPES[seen.dtype].bits < 32 else "float64")
    # A time stamp needs all its digits to show that it has stood still.
    is_close = abs(seen.got - seen.want) < 1e-3 * abs(seen.want)
    start, got, want = (number(v, 12 if is_close else 5) for v in (seen.start, seen.got, seen.want))
    return sighting.finding(
        ABSORBED_UPDATE,
        f"update of {seen.dtype}",
        f"a running {seen.dtype} value is {got}, where its steps add up to {want}",
        f"that is after {seen.steps:,} steps from {start}, too small for {seen.dtype} to add",
        fix=f"create the running value as {wide}, and cast a copy where {seen.dtype} is needed",
        evidence={"steps": seen.steps},
    )
