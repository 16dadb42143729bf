"""What the checks on 32-bit sums and products share."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opcheck.report import Value
from opcheck.sizes.checks.drafts import Hearing
from opcheck.sizes.dataflow import intervals
from opcheck.sizes.dataflow.algebra import ceiling_of, growth_of
from opcheck.sizes.dataflow.analysis import FunctionAnalysis, Reached
from opcheck.sizes.dataflow.constraints import Constraints
from opcheck.sizes.dataflow.executions import Executed, RiskyOperation
from opcheck.sizes.dataflow.traits import feeds, traits_of
from opcheck.sizes.dataflow.values import Constant, Symbolic, number_of, plain, unextended
from opcheck.sizes.ir.instructions import Instruction, IrArithmetic
from opcheck.sizes.linking.estimates import Estimate, SourceKind, ValueSource, product, total
from opcheck.sizes.summaries import LARGEST_BUFFER, LARGEST_REQUEST, Sink, Site, SiteKind, Trait


def is_written(event: RiskyOperation) -> bool:
    """Whether it is a +, a *, or a << by a constant in the code, and not one that clang added."""
    name = event.instruction.name
    if name.startswith("%shl"):
        return 0 < (number_of(event.value.args[1]) or 0) < 31
    is_subtraction = name.startswith("%add") and (number_of(event.value.args[1]) or 0) < 0
    return name.startswith(("%mul", "%add")) and not is_subtraction


def is_signed(event: RiskyOperation) -> bool:
    return isinstance(event.instruction, IrArithmetic) and event.instruction.signed


def site_of(
    analysis: FunctionAnalysis,
    event: RiskyOperation,
    kind: SiteKind,
    accepted: Executed[Instruction] | None = None,
) -> Iterator[Site]:
    """The site, unless its function shows that the result fits.

    For a test, `accepted` is where all the clauses of its condition have passed.
    """
    value, op, signed = event.value, event.instruction.op, is_signed(event)
    if ceiling_of(value):
        return
    operands, signs = list(value.args), analysis.signs(event)
    if op == "shl":
        operands[1] = Constant(1 << (number_of(operands[1]) or 0), 32)
    exact = analysis.ranges.sum if op == "add" else analysis.ranges.product
    most = intervals.limits_32(signed)[1]

    def fits(known: Constraints, most: int = most) -> bool:
        return exact(operands, known, signs) <= most

    uses: Reached | None
    if accepted:
        uses = None if analysis.ranges.holds(accepted.path, fits) else ()
    else:
        uses = analysis.unguarded(event, fits) or None
        is_allocated = uses and analysis.exporter.sink_of(uses[0][0]) is Sink.ALLOCATION
        if signed and is_allocated and analysis.unit.module.pointer_bits == 32:
            unsigned = functools.partial(fits, most=LARGEST_REQUEST)
            uses = uses if analysis.unguarded(event, unsigned) else None
    if uses is None:
        return
    traits = traits_of(value) | analysis.traits_for_fix(event)
    traits.discard(Trait.SUM)
    if op == "add":
        traits.add(Trait.SUM)
    elif op == "shl" and any(user.op == "or" for v in (value, *value.users) for user in v.users):
        traits.add(Trait.SCRAMBLED)  # Bit fields are being packed.
    if op == "add" and any(map(_is_shifted_byte, value.args)):
        traits.add(Trait.SCRAMBLED)
    if op != "add" and Trait.PRODUCT not in traits and 2 in map(number_of, operands):
        traits.add(Trait.DOUBLED)
    if any(growth_of(plain(arg)) and feeds(value, plain(arg)) for arg in value.args):
        traits.add(Trait.GROWING)
    if analysis.is_on_every_target(event):
        traits.add(Trait.EVERY_TARGET)
    is_check = kind is SiteKind.CHECK
    if not is_check and analysis.buffers.limit(value) is not None:
        traits.add(Trait.LENGTH)
    if _is_widened(event):
        traits.add(Trait.WIDENED)
    named = analysis.type_names.of(event.frame, event.instruction.name)
    name = named.name if named and named.signed == signed else "int" if signed else "unsigned int"
    name = analysis.type_names.restore(name, event, pointer_sized=Trait.EVERY_TARGET not in traits)
    terms = analysis.tested_terms if is_check else analysis.terms_for(uses)
    events = (accepted or event, *(use for use, _ in uses[:1] if op != "add"))
    yield Site(
        kind=kind,
        place=event.place,
        function=event.frame.own_function().name,
        source=name,
        destination=name,
        signed=signed,
        operands=tuple(
            terms.term(operand, *events, signed=sign)
            for operand, sign in zip(operands, signs, strict=True)
        ),
        uses=analysis.export(uses),
        traits=frozenset(traits),
        names=analysis.operand_names(event),
    )


def _is_shifted_byte(value: Symbolic) -> bool:
    """Whether it is a part of a number that is put together from bytes."""
    return value.op == "shl" and unextended(value.args[0]).bits == 8


def _is_widened(event: RiskyOperation) -> bool:
    users = event.frame.function.body.users
    later = users.get(event.instruction.name, [])
    while later and later[0].op == "add":
        later = users.get(later[0].name, [])
    return bool(later) and later[0].op in ("sext", "zext")


@dataclass(frozen=True)
class Wrap:
    source: ValueSource | None
    """None if nothing is known to make it wrap."""
    example: str
    evidence: Mapping[str, Value]


def wrap_of(hearing: Hearing, most: int) -> Wrap | None:
    """How the site's sum or product can pass `most`. None if the project shows that it cannot."""
    site, operands = hearing.site, hearing.operands
    is_sum = Trait.SUM in site.traits
    if is_sum or Trait.GROWING in site.traits:
        operands = [_as_addend(operand) for operand in operands]
    result = total(operands) if is_sum else product(operands)
    if result.bound <= most:
        return None
    is_driven = hearing.is_driven(result, most) and Trait.LENGTH not in site.traits
    limits = [operand.driven if is_driven else operand.bound for operand in operands]
    fixed = [operand.source is None and operand.bound == operand.driven for operand in operands]
    a, b = _addends(limits, most) if is_sum else _factors(limits, fixed, most)
    value = a + b if is_sum else a * b
    got = intervals.as_32_bits(value, site.signed)
    evidence: dict[str, Value] = {"got": got, "type": site.source, "value": value}
    evidence["addends" if is_sum else "factors"] = [a, b]
    example = f"the sum wraps: {a} + {b}" if is_sum else f"the product wraps: {a} × {b}"
    return Wrap(result.source if is_driven else None, f"{example} gives {got}", evidence)


def _as_addend(operand: Estimate) -> Estimate:
    """A size_t describes something that can exist, so it takes another addend to make it wrap."""
    source = operand.source
    if source and (source.is_size or source.kind is SourceKind.MEASURES):
        return Estimate(operand.bound, min(operand.driven, LARGEST_BUFFER))
    return operand


def _addends(limits: Sequence[int], most: int) -> tuple[int, int]:
    """Two addends within their limits whose sum is just over `most`."""
    small = min(*limits, (most + 1) // 2)
    return (most + 1 - small, small) if limits[0] >= limits[1] else (small, most + 1 - small)


def _factors(limits: Sequence[int], fixed: Sequence[bool], most: int) -> tuple[int, int]:
    """Two factors within their limits whose product is over `most`, as round as can be."""
    goal = 1 << 32 if limits[0] * limits[1] >= 1 << 32 else most + 1
    small = int(fixed[1] or (not fixed[0] and limits[1] < limits[0]))
    first = max(limits[small] if fixed[small] else min(limits[small], 1 << 16), 1)
    second = limits[1 - small] if fixed[1 - small] else min(-(-goal // first), limits[1 - small])
    if first * second <= most:
        first, second = limits[small], limits[1 - small]
    return (second, first) if small else (first, second)
