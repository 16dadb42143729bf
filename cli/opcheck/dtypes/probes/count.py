"""Whether the count that a mean divides by is the true one.

With a single term the sum is exact, so only the count can be at fault. The verdict needs one
narrow type whose count predicts the result at every length that was tried.
"""

import math
from collections.abc import Iterator

from opcheck.dtypes import references, rules
from opcheck.dtypes.calls import Layout, Line
from opcheck.dtypes.faults import Cause
from opcheck.dtypes.formats import FORMATS, Format
from opcheck.dtypes.operations import Core
from opcheck.dtypes.probes.plans import LARGE
from opcheck.dtypes.probes.samples import Sample
from opcheck.dtypes.probes.trial import Trial

NARROW_COUNT = Cause(rules.NARROW_COUNT, "the element count is held in too small a type")

_SUSPECTS = ("float16", "bfloat16", "float32", "int8", "uint8", "int16", "uint16")


def _lengths(trial: Trial) -> Iterator[int]:
    yield from (257, LARGE)
    if trial.format.name == "float64" and trial.op.core is Core.SUM:
        yield 2**24 + 1


def _line(trial: Trial) -> Line:
    if trial.op.core is Core.SUM:
        # 255/257 and 255/256 are a whole step apart even in bfloat16.
        return Line((0,), ((-1, min(255, trial.format.largest)),))
    return Line((0,), ((0, 64), (-1, -64)))


def _slack(trial: Trial, sample: Sample) -> float:
    if isinstance(sample.got, int):
        return 0.999
    if trial.format.is_half and trial.op.core is Core.SUM and sample.call.x.size < LARGE:
        return 0.8 * trial.format.roundoff * float(sample.want)
    # The usual bound lets a long mean of tiny terms underflow, which would hide a result of 0.
    return min(sample.allowed, 0.1 * abs(float(sample.want)))


def _predicts(trial: Trial, held_in: Format, n: int, sample: Sample) -> bool:
    count = held_in.round(n)
    if count <= 0:
        return sample.error > _slack(trial, sample)
    want, _ = references.of_line(trial.op, _line(trial), n, trial.operator.parameters, count)
    slack = _slack(trial, sample) * max(1, abs(float(want / sample.want)))
    return abs(sample.got - float(want)) <= slack


def _check_layout(trial: Trial, layout: Layout) -> None:
    line, samples = _line(trial), {}
    for n in _lengths(trial):
        if (n <= LARGE or layout is trial.layouts[0]) and (sample := trial.sample(layout, line, n)):
            samples[n] = sample
    off = [n for n, sample in samples.items() if sample.error > _slack(trial, sample)]
    if not off:
        return
    suspects = sorted(_SUSPECTS, key=lambda name: name != trial.format.name)
    for held_in in map(FORMATS.__getitem__, suspects):
        if held_in.round(off[0]) != off[0] and all(
            _predicts(trial, held_in, n, sample) for n, sample in samples.items()
        ):
            count = held_in.round(off[0])
            shown = "inf" if math.isinf(count) else int(count)
            message = f"a count of {off[0]} acts as {shown}, as it would in {held_in.name}"
            trial.add(samples[off[0]].fault(NARROW_COUNT, message))
            # Which type it is can be in doubt, so trust no length that the narrowest would spoil.
            trial.longest = 127 if off[0] == 257 else 2048
            return


def check_count(trial: Trial) -> None:
    if not trial.format.is_float and (trial.op.core is not Core.SUM or not trial.is_favoured):
        return
    for layout in trial.layouts if trial.plan.exhaustive else trial.layouts[:1]:
        _check_layout(trial, layout)
