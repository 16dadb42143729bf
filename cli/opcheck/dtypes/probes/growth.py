"""Errors that a wide enough accumulator still makes: through its order, or through cancellation."""

import random
from dataclasses import replace

import numpy as np

from opcheck.dtypes import faults, references, rules
from opcheck.dtypes.calls import CONTIGUOUS, STRIDED, Call, Layout, Line
from opcheck.dtypes.faults import Cause, Fault
from opcheck.dtypes.operations import Core, Kind
from opcheck.dtypes.probes.accumulator import only_in
from opcheck.dtypes.probes.samples import Sample
from opcheck.dtypes.probes.trial import Trial
from opcheck.dtypes.probes.values import sparse
from opcheck.report import Severity

GROWS = Cause(rules.ERROR_GROWTH, "the order of summation loses accuracy on long inputs")
GROWS_RARELY = replace(
    GROWS, title="the order of summation loses accuracy on very long inputs", severity=Severity.NOTE
)
CANCELS = Cause(rules.CANCELLATION, "the result is lost when the mean is large")

_GROWTH_LIMIT = 1e-3
_CANCELLATION_LIMIT = 1e-2


def _can_grow(trial: Trial, layout: Layout) -> bool:
    readings = (each for each in trial.readings if each.layout == layout)
    bits = [each.bits for each in readings if not each.at_least or each.bits >= 24]
    if trial.op.core is not Core.SUM:
        return trial.kept_bits is None and not trial.format.is_half
    # 2^24 roundings of 2^-36 each cannot add up to 0.1%. Below 24 bits the width is the fault.
    if bits and not 24 <= min(bits) < 36:
        return False
    order = trial.orders.get(layout, "")
    return not trial.format.is_half or order == "sequential" or order.endswith("lanes")


def _grown(trial: Trial, layout: Layout) -> Sample | None:
    # Equal terms round the same way every time. Random ones would hide most of the loss.
    term = 0.1 / 64 if trial.format.name == "float16" else 0.1
    line = Line((term,) if trial.op.core is Core.SUM else (0.3, -0.3)).rounded(trial.format.name)
    lines = 2 if layout == STRIDED else 1
    # In a library, one long row mostly repeats what the whole array has shown.
    for n in trial.plan.growth[
        : -1 if layout == CONTIGUOUS and not trial.plan.exhaustive else None
    ]:
        sample = trial.sample(layout, line, n, lines)
        if sample is None:
            return None
        if not sample.is_within(_GROWTH_LIMIT + 2 * trial.rounding(sample.result).stored):
            control = trial.sample(layout, sparse(trial, n)[0], n, lines)
            if control and not control.is_within(0.1):
                trial.add(control.fault(faults.WRONG_VALUE))
                return None
            return sample
    return None


def check_growth(trial: Trial) -> None:
    if trial.format.name == "float64" or trial.op.core not in (Core.SUM, Core.SQUARES):
        return
    if trial.op.kind is Kind.NORMALISATION:
        return
    grown = {
        layout: sample
        for layout in trial.layouts
        if _can_grow(trial, layout) and (sample := _grown(trial, layout))
    }
    if not grown:
        return
    layout, sample = next(iter(grown.items()))
    # Notes: float32 is the accumulator asked of 16-bit input, and a variance that is sound along
    # rows owes this to the library's sum.
    rare = trial.format.is_half or (trial.op.core is not Core.SUM and list(grown) == [STRIDED])
    n = sample.call.x.shape[layout.axis or 0]
    share = sample.error / abs(float(sample.want))
    order = f" (order: {trial.orders[layout]})" if layout in trial.orders else ""
    message = f"{share:.2%} off after {n:,} terms{order}"
    fault = sample.fault(GROWS_RARELY if rare else GROWS, message)
    trial.add(replace(fault, details=only_in(trial, list(grown))))


def _large_means(trial: Trial) -> tuple[Line, Line]:
    """A pair of neighbours, on which two passes are exact, and a normal sample."""
    pair = Line((101, 99))
    if trial.format.is_half:
        return pair, pair
    mean = 2.0**14 if trial.format.name == "float32" else 2.0**30
    draws = random.Random(0)
    normal = Line(tuple(mean + round(draws.gauss(0, 1) * 64) / 64 for _ in range(64)))
    return Line((mean + 1, mean - 1)), normal


def _cancelled(trial: Trial, layout: Layout, line: Line, n: int) -> Fault | None:
    call: Call = trial.call(layout, line, n)
    result = trial.run(call)
    if result is None:
        return None
    want, _ = references.of_call(call, trial.operator.parameters, trial.operator.affine)
    got = result.values.reshape(want.shape)
    error = np.nan_to_num(abs(got - want), nan=np.inf, posinf=np.inf)
    limit = _CANCELLATION_LIMIT + 8 * trial.rounding(result).stored
    if error.max() <= limit * abs(want).max():
        return None
    return faults.at_element(CANCELS, call, result, want, error)


def check_cancellation(trial: Trial) -> None:
    if trial.kept_bits is not None and not trial.format.is_half:
        return
    pair, normal = _large_means(trial)
    for layout in trial.layouts if trial.is_favoured else trial.layouts[:1]:
        if fault := _cancelled(trial, layout, normal, max(trial.small, len(normal.cycle))):
            trial.add(_cancelled(trial, layout, pair, trial.small) or fault)
            return
