"""A long or size_t is shifted by a count that can reach 32."""

from collections.abc import Iterator

from opcheck.report import Rule, Severity
from opcheck.sizes import fixes, ranking
from opcheck.sizes.checks.drafts import DraftFinding, Hearing
from opcheck.sizes.dataflow.analysis import FunctionAnalysis
from opcheck.sizes.dataflow.values import Branch, Symbolic, ancestry, number_of
from opcheck.sizes.summaries import SIZE_SINKS, Sink, Site, SiteKind, Trait

SHIFT_WIDTH = Rule(
    name="shift-width",
    severity=Severity.WARNING,
    summary="A shift assumes a 64-bit long or size_t",
    meaning="A long or size_t is shifted by a count that can reach 32.",
    why="The shift is undefined. x86 takes the count modulo 32, so 1L << 40 can give 256.",
    example="uint64_t bit = 1UL << (k & 63);",
    fix="Shift a 64-bit value, such as UINT64_C(1), or check the count.",
)

_LINEAR = frozenset(("add", "sub", "mul", "shl", "zext", "sext", "trunc", "mark", "phi", "loop"))


def find(analysis: FunctionAnalysis) -> Iterator[Site]:
    for event in analysis.candidates("shl", "lshr", "ashr"):
        count = event.value.args[1]
        is_constant = number_of(count) in range(32)
        if (
            is_constant
            or analysis.is_on_every_target(event)
            or _is_small(analysis, count, event.path)
        ):
            continue
        traits = analysis.traits_for_fix(event)
        term = analysis.terms.term(count, event)
        # A count of up to 32 is mostly `width - n`, which suits each target.
        if (32 < term.most <= 64 and _has_exact_range(count)) or number_of(count) == 32:
            traits.add(Trait.MEANT)
        if number_of(event.value.args[0]) is None:
            traits.add(Trait.SCRAMBLED)
        if any(user.op in ("zext", "sext") for mask in _masks(event.value) for user in mask.users):
            traits.add(Trait.WIDENED)
        named = analysis.type_names.of(event.frame, event.instruction.operands[0])
        yield Site(
            kind=SiteKind.SHIFT,
            place=event.place,
            function=event.frame.function.name,
            source=named.name if named else "long or size_t",
            operands=(term,),
            uses=analysis.export(analysis.reached(event.value)),
            traits=frozenset(traits),
            names=analysis.operand_names(event),
        )


def _is_small(analysis: FunctionAnalysis, count: Symbolic, path: Branch) -> bool:
    return analysis.ranges.holds(path, lambda known: analysis.ranges.most(count, known) < 32)


def _has_exact_range(count: Symbolic) -> bool:
    """Bit fields that are taken apart, as in floating-point code, have ranges that are too wide."""
    return not any(part.op in ("lshr", "ashr", "count") for part in ancestry(count, _LINEAR, 24))


def _masks(shift: Symbolic) -> list[Symbolic]:
    """`shift`, and the masks made from it, such as (1 << k) - 1 and ~(1 << k)."""
    if shift.op != "shl":
        return []
    return [shift, *(user for user in shift.users if user.op in ("sub", "add", "xor"))]


def judge(hearing: Hearing) -> DraftFinding | None:
    site, (count,) = hearing.site, hearing.operands
    # A variable that is shifted and stored is a queue of bits, not a size.
    is_bits = Trait.SCRAMBLED in site.traits
    sinks = [sink for sink in SIZE_SINKS if not (is_bits and sink is Sink.STORE)]
    harm = next((harm for harm in hearing.harms if harm.use.sink in sinks), None)
    is_meant, is_widened = Trait.MEANT in site.traits, Trait.WIDENED in site.traits
    is_driven = hearing.is_driven(count, 31) and (harm is not None or is_widened)
    if count.bound < 32 or not (is_meant or is_driven):
        return None
    value = min(count.bound if is_meant else count.driven, 63)
    shift = fixes.operation_of(site, hearing.project.sources)
    assert shift.right is not None
    if is_meant or is_widened:
        fix = fixes.widened("shift a 64-bit value", shift, signed=False)
    else:
        test = f"(size_t){shift.right.operand} >= sizeof(size_t) * CHAR_BIT"
        fix = fixes.guards(site, [test], is_cxx=hearing.is_cxx)
    return hearing.draft(
        SHIFT_WIDTH,
        f"a shift of {site.source} can pass its width, which is 32 bits {hearing.where}",
        f"a count of {value} is undefined",
        fix,
        {"type": site.source, "count": value},
        count.source,
        harm,
        ranking.CERTAIN if is_meant else None,
    )
