"""A 32-bit product or sum wraps, and is then used as a size."""

from collections.abc import Iterator

from opcheck.report import Rule, Severity
from opcheck.sizes import fixes
from opcheck.sizes.checks import arithmetic, narrowing
from opcheck.sizes.checks.drafts import DraftFinding, Hearing
from opcheck.sizes.dataflow.analysis import FunctionAnalysis
from opcheck.sizes.dataflow.counters import counter_in
from opcheck.sizes.dataflow.executions import RiskyOperation, SinkUse
from opcheck.sizes.dataflow.uses import Route
from opcheck.sizes.linking.estimates import SourceKind
from opcheck.sizes.linking.harms import Harm
from opcheck.sizes.summaries import SIZE_SINKS, Sink, Site, SiteKind, Trait

SIZE_OVERFLOW = Rule(
    name="size-overflow",
    severity=Severity.WARNING,
    summary="A size is computed in 32 bits and can wrap",
    meaning="A product or constant wraps and is used as a size, or a sum wraps and sizes an "
    "allocation. On x86_64, also a product that indexes or bounds a loop.",
    why="Operands that each fit give a result that does not. Widening it afterwards is too late.",
    example="float *grid = malloc(rows * cols * sizeof(float));",
    fix="Test against the limit by dividing or subtracting, or widen an operand first.",
)

_EXTENTS = (Sink.INDEX, Sink.LOOP_BOUND, Sink.COPY)


def find(analysis: FunctionAnalysis) -> Iterator[Site]:
    for event in analysis.candidates("mul", "shl", "add"):
        is_increment = event.instruction.name.startswith("%inc") and not counter_in(event.value)
        if (is_increment or arithmetic.is_written(event)) and any(
            _may_harm(analysis, event, *use) for use in analysis.reached(event.value)
        ):
            kind = SiteKind.SUM if event.instruction.op == "add" else SiteKind.PRODUCT
            yield from arithmetic.site_of(analysis, event, kind)


def _may_harm(
    analysis: FunctionAnalysis, event: RiskyOperation, use: SinkUse, route: Route
) -> bool:
    """A quick test that spares most arithmetic the range analysis."""
    if event.instruction.op == "add":
        # Two ints add up to less than 2**32, so their sum still sizes an allocation rightly.
        is_passed = use.sink is Sink.ARGUMENT and use.slot is not None
        return not arithmetic.is_signed(event) and (use.sink is Sink.ALLOCATION or is_passed)
    if use.sink in SIZE_SINKS or route.widened:
        return True
    return not analysis.unit.has_reference and analysis.exporter.sink_of(use) in _EXTENTS


def judge(hearing: Hearing) -> DraftFinding | None:
    site = hearing.site
    harm = _harm(hearing)
    if harm is None or (wrap := arithmetic.wrap_of(hearing, hearing.most_for(harm))) is None:
        return None
    noun = "sum" if site.kind is SiteKind.SUM else "product"
    message = f"a {noun} of {site.source} can wrap, as it has 32 bits {hearing.where}"
    # A library's count, scaled from one unit to another, is rarely near its limit.
    is_scaled = Trait.PRODUCT not in site.traits and harm.use.sink is not Sink.ALLOCATION
    if wrap.source is None or (is_scaled and wrap.source.kind is SourceKind.EXTERNAL):
        is_worth_a_note = site.kind is SiteKind.PRODUCT and harm.use.sink is Sink.ALLOCATION
        return (
            narrowing.note(hearing, message, wrap.example, wrap.evidence, harm)
            if is_worth_a_note
            else None
        )
    is_late = harm.use.widened and harm.use.sink is not Sink.ALLOCATION
    example = f"{wrap.example} before it is widened" if is_late else wrap.example
    fix = _fix(hearing, harm)
    return hearing.draft(SIZE_OVERFLOW, message, example, fix, wrap.evidence, wrap.source, harm)


def _harm(hearing: Hearing) -> Harm | None:
    site, harms = hearing.site, hearing.harms
    if site.kind is SiteKind.SUM or Trait.DOUBLED in site.traits:
        direct = (harm for harm in harms if not harm.is_through_field)
        return next((harm for harm in direct if harm.use.sink is Sink.ALLOCATION), None)
    if hearing.is_allocated:
        return harms[0]
    if Trait.SCRAMBLED in site.traits:
        return None
    is_position = bool(site.traits & {Trait.OFFSET, Trait.COUNTER})
    for harm in harms:
        use = harm.use
        is_size = use.widened or ((use.returned or use.as_size) and not is_position)
        if use.sink in SIZE_SINKS and is_size:
            return harm
    if Trait.PRODUCT not in site.traits:
        return None
    if hearing.project.target.reference is None:
        return next((harm for harm in harms if harm.use.sink in _EXTENTS), None)
    if Trait.COUNTER in site.traits or any(harm.use.sink in _EXTENTS[::2] for harm in harms):
        return None
    return next((harm for harm in harms if harm.use.widened), None)


def _fix(hearing: Hearing, harm: Harm) -> str:
    site, project = hearing.site, hearing.project
    operation = fixes.operation_of(site, project.sources)
    beside = project.arithmetic_beside(site)
    is_wide = Trait.WIDENED in site.traits or harm.use.sink is Sink.LOOP_BOUND
    if is_wide and len(beside) == 1 and operation.before and site.kind is SiteKind.PRODUCT:
        # Two 32-bit factors cannot wrap 64 bits, so widening one is enough.
        counter = ", and count in 64 bits too" * (harm.use.sink is Sink.LOOP_BOUND)
        return fixes.widened(f"widen a factor first{counter}", operation, signed=site.signed)
    return fixes.guards(site, fixes.overflow_tests(beside, project.sources), is_cxx=hearing.is_cxx)
