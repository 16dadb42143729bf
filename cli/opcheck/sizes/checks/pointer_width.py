"""A cast between a pointer and an integer assumes that both have 64 bits."""

from collections.abc import Iterator

from opcheck.report import Rule, Severity, Value
from opcheck.sizes import fixes, ranking
from opcheck.sizes.checks import narrowing
from opcheck.sizes.checks.drafts import DraftFinding, Hearing, truncation
from opcheck.sizes.dataflow import truncations
from opcheck.sizes.dataflow.analysis import FunctionAnalysis
from opcheck.sizes.expressions import expression_at
from opcheck.sizes.summaries import SIZE_SINKS, Site, SiteKind, Trait

POINTER_WIDTH = Rule(
    name="pointer-width",
    severity=Severity.WARNING,
    summary="A cast between a pointer and an integer assumes that both have 64 bits",
    meaning="A 64-bit integer becomes a 32-bit pointer, or a pointer becomes a long on win64.",
    why="The upper half of the handle or address is lost.",
    example="void *handle(uint64_t id) { return (void *)id; }",
    fix="Keep addresses in uintptr_t, and check any other integer against UINTPTR_MAX.",
)


def find(analysis: FunctionAnalysis) -> Iterator[Site]:
    for event in filter(truncations.makes_pointer, analysis.candidates("trunc")):
        yield from truncations.integer_site(analysis, event)
    for event in analysis.candidates("ptrtoint") if analysis.unit.module.pointer_bits == 64 else ():
        twin = analysis.unit.twin(event.frame, event.instruction)
        is_kept = any(use.sink in SIZE_SINKS for use, _ in analysis.reached(event.value)) or (
            event.frame.function.mentions("inttoptr")
            and any(user.op != "and" for user in event.value.users)
        )
        if is_kept and not (twin and twin.bits == 32):
            yield Site(
                kind=SiteKind.FROM_POINTER,
                place=event.place,
                function=event.frame.function.name,
                source="a pointer",
                destination=analysis.type_names.conversion(event)[1].name,
            )


def judge(hearing: Hearing) -> DraftFinding | None:
    site, value = hearing.site, max(hearing.site.least, 1 << 32)
    got = value % (1 << 32)
    evidence: dict[str, Value] = {"got": got, "value": value}
    evidence |= {"from": site.source, "to": site.destination}
    if site.kind is SiteKind.FROM_POINTER:
        message = f"a pointer becomes {site.destination}, which has 32 bits {hearing.where}"
        example, fix = f"the address {value:#x} becomes 0", "cast to uintptr_t, and keep it in one"
        return hearing.draft(POINTER_WIDTH, message, example, fix, evidence, weight=ranking.CERTAIN)
    (operand,) = hearing.operands
    if Trait.ONLY_NEGATIVE in site.traits or operand.bound <= hearing.most:
        return None
    message = f"{site.source} becomes a pointer, which has 32 bits {hearing.where}"
    example = truncation(value, got)
    if not hearing.is_driven(operand, hearing.most):
        return narrowing.note(hearing, message, example, evidence, None)
    found = expression_at(site.expression, hearing.project.sources) if site.expression else None
    test = f"(uint64_t){found.operand if found else site.names[0] or 'value'} > UINTPTR_MAX"
    fix = fixes.guards(site, [test], is_cxx=hearing.is_cxx)
    return hearing.draft(POINTER_WIDTH, message, example, fix, evidence, operand.source)
