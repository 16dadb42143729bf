"""Narrow partial results where nothing cancels, as in a product, a variance or a softmax.

There the loss shows only once it is larger than the result's own rounding, so these probes can
tell that too few bits are kept, but not how many.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from opcheck.dtypes import rules
from opcheck.dtypes.calls import Layout, Line
from opcheck.dtypes.faults import NARROW, Cause
from opcheck.dtypes.formats import FLOATS
from opcheck.dtypes.operations import Core
from opcheck.dtypes.probes.accumulator import only_in
from opcheck.dtypes.probes.plans import LARGE, TYPICAL
from opcheck.dtypes.probes.samples import Sample
from opcheck.dtypes.probes.trial import Trial
from opcheck.dtypes.probes.values import sparse

OVERFLOWS = Cause(
    rules.NARROW_ACCUMULATOR,
    "a partial result overflows, though the answer fits",
    fix="Convert to float32 before the first square, product or sum, and round once at the end.",
)
EXP_OVERFLOWS = Cause(
    rules.NARROW_ACCUMULATOR,
    "exp(x) leaves the range, though the answer fits",
    fix="Subtract the largest element before taking exponentials.",
)

_COARSEST = FLOATS["bfloat16"]


def _is_exact_on_round_numbers(trial: Trial, layout: Layout) -> bool:
    """True of an operator that is merely narrow, and not of one with a slightly wrong scale."""
    line = {
        Core.SQUARES: Line((64, -64)),
        Core.EXPONENTIALS: Line((-128,), ((0, 8),)),
    }.get(trial.op.core, Line((1,), ((0, 2),)))
    sample = trial.sample(layout, line, trial.small)
    if sample is None:
        return False
    want = float(sample.want)
    return sample.error <= sample.allowed + 2 * abs(want - _COARSEST.round(want))


def _full_mantissas(trial: Trial) -> Line:
    if trial.op.core in (Core.PRODUCT, Core.EXPONENTIALS):
        return Line((1.1, 0.7, 1.3, 0.9))
    return Line(
        (30.7, -20.3, 10.1, -5.9) if trial.op.core is Core.SQUARES else (1.1, 2.3, 0.7, 4.9)
    )


def _long_lines(trial: Trial) -> Iterator[tuple[Line, int]]:
    """Inputs on which a narrow running total stalls, or rounds the same way at every step."""
    bits = trial.format.precision if trial.format.is_half else FLOATS["float16"].precision
    if trial.op.core is Core.PRODUCT:
        yield Line((1 + 2.0 ** -(bits // 2 + bits % 2),)), 64
        yield Line((1 + 2.0 ** (1 - bits),)), 2**bits
        return
    share = 0.75 * 2.0**-bits
    if trial.op.core is Core.SQUARES:
        root = 8 * math.sqrt(2 * share)
        yield Line((1, -1)), TYPICAL
        yield Line((root, -root), ((0, 8), (1, -8))), TYPICAL
    elif trial.op.core is Core.EXPONENTIALS:
        yield Line((0,)), TYPICAL
        yield Line((math.log(share),), ((0, 0),)), TYPICAL


def _rounding_fault(trial: Trial, layout: Layout) -> Sample | None:
    dtype = trial.format.name
    sample = trial.sample(layout, _full_mantissas(trial).rounded(dtype), trial.small)
    if sample and sample.is_off and sample.is_within(16 * _COARSEST.roundoff):
        return sample
    for line, n in _long_lines(trial):
        line = line.rounded(dtype)
        sample = trial.sample(layout, line, n)
        if sample and sample.is_off:
            # Few terms leave a narrow total nothing to lose. If they fail too, look elsewhere.
            control = trial.sample(layout, sparse(trial, n)[0], n)
            if not (control and control.is_within(0.1)):
                return None
            while trial.plan.cheap_shapes and n > trial.small:
                n //= 2
                if not ((smaller := trial.sample(layout, line, n)) and smaller.is_off):
                    break
                sample = smaller
            return sample
    return None


def check_precision(trial: Trial) -> None:
    if trial.kept_bits is not None:
        return
    failing = {
        layout: sample
        for layout in trial.layouts
        if (sample := _rounding_fault(trial, layout)) and _is_exact_on_round_numbers(trial, layout)
    }
    if failing:
        sample = min(failing.values(), key=lambda each: each.call.x.size)
        message = f"partial results keep fewer than {trial.format.needed_bits} bits"
        trial.add(replace(sample.fault(NARROW, message), details=only_in(trial, list(failing))))
        trial.kept_bits = _COARSEST.precision


def check_rounded_mean(trial: Trial) -> None:
    """Between two neighbours, a mean in the input's 16 bits falls on the lower one."""
    if not (trial.op.centres and trial.format.is_half) or trial.kept_bits is not None:
        return
    low = 2.0**trial.format.precision
    sample = trial.sample(trial.layouts[0], Line((low, low + 2)), trial.small)
    if sample is None:
        return
    predicted = {"var": 2, "std": math.sqrt(2)}.get(trial.op.name, 0) * float(sample.want)
    if math.isclose(sample.got, predicted, rel_tol=0.01):
        message = f"the mean is rounded to {trial.format.name} before it is subtracted"
        trial.add(sample.fault(NARROW, message))
        trial.kept_bits = trial.format.precision


