"""Words a reduction that drifted, with the change that cures it."""

import math

from opcheck.dtypes.watch.rules import REDUCTION_DRIFT
from opcheck.dtypes.watch.sources import Sighting
from opcheck.dtypes.watch.wording import cast, number, spelt
from opcheck.guest.dtypes import DTYPES
from opcheck.guest.watch.records import Drift
from opcheck.guest.watch.signatures import REDUCTIONS
from opcheck.report import Finding

_FLOAT32_TERMS = 1 << 15
"""Added one by one in float32, as numpy does along an outer axis, this many lose under 0.2%."""
_SEQUENTIAL = ("numpy", "builtins", "pandas", "foreign")


def finding(seen: Sighting[Drift]) -> Finding:
    drift = seen.record
    along = "all axes" if drift.axis is None else f"axis {drift.axis}"
    over = "" if drift.terms is None else f" over {along}"
    result = f"result {list(drift.index)}" if drift.index else "the result"
    return seen.finding(
        REDUCTION_DRIFT,
        f"{drift.op} of {drift.dtype}, {along}",
        f"{drift.op} of {drift.dtype} gives {number(drift.got)}, "
        f"where {number(drift.want)} is right",
        f"{result}, for an input of shape {drift.shape}{over}: {_damage(drift)}",
        seen.how_often,
        fix=_cure(drift),
        evidence={key: getattr(drift, key) for key in ("result", "shape", "axis", "index")},
    )


def _damage(drift: Drift) -> str:
    got, want = complex(drift.got), complex(drift.want)
    if not DTYPES[drift.result].is_inexact:
        return f"{drift.result} wrapped"
    if not math.isfinite(abs(got)):
        return f"{drift.result} overflowed" if math.isinf(abs(got)) else "it is not a number"
    if abs(got - want) >= 10 * abs(want):
        return f"off by {abs(got - want):.3g}"
    return f"{100 * abs(got - want) / abs(want):.3g}% off"


def _cure(drift: Drift) -> str:
    wide = _wider(drift)
    if wide is None:
        return "centre or rescale the data first; there is no wider dtype to turn to"
    library = drift.library
    if library == "builtins":
        return f"use the library's sum over axis 0, with a dtype of {wide}"
    if drift.is_scatter:
        change = f"make the array that is added to {spelt(library, wide)}"
    elif drift.has_dtype:
        change = f"change the dtype to {spelt(library, wide)}"
    elif _takes_dtype(drift):
        change = f"pass dtype={spelt(library, wide)}"
    else:
        change = f"cast the input first, with {cast(library, wide)}"
    needs_x64 = library == "jax" and wide in ("float64", "int64", "complex128")
    return change + (", and set jax_enable_x64" if needs_x64 else "")


def _wider(drift: Drift) -> str | None:
    result, size = DTYPES[drift.result], abs(complex(drift.want))
    if not result.is_inexact:
        return "int64" if result.precision < 63 and size < 2**63 else "float64"
    if result.precision >= 53:
        return None
    if result.kind == "complex":
        return "complex128"
    in_order = drift.library in _SEQUENTIAL and (drift.terms or 0) > _FLOAT32_TERMS
    # Squares and products of bfloat16 can leave float32's range too.
    in_range = drift.result == "float16" or 1e-15 < size < 1e15
    is_enough = result.precision < 24 and in_range and size < 1e38 and not in_order
    return "float32" if is_enough else "float64"


def _takes_dtype(drift: Drift) -> bool:
    op = REDUCTIONS.get(drift.op)
    if op is None:
        return False
    if drift.library in ("numpy", "jax"):
        return op not in ("norm", "dot", "logsumexp") and drift.op != "average"
    return drift.library == "torch" and op not in ("var", "std", "dot", "logsumexp")
