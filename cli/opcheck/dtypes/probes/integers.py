"""Results from integers must be exact wherever the answer fits."""

from collections.abc import Iterator

from opcheck.dtypes import rules
from opcheck.dtypes.calls import Layout, Line
from opcheck.dtypes.faults import Cause
from opcheck.dtypes.formats import FLOATS, FORMATS
from opcheck.dtypes.operations import Core
from opcheck.dtypes.probes.plans import LARGE, TYPICAL
from opcheck.dtypes.probes.samples import Sample
from opcheck.dtypes.probes.trial import Trial

DROPS_FRACTION = Cause(
    rules.INEXACT_INTEGER,
    "the result drops its fraction",
    fix="Return a float, or convert the input to one before the call.",
)
INEXACT = Cause(
    rules.INEXACT_INTEGER,
    "integers wrap or round on the way, though the answer fits",
    fix="Accumulate in a 64-bit integer. A float64 holds only 53 bits.",
)


def _lines(trial: Trial) -> Iterator[tuple[Line, int]]:
    given, n = trial.format, trial.small
    largest = int(given.largest)
    # The first integer that each float cannot hold.
    for bits in sorted(each.precision for each in FLOATS.values()):
        if (odd := 2**bits + 1) < largest:
            fill = odd if trial.op.core is Core.EXTREME else int(trial.op.core is Core.PRODUCT)
            mean = trial.op.counts and not trial.op.centres
            yield (Line((odd,)) if mean else Line((fill,), ((0, odd),))), n
    if trial.op.core is Core.PRODUCT:
        yield Line((1,), ((0, largest), (1, largest))), n
    elif trial.op.core is Core.SQUARES:
        yield Line((largest, 0)), n
    else:
        yield Line((largest,)), n
    if trial.op.core is Core.SUM and given.width <= 16:
        # Enough to wrap an accumulator of twice the width.
        yield Line((largest,)), TYPICAL if given.width == 8 else 2 * LARGE + 8


def _is_inexact(trial: Trial, sample: Sample) -> bool:
    if not isinstance(sample.got, int):
        promised = FORMATS.get(trial.promised(sample.call) or "")
        exact = promised is not None and not promised.is_float and promised.spans(int(sample.want))
        return sample.error > (0 if exact else sample.allowed + trial.truncates)
    holders = (
        FORMATS.get(name or "") for name in (sample.result.dtype, trial.promised(sample.call))
    )
    fits = any(holder and holder.spans(int(sample.want)) for holder in holders)
    return fits and sample.error >= 1


def _check_layout(trial: Trial, layout: Layout) -> None:
    if trial.op.counts:
        sample = trial.sample(layout, Line((1, 2)), trial.small)
        if sample and sample.got % 1 == 0 and 0 < sample.error < 1:
            trial.add(sample.fault(DROPS_FRACTION))
            trial.truncates = True
        if trial.truncates and trial.op.centres:
            return
    for line, n in _lines(trial):
        if n > trial.small and not (trial.plan.exhaustive or layout is trial.layouts[0]):
            continue
        if (sample := trial.sample(layout, line, n)) and _is_inexact(trial, sample):
            trial.add(sample.fault(INEXACT))
            return


def check_integers(trial: Trial) -> None:
    for layout in trial.layouts if trial.plan.exhaustive else trial.layouts[::2]:
        _check_layout(trial, layout)
