"""Tells whether values that stand for positions, time stamps or ids merge in a float dtype."""

from typing import Any

import numpy

from ..dtypes import DType
from .journal import journal
from .records import MergedValues
from .sites import HookSite

_MOST_ELEMENTS, _MOST_COLUMNS = 1 << 20, 64
_LEAST_SHARE = 0.01
"""Of values in no order, a few merge by chance. It takes this share to count."""


def report(site: HookSite, library: str, exact: Any, target: DType, part: str = "") -> None:
    """A table of features may hold time stamps in one column, and fractions in the others."""
    parts = {part: exact.flat[max(0, exact.size - _MOST_ELEMENTS) :]}
    if exact.ndim == 2 and exact.shape[1] <= _MOST_COLUMNS < exact.shape[0]:
        rows = exact[-_MOST_ELEMENTS // exact.shape[1] :]
        parts |= {f"column {number}": column for number, column in enumerate(rows.T)}
    for name, values in parts.items():
        if facts := _merged(values[numpy.isfinite(values)], target):
            record = site.record(
                MergedValues, library=library, dtype=target.name, part=name, **facts
            )
            journal.add(record)
            return


def _merged(exact: Any, target: DType) -> dict[str, Any] | None:
    """The fields of the record, if they merge."""
    largest = float(abs(exact).max(initial=0))
    if not 2**target.precision <= largest <= target.largest:
        return None
    is_sorted = exact.size > 8 and bool((exact[1:] >= exact[:-1]).all())
    # Past 2 ** precision every float is whole, whatever it stands for.
    is_whole = exact.dtype.kind != "f" or bool(
        (exact == exact.round()).all() and largest < 1 / numpy.finfo(exact.dtype).eps / 8
    )
    # Sorted fractions are time stamps only if they lie far from zero.
    if not is_whole and not (is_sorted and exact[0] >= 2**target.precision):
        return None
    distinct = numpy.unique(exact)
    fractions, exponents = numpy.frexp(distinct.astype(float))
    stored = numpy.ldexp((fractions * 2**target.precision).round(), exponents - target.precision)
    merged = numpy.flatnonzero(stored[1:] == stored[:-1])
    if merged.size < (1 if is_sorted else max(1, _LEAST_SHARE * distinct.size)):
        return None
    return {
        "got": distinct.size - merged.size,
        "want": distinct.size,
        "pair": (distinct[merged[0]].item(), distinct[merged[0] + 1].item()),
        "becomes": float(stored[merged[0]]),
        "largest": largest,
    }
