"""A 64-bit integer or a float becomes a 32-bit size: implicitly, or by a cast."""

import re
from collections.abc import Iterator

from opcheck.report import Rule, Severity, Value
from opcheck.sizes import fixes
from opcheck.sizes.checks import file_offset_width, narrowing
from opcheck.sizes.checks.drafts import DraftFinding, Hearing, truncation
from opcheck.sizes.dataflow import intervals, truncations
from opcheck.sizes.dataflow.analysis import FunctionAnalysis
from opcheck.sizes.expressions import Expression, expression_at
from opcheck.sizes.linking.harms import Harm
from opcheck.sizes.summaries import SIZE_SINKS, Sink, Site, SiteKind, Trait

SIZE_TRUNCATION = Rule(
    name="size-truncation",
    severity=Severity.WARNING,
    summary="An implicit conversion truncates a size on the target",
    meaning="A 64-bit integer or a float from outside becomes a 32-bit size, and is allocated, "
    "returned, stored or passed on.",
    why="The buffer comes out small, while the loops that fill it keep the true count.",
    example="size_t count = 1;\nfor (int64_t dim : shape) count *= dim;  // 65536 x 65536 gives 0",
    fix="Check the range first.",
)

UNCHECKED_CAST = Rule(
    name="unchecked-cast",
    severity=Severity.WARNING,
    summary="A cast truncates a size and nothing checks its range",
    meaning="As size-truncation, by a cast. Or a value becomes an int, on any target, and then "
    "sizes an allocation or is passed as a size_t.",
    why="A cast silences the compiler and changes nothing else.",
    example="Eigen::ArrayXf scale(static_cast<int>(rows));",
    fix="Check the range before the cast, or compare the result with the original after it.",
)

_EXTENT_SINKS = (Sink.COPY, Sink.INDEX, Sink.LOOP_BOUND)


def find(analysis: FunctionAnalysis) -> Iterator[Site]:
    for event in analysis.candidates("trunc"):
        if not truncations.makes_pointer(event):
            yield from truncations.integer_site(analysis, event)
    for event in analysis.candidates("fptoint"):
        yield from truncations.float_site(analysis, event)


def judge(hearing: Hearing) -> DraftFinding | None:
    site, (operand,) = hearing.site, hearing.operands
    is_negative = Trait.ONLY_NEGATIVE in site.traits
    first = next(iter(hearing.harms), None)
    if Trait.SCRAMBLED in site.traits and not hearing.is_allocated:
        return None
    if operand.bound <= hearing.most and not is_negative:
        return None
    harm = _harm(hearing)
    is_warning = harm is not None and hearing.is_driven(operand, hearing.most_for(harm))
    if harm is None and (hearing.is_on_every_target or site.traits & {Trait.FLOAT, Trait.INTERNAL}):
        return None
    reach = operand.driven if is_warning else operand.bound
    value = max(site.least, 1 << 32 if reach >= 1 << 32 else hearing.most + 1)
    if is_negative:
        value = max(site.least, -(1 << 32) if site.signed else -1)
    got = intervals.as_32_bits(value, site.signed)
    is_cast = site.kind is SiteKind.CAST
    verb = "is cast to" if is_cast else "becomes"
    message = f"{site.source} {verb} {site.destination}, which has 32 bits {hearing.where}"
    example = truncation(value, got)
    evidence: dict[str, Value] = {"value": value, "from": site.source, "to": site.destination}
    if Trait.FLOAT in site.traits:
        example = f"the result is undefined for a value such as {value}.0"
    else:
        evidence["got"] = got
    if not is_warning:
        return narrowing.note(hearing, message, example, evidence, harm or first)
    is_shared = Trait.EVERY_TARGET in site.traits and (
        hearing.is_on_every_target or Trait.INTERNAL in site.traits
    )
    rule = UNCHECKED_CAST if is_cast or is_shared else SIZE_TRUNCATION
    return hearing.draft(rule, message, example, _fix(hearing), evidence, operand.source, harm)


def _harm(hearing: Hearing) -> Harm | None:
    """The gravest use that takes the result as a size."""
    traits = hearing.site.traits
    for harm in hearing.harms:
        use = harm.use
        if Trait.EVERY_TARGET not in traits:
            is_harm = use.sink in SIZE_SINKS
        elif Trait.INTERNAL in traits:
            # Only a fold counts, such as std::accumulate of 64-bit dimensions into an int.
            is_wide = use.as_size or use.returned or use.widened
            is_harm = is_wide and (Trait.ACCUMULATED in traits or use.sink is Sink.ALLOCATION)
        elif hearing.is_on_every_target or Trait.FLOAT in traits:
            is_harm = use.sink is Sink.ALLOCATION or (use.as_size and use.sink in SIZE_SINKS)
            # Positions and scores are rounded into the same fields that hold sizes elsewhere.
            is_harm &= not (Trait.FLOAT in traits and harm.is_through_field)
        else:
            is_harm = use.sink in (*SIZE_SINKS, *_EXTENT_SINKS)
        if is_harm:
            return harm
    return None


def _fix(hearing: Hearing) -> str:
    site, limit = hearing.site, fixes.limit_of(hearing.site)
    if re.fullmatch(r"_*off_t", site.destination):
        return file_offset_width.LARGE_FILES
    if Trait.INTERNAL in site.traits and Trait.EVERY_TARGET in site.traits:
        return fixes.with_code(
            "start from a 64-bit value, which sets the type that the call works in", ["int64_t{1}"]
        )
    found = expression_at(site.expression, hearing.project.sources) if site.expression else None
    operand = found or Expression(next(iter(site.names), "") or "value")
    lead = "" if found or any(site.names) else "check each value that is converted here"
    if Trait.FLOAT in site.traits:
        tests = [f"!({operand.text} >= 0 && {operand.text} < (double){limit})"]
    else:
        is_signed = not site.source.startswith(("u", "size_t"))
        tests = list(fixes.product_tests(operand, limit, signed=is_signed))
        if operand.operator != "*":
            too_large = f"{'(uint64_t)' * is_signed}{operand.operand} > {limit}"
            tests.append(f"{operand.operand} < 0 || {too_large}" if is_signed else too_large)
    tests += fixes.overflow_tests(hearing.project.arithmetic_beside(site), hearing.project.sources)
    return fixes.guards(site, tests, is_cxx=hearing.is_cxx, lead=lead)
