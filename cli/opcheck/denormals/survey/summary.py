"""From the measurements to tables, findings and a verdict."""

from collections.abc import Sequence
from dataclasses import asdict

from opcheck.denormals.ratios import CONFIDENCE, Ratio, Timing, duration, factor, severity
from opcheck.denormals.rules import DENORMAL_SLOWDOWN
from opcheck.denormals.survey.measure import Measurement
from opcheck.denormals.survey.plan import SurveyPlan
from opcheck.plurals import counted
from opcheck.report import Bars, Extent, Finding, Key, Lines, Origin, Report, Row, Table, Unchecked

_CLOSE_UPS = 5
"""How many kernels the density and flushing tables show."""
_NEXT_STEP = (
    "Next, check your own code, on Linux: opcheck bench-denormals -- ./program, or "
    "--call FILE.py:NAME, or --onnx MODEL."
)


def summarise(plan: SurveyPlan, measurements: Sequence[Measurement]) -> Report:
    proven = [m for m in measurements if not m.unproven]
    ranked = sorted(proven, key=lambda m: severity(m.worst()), reverse=True)
    slow = [m for m in ranked if m.worst().outcome == Timing.SLOWER]
    isas = ", ".join(dict.fromkeys(variant.isa for variant in plan.variants))
    return Report(
        command="bench-denormals",
        findings=tuple(_finding(plan, m) for m in slow),
        tables=_tables(plan, proven, ranked) if proven else (),
        unchecked=tuple(
            Unchecked(str(m.variant), "the CPU's flags do not show that it met subnormals")
            for m in measurements
            if m.unproven
        ),
        extent=Extent(checked=tuple(Key(name=str(m.variant)) for m in proven)),
        notices=(f"No workload given, so this times the built-in kernels ({isas}).",),
        conclusion=f"{_conclusion(plan, ranked, slow)}\n{_NEXT_STEP}" if proven else "",
        survey=True,
    )


def _leaders(ranked: Sequence[Measurement]) -> list[Measurement]:
    """The worst variant of each kernel. The table and the conclusion both count these."""
    worst = {m.variant.kernel: m for m in reversed(ranked)}
    return [m for m in ranked if worst[m.variant.kernel] is m]


def _numbers(ratio: Ratio) -> dict[str, float]:
    values = {"slowdown": ratio.median, "low": ratio.low, "high": ratio.high}
    return {name: round(value, 3) for name, value in values.items()}


def _label(plan: SurveyPlan, m: Measurement) -> str:
    several = len({variant.isa for variant in plan.variants}) > 1
    return f"{m.variant.kernel} {m.variant.dtype}" + (f" {m.variant.isa}" if several else "")


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _tables(
    plan: SurveyPlan, measurements: Sequence[Measurement], ranked: Sequence[Measurement]
) -> tuple[Table, ...]:
    leaders = _leaders(ranked)
    shown = leaders if len(ranked) > 20 else ranked
    tables = [_side_by_side(plan, leaders), _bars(plan, shown, len(shown) < len(ranked))]
    if len(plan.densities) > 1:
        tables.append(_curves(plan, shown[:_CLOSE_UPS]))
    if plan.densities[-1] > 0:
        tables.append(_flushing(plan, shown[:_CLOSE_UPS]))
    return (*tables, _every_timing(measurements))


def _cost(ratio: Ratio) -> str:
    if ratio.outcome == Timing.SLOWER:
        return f"{factor(ratio.median)} slower"
    return "no slower" if ratio.outcome == Timing.NO_PENALTY else "unclear"


def _side_by_side(plan: SurveyPlan, leaders: Sequence[Measurement]) -> Table:
    """The one table of the text report. If no kernel is slow, the conclusion says it all."""
    slow = [m for m in leaders if m.worst().outcome == Timing.SLOWER]
    rows: tuple[Row, ...] = tuple(
        {
            "kernel": _label(plan, m),
            "normal data": duration(m.normal_seconds),
            "flushing off": duration(m.normal_seconds * m.worst().median),
            "flushing on": duration(m.normal_seconds * m.worst(plan.modes[-1]).median),
            "slowdown": _cost(m.worst()),
        }
        for m in slow or leaders
    )
    rest = {"No slower": Timing.NO_PENALTY, "Too noisy to tell": Timing.INCONCLUSIVE}
    caption = " ".join(
        f"{words}: {', '.join(kernels)}."
        for words, outcome in rest.items()
        if slow and (kernels := [m.variant.kernel for m in leaders if m.worst().outcome == outcome])
    )
    if len(plan.variants) > len(leaders):
        caption = f"Each row is a kernel's worst case. {caption}".strip()
    title = "Time for one run on normal data, and on subnormal data with flushing off and on"
    return Table("times", title, rows, caption=caption, detail=not slow)


