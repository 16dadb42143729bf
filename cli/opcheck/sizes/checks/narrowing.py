"""The note for an operation that can lose bits, where nothing shows that it does harm."""

from collections.abc import Iterator, Mapping

from opcheck.report import Rule, Severity, Value
from opcheck.sizes.checks.drafts import DraftFinding, Hearing, truncation
from opcheck.sizes.dataflow import intervals
from opcheck.sizes.dataflow.analysis import FunctionAnalysis
from opcheck.sizes.dataflow.constraints import Constraints
from opcheck.sizes.linking.harms import Harm
from opcheck.sizes.summaries import Sink, Site, SiteKind, Trait, Use

NARROWING = Rule(
    name="narrowing",
    severity=Severity.NOTE,
    summary="A value can lose bits, but is probably bounded",
    meaning="It is not shown to fit, but it stays within a buffer that exists, or no large value "
    "is known to reach it.",
    why="A buffer that exists on the target has a size that fits, and so do its indexes.",
    example="memcpy(dst, src, count * sizeof(float));  // count is int64_t",
    fix="Usually nothing. Check the shape once, where the buffer is made.",
)


def find(analysis: FunctionAnalysis) -> Iterator[Site]:
    """The 64-bit subscripts of 32-bit pointers."""
    for event in analysis.candidates("trunc"):
        frame, cut = event.frame, event.instruction
        if frame.caller or not cut.name.startswith("%idx"):
            continue
        index, ranges = event.value.args[0], analysis.ranges
        if (known := Constraints() if ranges.is_free(index) else ranges.at(event.path)) is None:
            continue
        low, high = intervals.signed(ranges.of(index, known), 64)
        if high >= 1 << 32:
            names = analysis.type_names
            source = names.of(frame, cut.operands[0])
            yield Site(
                kind=SiteKind.SUBSCRIPT,
                place=event.place,
                function=frame.function.name,
                source=names.restore(source.name, event) if source else "a 64-bit integer",
                destination="ptrdiff_t",
                least=max(low, 0),
                uses=(Use(Sink.INDEX, "", event.place),),
            )


def judge(hearing: Hearing) -> DraftFinding:
    site = hearing.site
    value = max(site.least, 1 << 32)
    got = intervals.as_32_bits(value, signed=True)
    return note(
        hearing,
        f"{site.source} indexes a pointer, which has 32 bits {hearing.where}",
        truncation(value, got),
        {"got": got, "value": value, "from": site.source, "to": site.destination},
        hearing.harms[0],
    )


def note(
    hearing: Hearing, message: str, example: str, evidence: Mapping[str, Value], harm: Harm | None
) -> DraftFinding:
    """What another rule's site becomes when it lacks a source or a harm."""
    is_negative = Trait.ONLY_NEGATIVE in hearing.site.traits
    fix = "check that it is not negative" if is_negative else "none, if it is checked elsewhere"
    return hearing.draft(NARROWING, message, example, fix, evidence, None, harm)
