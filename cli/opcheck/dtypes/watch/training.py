"""Words the faults of training: gradients that overflow, and updates that are rounded away."""

from collections.abc import Iterator

from opcheck.dtypes.run_rules import ABSORBED_UPDATE, OVERFLOW
from opcheck.dtypes.watch.layers import describe, title
from opcheck.dtypes.watch.observations import Observations
from opcheck.dtypes.watch.sources import Sighting
from opcheck.dtypes.watch.wording import number
from opcheck.guest.watch.layers.records import AbsorbedSteps, GradientOverflow, StalledStatistic
from opcheck.plurals import counted
from opcheck.report import Finding

_FEWEST_STEPS = 4
_MOST_LOST = 0.5
_MIXED_PRECISION = "keep the parameters in float32, and train under torch.autocast"


def stalled_optimizers(seen: Observations) -> Iterator[tuple[AbsorbedSteps, int]]:
    """Judged at the end, since the first steps of a warm-up may well be lost."""
    in_order = sorted(seen.of(AbsorbedSteps), key=lambda each: each.steps)
    for last in {(each.span, each.op, each.dtype): each for each in in_order}.values():
        if last.steps >= _FEWEST_STEPS and last.lost > _MOST_LOST:
            yield last, 1


def stalled(sighting: Sighting[AbsorbedSteps]) -> Finding:
    seen = sighting.record
    return sighting.finding(
        ABSORBED_UPDATE,
        f"{seen.op} in {seen.dtype}",
        f"{seen.op} loses {seen.lost:.0%} of its updates in {seen.dtype}",
        "they are below half of their weights' last place, and so change nothing",
        f"measured on a sample of the weights, over {seen.steps:,} steps",
        fix=_MIXED_PRECISION,
        evidence={"lost": seen.lost, "steps": seen.steps},
    )


def stalled_statistics(seen: Observations) -> Iterator[tuple[StalledStatistic, int]]:
    """The first of each call of a model, and how many of its layers have one."""
    stalled = list(seen.of(StalledStatistic))
    for span in dict.fromkeys(each.span for each in stalled):
        own = [each for each in stalled if each.span == span]
        yield own[0], len({each.layer for each in own})


def statistic(sighting: Sighting[StalledStatistic]) -> Finding:
    seen = sighting.record
    return sighting.finding(
        ABSORBED_UPDATE,
        f"running statistic in {seen.dtype}",
        f"{seen.op} of {describe(seen.layer)} is {number(seen.got, 5)}, "
        f"where its steps add up to {number(seen.want, 5)}",
        f"that is after {seen.steps:,} batches, whose updates are too small for {seen.dtype}",
        f"it shows only in evaluation; seen in {counted(sighting.count, 'layer')}",
        fix=f"keep the batch norms in float32. With your {seen.layer.model} as `model`:\n\n"
        "    for part in model.modules():\n"
        '        if hasattr(part, "running_mean"):\n'
        "            part.float()",
        evidence={"layer": title(seen.layer), "steps": seen.steps},
    )


def harmful_gradients(seen: Observations) -> Iterator[tuple[GradientOverflow, int]]:
    """The first of each backward line, unless the program skips the steps that overflow."""
    counts = seen.of(GradientOverflow)
    for span in dict.fromkeys(each.span for each in counts):
        own = [each for each in counts if each.span == span]
        fates = {each.fate for each in own}
        if "applied" in fates or "skipped" not in fates:
            yield own[0], sum(counts[each] for each in own if each.fate == "seen")


def gradient(sighting: Sighting[GradientOverflow]) -> Finding:
    seen = sighting.record
    what = f"the backward pass of {describe(seen.layer)}" if seen.layer else "this backward pass"
    step = title(seen.layer) if seen.layer else f"the {seen.op.partition('Backward')[0].lower()}"
    return sighting.finding(
        OVERFLOW,
        "gradient in float16",
        f"a float16 gradient overflows in {what}",
        f"{seen.op} gives {number(seen.got)}, where {number(seen.want, 5)} is right",
        sighting.how_often,
        fix=f"compute {step} in float32, or scale the loss down. "
        f"To train in float16, {_MIXED_PRECISION} with a torch.amp.GradScaler",
        evidence={"layer": title(seen.layer)} if seen.layer else {},
    )