def _bars(plan: SurveyPlan, shown: Sequence[Measurement], cut: bool) -> Table:
    rows: tuple[Row, ...] = tuple(
        {
            "kernel": _label(plan, m),
            **_numbers(m.worst()),
            "at": _percent(m.worst_density),
            "verdict": str(m.worst().outcome),
        }
        for m in shown
    )
    columns = {"value": "slowdown", "low": "low", "high": "high"}
    chart = Bars(labels=("kernel",), unit="×", reference=1.0, after=("at", "verdict"), **columns)
    title = "Time on subnormal data over time on normal data, without flushing"
    caption = (
        f'Medians of paired runs, with {CONFIDENCE:.0%} intervals. "at" is the share of subnormal '
        "values that costs most." + (" Each kernel's slowest variant is shown." if cut else "")
    )
    return Table("penalty", title, rows, chart, caption, detail=True)


def _curves(plan: SurveyPlan, shown: Sequence[Measurement]) -> Table:
    rows: tuple[Row, ...] = tuple(
        {
            "kernel": _label(plan, m),
            "density": density,
            "slowdown": round(m.ratios[density, "ieee"].median, 2),
        }
        for m in shown
        for density in plan.densities
    )
    chart = Lines(x="density", y="slowdown", series="kernel", log_x=plan.densities[0] > 0)
    title = "Slowdown against density, the share of values that are subnormal"
    return Table("density", title, rows, chart, detail=True)


def _flushing(plan: SurveyPlan, shown: Sequence[Measurement]) -> Table:
    rows: list[Row] = []
    for m in shown:
        change = m.changes[m.worst_density, plan.modes[-1]]
        rows.append(
            {
                "kernel": _label(plan, m),
                **{mode: factor(m.worst(mode).median) for mode in plan.modes},
                "changed": _percent(change.share),
                "by up to": f"{change.largest:.0e}" if change.share else "0",
            }
        )
    return Table(
        "flushing",
        "What flushing recovers, and what it costs in accuracy",
        tuple(rows),
        caption="ieee is flushing off, ftz flushes results, and daz flushes inputs. The last two "
        "columns say how many outputs change with both, and by how much.",
        detail=True,
    )


def _every_timing(measurements: Sequence[Measurement]) -> Table:
    rows: tuple[Row, ...] = tuple(
        {
            **asdict(m.variant),
            "density": density,
            "mode": mode,
            **_numbers(m.ratios[density, mode]),
            "verdict": str(m.ratios[density, mode].outcome),
            "changed": change.share,
            "error": change.largest,
        }
        for m in measurements
        for (density, mode), change in sorted(m.changes.items(), key=lambda item: item[0][0])
    )
    return Table("slowdown", "Every timing", rows, detail=True)


def _finding(plan: SurveyPlan, m: Measurement) -> Finding:
    ratio, flushed, density = m.worst(), m.worst(plan.modes[-1]), m.worst_density
    return Finding(
        rule=DENORMAL_SLOWDOWN.name,
        severity=DENORMAL_SLOWDOWN.severity,
        key=Key(name=str(m.variant)),
        origin=Origin(Key(name=str(m.variant))),
        message=f"{_label(plan, m)} is {factor(ratio.median)} slower on subnormals",
        details=(
            f"{factor(ratio.low)} to {factor(ratio.high)} over {ratio.pairs} pairs, with "
            f"{_percent(density)} of the values subnormal; {factor(flushed.median)} when flushed",
        ),
        fix=DENORMAL_SLOWDOWN.fix,
        evidence={
            **asdict(m.variant),
            "density": density,
            **_numbers(ratio),
            "flushed": round(flushed.median, 3),
        },
        group="subnormals slow these kernels on this CPU",
    )


def _conclusion(
    plan: SurveyPlan, ranked: Sequence[Measurement], slow: Sequence[Measurement]
) -> str:
    outcomes = [m.worst().outcome for m in _leaders(ranked)]
    kernels = counted(len(outcomes), "kernel")
    is_unsure = Timing.INCONCLUSIVE in outcomes
    unclear = " Some timings were too noisy to tell: raise --budget." if is_unsure else ""
    if slow:
        count = outcomes.count(Timing.SLOWER)
        each = " Each slow variant of a kernel is one warning." * (len(slow) > count)
        still = [m for m in slow if m.worst(plan.modes[-1]).outcome == Timing.SLOWER]
        names = ", ".join(m.variant.kernel for m in _leaders(still))
        return (
            f"Subnormals slow {count} of {kernels} on this CPU, by up to "
            f"{factor(slow[0].worst().median)} ({_label(plan, slow[0])}). With flushing on, "
            f"which treats them as zero, {names or 'none'} measured slower.{each}{unclear}"
        )
    if plan.densities[-1] == 0:
        return f"No value was subnormal, so this shows only the timing noise.{unclear}"
    if is_unsure:
        return f"No kernel was shown to be slower on subnormals.{unclear}"
    return "Subnormals do not slow these kernels on this CPU. They may on another."
