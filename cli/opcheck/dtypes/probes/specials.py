"""Wrong answers on NaN, infinities, zeros and the ends of a dtype's range."""

import math
from collections.abc import Iterator

from opcheck.dtypes import faults, rules
from opcheck.dtypes.calls import CONTIGUOUS, Array, Call, Line
from opcheck.dtypes.faults import Cause
from opcheck.dtypes.operations import Core
from opcheck.dtypes.probes.trial import Trial
from opcheck.report import Severity

NAN_KEPT = Cause(
    rules.WRONG_VALUE, "NaN is not skipped", fix="Test for NaN in every dtype that can hold one."
)
NAN_DROPPED = Cause(
    rules.WRONG_VALUE,
    "a NaN in the input does not reach the result",
    fix="If callers rely on NaN to show, test for it: every comparison with NaN is false.",
    severity=Severity.NOTE,
)

_WITH_NAN = Line((1, math.nan, 3, 2))


def _lines(trial: Trial) -> Iterator[tuple[Line, Cause]]:
    given, op = trial.format, trial.op
    if op.core is Core.EXTREME:
        yield Line((given.largest if op.name == "min" else given.lowest,)), faults.WRONG_VALUE
        if given.is_float:
            yield _WITH_NAN, NAN_DROPPED
    elif op.core is Core.SUM and given.is_float:
        yield _WITH_NAN, NAN_KEPT if op.skips_nan else faults.WRONG_VALUE
    elif op.core is Core.EXPONENTIALS:
        yield Line((0, -math.inf, 1, 0)), faults.WRONG_VALUE
    elif op.core is Core.PRODUCT:
        yield Line((1,), ((0, 2), (1, 0))), faults.WRONG_VALUE


def _unlike_rows(trial: Trial) -> Array | None:
    """Rows on which a statistic of the whole array cannot stand in for each row's own."""
    dtype, shape = trial.format.name, CONTIGUOUS.shape(trial.small)
    if trial.op.core is Core.EXPONENTIALS:
        return Array(dtype, shape, (0,), ((1, 1024),))
    if trial.op.skips_nan and trial.format.is_float and trial.plan.exhaustive:
        return Array(dtype, shape, (1, math.nan, 3, math.nan, 2, 1, 3))
    return None


def check_special_values(trial: Trial) -> None:
    if any(fault.cause.rule is rules.INEXACT_INTEGER for fault in trial.faults):
        return
    for line, cause in _lines(trial):
        sample = trial.sample(trial.layouts[0], line, trial.small)
        if sample and (sample.is_off or sample.error == math.inf):
            trial.add(sample.fault(cause))
    if CONTIGUOUS in trial.layouts and not trial.faults and (rows := _unlike_rows(trial)):
        trial.add(trial.compare(Call(trial.op, (rows,), CONTIGUOUS.axis)))
