"""Judges the sums inside losses, scatters and products, by running the call again in float64."""

import re
from contextlib import suppress
from typing import Any

import numpy

from ..dtypes import DTYPES
from . import layers
from .arrays import dtype_of, floats, is_narrow, library_for, size_of
from .computations import Computation
from .journal import journal
from .libraries import NotJudgedError, tolerance
from .records import Drift
from .sites import After, HookSite

_SCATTERS = re.compile(r"add\.at|(index_(add|put|reduce)|put|scatter_(add|reduce))_?|segment_sum")
_SAME_SIZE_SUMS = re.compile(r"@|mm|matmul|einsum|linear|conv|correlate|softmax|norm|cum|pool")
"""Besides these and scatters, a call counts if its result is smaller than an argument."""
_MOST_ELEMENTS = 1 << 25


def before(site: HookSite, run: Computation, may_narrow: bool) -> After | None:
    is_scatter = _SCATTERS.fullmatch(run.name) is not None
    if is_scatter:
        if not may_narrow and dtype_of(run.arrays[0]) != "float32":
            return None
    elif not may_narrow or run.target is not None or layers.is_inside():
        return None
    largest = max(map(size_of, run.arrays))
    if not site.turn(("sums", dtype_of(run.arrays[0])), (largest,)):
        return None
    intact = run
    with suppress(NotJudgedError):
        intact = run.with_target_copied() if largest <= _MOST_ELEMENTS else run

    def after(result: Any) -> None:
        array = run.outcome(result)
        if not (is_narrow(dtype_of(array)) or (is_scatter and dtype_of(array) == "float32")):
            return
        if not (is_scatter or size_of(array) < largest or _SAME_SIZE_SUMS.search(run.name)):
            return
        if largest > _MOST_ELEMENTS:
            raise NotJudgedError("its input is too large to copy")
        _compare(site, intact, array, is_scatter)

    return after


def _compare(site: HookSite, run: Computation, array: Any, is_scatter: bool) -> None:
    dtype = DTYPES[dtype_of(array)]
    got, want = floats(array), run.replay("float64", {})
    if got.shape != want.shape or not got.size:
        return
    site.report("judged")
    # Non-finite results are for the overflow check.
    live = numpy.isfinite(got) & numpy.isfinite(want)
    got, want = numpy.where(live, got, 0), numpy.where(live, want, 0)
    # An output that cancels to near zero is set against the others, and against the terms.
    scale = numpy.maximum(abs(want), numpy.sqrt(numpy.mean(want * want)))
    first = numpy.nan_to_num(floats(run.arrays[0]), posinf=0, neginf=0)
    noise = 4 * dtype.roundoff * numpy.sqrt(numpy.mean(first * first)) if first.size else 0
    excess = abs(got - want) / (2 * tolerance(dtype) * scale + noise + 2 * dtype.smallest)
    worst = int(excess.argmax())
    if excess.flat[worst] > 1:
        drift = site.record(
            Drift,
            library=library_for(array).name,
            dtype=dtype.name,
            got=float(got.flat[worst]),
            want=float(want.flat[worst]),
            result=dtype.name,
            shape=got.shape,
            index=tuple(map(int, numpy.unravel_index(worst, got.shape))),
            is_scatter=is_scatter,
        )
        journal.add(drift)