def _out_of_range(trial: Trial) -> Iterator[tuple[Line, int, Cause]]:
    n, core = trial.small, trial.op.core

    def among(fill: float, *values: float) -> Line:
        return Line((fill,), tuple(enumerate(values)))

    if core is Core.EXPONENTIALS:
        yield Line((1024,)), n, EXP_OVERFLOWS
        yield Line((-1024,)), n, EXP_OVERFLOWS
    # The other floats have float32's range or more, and no accumulator is asked to exceed that.
    if trial.format.name != "float16":
        return
    if core is Core.EXPONENTIALS:
        yield Line((0,)), LARGE, OVERFLOWS
    elif core is Core.SQUARES:
        size = 300 if trial.op.name == "var" else 1000
        yield among(0, size, -size), n, OVERFLOWS
    elif core is Core.PRODUCT:
        yield among(1, 512, 512, 2**-9, 2**-9), n, OVERFLOWS
        yield among(1, 512, 2**-9, 512, 2**-9), n, OVERFLOWS
    elif core is Core.SUM and trial.kept_bits is None:
        if trial.op.counts:
            yield Line((40000,)), n, OVERFLOWS
        yield among(0, 40000, 40000, -40000), n, OVERFLOWS
        yield among(0, 40000, -40000, 40000), n, OVERFLOWS


def check_range(trial: Trial) -> None:
    for line, n, cause in _out_of_range(trial):
        if cause is OVERFLOWS and trial.found(EXP_OVERFLOWS):
            return
        failing = {}
        for layout in trial.layouts:
            sample = trial.sample(layout, line, n)
            if sample and (sample.got == 0 or not math.isfinite(sample.got) or _saturates(sample)):
                failing[layout] = sample
        if failing:
            fault = next(iter(failing.values())).fault(cause)
            trial.add(replace(fault, details=only_in(trial, list(failing))))


def check_peaks(trial: Trial) -> None:
    """A shift by anything but the largest element overflows, wherever that element lies."""
    lengths = (trial.small, *(7, 1031, TYPICAL) * trial.plan.exhaustive)
    peaks = [(Line((0,), ((at, 1024),)), n) for n in lengths for at in (0, n // 2, -1)]
    # Clipping the input would make these two alike.
    peaks.append((Line((0,), ((0, 1024), (1, 1016))), trial.small))
    for (line, n), layout in itertools.product(peaks, trial.layouts):
        if trial.found(EXP_OVERFLOWS):
            return
        if fault := trial.compare(trial.call(layout, line, n)):
            trial.add(replace(fault, cause=EXP_OVERFLOWS))


def _saturates(sample: Sample) -> bool:
    return (
        sample.call.op.core is not Core.EXPONENTIALS and sample.is_off and not sample.is_within(0.3)
    )
