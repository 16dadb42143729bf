"""Judges operands of different dtypes."""

import enum
from dataclasses import dataclass

from opcheck.dtypes.watch.rules import MIXED_DTYPES
from opcheck.dtypes.watch.sources import Sighting
from opcheck.dtypes.watch.wording import cast, number
from opcheck.guest.dtypes import DTYPES
from opcheck.guest.watch.records import Mix
from opcheck.report import Finding, Severity

_SIDES = ("left", "right")
_SCALARS = ("python", "scalar")


class MixEffect(enum.StrEnum):
    LOST = "lost"
    NARROWED = "narrowed"
    WIDENED = "widened"
    HARMLESS = "harmless"


@dataclass(frozen=True)
class MixVerdict:
    effect: MixEffect
    side: int = 0
    """The operand that it happens to."""


def judge(mix: Mix, *, is_narrowed_again: bool) -> MixVerdict | None:
    """None for a scalar that the array takes in without harm."""
    if (side := mix.lost_side) is not None:
        is_array = mix.forms[side] == "array"
        return MixVerdict(MixEffect.NARROWED if is_array else MixEffect.LOST, side)
    result = DTYPES[mix.dtype]
    # Beside an array, a single number gives way as a Python scalar does.
    leading = "array" if "array" in mix.forms else "0-d"
    floats = [s for s in (0, 1) if mix.forms[s] == leading and DTYPES[mix.dtypes[s]].is_inexact]
    # Adding into a wider array is how a total is kept precise.
    accumulates = mix.op.endswith("=") and mix.dtype == mix.dtypes[0]
    if not mix.under_autocast:
        for side in floats:
            if not result.holds(DTYPES[mix.dtypes[side]]):
                return MixVerdict(MixEffect.NARROWED, side)
        for side in floats:
            widened = result.precision > DTYPES[mix.dtypes[side]].precision
            if widened and leading == "array" and not (accumulates or is_narrowed_again):
                return MixVerdict(MixEffect.WIDENED, side)
    return None if set(mix.forms) & set(_SCALARS) else MixVerdict(MixEffect.HARMLESS)


def finding(seen: Sighting[Mix], verdict: MixVerdict) -> Finding:
    mix, side = seen.record, verdict.side
    operation = f"{_operand(mix, 0)} {mix.op} {_operand(mix, 1)}"
    message, details, fix = _words(mix, verdict)
    if mix.lost_side is not None:
        details = (f"{number(mix.want)} becomes {number(mix.got)}", *details)
    harmless = verdict.effect is MixEffect.HARMLESS
    return seen.finding(
        MIXED_DTYPES,
        operation,
        f"{operation} gives {mix.dtype}{message}",
        *details,
        seen.how_often,
        severity=Severity.NOTE if harmless else Severity.WARNING,
        fix=fix,
        evidence={
            "dtype": mix.dtypes[1 - side if mix.forms[side] == "python" else side],
            "left": mix.dtypes[0],
            "right": mix.dtypes[1],
            "result": mix.dtype,
            "effect": verdict.effect.value,
        },
        group="different dtypes are combined, and no harm was seen" if harmless else None,
    )


def _operand(mix: Mix, side: int) -> str:
    dtype, form = mix.dtypes[side], mix.forms[side]
    named = {"python": f"Python {dtype}", "scalar": f"{dtype} scalar", "0-d": f"0-d {dtype}"}
    return named.get(form, dtype)


def _words(mix: Mix, verdict: MixVerdict) -> tuple[str, tuple[str, ...], str]:
    """The end of the headline, the details and the fix."""
    side, other = _SIDES[verdict.side], _SIDES[1 - verdict.side]
    dtype = mix.dtypes[verdict.side]
    match verdict.effect:
        case MixEffect.LOST:
            wide = cast(mix.library, _wide_enough(mix))
            fix = f"widen the {other} operand first, with {wide}, or use a value that fits"
            return ", which cannot hold the scalar", (), fix
        case MixEffect.NARROWED:
            wide = dtype if mix.lost_side is None else _wide_enough(mix)
            keep = f"make the {other} operand {wide}"
            if mix.library == "jax" and wide.endswith("64"):
                keep += " (with jax_enable_x64 set)"
            fix = f"{keep}, or cast the {side} one with {cast(mix.library, mix.dtype)} if meant"
            return f": the {dtype} operand is narrowed", (), fix
        case MixEffect.WIDENED:
            fix = (
                f"cast the result back with {cast(mix.library, dtype)}; if {mix.dtype} is meant, "
                f"show it with {cast(mix.library, mix.dtype)} on the {side} operand"
            )
            return f": the {dtype} array is widened", (), fix
    details = ("autocast is on",) if mix.under_autocast else ()
    return "", details, "none is needed, as no harm was seen; a cast would show that it is meant"


def _wide_enough(mix: Mix) -> str:
    value = mix.want
    if not DTYPES[mix.dtype].is_inexact and isinstance(value, int):
        return "int64" if DTYPES["int64"].round(value) == value else "float64"
    single = DTYPES["float32"]
    fits = single.round(value) == value if isinstance(value, int) else not single.loses(value)
    kinds = ("complex64", "complex128") if "complex" in mix.dtype else ("float32", "float64")
    return kinds[0] if fits and mix.dtype != kinds[0] else kinds[1]
